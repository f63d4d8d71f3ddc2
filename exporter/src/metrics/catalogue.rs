//! Every metric that the exporter serves.

crate::declare_metrics! {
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
    WORKLOAD_HELD = "gpuledger_workload_held_gpu_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, basis]
        "The tenant's held time, by workload.";
    WORKLOAD_ACTIVE = "gpuledger_workload_active_gpu_seconds_total" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, basis]
        "The tenant's active time, by workload.";
    WORKLOAD_MEMORY = "gpuledger_workload_memory_bytes" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container]
        "The tenant's GPU memory, by workload.";
    WORKLOAD_INFO = "gpuledger_workload_info" [tenant, gpu_uuid, workload_kind, workload_namespace, workload_name, workload_container, workload_controller, workload_queue, vcluster_namespace, vcluster_pod]
        "Always 1.";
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
    DEVICE_MEMORY_CAPACITY = "gpuledger_device_memory_capacity_bytes" [gpu_uuid, gpu_instance]
        "Memory of a device, or of each of its MIG GPU instances.";
    SAMPLE_AGE = "gpuledger_device_sample_age_seconds" [gpu_uuid]
        "Time since the device was last read.";
    DRIVER_FAULTS = "gpuledger_driver_faults_total" [reading, kind]
        "Driver calls that failed (error), values that were dropped (implausible), and readings that took too long (slow).";
    FINDINGS = "gpuledger_findings" [kind, severity, gpu_uuid, tenants, accepted, page]
        "Findings that stand on this node.";
    SOURCE_UP = "gpuledger_source_up" [source]
        "Whether the last attempt to ask a source of owners succeeded.";
    SOURCE_ERRORS = "gpuledger_source_errors_total" [source]
        "Attempts to ask it that failed.";
    UNPLACED_CLAIMS = "gpuledger_unplaced_claims" []
        "Claims on a GPU that cannot be found on this node. Their workloads are billed only for what they use.";
    HOST_PID_NAMESPACE = "gpuledger_host_pid_namespace" []
        "1 if the exporter runs in the host's PID namespace, and 0 if the driver hides processes from it.";
    CONFIG_RELOAD = "gpuledger_config_last_reload_successful" []
        "0 while the configuration in force is older than a file that was refused. The aggregator has this too.";
    EXPORTER_INFO = "gpuledger_exporter_info" [version, driver_version, simulated]
        "Always 1. With simulated set to true, every figure comes from the simulator.";
    CLOCK_SKEW = "gpuledger_clock_skew_seconds" []
        "How far the wall clock has stepped ahead of the records' dates.";
    DELIVERIES = "gpuledger_push_attempts_total" [outcome]
        "Attempts to deliver a batch: stored, duplicate, conflict, invalid or failed.";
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
