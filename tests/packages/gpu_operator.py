"""Models what NVIDIA's GPU Operator does to a node's labels.

It follows controllers/state_manager.go of NVIDIA/gpu-operator, cmd/driver-manager/main.go of NVIDIA/k8s-driver-manager,
and pkg/mig/reconfigure of NVIDIA/mig-parted.
"""

DEPLOY = "nvidia.com/gpu.deploy."
CLIENT = DEPLOY + "client"
COMPONENTS = {
    "container": "driver gpu-feature-discovery container-toolkit device-plugin dcgm dcgm-exporter operator-validator",
    "vm-passthrough": "sandbox-device-plugin sandbox-validator vfio-manager",
    "dra": "driver dra-driver dra-validator dcgm-dra dcgm-exporter-dra",
}
PAUSED = {
    "driver-upgrade": """operator-validator container-toolkit device-plugin gpu-feature-discovery dcgm-exporter dcgm
        sandbox-validator sandbox-device-plugin dra-validator dcgm-dra dcgm-exporter-dra client""",
    "mig-change": "device-plugin gpu-feature-discovery dcgm-exporter dcgm client",
}


def operator_labels(workload: str, version: str) -> dict[str, str]:
    labels = {DEPLOY + component: "true" for component in COMPONENTS[workload].split()}
    if version >= "26.7" and workload != "dra":
        labels[CLIENT] = "true"
    return {"nvidia.com/gpu.present": "true", **labels}


def paused(labels: dict[str, str], reason: str) -> dict[str, str]:
    """Returns the labels that the Operator changes before an upgrade of the driver or a change of MIG's layout."""
    keys = [DEPLOY + component for component in PAUSED[reason].split()]
    return {key: f"paused-for-{reason}" for key in keys if labels.get(key) == "true"}
