{{- include "reseat.prepare" . }}
{{- if and .Values.rbac.create (not .Values.clusters.list) }}
{{- include "reseat.admissionPolicies" (dict "root" . "account" (include "reseat.serviceAccount" .) "suffix" "") }}
{{- end }}
