# Run these tests with `promtool test rules`. Each alert has a series that fires it, and one that must not.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: held and unheld time add up to the two GPUs
    interval: 1m
    input_series:
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="vision", gpu_uuid="a"}', values: 0+60x10 }
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="vision", gpu_uuid="b"}', values: 0+15x10 }
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="speech", gpu_uuid="b"}', values: 0+30x10 }
      - { series: 'gpuledger_unheld_gpu_seconds_total{state="idle", gpu_uuid="b"}', values: 0+15x10 }
    promql_expr_test:
      - expr: tenant:gpuledger_held_gpus:rate5m
        eval_time: 10m
        exp_samples:
          - { labels: 'tenant:gpuledger_held_gpus:rate5m{tenant="vision"}', value: 1.25 }
          - { labels: 'tenant:gpuledger_held_gpus:rate5m{tenant="speech"}', value: 0.5 }
      - expr: state:gpuledger_unheld_gpus:rate5m
        eval_time: 10m
        exp_samples:
          - { labels: 'state:gpuledger_unheld_gpus:rate5m{state="idle"}', value: 0.25 }

  - name: time whose activity is unknown is not idle
    interval: 1m
    input_series:
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="vision", gpu_uuid="a", basis="measured"}', values: 0+30x10 }
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="vision", gpu_uuid="a", basis="bridged"}', values: 0+30x10 }
      - { series: 'gpuledger_tenant_active_gpu_seconds_total{tenant="vision", gpu_uuid="a", basis="sampled"}', values: 0+15x10 }
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="vision", gpu_uuid="b", basis="measured"}', values: 0+60x10 }
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="speech", gpu_uuid="c", basis="measured"}', values: 0+60x10 }
      - { series: 'gpuledger_tenant_held_gpu_seconds_total{tenant="gone", gpu_uuid="d", basis="measured"}', values: 60+0x10 }
      - { series: 'gpuledger_tenant_active_gpu_seconds_total{tenant="gone", gpu_uuid="d", basis="measured"}', values: 30+0x10 }
    promql_expr_test:
      - expr: tenant:gpuledger_active_per_held:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - { labels: 'tenant:gpuledger_active_per_held:ratio_rate5m{tenant="vision"}', value: 0.5 }

  - name: only a tenant that reports has a productive share
    interval: 1m
    input_series:
      - { series: 'gpuledger_tenant_reported_gpu_seconds_total{tenant="vision", outcome="productive"}', values: 0+45x10 }
      - { series: 'gpuledger_tenant_reported_gpu_seconds_total{tenant="vision", outcome="contention"}', values: 0+15x10 }
      - { series: 'gpuledger_tenant_reported_gpu_seconds_total{tenant="speech", outcome="contention"}', values: 0+60x10 }
      - { series: 'gpuledger_tenant_reported_gpu_seconds_total{tenant="gone", outcome="productive"}', values: 60+0x10 }
    promql_expr_test:
      - expr: tenant:gpuledger_productive_per_reported:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - { labels: 'tenant:gpuledger_productive_per_reported:ratio_rate5m{tenant="vision"}', value: 0.75 }
          - { labels: 'tenant:gpuledger_productive_per_reported:ratio_rate5m{tenant="speech"}', value: 0 }

  - name: a tenant's power is that of all its GPUs
    interval: 1m
    input_series:
      - { series: 'gpuledger_tenant_energy_joules_total{tenant="vision", gpu_uuid="a"}', values: 0+18000x10 }
      - { series: 'gpuledger_tenant_energy_joules_total{tenant="vision", gpu_uuid="b"}', values: 0+6000x10 }
    promql_expr_test:
      - expr: tenant:gpuledger_power_watts:rate5m
        eval_time: 10m
        exp_samples:
          - { labels: 'tenant:gpuledger_power_watts:rate5m{tenant="vision"}', value: 400 }

  - name: an exporter stops answering, and so does some other program
    interval: 1m
    input_series:
      - { series: 'up{job="j", instance="n1"}', values: 1 1 0x60 }
      - { series: 'gpuledger_exporter_info{job="j", instance="n1"}', values: 1 1 stale }
      - { series: 'up{job="j", instance="n2"}', values: 1x60 }
      - { series: 'gpuledger_exporter_info{job="j", instance="n2"}', values: 1x60 }
      - { series: 'up{job="other", instance="n1"}', values: 0x60 }
    alert_rule_test:
      - { alertname: GpuledgerExporterDown, eval_time: 6m }
      - alertname: GpuledgerExporterDown
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, job: j, instance: n1 }
            exp_annotations:
              summary: "The exporter on n1 does not answer."
              action: "Start it again and read its log. While it is down, a job that starts or ends there is not billed."

  - name: the aggregator goes away while nodes deliver
    interval: 1m
    input_series:
      - { series: 'gpuledger_ingest_commits_total', values: 0+1x9 stale }
      - { series: 'gpuledger_push_attempts_total{outcome="failed"}', values: 0+1x20 }
    alert_rule_test:
      - { alertname: GpuledgerAggregatorDown, eval_time: 9m }
      - { alertname: GpuledgerAggregatorDown, eval_time: 14m }
      - alertname: GpuledgerAggregatorDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Nodes deliver to an aggregator that Prometheus cannot scrape."
              action: "Check that `gpuledger serve` runs, and that Prometheus has a valid viewer token. Nodes keep their usage in their spools meanwhile."

  - name: exporters alone need no aggregator
    interval: 1m
    input_series:
      - { series: 'gpuledger_exporter_info', values: 1x20 }
    alert_rule_test:
      - { alertname: GpuledgerAggregatorDown, eval_time: 15m }

  - name: silent nodes count, and retired ones do not
    interval: 1m
    input_series:
      - { series: 'gpuledger_fleet_nodes{state="silent"}', values: 2x20 }
      - { series: 'gpuledger_fleet_nodes{state="missing"}', values: 0x20 }
      - { series: 'gpuledger_fleet_nodes{state="retired"}', values: 3x20 }
      - { series: 'gpuledger_fleet_nodes{state="reporting"}', values: 9x20 }
    alert_rule_test:
      - { alertname: GpuledgerNodesNotReporting, eval_time: 9m }
      - alertname: GpuledgerNodesNotReporting
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, state: silent }
            exp_annotations:
              summary: "The number of silent nodes is 2."
              action: "Find them with `gpuledger nodes`. Fix their exporters, or run `gpuledger nodes retire` for those that are gone."

  - name: batches are waiting for delivery on a node that delivers, and on one that never does
    interval: 1m
    input_series:
      - { series: 'gpuledger_spool_pending_batches{instance="n1"}', values: 0+1x30 }
      - { series: 'gpuledger_push_attempts_total{instance="n1", outcome="failed"}', values: 0+1x30 }
      - { series: 'gpuledger_spool_pending_batches{instance="n2"}', values: 1x30 }
      - { series: 'gpuledger_push_attempts_total{instance="n2", outcome="stored"}', values: 0+1x30 }
      - { series: 'gpuledger_spool_pending_batches{instance="alone"}', values: 0+1x30 }
    alert_rule_test:
      - { alertname: GpuledgerDeliveryBacklog, eval_time: 20m }
      - alertname: GpuledgerDeliveryBacklog
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1 }
            exp_annotations:
              summary: "21 batches are waiting for delivery on n1."
              action: "The exporter's log says why: check the aggregator's URL, its certificate and the node's token."

  - name: a spool fails now, and another did long ago
    interval: 1m
    input_series:
      - { series: 'gpuledger_spool_write_errors_total{instance="n1"}', values: 0+1x10 }
      - { series: 'gpuledger_spool_write_errors_total{instance="n2"}', values: 7x10 }
    alert_rule_test:
      - { alertname: GpuledgerSpoolUnwritable, eval_time: 5m }
      - alertname: GpuledgerSpoolUnwritable
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1 }
            exp_annotations:
              summary: "The exporter on n1 cannot write its spool."
              action: "Free or repair the disk of its state folder. Do not restart it first: the usage waits in its memory."

  - name: one loss of usage fires for an hour
    interval: 1m
    input_series:
      - { series: 'gpuledger_spool_lost_gpu_seconds_total{instance="n1"}', values: 0 0 600x70 }
      - { series: 'gpuledger_spool_lost_gpu_seconds_total{instance="n2"}', values: 0x70 }
    alert_rule_test:
      - { alertname: GpuledgerUsageLost, eval_time: 1m }
      - { alertname: GpuledgerUsageLost, eval_time: 65m }
      - alertname: GpuledgerUsageLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1 }
            exp_annotations:
              summary: "The spool on n1 has dropped usage, which will not be billed."
              action: "Restore delivery, and raise `spool.max_size` or free its disk."

  - name: commits keep failing, or fail once
    interval: 1m
    input_series:
      - { series: 'gpuledger_ingest_failed_commits_total{instance="a"}', values: 0+1x20 }
      - { series: 'gpuledger_ingest_failed_commits_total{instance="b"}', values: 0 1x20 }
    alert_rule_test:
      - { alertname: GpuledgerCommitsFailing, eval_time: 10m }
      - alertname: GpuledgerCommitsFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "The aggregator cannot write to its ledger."
              action: "Read its log, and check the disk of its data folder. Nodes will send the batches again."

  - name: one batch that is set aside fires for an hour
    interval: 1m
    input_series:
      - { series: 'gpuledger_ingest_set_aside_batches_total', values: 0 0 1x70 }
    alert_rule_test:
      - { alertname: GpuledgerUsageSetAside, eval_time: 1m }
      - { alertname: GpuledgerUsageSetAside, eval_time: 65m }
      - alertname: GpuledgerUsageSetAside
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "The aggregator has set usage aside."
              action: "Its log names the batch and the cause. Look for two exporters on one node, or a wrong clock."

  - name: one source stays down, and another comes back
    interval: 1m
    input_series:
      - { series: 'gpuledger_source_up{instance="n1", source="kubelet"}', values: 0x20 }
      - { series: 'gpuledger_source_up{instance="n1", source="slurm"}', values: 0x5 1x15 }
    alert_rule_test:
      - { alertname: GpuledgerSourceDown, eval_time: 9m }
      - alertname: GpuledgerSourceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, source: kubelet }
            exp_annotations:
              summary: "The source kubelet fails on n1."
              action: "The exporter's /health gives the error, and `gpuledger-exporter doctor` says what is missing."

  - name: half a GPU has no owner; a sliver and idle time do not matter
    interval: 1m
    input_series:
      - { series: 'gpuledger_unheld_gpu_seconds_total{instance="n1", state="unattributed"}', values: 0+30x45 }
      - { series: 'gpuledger_unheld_gpu_seconds_total{instance="n2", state="unattributed"}', values: 0+3x45 }
      - { series: 'gpuledger_unheld_gpu_seconds_total{instance="n2", state="idle"}', values: 0+57x45 }
    alert_rule_test:
      - { alertname: GpuledgerUnattributedUsage, eval_time: 30m }
      - alertname: GpuledgerUnattributedUsage
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1 }
            exp_annotations:
              summary: "GPUs on n1 are used by workloads that cannot be identified, so nobody is billed."
              action: "Run `gpuledger-exporter doctor` there. The exporter needs the host's PID namespace."

  - name: a configuration is refused, and another is mended at once
    interval: 1m
    input_series:
      - { series: 'gpuledger_config_last_reload_successful{instance="n1"}', values: 0x10 }
      - { series: 'gpuledger_config_last_reload_successful{instance="n2"}', values: 0 1x10 }
    alert_rule_test:
      - { alertname: GpuledgerConfigurationRefused, eval_time: 4m }
      - alertname: GpuledgerConfigurationRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1 }
            exp_annotations:
              summary: "n1 refused its new configuration, and runs on the old one."
              action: "Fix the line that its log names, and send SIGHUP. It would not start with this file."

  - name: one receiver's messages wait, and another's get through
    interval: 1m
    input_series:
      - { series: 'gpuledger_alert_waiting_messages{receiver="chat"}', values: 3x40 }
      - { series: 'gpuledger_alert_waiting_messages{receiver="pager"}', values: 1x10 0 1x30 }
    alert_rule_test:
      - { alertname: GpuledgerAlertsUndelivered, eval_time: 29m }
      - alertname: GpuledgerAlertsUndelivered
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, receiver: chat }
            exp_annotations:
              summary: "Messages for the receiver chat are not getting through."
              action: "The aggregator's log has the receiver's answer. Check its URL and its secret."

  - name: a token has a week and ten minutes left, and another thirty days
    interval: 1m
    input_series:
      - { series: 'gpuledger_token_expiry_timestamp_seconds{token="prometheus", role="viewer"}', values: 605400x20 }
      - { series: 'gpuledger_token_expiry_timestamp_seconds{token="n1", role="node"}', values: 2592000x20 }
    alert_rule_test:
      - { alertname: GpuledgerTokenExpiring, eval_time: 10m }
      - alertname: GpuledgerTokenExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, token: prometheus, role: viewer }
            exp_annotations:
              summary: "The viewer token prometheus has expired, or will within a week."
              action: "Make another with `gpuledger token create`, give it to the client, and revoke this one."

  - name: requests are refused all the time, or now and then
    interval: 1m
    input_series:
      - { series: 'gpuledger_http_refused_requests_total{reason="unauthenticated"}', values: 0+60x30 }
      - { series: 'gpuledger_http_refused_requests_total{reason="rate"}', values: 0+1x30 }
      - { series: 'gpuledger_http_refused_requests_total{reason="busy"}', values: 0x30 }
    alert_rule_test:
      - { alertname: GpuledgerRequestsRefused, eval_time: 15m }
      - alertname: GpuledgerRequestsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, reason: unauthenticated }
            exp_annotations:
              summary: "The aggregator keeps refusing requests (reason: unauthenticated)."
              action: "For unauthenticated or forbidden, look for a client with an old token or the wrong role; otherwise look for one that makes too many requests."

  - name: a GPU is lost, and another hangs for a minute
    interval: 1m
    input_series:
      - { series: 'gpuledger_devices{instance="n1", state="lost"}', values: 1x10 }
      - { series: 'gpuledger_devices{instance="n1", state="silent"}', values: 1 0x10 }
      - { series: 'gpuledger_devices{instance="n1", state="read"}', values: 6 7x10 }
    alert_rule_test:
      - { alertname: GpuledgerGpuNotRead, eval_time: 4m }
      - alertname: GpuledgerGpuNotRead
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1, state: lost }
            exp_annotations:
              summary: "The number of lost GPUs on n1 is 1."
              action: "The exporter's /health names them. Drain the node and look for an XID. A restart of the exporter will not help."

  - name: the first hardware XID fires for a quarter of an hour, and a workload's own does not
    interval: 1m
    input_series:
      - { series: 'gpuledger_device_last_xid_timestamp_seconds{instance="n1", gpu_uuid="a", xid="79"}', values: _ _ 120x20 }
      - { series: 'gpuledger_device_last_xid_timestamp_seconds{instance="n1", gpu_uuid="a", xid="31"}', values: _ _ 120x20 }
    alert_rule_test:
      - { alertname: GpuledgerHardwareXid, eval_time: 1m }
      - { alertname: GpuledgerHardwareXid, eval_time: 17m }
      - alertname: GpuledgerHardwareXid
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1, gpu_uuid: a, xid: "79" }
            exp_annotations:
              summary: "a on n1 reported XID 79."
              action: "Drain and reset the GPU. gpuledger_tenant_xid_errors_total names the tenants that were hit."

  - name: a remapping fails
    interval: 1m
    input_series:
      - { series: 'gpuledger_device_row_remap_failed{instance="n1", gpu_uuid="a"}', values: 0 1 }
      - { series: 'gpuledger_device_row_remap_failed{instance="n1", gpu_uuid="b"}', values: 0 0 }
    alert_rule_test:
      - { alertname: GpuledgerRowRemapFailed, eval_time: 0m }
      - alertname: GpuledgerRowRemapFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1, gpu_uuid: a }
            exp_annotations:
              summary: "a on n1 could not remap a faulty memory row."
              action: "Take the GPU out of service, and have it replaced."

  - name: findings that page are counted once, though two targets show them
    interval: 1m
    input_series:
      - { series: 'gpuledger_fleet_findings{instance="a", kind="contention", severity="high", page="true"}', values: _ 2 }
      - { series: 'gpuledger_fleet_findings{instance="a", kind="contention", severity="medium", page="true"}', values: _ 1 }
      - { series: 'gpuledger_fleet_findings{instance="b", kind="contention", severity="high", page="true"}', values: _ 2 }
      - { series: 'gpuledger_fleet_findings{instance="a", kind="cooling_fault", severity="high", page="false"}', values: 1 1 }
    alert_rule_test:
      - { alertname: GpuledgerFindingPages, eval_time: 0m }
      - alertname: GpuledgerFindingPages
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, kind: contention }
            exp_annotations:
              summary: "The number of open contention findings is 3, and that kind is set to page."
              action: "`gpuledger findings` gives each with its advice. Fix the cause, or run `gpuledger findings accept`."

  - name: harm is measured, only suspected, or accepted
    interval: 1m
    input_series:
      - { series: 'gpuledger_findings{instance="n1", gpu_uuid="a", tenants="speech,vision", kind="contention", severity="high", accepted="false"}', values: 1x20 }
      - { series: 'gpuledger_findings{instance="n1", gpu_uuid="b", tenants="speech", kind="contention", severity="medium", accepted="false"}', values: 1x20 }
      - { series: 'gpuledger_findings{instance="n1", gpu_uuid="c", tenants="speech", kind="contention", severity="high", accepted="true"}', values: 1x20 }
    alert_rule_test:
      - { alertname: GpuledgerNoisyNeighbour, eval_time: 14m }
      - alertname: GpuledgerNoisyNeighbour
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, gpu_uuid: a, tenants: "speech,vision" }
            exp_annotations:
              summary: "A workload is measurably slowed on a (speech,vision)."
              action: "`gpuledger findings` names the aggressor, and the cap, MIG profile or move that would help."

  - name: a limit stays, and another is put back late
    interval: 1m
    input_series:
      - { series: 'gpuledger_control_unrestored_settings{instance="n1"}', values: 1x40 }
      - { series: 'gpuledger_control_unrestored_settings{instance="n2"}', values: 1x10 0x30 }
    alert_rule_test:
      - { alertname: GpuledgerLimitNotRestored, eval_time: 29m }
      - alertname: GpuledgerLimitNotRestored
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1 }
            exp_annotations:
              summary: "An MPS limit on n1 should have been restored, and still applies to new clients."
              action: "`gpuledger-exporter control` there names the setting and why it cannot be changed."

  - name: a budget is reached, and then passed
    interval: 1m
    input_series:
      - { series: 'gpuledger_budget_limit{tenant="vision", currency="USD"}', values: 100x2 }
      - { series: 'gpuledger_budget_spend{tenant="vision", currency="USD"}', values: 99 100 101 }
      - { series: 'gpuledger_budget_limit{tenant="speech", currency="USD"}', values: 500x2 }
      - { series: 'gpuledger_budget_spend{tenant="speech", currency="USD"}', values: 400x2 }
    alert_rule_test:
      - { alertname: GpuledgerOverBudget, eval_time: 1m }
      - alertname: GpuledgerOverBudget
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: vision, currency: USD }
            exp_annotations:
              summary: "vision has spent more than its budget for the month."
              action: "Tell the tenant, or raise its `budget`. No job is stopped."

  - name: a forecast fires only while the budget is not yet passed
    interval: 5m
    input_series:
      - { series: 'gpuledger_budget_limit{tenant="vision", currency="USD"}', values: 100x80 }
      - { series: 'gpuledger_budget_spend{tenant="vision", currency="USD"}', values: 50x80 }
      - { series: 'gpuledger_budget_forecast{tenant="vision", currency="USD"}', values: 150x80 }
      - { series: 'gpuledger_budget_limit{tenant="speech", currency="USD"}', values: 100x80 }
      - { series: 'gpuledger_budget_spend{tenant="speech", currency="USD"}', values: 120x80 }
      - { series: 'gpuledger_budget_forecast{tenant="speech", currency="USD"}', values: 150x80 }
      - { series: 'gpuledger_budget_limit{tenant="search", currency="USD"}', values: 100x80 }
      - { series: 'gpuledger_budget_spend{tenant="search", currency="USD"}', values: 50x80 }
      - { series: 'gpuledger_budget_forecast{tenant="search", currency="USD"}', values: 90x80 }
    alert_rule_test:
      - { alertname: GpuledgerBudgetForecast, eval_time: 5h59m }
      - alertname: GpuledgerBudgetForecast
        eval_time: 6h
        exp_alerts:
          - exp_labels: { severity: info, tenant: vision, currency: USD }
            exp_annotations:
              summary: "At its rate of spending so far, vision will exceed its budget this month."
              action: "Tell the tenant. `gpuledger query idle_but_held` shows what it pays for and does not use."

  - name: one grant is spent, one runs out in ten days, and one in twenty
    interval: 5m
    input_series:
      - { series: 'gpuledger_grant_remaining{grant="pilot", tenant="vision", unit="USD"}', values: 5 0 }
      - { series: 'gpuledger_grant_run_out_timestamp_seconds{grant="soon", tenant="speech"}', values: 864000x80 }
      - { series: 'gpuledger_grant_run_out_timestamp_seconds{grant="later", tenant="speech"}', values: 1728000x80 }
    alert_rule_test:
      - { alertname: GpuledgerGrantSpent, eval_time: 1m }
      - alertname: GpuledgerGrantSpent
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, grant: pilot, tenant: vision }
            exp_annotations:
              summary: "vision has spent its grant pilot."
              action: "`gpuledger grants` shows whether another grant has anything left. If none has, add one."
      - { alertname: GpuledgerGrantRunsOut, eval_time: 5h59m }
      - alertname: GpuledgerGrantRunsOut
        eval_time: 6h
        exp_alerts:
          - exp_labels: { severity: info, grant: soon, tenant: speech }
            exp_annotations:
              summary: "At its recent pace, speech will spend its grant soon within two weeks."
              action: "Tell the tenant, or add a grant. `gpuledger grants` shows the day."

  - name: a claim has no GPU, or a workload no claim, unless that is brief or accepted
    interval: 1m
    input_series:
      - { series: 'gpuledger_findings{instance="n1", kind="unplaced_claim", tenants="cv", accepted="false"}', values: 1x20 }
      - { series: 'gpuledger_findings{instance="n2", kind="unplaced_claim", tenants="cv", accepted="true"}', values: 1x20 }
      - { series: 'gpuledger_findings{instance="n3", kind="unplaced_claim", tenants="cv", accepted="false"}', values: 1 1 stale }
      - { series: 'gpuledger_findings{instance="n1", kind="unclaimed_use", gpu_uuid="a", tenants="nlp", accepted="false"}', values: 1x20 }
      - { series: 'gpuledger_findings{instance="n2", kind="unclaimed_use", gpu_uuid="b", tenants="nlp", accepted="true"}', values: 1x20 }
      - { series: 'gpuledger_findings{instance="n4", kind="idle_claim", gpu_uuid="c", tenants="nlp", accepted="false"}', values: 1x20 }
    alert_rule_test:
      - { alertname: GpuledgerUnplacedClaim, eval_time: 4m }
      - alertname: GpuledgerUnplacedClaim
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, tenants: cv }
            exp_annotations:
              summary: "A claim on n1 matches no GPU there (cv)."
              action: "`gpuledger findings --kind unplaced_claim` names each claim and the cause. Its holder is billed only for what it uses."
      - { alertname: GpuledgerUnclaimedUse, eval_time: 4m }
      - alertname: GpuledgerUnclaimedUse
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, gpu_uuid: a, tenants: nlp }
            exp_annotations:
              summary: "A workload uses a on n1 with no claim on it (nlp)."
              action: "`gpuledger findings --kind unclaimed_use` names it. If its claim is on another GPU it pays for both: check the scheduler's list of devices."

  - name: a quota is passed, or only filled
    interval: 1m
    input_series:
      - { series: 'gpuledger_quota_limit_gpus{tenant="vision"}', values: 4x40 }
      - { series: 'gpuledger_quota_held_gpus{tenant="vision"}', values: 4.5x40 }
      - { series: 'gpuledger_quota_limit_gpus{tenant="speech"}', values: 2x40 }
      - { series: 'gpuledger_quota_held_gpus{tenant="speech"}', values: 2x40 }
    alert_rule_test:
      - { alertname: GpuledgerOverQuota, eval_time: 29m }
      - alertname: GpuledgerOverQuota
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: info, tenant: vision }
            exp_annotations:
              summary: "vision holds more GPUs than its quota."
              action: "Set the same limit in the scheduler, which can enforce it, or raise its `gpu_quota`."
