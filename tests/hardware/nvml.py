"""Makes the few NVML calls that the check needs, without any Python package. All of them only read."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from functools import lru_cache
from typing import Any

MIB = 1 << 20
NOT_FOUND = 6
ERROR_NAMES = {
    3: "NOT_SUPPORTED",
    4: "NO_PERMISSION",
    NOT_FOUND: "NOT_FOUND",
    9: "DRIVER_NOT_LOADED",
    15: "GPU_IS_LOST",
}
NO_MEMORY_FIGURE = (1 << 64) - 1
GPU_UTILIZATION_SAMPLES = 1
MAX_ENTRIES = 1_024
# Each setting is listed with the number of values that its call gives.
SETTINGS = {
    "ComputeMode": 1,
    "PersistenceMode": 1,
    "MigMode": 2,
    "EccMode": 2,
    "AccountingMode": 1,
    "PowerManagementLimit": 1,
}


class NvmlError(Exception):
    """An NVML call has failed. `code` is its return value, if the call could be made."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Memory(ctypes.Structure):
    """This is NVML's nvmlMemory_v2_t."""

    _fields_ = [("version", c_uint)] + [(name, c_ulonglong) for name in ("total", "reserved", "free", "used")]


class ProcessInfo(ctypes.Structure):
    """This is NVML's nvmlProcessInfo_t."""

    _fields_ = [("pid", c_uint), ("bytes", c_ulonglong), ("instance_ids", c_uint * 2)]


class ProcessSample(ctypes.Structure):
    """This is NVML's nvmlProcessUtilizationSample_t."""

    _fields_ = [("pid", c_uint), ("time_us", c_ulonglong), ("sm_percent", c_uint), ("other_percents", c_uint * 3)]


class Sample(ctypes.Structure):
    """This is NVML's nvmlSample_t."""

    _fields_ = [("time_us", c_ulonglong), ("value", c_ulonglong)]


class ProfileInfo(ctypes.Structure):
    """This is NVML's nvmlGpuInstanceProfileInfo_t."""

    _fields_ = [
        ("id", c_uint),
        ("has_p2p", c_uint),
        ("slices", c_uint),
        ("instances", c_uint),
        ("sms", c_uint),
        ("engines", c_uint * 5),
        ("mib", c_ulonglong),
    ]


@lru_cache(maxsize=None)
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        raise NvmlError(str(error)) from error
    raise_on_error("nvmlInit_v2", loaded.nvmlInit_v2())
    return loaded


def raise_on_error(name: str, code: int) -> None:
    if code:
        raise NvmlError(f"{name} answers {ERROR_NAMES.get(code, code)}", code)


def call(name: str, *arguments: object) -> None:
    if not hasattr(library(), name):
        raise NvmlError(f"the driver has no {name}")
    raise_on_error(name, getattr(library(), name)(*arguments))


def text(name: str, *arguments: object) -> str:
    buffer = ctypes.create_string_buffer(96)
    call(name, *arguments, buffer, len(buffer))
    return buffer.value.decode()


def numbers(name: str, count: int, *arguments: object) -> list[int]:
    values = [c_uint() for _ in range(count)]
    call(name, *arguments, *map(byref, values))
    return [value.value for value in values]


def device_count() -> int:
    return numbers("nvmlDeviceGetCount_v2", 1)[0]


class Device:
    """This is NVML's handle for a GPU or a MIG instance."""

    def __init__(self, getter: str, *arguments: object) -> None:
        self.handle = c_void_p()
        call(getter, *arguments, byref(self.handle))

    @staticmethod
    def at(index: int) -> Device:
        return Device("nvmlDeviceGetHandleByIndex_v2", index)

    def uuid(self) -> str:
        return text("nvmlDeviceGetUUID", self.handle)

    def name(self) -> str:
        return text("nvmlDeviceGetName", self.handle)

    def settings(self) -> dict[str, list[int]]:
        """Returns the settings that the driver can report."""
        found = {}
        for name, count in SETTINGS.items():
            try:
                found[name] = numbers(f"nvmlDeviceGet{name}", count, self.handle)
            except NvmlError:
                continue
        return found

    def has_mig_on(self) -> bool:
        return self.settings().get("MigMode", [0])[0] == 1

    def is_numa_node(self) -> bool:
        """Returns whether the GPU is a NUMA node. Its used memory then includes the operating system's page cache."""
        try:
            numbers("nvmlDeviceGetNumaNodeId", 1, self.handle)
        except NvmlError:
            return False
        return True

    def instances(self) -> list[Device]:
        found = []
        for index in range(numbers("nvmlDeviceGetMaxMigDeviceCount", 1, self.handle)[0] if self.has_mig_on() else 0):
            try:
                found.append(Device("nvmlDeviceGetMigDeviceHandleByIndex", self.handle, index))
            except NvmlError:
                continue
        return found

    def memory_mib(self) -> tuple[int, int] | None:
        """Returns the used and the total memory, or None on a device that reports neither."""
        memory = Memory(version=ctypes.sizeof(Memory) | 2 << 24)
        try:
            call("nvmlDeviceGetMemoryInfo_v2", self.handle, byref(memory))
        except NvmlError:
            return None
        return memory.used // MIB, memory.total // MIB

    def processes(self, kind: str = "Compute") -> dict[int, int | None]:
        """Returns the MiB of each process id that the driver lists. `kind` is Compute or MPSCompute."""
        count = c_uint(MAX_ENTRIES)
        # Early drivers of the 535 series write longer records than they should.
        infos = (ProcessInfo * (2 * MAX_ENTRIES))()
        call(f"nvmlDeviceGet{kind}RunningProcesses_v3", self.handle, byref(count), infos)
        return {
            info.pid: None if info.bytes == NO_MEMORY_FIGURE else info.bytes // MIB for info in infos[: count.value]
        }

    def process_samples(self, since_us: int) -> list[tuple[int, int]]:
        """Returns the process id and the smUtil of each sample."""
        count = c_uint(MAX_ENTRIES)
        samples = (ProcessSample * MAX_ENTRIES)()
        try:
            call("nvmlDeviceGetProcessUtilization", self.handle, samples, byref(count), c_ulonglong(since_us))
        except NvmlError as error:
            if error.code == NOT_FOUND:
                return []
            raise
        return [(sample.pid, sample.sm_percent) for sample in samples[: count.value]]

    def sample_times_us(self) -> list[int]:
        """Returns the times in the driver's ring of utilisation samples."""
        count = c_uint(MAX_ENTRIES)
        samples = (Sample * MAX_ENTRIES)()
        since = c_ulonglong(0)
        call(
            "nvmlDeviceGetSamples", self.handle, GPU_UTILIZATION_SAMPLES, since, byref(c_uint()), byref(count), samples
        )
        return sorted(sample.time_us for sample in samples[: count.value])

    def mig_profile(self, number: int) -> dict[str, Any]:
        info = ProfileInfo()
        call("nvmlDeviceGetGpuInstanceProfileInfo", self.handle, number, byref(info))
        return {"id": info.id, "slices": info.slices, "instances": info.instances, "SMs": info.sms, "MiB": info.mib}
