{{- if eq .Values.kind "Deployment" }}
{{- $elects := include "reseat.elects" . }}
{{- if and (gt (int .Values.replicas) 1) (not $elects) }}{{ fail "several replicas need leaderElection.enabled" }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reseat.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not $elects }}
  # Without a Lease, an old and a new pod must not run side by side.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "reseat.selector" . | nindent 6 }}
  template:
    {{- include "reseat.pod" . | nindent 4 }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reseat.metadata" (dict "root" .) | nindent 2 }}
spec:
  {{- include "reseat.pick" (list .Values.podDisruptionBudget "minAvailable" "maxUnavailable" "unhealthyPodEvictionPolicy") | default "maxUnavailable: 1" | nindent 2 }}
  selector:
    matchLabels:
      {{- include "reseat.selector" . | nindent 6 }}
{{- end }}
{{- else }}
{{- if .Values.api.enabled }}{{ fail "api.enabled needs kind: Deployment" }}{{ end -}}
apiVersion: {{ .Values.cronJobApiVersion }}
kind: CronJob
metadata:
  {{- include "reseat.metadata" (dict "root" .) | nindent 2 }}
spec:
  concurrencyPolicy: Forbid
  {{- include "reseat.pick" (list .Values "schedule" "suspend" "timeZone" "startingDeadlineSeconds" "successfulJobsHistoryLimit" "failedJobsHistoryLimit") | nindent 2 }}
  jobTemplate:
    spec:
      # A retry would be a new process, with maxNoOfPodsToEvict* reset.
      backoffLimit: 0
      {{- include "reseat.pick" (list .Values "ttlSecondsAfterFinished" "activeDeadlineSeconds") | nindent 6 }}
      template:
        {{- include "reseat.pod" . | nindent 8 }}
{{- end }}
