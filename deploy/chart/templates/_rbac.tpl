{{/* A binding, and the head of its role. Takes what reseat.metadata does, and optionally another account. */}}
{{- define "reseat.role" -}}
{{- $kind := eq .namespace "-" | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "reseat.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "reseat.fullname" .root }}{{ .suffix }}}
subjects:
- {kind: ServiceAccount, name: {{ .account | default (include "reseat.serviceAccount" .root) | quote }}, namespace: {{ include "reseat.namespace" .root | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "reseat.metadata" . | nindent 2 }}
rules:
{{- end }}

{{/* The rules that steering and replacing first need. */}}
{{- define "reseat.patchRules" -}}
{{- if (.Values.steering).enabled }}
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- end }}
{{- if (.Values.replaceFirst).enabled }}
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
{{- end }}
{{- end }}

{{/*
An admission policy that holds an account's patches to what reseat itself changes, and its binding. Takes what
reseat.metadata does, the account and the resource.
*/}}
{{- define "reseat.admissionPolicy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "reseat.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [{{ .resource }}]}
  matchConditions:
  - name: by-reseat
    expression: {{ printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" (include "reseat.namespace" .root) .account | quote }}
  {{- .root.Files.Get (printf "files/guard-%s.yaml" .resource) | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "reseat.metadata" . | nindent 2 }}
spec:
  policyName: {{ include "reseat.fullname" .root }}{{ .suffix }}
  validationActions: [Deny]
{{- end }}

{{/* One for each grant that is on. Takes the root, the account, a name's suffix and optionally annotations. */}}
{{- define "reseat.admissionPolicies" -}}
{{- range $value, $resource := dict "steering" "nodes" "replaceFirst" "pods" }}
{{- if (get $.root.Values $value | default dict).enabled }}
{{- include "reseat.admissionPolicy" (merge (dict "resource" $resource "suffix" (print $.suffix "-" $resource) "namespace" "-") $) }}
{{- end }}
{{- end }}
{{- end }}
