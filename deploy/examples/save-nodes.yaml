# Empties the nodes that the cluster can do without. It needs the chart's value steering.enabled.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: save-nodes
  pluginConfig:
  - name: ConsolidateNodes
    args:
      targetUtilization: 85
      underusedForSeconds: 600
  plugins:
    balance:
      enabled: [ConsolidateNodes]
