# Evicts a pod once its node has failed its required node affinity for five minutes. A pod opts in
# to the other types with the annotation reseat.io/required-during-execution.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
reseat:
  triggers: [BudgetFreed]
profiles:
- name: affinity
  pluginConfig:
  - name: RemovePodsViolatingAffinityDuringExecution
    args:
      tolerationSeconds: 300
      affinityTypes: [NodeAffinity]
  plugins:
    deschedule:
      enabled: [RemovePodsViolatingAffinityDuringExecution]
