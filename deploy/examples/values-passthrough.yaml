# Values for the GPU Operator with sandbox workloads, where some nodes run containers and others pass GPUs to VMs.
exporter:
  # Use only the Operator's driver, which the Operator removes before it binds a node's GPUs to vfio. The kernel would
  # wait for ever for an exporter that had the GPUs open through a driver of the node's own.
  driverRoots: [/run/nvidia/driver]
  # vGPUs are not metered, so their nodes are left out.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - { key: nvidia.com/gpu.present, operator: In, values: ["true"] }
              - { key: nvidia.com/gpu.workload.config, operator: NotIn, values: [vm-vgpu] }
