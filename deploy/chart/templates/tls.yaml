{{- include "reseat.prepare" . }}
{{- if and (or .Values.decider.enabled .Values.api.enabled) (not .Values.tls.secretName) }}
{{- $name := include "reseat.fullname" . }}
{{- $namespace := include "reseat.namespace" . }}
{{- /* By a Secret's suffix, the Service whose name it certifies. localhost is for port-forwarding. */}}
{{- $services := dict "-tls" $name "-decider" (print $name "-decider") }}
{{- $manager := .Values.tls.certManager }}

{{- if $manager.enabled }}
{{- if not $manager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "reseat.metadata" (dict "root" . "suffix" "-root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "reseat.metadata" (dict "root" . "suffix" "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "reseat.metadata" (dict "root" . "suffix" "-ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
{{- range $suffix, $service := $services }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "reseat.metadata" (dict "root" $ "suffix" $suffix) | nindent 2 }}
spec:
  secretName: {{ $name }}{{ $suffix }}
  dnsNames: [{{ $service }}.{{ $namespace }}.svc, localhost]
  usages: [digital signature, key encipherment, server auth, client auth]
  issuerRef: {{ $manager.issuerRef | default (dict "name" (print $name "-ca")) | toJson }}
{{- end }}

{{- else }}
{{- $authority := genCA (print $name "-ca") 3650 }}
{{- $kept := dict }}
{{- range $suffix, $_ := $services }}
{{- with lookup "v1" "Secret" $namespace (print $name $suffix) }}{{ $_ := set $kept $suffix .data }}{{ end }}
{{- end }}
{{- range $suffix, $service := $services }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "reseat.metadata" (dict "root" $ "suffix" $suffix) | nindent 2 }}
{{- if eq (len $kept) 2 }}
data: {{ get $kept $suffix | toJson }}
{{- else }}
{{- $made := genSignedCert $service nil (list (printf "%s.%s.svc" $service $namespace) "localhost") 3650 $authority }}
data:
  tls.crt: {{ b64enc $made.Cert }}
  tls.key: {{ b64enc $made.Key }}
  ca.crt: {{ b64enc $authority.Cert }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
