# Recording and alert rules for gpuledger. They assume no job name, and the dashboards do not depend on them.
groups:
  - name: gpuledger.records
    rules:
      # Tenants on a shared GPU each hold a part of it, so these add up to no more than the fleet.
      - record: tenant:gpuledger_held_gpus:rate5m
        expr: sum by (tenant) (rate(gpuledger_tenant_held_gpu_seconds_total[5m]))
      - record: state:gpuledger_unheld_gpus:rate5m
        expr: sum by (state) (rate(gpuledger_unheld_gpu_seconds_total[5m]))
      # Only time whose activity is known is counted, so MIG on an A100 and bridged gaps do not look inactive.
      - record: tenant:gpuledger_active_per_held:ratio_rate5m
        expr: |
          sum by (tenant) (rate(gpuledger_tenant_active_gpu_seconds_total[5m]))
          / (sum by (tenant) (
              rate(gpuledger_tenant_held_gpu_seconds_total{basis!="bridged"}[5m])
              and ignoring (basis) rate(gpuledger_tenant_active_gpu_seconds_total[5m])
            ) > 0)
      # This is zero for a tenant that reports and gets nothing done, and absent for one that does not report.
      - record: tenant:gpuledger_productive_per_reported:ratio_rate5m
        expr: |
          sum by (tenant) (
            rate(gpuledger_tenant_reported_gpu_seconds_total{outcome="productive"}[5m])
            or 0 * rate(gpuledger_tenant_reported_gpu_seconds_total[5m])
          )
          / (sum by (tenant) (rate(gpuledger_tenant_reported_gpu_seconds_total[5m])) > 0)
      - record: tenant:gpuledger_power_watts:rate5m
        expr: sum by (tenant) (rate(gpuledger_tenant_energy_joules_total[5m]))

  - name: gpuledger.pipeline
    rules:
      - alert: GpuledgerExporterDown
        expr: up == 0 and on (job, instance) last_over_time(gpuledger_exporter_info[1d])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The exporter on {{ $labels.instance }} does not answer."
          action: "Start it again and read its log. While it is down, a job that starts or ends there is not billed."
      # A fleet of exporters alone makes no attempt to deliver, and so needs no aggregator.
      - alert: GpuledgerAggregatorDown
        expr: absent(gpuledger_ingest_commits_total) and on () gpuledger_push_attempts_total
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Nodes deliver to an aggregator that Prometheus cannot scrape."
          action: "Check that `gpuledger serve` runs, and that Prometheus has a valid viewer token. Nodes keep their usage in their spools meanwhile."
      - alert: GpuledgerNodesNotReporting
        expr: max by (state) (gpuledger_fleet_nodes{state=~"silent|missing"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The number of {{ $labels.state }} nodes is {{ $value }}."
          action: "Find them with `gpuledger nodes`. Fix their exporters, or run `gpuledger nodes retire` for those that are gone."
      - alert: GpuledgerDeliveryBacklog
        expr: gpuledger_spool_pending_batches > 5 and ignoring (outcome) gpuledger_push_attempts_total
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} batches are waiting for delivery on {{ $labels.instance }}."
          action: "The exporter's log says why: check the aggregator's URL, its certificate and the node's token."
      - alert: GpuledgerSpoolUnwritable
        expr: increase(gpuledger_spool_write_errors_total[10m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The exporter on {{ $labels.instance }} cannot write its spool."
          action: "Free or repair the disk of its state folder. Do not restart it first: the usage waits in its memory."
      - alert: GpuledgerUsageLost
        expr: increase(gpuledger_spool_lost_gpu_seconds_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The spool on {{ $labels.instance }} has dropped usage, which will not be billed."
          action: "Restore delivery, and raise `spool.max_size` or free its disk."
      - alert: GpuledgerCommitsFailing
        expr: increase(gpuledger_ingest_failed_commits_total[5m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The aggregator cannot write to its ledger."
          action: "Read its log, and check the disk of its data folder. Nodes will send the batches again."
      - alert: GpuledgerUsageSetAside
        expr: increase(gpuledger_ingest_set_aside_batches_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The aggregator has set usage aside."
          action: "Its log names the batch and the cause. Look for two exporters on one node, or a wrong clock."
      - alert: GpuledgerSourceDown
        expr: gpuledger_source_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The source {{ $labels.source }} fails on {{ $labels.instance }}."
          action: "The exporter's /health gives the error, and `gpuledger-exporter doctor` says what is missing."
      - alert: GpuledgerUnattributedUsage
        expr: sum by (instance) (rate(gpuledger_unheld_gpu_seconds_total{state="unattributed"}[10m])) > 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "GPUs on {{ $labels.instance }} are used by workloads that cannot be identified, so nobody is billed."
          action: "Run `gpuledger-exporter doctor` there. The exporter needs the host's PID namespace."
      - alert: GpuledgerUnplacedClaim
        expr: max by (instance, tenants) (gpuledger_findings{kind="unplaced_claim", accepted="false"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A claim on {{ $labels.instance }} matches no GPU there ({{ $labels.tenants }})."
          action: "`gpuledger findings --kind unplaced_claim` names each claim and the cause. Its holder is billed only for what it uses."
      - alert: GpuledgerUnclaimedUse
        expr: max by (instance, gpu_uuid, tenants) (gpuledger_findings{kind="unclaimed_use", accepted="false"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A workload uses {{ $labels.gpu_uuid }} on {{ $labels.instance }} with no claim on it ({{ $labels.tenants }})."
          action: "`gpuledger findings --kind unclaimed_use` names it. If its claim is on another GPU it pays for both: check the scheduler's list of devices."
      - alert: GpuledgerConfigurationRefused
        expr: gpuledger_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration, and runs on the old one."
          action: "Fix the line that its log names, and send SIGHUP. It would not start with this file."
      - alert: GpuledgerAlertsUndelivered
        expr: gpuledger_alert_waiting_messages > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Messages for the receiver {{ $labels.receiver }} are not getting through."
          action: "The aggregator's log has the receiver's answer. Check its URL and its secret."

  - name: gpuledger.access
    rules:
      - alert: GpuledgerTokenExpiring
        expr: gpuledger_token_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.role }} token {{ $labels.token }} has expired, or will within a week."
          action: "Make another with `gpuledger token create`, give it to the client, and revoke this one."
      - alert: GpuledgerRequestsRefused
        expr: sum by (reason) (rate(gpuledger_http_refused_requests_total[10m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The aggregator keeps refusing requests (reason: {{ $labels.reason }})."
          action: "For unauthenticated or forbidden, look for a client with an old token or the wrong role; otherwise look for one that makes too many requests."

  - name: gpuledger.devices
    rules:
      - alert: GpuledgerGpuNotRead
        expr: gpuledger_devices{state!="read"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The number of {{ $labels.state }} GPUs on {{ $labels.instance }} is {{ $value }}."
          action: "The exporter's /health names them. Drain the node and look for an XID. A restart of the exporter will not help."
      # This uses the time of the last XID, since increase() would miss the first of each code. The codes that are not
      # listed are mostly caused by the workload itself.
      - alert: GpuledgerHardwareXid
        expr: time() - gpuledger_device_last_xid_timestamp_seconds{xid=~"48|64|74|79|95|119|120|140"} < 900
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.gpu_uuid }} on {{ $labels.instance }} reported XID {{ $labels.xid }}."
          action: "Drain and reset the GPU. gpuledger_tenant_xid_errors_total names the tenants that were hit."
      - alert: GpuledgerRowRemapFailed
        expr: gpuledger_device_row_remap_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.gpu_uuid }} on {{ $labels.instance }} could not remap a faulty memory row."
          action: "Take the GPU out of service, and have it replaced."

  - name: gpuledger.tenants
    rules:
      - alert: GpuledgerFindingPages
        expr: max by (kind) (sum by (job, instance, kind) (gpuledger_fleet_findings{page="true"})) > 0
        labels: { severity: critical }
        annotations:
          summary: "The number of open {{ $labels.kind }} findings is {{ $value }}, and that kind is set to page."
          action: "`gpuledger findings` gives each with its advice. Fix the cause, or run `gpuledger findings accept`."
      - alert: GpuledgerNoisyNeighbour
        expr: max by (instance, gpu_uuid, tenants) (gpuledger_findings{kind="contention", severity="high", accepted="false"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A workload is measurably slowed on {{ $labels.gpu_uuid }} ({{ $labels.tenants }})."
          action: "`gpuledger findings` names the aggressor, and the cap, MIG profile or move that would help."
      - alert: GpuledgerLimitNotRestored
        expr: gpuledger_control_unrestored_settings > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "An MPS limit on {{ $labels.instance }} should have been restored, and still applies to new clients."
          action: "`gpuledger-exporter control` there names the setting and why it cannot be changed."
      - alert: GpuledgerOverBudget
        expr: max by (tenant, currency) (gpuledger_budget_spend > gpuledger_budget_limit)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tenant }} has spent more than its budget for the month."
          action: "Tell the tenant, or raise its `budget`. No job is stopped."
      - alert: GpuledgerBudgetForecast
        expr: |
          max by (tenant, currency) (
            gpuledger_budget_forecast > gpuledger_budget_limit unless gpuledger_budget_spend > gpuledger_budget_limit
          )
        for: 6h
        labels: { severity: info }
        annotations:
          summary: "At its rate of spending so far, {{ $labels.tenant }} will exceed its budget this month."
          action: "Tell the tenant. `gpuledger query idle_but_held` shows what it pays for and does not use."
      - alert: GpuledgerGrantSpent
        expr: max by (grant, tenant) (gpuledger_grant_remaining) == 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tenant }} has spent its grant {{ $labels.grant }}."
          action: "`gpuledger grants` shows whether another grant has anything left. If none has, add one."
      - alert: GpuledgerGrantRunsOut
        expr: max by (grant, tenant) (gpuledger_grant_run_out_timestamp_seconds) - time() < 14 * 86400
        for: 6h
        labels: { severity: info }
        annotations:
          summary: "At its recent pace, {{ $labels.tenant }} will spend its grant {{ $labels.grant }} within two weeks."
          action: "Tell the tenant, or add a grant. `gpuledger grants` shows the day."
      - alert: GpuledgerOverQuota
        expr: max by (tenant) (gpuledger_quota_held_gpus > gpuledger_quota_limit_gpus)
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.tenant }} holds more GPUs than its quota."
          action: "Set the same limit in the scheduler, which can enforce it, or raise its `gpu_quota`."
