"""Stands in for `nvidia-smi -i UUID --query-gpu=FIELDS --format=csv,noheader,nounits`, through NVIDIA's client."""

import sys
from collections.abc import Callable
from typing import Any

import pynvml as nvml

MEMORY_TEMPERATURE_FIELD = 82


def memory(gpu: Any) -> Any:
    return nvml.nvmlDeviceGetMemoryInfo(gpu, version=nvml.nvmlMemory_v2)


FIELDS: dict[str, Callable[[Any], object]] = {
    "name": nvml.nvmlDeviceGetName,
    "driver_version": lambda _: nvml.nvmlSystemGetDriverVersion(),
    "vbios_version": nvml.nvmlDeviceGetVbiosVersion,
    "power.draw": lambda gpu: f"{nvml.nvmlDeviceGetPowerUsage(gpu) / 1e3:.2f}",
    "temperature.gpu": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    "temperature.memory": lambda gpu: nvml.nvmlDeviceGetFieldValues(gpu, [MEMORY_TEMPERATURE_FIELD])[0].value.uiVal,
    "clocks.sm": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
    "clocks.mem": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
    "utilization.gpu": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "utilization.encoder": lambda gpu: nvml.nvmlDeviceGetEncoderUtilization(gpu)[0],
    "memory.used": lambda gpu: memory(gpu).used >> 20,
    "memory.free": lambda gpu: memory(gpu).free >> 20,
}


def main(uuid: str, query: str) -> None:
    nvml.nvmlInit()
    gpus = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
    gpu = next(gpu for gpu in gpus if nvml.nvmlDeviceGetUUID(gpu) == uuid)
    print(*(FIELDS[field](gpu) for field in query.removeprefix("--query-gpu=").split(",")), sep=", ")


if __name__ == "__main__":
    main(sys.argv[2], sys.argv[3])
