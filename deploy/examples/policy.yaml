# Moves pods off tainted and overloaded nodes, but only where the replacement lands well.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
reseat:
  landing: {require: true}
profiles:
- name: default
  pluginConfig:
  - name: RemovePodsViolatingNodeTaints
  - name: LowNodeUtilization
    args:
      thresholds: {cpu: 20}
      targetThresholds: {cpu: 50}
  plugins:
    deschedule:
      enabled: [RemovePodsViolatingNodeTaints]
    balance:
      enabled: [LowNodeUtilization]
