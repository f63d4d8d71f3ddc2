//! Every metric that the exporter serves.

gpuledger_service::declare_metrics! {
    TENANT_HELD = "gpuledger_tenant_held_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "The GPU time that the tenant kept from others, in whole devices.";
    TENANT_ACTIVE = "gpuledger_tenant_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "The GPU time in which the tenant's kernels ran.";
    TENANT_SM_ACTIVE = "gpuledger_tenant_sm_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "The tenant's GPU time, weighted by the share of SMs that were active.";
    TENANT_TENSOR_ACTIVE = "gpuledger_tenant_tensor_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "The tenant's GPU time, weighted by the activity of the tensor cores.";
    TENANT_DRAM_ACTIVE = "gpuledger_tenant_dram_active_gpu_seconds_total" [tenant, gpu_uuid, sharing, profile, basis]
        "The tenant's GPU time, weighted by the share of memory bandwidth in use.";
    TENANT_ENERGY = "gpuledger_tenant_energy_joules_total" [tenant, gpu_uuid, sharing, profile, basis]
        "The tenant's part of the board's energy.";
    TENANT_MEMORY = "gpuledger_tenant_memory_bytes" [tenant, gpu_uuid, sharing, profile]
        "The GPU memory that the tenant's processes hold.";
    TENANT_XIDS = "gpuledger_tenant_xid_errors_total" [tenant, gpu_uuid, xid]
        "The XID errors on slices that the tenant held. One XID counts for each tenant that it hit.";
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
        "This is always 1. Its labels give the workload's controller, queue and virtual cluster.";
    TENANT_LAUNCHES = "gpuledger_tenant_kernel_launches_total" [tenant, gpu_uuid]
        "The kernels and graphs that the tenant's processes have launched, as reported by their shims.";
    TENANT_REPORTED_BUSY = "gpuledger_tenant_reported_busy_gpu_seconds_total" [tenant, gpu_uuid]
        "The tenant's share of the device's busy time, by when its shims report that it had work outstanding.";
    TENANT_PACED = "gpuledger_tenant_reported_paced_seconds_total" [tenant, gpu_uuid]
        "The time for which the tenant's shims report that they held its launches back, summed over its processes.";
    WORKLOAD_LAUNCHES = "gpuledger_workload_kernel_launches_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container]
        "The tenant's reported launches, by workload.";
    WORKLOAD_REPORTED_BUSY = "gpuledger_workload_reported_busy_gpu_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container]
        "The tenant's reported share of the busy time, by workload.";
    WORKLOAD_PACED = "gpuledger_workload_reported_paced_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container]
        "The time for which the tenant's launches were held back, by workload.";
    TENANT_RESIDENT = "gpuledger_tenant_resident_gpu_seconds_total" [tenant]
        "The held time in which the tenant had a process on the device.";
    TENANT_OUTCOMES = "gpuledger_tenant_reported_gpu_seconds_total" [tenant, outcome]
        "The held time, by what the tenant's workloads report came of it. The rest has an unknown outcome.";
    TENANT_WORK = "gpuledger_tenant_reported_work_total" [tenant, counted]
        "The steps, requests and tokens that the tenant's workloads report, and how many met the latency target.";
    TENANT_COST = "gpuledger_tenant_reported_cost_total" [tenant, currency]
        "The cost of the held time of the tenant's reporting workloads, estimated at the node's own rates.";
    TENANT_LAUNCH_STATES = "gpuledger_tenant_reported_launch_state_gpu_seconds_total" [tenant, state]
        "The held time of the tenant's workloads that report no progress, by what their shims report: launching, startup, waiting, idle, stall, contention or paced.";
    WORKLOAD_RESIDENT = "gpuledger_workload_resident_gpu_seconds_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container]
        "The tenant's resident time, by workload.";
    WORKLOAD_OUTCOMES = "gpuledger_workload_reported_gpu_seconds_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container, outcome]
        "The tenant's held time by outcome, for each workload.";
    WORKLOAD_WORK = "gpuledger_workload_reported_work_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container, counted]
        "The tenant's reported work, by workload.";
    WORKLOAD_COST = "gpuledger_workload_reported_cost_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container, currency]
        "The estimated cost of the tenant's reporting workloads, by workload.";
    WORKLOAD_LAUNCH_STATES = "gpuledger_workload_reported_launch_state_gpu_seconds_total" [tenant, workload_kind, workload_namespace, workload_name, workload_container, state]
        "The tenant's held time by launch state, for each workload.";
    PROGRESS_SOCKET = "gpuledger_progress_socket_up" []
        "This is 1 while the progress socket is open.";
    PROGRESS_MESSAGES = "gpuledger_progress_messages_total" [source, outcome]
        "Progress reports from the socket or a scrape, by outcome: taken, invalid, too_many, unknown_sender or failed. Those that were taken from a workload without a GPU also count as no_gpu.";
    UNHELD = "gpuledger_unheld_gpu_seconds_total" [gpu_uuid, state]
        "The GPU time that no tenant held: unattributed, idle, stranded, down or unobserved.";
    UNHELD_ENERGY = "gpuledger_unheld_energy_joules_total" [gpu_uuid, state]
        "The part of the board's energy that belongs to no tenant.";
    DEVICE_INFO = "gpuledger_device_info" [gpu_uuid, model]
        "This is always 1. Its label gives the device's model.";
    DEVICE_TOPOLOGY = "gpuledger_device_topology_info" [gpu_uuid, pci_address, numa_node, fabric_domain, virtualization, confidential_compute, driver_version, firmware_version, gsp_firmware_version]
        "This is always 1. Its labels say where the device is and what it runs, and are empty where that is unknown.";
    DEVICE_MEMORY_USED = "gpuledger_device_memory_used_bytes" [gpu_uuid, gpu_instance]
        "The memory in use on a device, or on each of its MIG GPU instances.";
    DEVICE_MEMORY_FREE = "gpuledger_device_memory_free_bytes" [gpu_uuid, gpu_instance]
        "The free memory of a device, or of each of its MIG GPU instances.";
    DEVICE_MEMORY_RESERVED = "gpuledger_device_memory_reserved_bytes" [gpu_uuid, gpu_instance]
        "The memory that the driver reserves on a device, or on each of its MIG GPU instances.";
    DEVICE_MEMORY_CAPACITY = "gpuledger_device_memory_capacity_bytes" [gpu_uuid, gpu_instance]
        "The total memory of a device, or of each of its MIG GPU instances.";
    INSTANCE_INFO = "gpuledger_mig_instance_info" [gpu_uuid, gpu_instance, profile]
        "This is always 1. Its label gives the MIG GPU instance's profile.";
    DEVICE_ACTIVITY = "gpuledger_device_activity_ratio" [gpu_uuid, gpu_instance, unit, basis]
        "The activity of a device or a GPU instance, as a share of its own capacity.";
    DEVICE_UTILIZATION = "gpuledger_device_utilization_ratio" [gpu_uuid, engine]
        "The share of time in which the gpu, memory, encoder or decoder was busy. A MIG device has no such series.";
    DEVICE_POWER = "gpuledger_device_power_watts" [gpu_uuid]
        "The power that the board draws.";
    DEVICE_POWER_LIMIT = "gpuledger_device_power_limit_watts" [gpu_uuid]
        "The most power that the board may draw.";
    DEVICE_ENERGY = "gpuledger_device_energy_joules_total" [gpu_uuid]
        "The energy that the board has used since the driver was loaded, by its own counter.";
    DEVICE_TEMPERATURE = "gpuledger_device_temperature_celsius" [gpu_uuid, sensor]
        "The temperature of the gpu or of its memory.";
    DEVICE_CLOCK = "gpuledger_device_clock_hertz" [gpu_uuid, clock]
        "The frequency of the sm, memory or video clock.";
    DEVICE_CLOCK_EVENT = "gpuledger_device_clock_event_active" [gpu_uuid, reason]
        "This is 1 while the reason holds the clocks down.";
    DEVICE_CLOCK_LIMITED = "gpuledger_device_clock_limited_seconds_total" [gpu_uuid, reason]
        "The time for which the reason has held the clocks down.";
    DEVICE_PCIE_TRANSMIT = "gpuledger_device_pcie_transmit_bytes_per_second" [gpu_uuid]
        "The PCIe traffic from the device.";
    DEVICE_PCIE_RECEIVE = "gpuledger_device_pcie_receive_bytes_per_second" [gpu_uuid]
        "The PCIe traffic to the device.";
    DEVICE_PCIE_REPLAYS = "gpuledger_device_pcie_replays_total" [gpu_uuid]
        "The PCIe packets that were sent again.";
    DEVICE_NVLINK_UP = "gpuledger_device_nvlink_up" [gpu_uuid, link]
        "This is 1 while the NVLink link is active.";
    DEVICE_NVLINK_TRANSMIT = "gpuledger_device_nvlink_transmit_bytes_per_second" [gpu_uuid]
        "The NVLink traffic from the device, over all links.";
    DEVICE_NVLINK_RECEIVE = "gpuledger_device_nvlink_receive_bytes_per_second" [gpu_uuid]
        "The NVLink traffic to the device, over all links.";
    DEVICE_NVLINK_ERRORS = "gpuledger_device_nvlink_errors_total" [gpu_uuid, kind]
        "The NVLink errors over all links, by kind: flit_crc, data_crc, replay or recovery.";
    DEVICE_ECC = "gpuledger_device_ecc_errors_total" [gpu_uuid, kind]
        "The corrected or uncorrected memory errors since the driver was loaded.";
    DEVICE_LIFETIME_ECC = "gpuledger_device_lifetime_ecc_errors_total" [gpu_uuid, kind]
        "The corrected or uncorrected memory errors over the device's life.";
    DEVICE_ROWS = "gpuledger_device_remapped_rows_total" [gpu_uuid, kind]
        "The memory rows that were remapped because of corrected or uncorrected errors.";
    DEVICE_REMAP_PENDING = "gpuledger_device_row_remap_pending" [gpu_uuid]
        "This is 1 if a row remapping waits for a reset of the device.";
    DEVICE_REMAP_FAILED = "gpuledger_device_row_remap_failed" [gpu_uuid]
        "This is 1 if a row remapping has failed.";
    DEVICE_PAGES = "gpuledger_device_retired_pages_total" [gpu_uuid, kind]
        "The memory pages that were retired, on GPUs that do not remap rows.";
    DEVICE_VGPU_LICENSED = "gpuledger_device_vgpu_licensed" [gpu_uuid]
        "This is 1 while a vGPU has its licence.";
    DEVICE_XIDS = "gpuledger_device_xid_errors_total" [gpu_uuid, xid]
        "The XID errors since the exporter started, by code.";
    DEVICE_LAST_XID = "gpuledger_device_last_xid_timestamp_seconds" [gpu_uuid, xid]
        "The time at which an XID of this code was last reported.";
    DEVICE_UP = "gpuledger_device_up" [gpu_uuid]
        "This is 1 while the device is being read, and 0 while it is lost or silent.";
    DEVICES = "gpuledger_devices" [state]
        "The number of devices that are read, lost or silent. One that has never answered is silent.";
    SAMPLE_AGE = "gpuledger_device_sample_age_seconds" [gpu_uuid]
        "The time since the device last gave a complete reading. A lost device gives none.";
    DRIVER_FAULTS = "gpuledger_driver_faults_total" [reading, kind]
        "The driver calls that failed (error), values that were dropped (implausible), and readings that took too long (slow).";
    DRIVER_REOPENINGS = "gpuledger_driver_reopenings_total" []
        "The number of times that the driver was opened again, as after a reload.";
    SERIES_DROPPED = "gpuledger_series_dropped_total" []
        "The series that were left out to keep within meter.max_series, counted at each sample.";
    FINDINGS = "gpuledger_findings" [kind, severity, gpu_uuid, tenants, accepted, page]
        "The number of open findings on this node.";
    MPS_DAEMON_UP = "gpuledger_mps_daemon_up" [pipe_directory, protocol]
        "This is 1 if the MPS control daemon answered when it was last asked.";
    MPS_CLIENT_INFO = "gpuledger_mps_client_info" [tenant, gpu_uuid, slice, pid, workload, server, mps_namespace]
        "This is always 1 for each MPS client. The server is empty for a client that no daemon lists.";
    MPS_CLIENT_THREADS = "gpuledger_mps_client_active_thread_ratio" [tenant, gpu_uuid, slice, pid]
        "The share of its slice's threads that the client may use, as of its start.";
    MPS_CLIENT_MEMORY = "gpuledger_mps_client_memory_limit_bytes" [tenant, gpu_uuid, slice, pid]
        "The client's limit on pinned memory, if it has one.";
    MPS_CLIENT_PRIORITY = "gpuledger_mps_client_low_priority" [tenant, gpu_uuid, slice, pid]
        "This is 1 if the client's priority is below normal.";
    CONTROL_STATE = "gpuledger_control_state" [state]
        "This is 1 for the control loop's present mode: enforce, dry-run, paused, switched-off or off.";
    CONTROL_CAP = "gpuledger_control_cap_ratio" [tenant, gpu_uuid, slice, stage, dry_run]
        "The tenant's cap, as a share of the slice's threads. Its stage is settled while no change is under way.";
    CONTROL_ACTIONS = "gpuledger_control_actions_total" [tenant, gpu_uuid, step, outcome]
        "The changes of the tenant's caps that have ended.";
    CONTROL_RESTARTS = "gpuledger_control_restarts_total" [tenant, gpu_uuid]
        "The tenant's workloads whose MPS clients were terminated for a change of cap.";
    CONTROL_UNRESTORED = "gpuledger_control_unrestored_settings" []
        "The MPS servers and namespaces whose limits should have been restored, and are not yet.";
    SHIM_PROCESSES = "gpuledger_shim_processes" [state]
        "The number of GPU processes in which the CUDA shim is connected, or in each state that keeps it from some of its work. A node where nobody uses the shim has no such series.";
    SHIM_CONNECTIONS = "gpuledger_shim_connections_total" [outcome]
        "The connections to the shim's socket, by outcome: accepted, too_many, other_version, bad_page, invalid or failed.";
    SHIM_STARTS = "gpuledger_shim_starts_total" [outcome]
        "The commands that the launcher was asked to start with the shim, by outcome: loaded, no_driver, cannot_load, bypassed or other.";
    SOURCE_UP = "gpuledger_source_up" [source]
        "This is 1 if the last attempt to use the source succeeded. A source is a scheduler, or another service or file in use.";
    SOURCE_ERRORS = "gpuledger_source_errors_total" [source]
        "The attempts to use the source that failed.";
    UNPLACED_CLAIMS = "gpuledger_unplaced_claims" []
        "The claims on a GPU that cannot be found on this node. Their workloads are billed only for what they use.";
    HOST_PID_NAMESPACE = "gpuledger_host_pid_namespace" []
        "This is 1 if the exporter runs in the host's PID namespace, and 0 if the driver hides processes from it.";
    EXPORTER_INFO = "gpuledger_exporter_info" [version, driver_version, simulated]
        "This is always 1. If simulated is true, every figure comes from the simulator.";
    CLOCK_SKEW = "gpuledger_clock_skew_seconds" []
        "How far the wall clock has stepped ahead of the records' dates.";
    DELIVERIES = "gpuledger_push_attempts_total" [outcome]
        "The attempts to deliver a batch, by outcome: stored, duplicate, conflict, invalid or failed.";
    OTLP_EXPORTS = "gpuledger_otlp_exports_total" [outcome]
        "The pushes to an OTLP collector, by outcome: sent or failed.";
    SPOOL_BYTES = "gpuledger_spool_bytes" []
        "The size of the batches in the spool.";
    SPOOL_PENDING = "gpuledger_spool_pending_batches" []
        "The batches that wait for an acknowledgement.";
    SPOOL_COARSENED = "gpuledger_spool_coarsened_records_total" []
        "The records that a full spool merged into others, which loses no GPU time.";
    SPOOL_LOST_RECORDS = "gpuledger_spool_lost_records_total" []
        "The records that the spool could not keep, and that were never sent.";
    SPOOL_LOST = "gpuledger_spool_lost_gpu_seconds_total" []
        "The GPU time in the records that the spool could not keep.";
    SPOOL_DAMAGED = "gpuledger_spool_damaged_files_total" []
        "The spool files that failed their checksum and were dropped.";
    SPOOL_ERRORS = "gpuledger_spool_write_errors_total" []
        "The flushes that could not be written in full.";
    + gpuledger_service::config::CONFIG_RELOAD;
}
