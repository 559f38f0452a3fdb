# promtool test rules alerts.test.yaml
# Each alert is quiet while all is well, and fires once its fault has lasted.
rule_files: [alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'reseat_ready{cluster="east"}', values: 1x20}
  alert_rule_test:
  - {alertname: ReseatAbsent, eval_time: 19m}
  - alertname: ReseatAbsent
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: No actuator is being scraped.
- interval: 1m
  input_series:
  - {series: 'reseat_ready{cluster="east"}', values: 1x20 0x40}
  alert_rule_test:
  - {alertname: ReseatNotReady, eval_time: 19m}
  - alertname: ReseatNotReady
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: A watch or a permission is failing. /readyz says which.
- interval: 1m
  input_series:
  - {series: 'reseat_cycle_failures_total{cluster="east"}', values: 0x20 1+1x40}
  - {series: 'reseat_last_successful_cycle_timestamp_seconds{cluster="east"}', values: 1+60x10 601x50}
  alert_rule_test:
  - {alertname: ReseatCyclesFailing, eval_time: 19m}
  - alertname: ReseatCyclesFailing
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Cycles have failed for half an hour, and none has succeeded.
- interval: 1m
  input_series:
  - {series: 'reseat_policy_reload_failures_total{cluster="east"}', values: 0x20 1+12x40}
  alert_rule_test:
  - {alertname: ReseatPolicyNotLoaded, eval_time: 19m}
  - alertname: ReseatPolicyNotLoaded
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: The policy file cannot be loaded, and the last good one is in force.
- interval: 1m
  input_series:
  - {series: 'reseat_halted{cluster="east"}', values: 0x20 1x40}
  alert_rule_test:
  - {alertname: ReseatHalted, eval_time: 19m}
  - alertname: ReseatHalted
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Too many nodes are unready, so nothing is evicted.
- interval: 1m
  input_series:
  - {series: 'reseat_paused{cluster="east"}', values: 0x20 1x1500}
  alert_rule_test:
  - {alertname: ReseatLeftPaused, eval_time: 19m}
  - alertname: ReseatLeftPaused
    eval_time: 25h
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Evictions have been paused for a day.
- interval: 1m
  input_series:
  - {series: 'reseat_moves_total{cluster="east",result="pending"}', values: 0x20 1+1x40}
  alert_rule_test:
  - {alertname: ReseatReplacementsPending, eval_time: 19m}
  - alertname: ReseatReplacementsPending
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Replacements of evicted pods are left Pending, or never created. Set reseat.landing.require.
- interval: 1m
  input_series:
  - {series: 'reseat_evictions_unknown_total{cluster="east"}', values: 0x20 1+1x40}
  alert_rule_test:
  - {alertname: ReseatOutcomesUnknown, eval_time: 19m}
  - alertname: ReseatOutcomesUnknown
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Evictions time out or lose their answer. Check the API server and its webhooks.
- interval: 1m
  input_series:
  - {series: 'reseat_background_evictions_ended_total{cluster="east",end="expired"}', values: 0x20 1x40}
  alert_rule_test:
  - {alertname: ReseatBackgroundEvictionsStalling, eval_time: 19m}
  - alertname: ReseatBackgroundEvictionsStalling
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Background evictions expire or run past their time.
- interval: 1m
  input_series:
  - {series: 'reseat_decider_shed_total{cluster="east"}', values: 0x20 60+60x40}
  alert_rule_test:
  - {alertname: ReseatDecidersOverloaded, eval_time: 19m}
  - alertname: ReseatDecidersOverloaded
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The deciders shed calls. Add replicas.
- interval: 1m
  input_series:
  - {series: 'reseat_overdue{cluster="east",kind="taint"}', values: 0x20 1x40}
  alert_rule_test:
  - {alertname: ReseatTaintOverdue, eval_time: 19m}
  - alertname: ReseatTaintOverdue
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: A node keeps reseat's taint past its deadline. Check the log, or run reseat release.
- interval: 1m
  input_series:
  - {series: 'reseat_overdue{cluster="east",kind="detached_pod"}', values: 0x20 1x40}
  alert_rule_test:
  - {alertname: ReseatPodLeftDetached, eval_time: 19m}
  - alertname: ReseatPodLeftDetached
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: A pod runs outside its ReplicaSet past its deadline. Its events say why.
- interval: 1m
  input_series:
  - {series: 'reseat_taint_failures_total{cluster="east"}', values: 0x20 1+1x40}
  alert_rule_test:
  - {alertname: ReseatTaintsRefused, eval_time: 19m}
  - alertname: ReseatTaintsRefused
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Nodes cannot be tainted, so nothing that needs steering is done.
- interval: 1m
  input_series:
  - {series: 'reseat_moves_undone_total{cluster="east"}', values: 0x20 1+1x40}
  alert_rule_test:
  - {alertname: ReseatMovesUndone, eval_time: 19m}
  - alertname: ReseatMovesUndone
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: Replacements that are started first do not become Ready.
