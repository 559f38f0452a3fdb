apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reseat.metadata" (dict "root" .) | nindent 2 }}
data:
  policy.yaml: |
    {{- include "reseat.policy" (dict "root" . "policy" .Values.deschedulerPolicy) | nindent 4 }}
  {{- with .Values.clusters.list }}
  clusters.yaml: |
    clusters:
    {{- range . }}
    - {{ merge (dict "kubeconfig" (print "../kubeconfigs/" .kubeconfig) "policy" (empty .policy | ternary "policy.yaml" (printf "policy-%s.yaml" .name))) (omit . "kubeconfig" "policy" (eq $.Values.kind "CronJob" | ternary "interval" "")) | toJson }}
    {{- end }}
  {{- range . }}
  {{- if .policy }}
  policy-{{ .name }}.yaml: |
    {{- include "reseat.policy" (dict "root" $ "policy" .policy) | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- end }}
