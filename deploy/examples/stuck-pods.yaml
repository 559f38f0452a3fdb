# Evicts pods that have not been able to start for a quarter of an hour. Jobs are left out,
# because an eviction counts against their backoffLimit.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: stuck
  pluginConfig:
  - name: RemoveStuckPods
    args:
      stuckForSeconds: 900
      excludeOwnerKinds: [Job]
  plugins:
    deschedule:
      enabled: [RemoveStuckPods]
