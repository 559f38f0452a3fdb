# The defaults of values.yaml that the templates need, and that kubernetes-sigs/descheduler's chart lacks.
readinessProbe:
  httpGet: {path: /readyz, port: 10258, scheme: HTTPS}
  timeoutSeconds: 5
state:
  namespace: kube-system
  name: reseat-state
decider:
  enabled: false
  replicas: 2
  cmdOptions: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    targetCPUUtilizationPercentage: 70
  podDisruptionBudget:
    enabled: true
  networkPolicy:
    enabled: true
    from: []
api:
  enabled: false
  allow: {}
tls:
  certManager:
    enabled: false
    issuerRef: {}
  secretName: ""
  deciderSecretName: ""
clusters:
  kubeconfigSecret: ""
  list: []
