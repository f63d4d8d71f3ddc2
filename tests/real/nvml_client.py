"""Prints, as JSON, what NVIDIA's own Python client reads from device 0 of libnvidia-ml.so.1."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pynvml as nvml

MIB = 1 << 20
NO_INSTANCE = 0xFFFFFFFF


def or_error(read: Callable[[], Any]) -> Any:
    """Returns the reading, or NVML's name for its error."""
    try:
        return read()
    except nvml.NVMLError as error:
        return type(error).__name__.removeprefix("NVMLError_")


def memory(handle: Any) -> dict[str, int]:
    info = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
    return {"total": info.total // MIB, "reserved": info.reserved // MIB, "used": info.used // MIB}


def processes(infos: list[Any]) -> list[list[str]]:
    """Returns rows as nvidia-smi prints them: the two instance ids, the process id, and its MiB."""

    def instance(number: int) -> str:
        return "N/A" if number == NO_INSTANCE else str(number)

    return [
        [instance(info.gpuInstanceId), instance(info.computeInstanceId), str(info.pid), str(info.usedGpuMemory // MIB)]
        for info in infos
    ]


def gpm(take_sample: Callable[[Any], Any]) -> list[float]:
    """Returns the graphics, SM, tensor and DRAM percentages."""
    request = nvml.c_nvmlGpmMetricsGet_t()
    request.version = nvml.NVML_GPM_METRICS_GET_VERSION
    request.sample1 = take_sample(nvml.nvmlGpmSampleAlloc())
    time.sleep(0.12)
    request.sample2 = take_sample(nvml.nvmlGpmSampleAlloc())
    ids = [
        nvml.NVML_GPM_METRIC_GRAPHICS_UTIL,
        nvml.NVML_GPM_METRIC_SM_UTIL,
        nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
        nvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
    ]
    request.numMetrics = len(ids)
    for index, metric in enumerate(ids):
        request.metrics[index].metricId = metric
    nvml.nvmlGpmMetricsGet(request)
    nvml.nvmlGpmSampleFree(request.sample1)
    nvml.nvmlGpmSampleFree(request.sample2)
    return [round(request.metrics[index].value, 3) for index in range(len(ids))]


def common(handle: Any) -> dict[str, Any]:
    return {
        "name": nvml.nvmlDeviceGetName(handle),
        "uuid": nvml.nvmlDeviceGetUUID(handle),
        "memory": memory(handle),
        "processes": processes(nvml.nvmlDeviceGetComputeRunningProcesses(handle)),
        "mps_processes": processes(nvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)),
        "utilization": or_error(lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        "samples": or_error(
            lambda: [[sample.pid, sample.smUtil] for sample in nvml.nvmlDeviceGetProcessUtilization(handle, 0)]
        ),
        "milliwatts": or_error(lambda: nvml.nvmlDeviceGetPowerUsage(handle)),
        "millijoules": or_error(lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(handle)),
        "gpm": or_error(lambda: gpm(lambda sample: nvml.nvmlGpmSampleGet(handle, sample))),
    }


def mig_device(parent: Any, index: int) -> dict[str, Any]:
    handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, index)
    gpu_instance = nvml.nvmlDeviceGetGpuInstanceId(handle)
    attributes = nvml.nvmlDeviceGetAttributes(handle)
    return common(handle) | {
        "ids": [gpu_instance, nvml.nvmlDeviceGetComputeInstanceId(handle)],
        "sm_count": attributes.multiprocessorCount,
        "copy_engines": attributes.sharedCopyEngineCount,
        "instance_gpm": gpm(lambda sample: nvml.nvmlGpmMigSampleGet(parent, gpu_instance, sample)),
    }


def main() -> None:
    nvml.nvmlInit()
    device = nvml.nvmlDeviceGetHandleByIndex(0)
    slots = range(nvml.nvmlDeviceGetMaxMigDeviceCount(device))
    report = common(device) | {
        "driver": nvml.nvmlSystemGetDriverVersion(),
        "count": nvml.nvmlDeviceGetCount(),
        "mig_mode": nvml.nvmlDeviceGetMigMode(device)[0],
        "has_gpm": nvml.nvmlGpmQueryDeviceSupport(device).isSupportedDevice,
        "mig": [or_error(partial(mig_device, device, index)) for index in slots],
    }
    nvml.nvmlShutdown()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
