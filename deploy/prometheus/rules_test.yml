# promtool test rules rules_test.yml. Each case has a time, or a series, at which its alert must stay quiet.
rule_files: [rules.yml]

tests:
  - name: One web process is enough
    interval: 1m
    input_series:
      - {series: 'up{job="gpuyard",instance="a"}', values: '0x20'}
      - {series: 'up{job="gpuyard",instance="b"}', values: '1x9 0x10'}
    alert_rule_test:
      - {alertname: GPUyardDown, eval_time: 9m, exp_alerts: []}
      - alertname: GPUyardDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No web process gives its metrics. Check the web processes, PostgreSQL and the scrape's token."

  - name: The scheduler stops
    interval: 1m
    input_series:
      - {series: 'gpuyard_heartbeat_age_seconds{part="scheduler"}', values: '1x4 61+60x5'}
      - {series: 'gpuyard_heartbeat_age_seconds{part="gateway"}', values: '900x10'}
    alert_rule_test:
      - {alertname: GPUyardSchedulerStalled, eval_time: 4m, exp_alerts: []}
      - alertname: GPUyardSchedulerStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No job starts. Check the scheduler worker, beat and Redis."

  - name: Metering stops
    interval: 1m
    input_series:
      - {series: 'gpuyard_heartbeat_age_seconds{part="metering"}', values: '0+60x10'}
      - {series: 'gpuyard_heartbeat_age_seconds{part="accounting"}', values: '20x10'}
    alert_rule_test:
      - {alertname: GPUyardAccountingStalled, eval_time: 5m, exp_alerts: []}
      - alertname: GPUyardAccountingStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, part: metering}
            exp_annotations:
              summary: "Costs and budgets lag, as metering has stopped. Check the chores worker, beat and Redis."

  - name: A role needs a leader, and no standby
    interval: 1m
    input_series:
      - {series: 'gpuyard_processes{role="forecasts",state="leads"}', values: '1x9 0x10'}
      - {series: 'gpuyard_processes{role="forecasts",state="standby"}', values: '0x9 1x10'}
    alert_rule_test:
      - {alertname: GPUyardRoleMissing, eval_time: 9m, exp_alerts: []}
      - alertname: GPUyardRoleMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, role: forecasts}
            exp_annotations:
              summary: "No forecasts process is working. The Control plane page shows where it last ran."

  - name: One machine loses file storage
    interval: 1m
    input_series:
      - {series: 'gpuyard_files_up{host="a"}', values: '1x20'}
      - {series: 'gpuyard_files_up{host="b"}', values: '1x9 0x10'}
    alert_rule_test:
      - {alertname: GPUyardFilesDown, eval_time: 9m, exp_alerts: []}
      - alertname: GPUyardFilesDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, host: b}
            exp_annotations:
              summary: "File storage cannot be used on b. The log there says why."

  - name: A shared folder is not mounted
    interval: 1m
    input_series:
      - {series: 'gpuyard_file_stores', values: '1x9 2x10'}
    alert_rule_test:
      - {alertname: GPUyardFilesNotShared, eval_time: 9m, exp_alerts: []}
      - alertname: GPUyardFilesNotShared
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The machines do not share one file storage. Check its settings and mounts on each."

  - name: A clock falls behind
    interval: 1m
    input_series:
      - {series: 'gpuyard_clock_ahead_seconds{host="a"}', values: '2x9 -42x10'}
    alert_rule_test:
      - {alertname: GPUyardClockWrong, eval_time: 9m, exp_alerts: []}
      - alertname: GPUyardClockWrong
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, host: a}
            exp_annotations:
              summary: "The clock of a is 42s from the database's. Run NTP on both."

  - name: A certificate nears its end
    interval: 1m
    input_series:
      - {series: 'gpuyard_alerts_firing{kind="certificate_ending"}', values: '0x9 1x10'}
      - {series: 'gpuyard_alerts_firing{kind="gpu_hot"}', values: '1x20'}
    alert_rule_test:
      - {alertname: GPUyardCertificateEnding, eval_time: 9m, exp_alerts: []}
      - alertname: GPUyardCertificateEnding
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A certificate of the control plane ends soon. The Alerts page says which, and when."

  - name: A restart of Redis passes, and an outage does not
    interval: 1m
    input_series:
      - {series: 'gpuyard_redis_up', values: '1 0 1 1 0x5'}
    alert_rule_test:
      - {alertname: GPUyardRedisDown, eval_time: 3m, exp_alerts: []}
      - alertname: GPUyardRedisDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A web process cannot reach Redis. Nothing is lost, but the workers wait."

  - name: A tenth of the requests fail
    interval: 1m
    input_series:
      - {series: 'gpuyard_http_request_seconds_count{status="2xx"}', values: '0+90x40'}
      - {series: 'gpuyard_http_request_seconds_count{status="5xx"}', values: '0x19 0+10x20'}
    alert_rule_test:
      - {alertname: GPUyardServerErrors, eval_time: 19m, exp_alerts: []}
      - alertname: GPUyardServerErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "10% of requests fail. Read the log of the web process."

  - name: A receiver stays away
    interval: 1m
    input_series:
      - {series: 'gpuyard_oldest_webhook_seconds', values: '0+60x70'}
    alert_rule_test:
      - {alertname: GPUyardWebhooksStuck, eval_time: 60m, exp_alerts: []}
      - alertname: GPUyardWebhooksStuck
        eval_time: 67m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "An event has waited over an hour for delivery. The Webhooks page shows the receiver's replies."

  - name: Two web processes report the same lost nodes
    interval: 1m
    input_series:
      - {series: 'gpuyard_nodes{state="lost",simulated="false",instance="a"}', values: '0x4 3x5'}
      - {series: 'gpuyard_nodes{state="lost",simulated="false",instance="b"}', values: '0x4 3x5'}
    alert_rule_test:
      - {alertname: GPUyardNodesLost, eval_time: 4m, exp_alerts: []}
      - alertname: GPUyardNodesLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, simulated: 'false'}
            exp_annotations:
              summary: "Nodes that have stopped reporting: 3. The Cluster page names them."

  - name: A node reports a fault of its own
    interval: 1m
    input_series:
      - {series: 'gpuyard_nodes{state="unhealthy",simulated="false"}', values: '0x4 1x5'}
    alert_rule_test:
      - {alertname: GPUyardNodesUnhealthy, eval_time: 4m, exp_alerts: []}
      - alertname: GPUyardNodesUnhealthy
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, simulated: 'false'}
            exp_annotations:
              summary: "Nodes that report a fault and take no job: 1. The Cluster page names them."

  - name: A GPU fails
    interval: 1m
    input_series:
      - {series: 'gpuyard_gpus_unhealthy{model="T4",simulated="false"}', values: '0x4 1x5'}
    alert_rule_test:
      - {alertname: GPUyardGpusUnhealthy, eval_time: 4m, exp_alerts: []}
      - alertname: GPUyardGpusUnhealthy
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, model: T4, simulated: 'false'}
            exp_annotations:
              summary: "Unhealthy T4 GPUs: 1. The Cluster page names them."

  - name: A spike passes, and lasting heat does not
    interval: 1m
    input_series:
      - {series: 'gpuyard_gpu_hottest_celsius{model="T4",simulated="false"}', values: '70 90 90 70 91x8'}
    alert_rule_test:
      - {alertname: GPUyardGpuHot, eval_time: 6m, exp_alerts: []}
      - alertname: GPUyardGpuHot
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, model: T4, simulated: 'false'}
            exp_annotations:
              summary: "The hottest T4 is at 91 °C. Check its node's fans and airflow."

  - name: GPUs that give no reading are not idle
    interval: 1m
    input_series:
      - {series: 'gpuyard_gpus_used{model="T4",simulated="false"}', values: '0x69 2x70'}
      - {series: 'gpuyard_gpus_measured{model="T4",simulated="false"}', values: '0x69 10x70'}
    alert_rule_test:
      - {alertname: GPUyardGpusUnderused, eval_time: 69m, exp_alerts: []}
      - alertname: GPUyardGpusUnderused
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning, simulated: 'false'}
            exp_annotations:
              summary: "Allocated GPUs are only 20% used. See the Idle GPUs page."

  - name: Only waiting jobs fill a queue
    interval: 1m
    input_series:
      - {series: 'gpuyard_jobs{queue="normal",state="running",simulated="false"}', values: '900x40'}
      - {series: 'gpuyard_jobs{queue="normal",state="queued",simulated="false"}', values: '10x19 600x20'}
    alert_rule_test:
      - {alertname: GPUyardQueueOverflowing, eval_time: 19m, exp_alerts: []}
      - alertname: GPUyardQueueOverflowing
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, queue: normal, simulated: 'false'}
            exp_annotations:
              summary: "600 jobs wait in normal. The Queue page says what for."

  - name: A few long waits are no trend
    interval: 1m
    input_series:
      - {series: 'gpuyard_recent_wait_seconds{queue="normal",percentile="99",simulated="false"}', values: '90000x80'}
      - {series: 'gpuyard_recent_wait_seconds{queue="normal",percentile="50",simulated="false"}', values: '60x39 10800x40'}
    alert_rule_test:
      - {alertname: GPUyardWaitsGrowing, eval_time: 39m, exp_alerts: []}
      - alertname: GPUyardWaitsGrowing
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: warning, queue: normal, simulated: 'false'}
            exp_annotations:
              summary: "Half of the jobs that start in normal have waited 3h 0m 0s."

  - name: A budget of nothing is no warning
    interval: 1m
    input_series:
      - {series: 'gpuyard_budget_amount{level="team",name="vision"}', values: '100x40'}
      - {series: 'gpuyard_budget_spent{level="team",name="vision"}', values: '50x19 95x20'}
      - {series: 'gpuyard_budget_amount{level="project",name="closed"}', values: '0x40'}
      - {series: 'gpuyard_budget_spent{level="project",name="closed"}', values: '5x40'}
    alert_rule_test:
      - {alertname: GPUyardBudgetNearlySpent, eval_time: 19m, exp_alerts: []}
      - alertname: GPUyardBudgetNearlySpent
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, level: team, name: vision}
            exp_annotations:
              summary: "The team vision has spent 95% of its budget."
