{{- define "reseat.role" -}}
{{- $kind := eq .namespace "-" | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "reseat.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "reseat.fullname" .root }}{{ .suffix }}}
subjects:
- {kind: ServiceAccount, name: {{ include "reseat.serviceAccount" .root | quote }}, namespace: {{ include "reseat.namespace" .root | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "reseat.metadata" . | nindent 2 }}
rules:
{{- end }}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- merge (dict "name" (include "reseat.serviceAccount" .)) (include "reseat.pick" (list .Values.serviceAccount "annotations") | fromYaml) (include "reseat.metadata" (dict "root" .) | fromYaml) | toYaml | nindent 2 }}
{{- with include "reseat.pick" (list .Values.serviceAccount "automountServiceAccountToken") }}
{{ . }}
{{- end }}
{{- end }}

{{- /* With a list of clusters, it has nothing to do in this one. */}}
{{- if and .Values.rbac.create (not .Values.clusters.list) }}
{{- $policy := include "reseat.policy" (dict "root" . "policy" .Values.deschedulerPolicy) }}
{{- include "reseat.role" (dict "root" . "namespace" "-") }}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [nodes, namespaces, persistentvolumeclaims], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- if contains "priorityThreshold" $policy }}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
{{- end }}
{{- if contains "landing" $policy }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattachments], verbs: [list, watch]}
{{- end }}
{{- if regexMatch "landing|maxUnavailablePerWorkload" $policy }}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
{{- end }}
{{- if regexMatch "KubernetesMetrics|metricsCollector" $policy }}
- {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
{{- end }}

{{- include "reseat.role" (dict "root" . "suffix" "-state" "namespace" .Values.state.namespace) }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote .Values.state.name }}], verbs: [get, watch, create, patch]}

{{- if include "reseat.elects" . }}
{{- $lease := include "reseat.lease" . | fromYaml }}
{{- include "reseat.role" (dict "root" . "suffix" "-lease" "namespace" $lease.namespace) }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote $lease.name }}], verbs: [get, update]}
{{- end }}

{{- range (fromYaml $policy).metricsProviders }}
{{- with dig "prometheus" "authToken" "secretReference" nil . }}
{{- include "reseat.role" (dict "root" $ "suffix" "-prometheus" "namespace" .namespace) }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .name }}], verbs: [get]}
{{- end }}
{{- end }}
{{- end }}
