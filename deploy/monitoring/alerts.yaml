# Prometheus rules. For the Prometheus Operator, put `groups` under the `spec` of a PrometheusRule.
groups:
- name: reseat
  rules:
  - alert: ReseatAbsent
    expr: absent(reseat_ready)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: No actuator is being scraped.
  - alert: ReseatNotReady
    expr: min by (cluster) (reseat_ready) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A watch or a permission is failing. /readyz says which.
  - alert: ReseatCyclesFailing
    expr: sum by (cluster) (increase(reseat_cycle_failures_total[30m])) > 0 and sum by (cluster) (changes(reseat_last_successful_cycle_timestamp_seconds[30m])) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Cycles have failed for half an hour, and none has succeeded.
  - alert: ReseatPolicyNotLoaded
    expr: sum by (cluster) (increase(reseat_policy_reload_failures_total[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The policy file cannot be loaded, and the last good one is in force.
  - alert: ReseatHalted
    expr: max by (cluster) (reseat_halted) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Too many nodes are unready, so nothing is evicted.
  - alert: ReseatLeftPaused
    expr: max by (cluster) (reseat_paused) == 1
    for: 24h
    labels: {severity: warning}
    annotations:
      summary: Evictions have been paused for a day.
  - alert: ReseatReplacementsPending
    expr: sum by (cluster) (increase(reseat_moves_total{result=~"pending|missing"}[30m])) >= 3
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Replacements of evicted pods are left Pending, or never created. Set reseat.landing.require.
  - alert: ReseatOutcomesUnknown
    expr: sum by (cluster) (increase(reseat_evictions_unknown_total[30m])) >= 3
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Evictions time out or lose their answer. Check the API server and its webhooks.
  - alert: ReseatBackgroundEvictionsStalling
    expr: sum by (cluster) (increase(reseat_background_evictions_ended_total{end=~"expired|overdue"}[1h])) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Background evictions expire or run past their time.
  - alert: ReseatTaintOverdue
    expr: max by (cluster) (reseat_overdue{kind="taint"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A node keeps reseat's taint past its deadline. Check the log, or run reseat release.
  - alert: ReseatPodLeftDetached
    expr: max by (cluster) (reseat_overdue{kind="detached_pod"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A pod runs outside its ReplicaSet past its deadline. Its events say why.
  - alert: ReseatTaintsRefused
    expr: sum by (cluster) (increase(reseat_taint_failures_total[30m])) >= 3
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Nodes cannot be tainted, so nothing that needs steering is done.
  - alert: ReseatMovesUndone
    expr: sum by (cluster) (increase(reseat_moves_undone_total[1h])) >= 3
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Replacements that are started first do not become Ready.
  - alert: ReseatDecidersOverloaded
    expr: sum(rate(reseat_decider_shed_total[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The deciders shed calls. Add replicas.
