//! Every metric that the exporter serves.

gpuledger_service::declare_metrics! {
    TENANT_HELD = "gpuledger_tenant_held_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "GPU time that the tenant kept from others, in whole devices.";
    TENANT_ACTIVE = "gpuledger_tenant_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "GPU time in which the tenant's kernels ran.";
    TENANT_SM_ACTIVE = "gpuledger_tenant_sm_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "GPU time weighted by the share of SMs that were active.";
    TENANT_TENSOR_ACTIVE = "gpuledger_tenant_tensor_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "GPU time weighted by tensor-core activity.";
    TENANT_DRAM_ACTIVE = "gpuledger_tenant_dram_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "GPU time weighted by the share of memory bandwidth in use.";
    TENANT_ENERGY = "gpuledger_tenant_energy_joules_total" [tenant, gpu_uuid, sharing, profile, basis]
        "The tenant's part of the board's energy.";
    TENANT_MEMORY = "gpuledger_tenant_memory_bytes" [tenant, gpu_uuid, sharing, profile]
        "GPU memory that the tenant's processes hold.";
    TENANT_XIDS = "gpuledger_tenant_xid_errors_total" [tenant, gpu_uuid, xid]
        "XIDs on a slice that the tenant held. One XID counts for each tenant that it hit.";
    WORKLOAD_HELD = "gpuledger_workload_held_gpu_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, basis]
        "The tenant's held time, by workload.";
    WORKLOAD_ACTIVE = "gpuledger_workload_active_gpu_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, basis]
        "The tenant's active time, by workload.";
    WORKLOAD_SM_ACTIVE = "gpuledger_workload_sm_active_gpu_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, basis]
        "The tenant's SM-active time, by workload.";
    WORKLOAD_TENSOR_ACTIVE = "gpuledger_workload_tensor_active_gpu_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, basis]
        "The tenant's tensor-active time, by workload.";
    WORKLOAD_MEMORY = "gpuledger_workload_memory_bytes" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container]
        "The tenant's GPU memory, by workload.";
    WORKLOAD_INFO = "gpuledger_workload_info" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, workload_controller, workload_queue, vcluster_namespace, vcluster_pod]
        "Always 1.";
    TENANT_RESIDENT = "gpuledger_tenant_resident_gpu_seconds_total" [tenant]
        "Held time in which the tenant had a process on the device.";
    TENANT_OUTCOMES = "gpuledger_tenant_reported_gpu_seconds_total" [tenant, outcome]
        "Held time by what the tenant's workloads report came of it. The rest is of unknown outcome.";
    TENANT_WORK = "gpuledger_tenant_reported_work_total" [tenant, counted]
        "The steps, requests and tokens that they report, and how many of those met the latency target.";
    TENANT_COST = "gpuledger_tenant_reported_cost_total" [tenant, currency]
        "What the time of those workloads costs, estimated by the node's own rates.";
    WORKLOAD_RESIDENT = "gpuledger_workload_resident_gpu_seconds_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container]
        "The tenant's resident time, by workload.";
    WORKLOAD_OUTCOMES = "gpuledger_workload_reported_gpu_seconds_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container, outcome]
        "The tenant's outcomes, by workload.";
    WORKLOAD_WORK = "gpuledger_workload_reported_work_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container, counted]
        "The tenant's work, by workload.";
    WORKLOAD_COST = "gpuledger_workload_reported_cost_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container, currency]
        "That cost, by workload.";
    PROGRESS_SOCKET = "gpuledger_progress_socket_up" []
        "1 while the progress socket is open.";
    PROGRESS_MESSAGES = "gpuledger_progress_messages_total" [source, outcome]
        "From the socket or a scrape: taken, invalid, too_many, unknown_sender or failed. Of those taken, no_gpu counts the ones passed over.";
    UNHELD = "gpuledger_unheld_gpu_seconds_total" [gpu_uuid, state]
        "GPU time that no tenant held: unattributed, idle, stranded, down or unobserved.";
    UNHELD_ENERGY = "gpuledger_unheld_energy_joules_total" [gpu_uuid, state]
        "The part of the board's energy that is no tenant's.";
    DEVICE_INFO = "gpuledger_device_info" [gpu_uuid, model]
        "Always 1.";
    DEVICE_TOPOLOGY = "gpuledger_device_topology_info" [gpu_uuid, pci_address, numa_node, fabric_domain, virtualization, confidential_compute, driver_version, firmware_version, gsp_firmware_version]
        "Always 1. What is unknown is empty.";
    DEVICE_MEMORY_USED = "gpuledger_device_memory_used_bytes" [gpu_uuid, gpu_instance]
        "Memory in use on a device, or on each of its MIG GPU instances.";
    DEVICE_MEMORY_FREE = "gpuledger_device_memory_free_bytes" [gpu_uuid, gpu_instance]
        "Memory that is free there.";
    DEVICE_MEMORY_RESERVED = "gpuledger_device_memory_reserved_bytes" [gpu_uuid, gpu_instance]
        "Memory that the driver keeps for itself there.";
    DEVICE_MEMORY_CAPACITY = "gpuledger_device_memory_capacity_bytes" [gpu_uuid, gpu_instance]
        "Memory of a device, or of each of its MIG GPU instances.";
    INSTANCE_INFO = "gpuledger_mig_instance_info" [gpu_uuid, gpu_instance, profile]
        "Always 1.";
    DEVICE_ACTIVITY = "gpuledger_device_activity_ratio" [gpu_uuid, gpu_instance, unit, basis]
        "Activity of a device or a GPU instance, as a share of its own capacity.";
    DEVICE_UTILIZATION = "gpuledger_device_utilization_ratio" [gpu_uuid, engine]
        "Share of time in which the gpu, memory, encoder or decoder was busy. Not under MIG.";
    DEVICE_POWER = "gpuledger_device_power_watts" [gpu_uuid]
        "What the board draws.";
    DEVICE_POWER_LIMIT = "gpuledger_device_power_limit_watts" [gpu_uuid]
        "The most that it may draw.";
    DEVICE_ENERGY = "gpuledger_device_energy_joules_total" [gpu_uuid]
        "The board's own counter, since the driver was loaded.";
    DEVICE_TEMPERATURE = "gpuledger_device_temperature_celsius" [gpu_uuid, sensor]
        "Of the gpu or its memory.";
    DEVICE_CLOCK = "gpuledger_device_clock_hertz" [gpu_uuid, clock]
        "The sm, memory or video clock.";
    DEVICE_CLOCK_EVENT = "gpuledger_device_clock_event_active" [gpu_uuid, reason]
        "1 while the reason holds the clocks down.";
    DEVICE_CLOCK_LIMITED = "gpuledger_device_clock_limited_seconds_total" [gpu_uuid, reason]
        "Time for which the reason has held them down.";
    DEVICE_PCIE_TRANSMIT = "gpuledger_device_pcie_transmit_bytes_per_second" [gpu_uuid]
        "PCIe traffic from the device.";
    DEVICE_PCIE_RECEIVE = "gpuledger_device_pcie_receive_bytes_per_second" [gpu_uuid]
        "PCIe traffic to it.";
    DEVICE_PCIE_REPLAYS = "gpuledger_device_pcie_replays_total" [gpu_uuid]
        "PCIe packets that were sent again.";
    DEVICE_NVLINK_UP = "gpuledger_device_nvlink_up" [gpu_uuid, link]
        "Whether the link is active.";
    DEVICE_NVLINK_TRANSMIT = "gpuledger_device_nvlink_transmit_bytes_per_second" [gpu_uuid]
        "Traffic from the device, over all links.";
    DEVICE_NVLINK_RECEIVE = "gpuledger_device_nvlink_receive_bytes_per_second" [gpu_uuid]
        "Traffic to it, over all links.";
    DEVICE_NVLINK_ERRORS = "gpuledger_device_nvlink_errors_total" [gpu_uuid, kind]
        "Over all links: flit_crc, data_crc, replay or recovery.";
    DEVICE_ECC = "gpuledger_device_ecc_errors_total" [gpu_uuid, kind]
        "Corrected or uncorrected memory errors, since the driver was loaded.";
    DEVICE_LIFETIME_ECC = "gpuledger_device_lifetime_ecc_errors_total" [gpu_uuid, kind]
        "The same, over the device's life.";
    DEVICE_ROWS = "gpuledger_device_remapped_rows_total" [gpu_uuid, kind]
        "Memory rows that were remapped for such errors.";
    DEVICE_REMAP_PENDING = "gpuledger_device_row_remap_pending" [gpu_uuid]
        "1 if a remapping awaits a reset of the device.";
    DEVICE_REMAP_FAILED = "gpuledger_device_row_remap_failed" [gpu_uuid]
        "1 if a remapping has failed.";
    DEVICE_PAGES = "gpuledger_device_retired_pages_total" [gpu_uuid, kind]
        "Memory pages that were retired, on GPUs that do not remap rows.";
    DEVICE_VGPU_LICENSED = "gpuledger_device_vgpu_licensed" [gpu_uuid]
        "Whether a vGPU has its licence.";
    DEVICE_XIDS = "gpuledger_device_xid_errors_total" [gpu_uuid, xid]
        "XIDs since the exporter started, by code.";
    DEVICE_LAST_XID = "gpuledger_device_last_xid_timestamp_seconds" [gpu_uuid, xid]
        "When that code was last reported.";
    DEVICE_UP = "gpuledger_device_up" [gpu_uuid]
        "1 while the device is being read, and 0 while it is lost or silent.";
    DEVICES = "gpuledger_devices" [state]
        "Devices that are read, lost or silent. One that has never answered is silent.";
    SAMPLE_AGE = "gpuledger_device_sample_age_seconds" [gpu_uuid]
        "Time since the device last gave a whole reading, which a lost one does not.";
    DRIVER_FAULTS = "gpuledger_driver_faults_total" [reading, kind]
        "Driver calls that failed (error), values that were dropped (implausible), and readings that took too long (slow).";
    DRIVER_REOPENINGS = "gpuledger_driver_reopenings_total" []
        "Times that the driver was opened again, as after a reload.";
    SERIES_DROPPED = "gpuledger_series_dropped_total" []
        "Series that were left out to keep within meter.max_series, counted at each sample.";
    FINDINGS = "gpuledger_findings" [kind, severity, gpu_uuid, tenants, accepted, page]
        "Findings that stand on this node.";
    MPS_DAEMON_UP = "gpuledger_mps_daemon_up" [pipe_directory, protocol]
        "Whether an MPS control daemon answered when it was last asked.";
    MPS_CLIENT_INFO = "gpuledger_mps_client_info" [tenant, gpu_uuid, slice, pid, workload, server, mps_namespace]
        "Always 1. The server is empty for a client that no daemon lists.";
    MPS_CLIENT_THREADS = "gpuledger_mps_client_active_thread_ratio" [tenant, gpu_uuid, slice, pid]
        "The share of its slice's threads that the client may use, as of its start.";
    MPS_CLIENT_MEMORY = "gpuledger_mps_client_memory_limit_bytes" [tenant, gpu_uuid, slice, pid]
        "Its pinned-memory limit, if it has one.";
    MPS_CLIENT_PRIORITY = "gpuledger_mps_client_low_priority" [tenant, gpu_uuid, slice, pid]
        "1 if its priority is below normal.";
    CONTROL_STATE = "gpuledger_control_state" [state]
        "1 for what the control loop does now: enforce, dry-run, paused, switched-off or off.";
    CONTROL_CAP = "gpuledger_control_cap_ratio" [tenant, gpu_uuid, slice, stage, dry_run]
        "The tenant's cap, as a share of the slice's threads. Its stage is settled while no change is under way.";
    CONTROL_ACTIONS = "gpuledger_control_actions_total" [tenant, gpu_uuid, step, outcome]
        "Changes of the tenant's caps that have ended.";
    CONTROL_RESTARTS = "gpuledger_control_restarts_total" [tenant, gpu_uuid]
        "The tenant's workloads whose clients were terminated for a change.";
    CONTROL_UNRESTORED = "gpuledger_control_unrestored_settings" []
        "MPS servers and namespaces whose limits should have been put back, and are not yet.";
    SOURCE_UP = "gpuledger_source_up" [source]
        "Whether the last attempt to ask a source of owners, or another service that is in use, succeeded.";
    SOURCE_ERRORS = "gpuledger_source_errors_total" [source]
        "Attempts to ask it that failed.";
    UNPLACED_CLAIMS = "gpuledger_unplaced_claims" []
        "Claims on a GPU that cannot be found on this node. Their workloads are billed only for what they use.";
    HOST_PID_NAMESPACE = "gpuledger_host_pid_namespace" []
        "1 if the exporter runs in the host's PID namespace, and 0 if the driver hides processes from it.";
    EXPORTER_INFO = "gpuledger_exporter_info" [version, driver_version, simulated]
        "Always 1. With simulated set to true, every figure comes from the simulator.";
    CLOCK_SKEW = "gpuledger_clock_skew_seconds" []
        "How far the wall clock has stepped ahead of the records' dates.";
    DELIVERIES = "gpuledger_push_attempts_total" [outcome]
        "Attempts to deliver a batch: stored, duplicate, conflict, invalid or failed.";
    OTLP_EXPORTS = "gpuledger_otlp_exports_total" [outcome]
        "Pushes to an OTLP collector: sent or failed.";
    SPOOL_BYTES = "gpuledger_spool_bytes" []
        "Size of the batches in the spool.";
    SPOOL_PENDING = "gpuledger_spool_pending_batches" []
        "Batches that await an acknowledgement.";
    SPOOL_COARSENED = "gpuledger_spool_coarsened_records_total" []
        "Records that a full spool merged into others, which loses no GPU time.";
    SPOOL_LOST_RECORDS = "gpuledger_spool_lost_records_total" []
        "Records that the spool could not keep, and that were never sent.";
    SPOOL_LOST = "gpuledger_spool_lost_gpu_seconds_total" []
        "GPU time in those records.";
    SPOOL_DAMAGED = "gpuledger_spool_damaged_files_total" []
        "Spool files that failed their checksum and were dropped.";
    SPOOL_ERRORS = "gpuledger_spool_write_errors_total" []
        "Flushes that could not be written in full.";
}
