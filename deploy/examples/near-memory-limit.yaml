# Evicts a pod gracefully before the OOM kill. With --descheduling-interval=3m, these are the
# defaults of soft-pod-memory-evicter.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
metricsProviders:
- source: KubernetesMetrics
reseat:
  pauseWithoutBudget: 5m
  triggers: [BudgetFreed]
profiles:
- name: memory
  pluginConfig:
  - name: RemovePodsNearMemoryLimit
    args:
      thresholdPercent: 95
  plugins:
    deschedule:
      enabled: [RemovePodsNearMemoryLimit]
