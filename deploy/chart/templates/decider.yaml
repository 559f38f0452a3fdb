{{- include "reseat.prepare" . }}
{{- if .Values.decider.enabled }}
{{- $decider := .Values.decider }}
{{- $metadata := include "reseat.metadata" (dict "root" . "suffix" "-decider") | indent 2 }}
{{- $selector := include "reseat.deciderSelector" . | fromYaml | toJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
{{ $metadata }}
spec:
  {{- if not $decider.autoscaling.enabled }}
  replicas: {{ $decider.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ $selector }}
  template:
    metadata:
      labels: {{ merge (fromJson $selector) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toJson }}
    spec:
      automountServiceAccountToken: false
      {{- include "reseat.placement" . | nindent 6 }}
      topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ $selector }}}}
      containers:
      - name: decider
        {{- include "reseat.image" . | nindent 8 }}
        command: [/bin/reseat-decider]
        args:
        - --listen=0.0.0.0:7070
        - --metrics-listen=0.0.0.0:7071
        {{- include "reseat.tlsFlags" . | nindent 8 }}
        {{- include "reseat.flags" $decider.cmdOptions | trim | nindent 8 }}
        resources: {{ toJson $decider.resources }}
        ports: [{containerPort: 7070}, {containerPort: 7071}]
        livenessProbe:
          httpGet: {path: /healthz, port: 7071}
        readinessProbe:
          httpGet: {path: /readyz, port: 7071}
        volumeMounts:
        - {name: tls, mountPath: /grpc-tls, readOnly: true}
      volumes:
      - name: tls
        secret: {secretName: {{ include "reseat.tlsSecret" (dict "root" . "side" "decider") | quote }}}
---
# Headless, because the actuator balances each call over the addresses itself.
apiVersion: v1
kind: Service
metadata:
{{ $metadata }}
spec:
  clusterIP: None
  selector: {{ $selector }}
  ports:
  - {name: grpc, port: 7070}
  - {name: decider-metrics, port: 7071}
{{- if $decider.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
{{ $metadata }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "reseat.fullname" . }}-decider}
  minReplicas: {{ $decider.autoscaling.minReplicas }}
  maxReplicas: {{ $decider.autoscaling.maxReplicas }}
  metrics:
  - type: Resource
    resource:
      name: cpu
      target: {type: Utilization, averageUtilization: {{ $decider.autoscaling.targetCPUUtilizationPercentage }}}
{{- end }}
{{- if $decider.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
{{ $metadata }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ $selector }}
{{- end }}
{{- if $decider.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
{{ $metadata }}
spec:
  podSelector:
    matchLabels: {{ $selector }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 7070}]
    from:
    - podSelector:
        matchLabels: {{ include "reseat.selector" . | fromYaml | toJson }}
    {{- range $decider.networkPolicy.from }}
    - {{ toJson . }}
    {{- end }}
  - ports: [{port: 7071}]
{{- end }}
{{- end }}
