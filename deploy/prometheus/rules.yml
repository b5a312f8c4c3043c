# Every web process reports the same pool, so the rules take one reading of each series with `max`.
groups:
  - name: gpuyard-platform
    rules:
      - alert: GPUyardDown
        expr: max(up{job="gpuyard"}) == 0 or absent(up{job="gpuyard"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No web process gives its metrics. Check the web processes, PostgreSQL and the scrape's token.
      - alert: GPUyardSchedulerStalled
        expr: max(gpuyard_heartbeat_age_seconds{part="scheduler"}) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No job starts. Check the scheduler worker, beat and Redis.
      - alert: GPUyardAccountingStalled
        expr: max by (part) (gpuyard_heartbeat_age_seconds{part=~"metering|accounting"}) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Costs and budgets lag, as {{ $labels.part }} has stopped. Check the chores worker, beat and Redis.
      - alert: GPUyardRedisDown
        expr: min(gpuyard_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A web process cannot reach Redis. Nothing is lost, but the workers wait.
      - alert: GPUyardRoleMissing
        expr: max by (role) (gpuyard_processes{state!="standby"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} process is working. The Control plane page shows where it last ran.
      - alert: GPUyardFilesDown
        expr: min by (host) (gpuyard_files_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: File storage cannot be used on {{ $labels.host }}. The log there says why.
      - alert: GPUyardFilesNotShared
        expr: max(gpuyard_file_stores) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The machines do not share one file storage. Check its settings and mounts on each.
      - alert: GPUyardClockWrong
        expr: max by (host) (abs(gpuyard_clock_ahead_seconds)) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.host }} is {{ $value | humanizeDuration }} from the database's. Run NTP on both.
      - alert: GPUyardCertificateEnding
        expr: max(gpuyard_alerts_firing{kind="certificate_ending"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A certificate of the control plane ends soon. The Alerts page says which, and when.
      - alert: GPUyardServerErrors
        expr: |
          sum(rate(gpuyard_http_request_seconds_count{status="5xx"}[5m]))
            / sum(rate(gpuyard_http_request_seconds_count[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests fail. Read the log of the web process.'
      - alert: GPUyardWebhooksStuck
        expr: max(gpuyard_oldest_webhook_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An event has waited over an hour for delivery. The Webhooks page shows the receiver's replies.

  - name: gpuyard-pool
    rules:
      - alert: GPUyardNodesLost
        expr: max by (simulated) (gpuyard_nodes{state="lost"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Nodes that have stopped reporting: {{ $value }}. The Cluster page names them.'
      - alert: GPUyardNodesUnhealthy
        expr: max by (simulated) (gpuyard_nodes{state="unhealthy"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Nodes that report a fault and take no job: {{ $value }}. The Cluster page names them.'
      - alert: GPUyardGpusUnhealthy
        expr: max by (model, simulated) (gpuyard_gpus_unhealthy) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Unhealthy {{ $labels.model }} GPUs: {{ $value }}. The Cluster page names them.'
      - alert: GPUyardGpuHot
        expr: max by (model, simulated) (gpuyard_gpu_hottest_celsius) > 85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The hottest {{ $labels.model }} is at {{ $value }} °C. Check its node's fans and airflow.
      - alert: GPUyardGpusUnderused
        expr: |
          sum by (simulated) (max without (instance) (gpuyard_gpus_used))
            / (sum by (simulated) (max without (instance) (gpuyard_gpus_measured)) >= 1) < 0.3
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Allocated GPUs are only {{ $value | humanizePercentage }} used. See the Idle GPUs page.
      - alert: GPUyardQueueOverflowing
        expr: max by (queue, simulated) (gpuyard_jobs{state="queued"}) > 500
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} jobs wait in {{ $labels.queue }}. The Queue page says what for.'
      - alert: GPUyardWaitsGrowing
        expr: max by (queue, simulated) (gpuyard_recent_wait_seconds{percentile="50"}) > 7200
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Half of the jobs that start in {{ $labels.queue }} have waited {{ $value | humanizeDuration }}.

  - name: gpuyard-money
    rules:
      - alert: GPUyardBudgetNearlySpent
        expr: max by (level, name) (gpuyard_budget_spent / (gpuyard_budget_amount > 0)) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.level }} {{ $labels.name }} has spent {{ $value | humanizePercentage }} of its budget.
