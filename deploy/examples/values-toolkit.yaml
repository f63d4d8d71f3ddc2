# Values for nodes with NVIDIA's container toolkit and no GPU Operator. The runtime brings the driver and the devices,
# so the exporter is not privileged unless `mig` is set.
exporter:
  driverRoots: []
  # Set this to "" where NVIDIA's runtime is the nodes' default.
  runtimeClassName: nvidia
  # Without Node Feature Discovery, label each GPU node: kubectl label node NAME nvidia.com/gpu.present=true
