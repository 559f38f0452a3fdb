{{- define "reseat.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* A CronJob's name may have 52 characters, and the longest suffix here has 11. */}}
{{- define "reseat.fullname" -}}
{{- $name := include "reseat.name" . -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{ .Values.fullnameOverride | default $joined | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "reseat.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "reseat.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "reseat.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{/* Exactly upstream's two labels, so that `nameOverride: descheduler` keeps a release's selector. */}}
{{- define "reseat.selector" -}}
app.kubernetes.io/name: {{ include "reseat.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "reseat.deciderSelector" -}}
app.kubernetes.io/name: {{ printf "%s-decider" (include "reseat.name" . | trunc 55) | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's metadata. Takes the root, and optionally a name's suffix, a namespace ("-" for none) and labels. */}}
{{- define "reseat.metadata" -}}
{{- $ := .root -}}
{{- $own := dict "app.kubernetes.io/version" $.Chart.AppVersion "app.kubernetes.io/managed-by" $.Release.Service -}}
name: {{ include "reseat.fullname" $ }}{{ .suffix }}
{{- if ne (.namespace | default "") "-" }}
namespace: {{ .namespace | default (include "reseat.namespace" $) | quote }}
{{- end }}
labels:
  {{- merge dict (.labels | default dict) (include "reseat.selector" $ | fromYaml) $own ($.Values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* Those of the named values that are set. Takes the values and the names. */}}
{{- define "reseat.pick" -}}
{{- $picked := dict -}}
{{- range $name := rest . -}}
{{- $value := get (first $) $name -}}
{{- if or $value (kindIs "float64" $value) (kindIs "int64" $value) (kindIs "bool" $value) }}{{ $_ := set $picked $name $value }}{{ end -}}
{{- end -}}
{{- if $picked }}{{ toYaml $picked }}{{ end -}}
{{- end }}

{{- define "reseat.flags" -}}
{{- range $name, $value := . }}
- {{ kindIs "invalid" $value | ternary (printf "--%s" $name) (printf "--%s=%s" $name (kindIs "string" $value | ternary (toString $value) (toJson $value))) | quote }}
{{- end }}
{{- end }}

{{/* A policy's text. Takes the root and the policy's keys. */}}
{{- define "reseat.policy" -}}
{{- $policy := .policy | default dict -}}
{{- if hasKey $policy "strategies" }}{{ fail "deschedulerPolicy has `strategies`, which is v1alpha1: rewrite it with `reseat convert`" }}{{ end -}}
{{- if not (hasKey $policy "profiles") -}}
{{- $policy = mergeOverwrite (.root.Files.Get "files/default-policy.yaml" | fromYaml) (deepCopy $policy) -}}
{{- end -}}
apiVersion: {{ .root.Values.deschedulerPolicyAPIVersion }}
kind: DeschedulerPolicy
{{ tpl (omit $policy "apiVersion" "kind" | toYaml) .root }}
{{- end }}

{{/* The Secret with one side's certificate. Takes the root and "actuator" or "decider". */}}
{{- define "reseat.tlsSecret" -}}
{{- $tls := .root.Values.tls -}}
{{ and (eq .side "decider") $tls.deciderSecretName | default $tls.secretName | default (printf "%s-%s" (include "reseat.fullname" .root) (eq .side "decider" | ternary "decider" "tls")) }}
{{- end }}

{{- define "reseat.tlsFlags" -}}
- --grpc-cert=/grpc-tls/tls.crt
- --grpc-key=/grpc-tls/tls.key
- --grpc-ca=/grpc-tls/ca.crt
{{- end }}

{{- define "reseat.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "reseat.pick" (list .Values "securityContext" "env") }}
{{- end }}

{{/* What the actuator's and the deciders' pods have in common. */}}
{{- define "reseat.placement" -}}
{{ include "reseat.pick" (list .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "dnsConfig") }}
{{- with .Values.podSecurityContext }}
securityContext: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "reseat.lease" -}}
{{- $election := .Values.leaderElection | default dict -}}
name: {{ $election.resourceName | default "descheduler" | quote }}
namespace: {{ $election.resourceNamespace | default $election.resourceNamescape | default "kube-system" | quote }}
{{- end }}

{{- define "reseat.elects" -}}
{{ if and (eq .Values.kind "Deployment") (.Values.leaderElection | default dict).enabled }}true{{ end }}
{{- end }}
