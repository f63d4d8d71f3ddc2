"""Describes the machine under test, chooses the GPU to use, and runs the machine's programs."""

from __future__ import annotations

import json
import os
import platform
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nvml

HERE = Path(__file__).resolve().parent
HOST_PID_NAMESPACE = "pid:[4026531836]"
# More memory than this is a sign of work that the driver does not list, as from another container.
UNUSED_MIB = 1_024
# The driver may take this long to forget the loads of the step before.
RELEASE_S = 10
START_S = 20


class Missing(Exception):
    """Names a part that this machine lacks. The step that needs it is skipped."""


@dataclass(frozen=True)
class Gpu:
    """The GPU under test, as it was found before the first step."""

    index: int
    uuid: str
    # This is CUDA's name for the slice that the loads run on: the GPU or one MIG instance. It is None if MIG is on and
    # has no instance.
    slice_uuid: str | None
    was_in_use: bool
    settings: dict[str, list[int]]

    @property
    def has_mig(self) -> bool:
        return self.slice_uuid != self.uuid

    def device(self) -> nvml.Device:
        return nvml.Device.at(self.index)

    def slice(self) -> nvml.Device:
        instances = [instance for instance in self.device().instances() if instance.uuid() == self.slice_uuid]
        return instances[0] if instances else self.device()

    def smi(self, *fields: str) -> list[str]:
        if not shutil.which("nvidia-smi"):
            raise Missing("nvidia-smi")
        query = f"--query-gpu={','.join(fields)}"
        return output("nvidia-smi", "-i", self.uuid, query, "--format=csv,noheader,nounits").strip().split(", ")


@dataclass(frozen=True)
class Session:
    """The settings and folders that each step is given."""

    exporter: str
    # What is written here goes into the archive.
    results: Path
    scratch: Path
    seconds: int
    wanted_gpu: str | None
    may_stop_client: bool
    max_added_ns: int
    found_gpu: Gpu | None = None

    @property
    def gpu(self) -> Gpu:
        if self.found_gpu is None:
            raise Missing("a GPU that NVML can read")
        return self.found_gpu

    def unused_slice(self) -> str:
        """Returns the slice's UUID once the GPU is unused, so that no load is ever started beside somebody's work."""
        deadline = time.monotonic() + RELEASE_S
        while self.gpu.was_in_use or is_in_use(self.gpu.device()):
            if self.gpu.was_in_use or time.monotonic() > deadline:
                raise Missing("a GPU that nothing else is using")
            time.sleep(0.2)
        if self.gpu.slice_uuid is None:
            raise Missing("a MIG instance (MIG is on, but has none)")
        return self.gpu.slice_uuid

    def config(self, more: str) -> str:
        """Writes the exporter's configuration, with `more` at the end of its table [mps]."""
        path = self.scratch / "exporter.toml"
        path.write_text((HERE / "exporter.toml").read_text() + more)
        return str(path)

    def new_state_dir(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="state-", dir=self.scratch))

    def launcher(self, state_dir: Path) -> list[str]:
        """Returns the words that start a command with the shim."""
        return [self.exporter, "run", "--shim", "--state-dir", str(state_dir), "--"]

    def save_trace(self, name: str, trace: object) -> None:
        path = self.results / "traces" / f"{name}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(trace))


def attempt(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, errors="replace", stdin=subprocess.DEVNULL, check=False)


def output(*command: str) -> str:
    done = attempt(*command)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command[:2])} failed: {(done.stdout + done.stderr).strip()[-500:]}")
    return done.stdout


def wait_for(condition: Callable[[], bool], limit_s: float) -> bool:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


@contextmanager
def running(command: list[str], log: Path, ready_text: str) -> Iterator[str]:
    """Runs the exporter for the time of the block, which begins once it has logged `ready_text`. Yields that log."""
    with log.open("wb") as file, subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file) as process:
        try:
            wait_for(lambda: ready_text in log.read_text() or process.poll() is not None, START_S)
            if ready_text not in log.read_text():
                raise RuntimeError(f"the exporter did not start: {log.read_text().strip()[-500:]}")
            yield log.read_text()
        finally:
            process.terminate()


def in_host_pid_namespace() -> bool:
    try:
        return os.readlink("/proc/self/ns/pid") == HOST_PID_NAMESPACE
    except OSError:
        return False


def is_in_use(device: nvml.Device) -> bool:
    for part in device.instances() or [device]:
        memory = part.memory_mib()
        if memory and memory[0] > UNUSED_MIB and not device.is_numa_node():
            return True
        try:
            if part.processes():
                return True
        except nvml.NvmlError:
            # With neither a list nor a memory figure, nothing says that it is free.
            if memory is None and not device.has_mig_on():
                return True
    return False


def describe_gpu(index: int, wanted: str | None) -> Gpu:
    device = nvml.Device.at(index)
    slices = [instance.uuid() for instance in device.instances()] if device.has_mig_on() else [device.uuid()]
    named = [uuid for uuid in slices if wanted and uuid.startswith(wanted)]
    return Gpu(index, device.uuid(), next(iter(named + slices), None), is_in_use(device), device.settings())


def choose_gpu(wanted: str | None) -> Gpu:
    """Returns the GPU that `wanted` names by its index or the start of a UUID, or else the first that is unused."""
    gpus = []
    for index in range(nvml.device_count()):
        try:
            gpus.append(describe_gpu(index, wanted))
        except nvml.NvmlError:
            # The doctor reports a GPU that is lost.
            continue
    if wanted and wanted.isdigit():
        gpus = [gpu for gpu in gpus if gpu.index == int(wanted)]
    elif wanted:
        gpus = [gpu for gpu in gpus if gpu.uuid.startswith(wanted) or (gpu.slice_uuid or "").startswith(wanted)]
    if not gpus:
        raise Missing(f"the GPU {wanted}" if wanted else "a GPU that NVML can read")
    return min(gpus, key=lambda gpu: (gpu.was_in_use, gpu.slice_uuid is None))


def machine_facts(exporter: str) -> dict[str, Any]:
    """Describes the machine. It does not call the driver, so it cannot hang."""
    return {
        "exporter": output(exporter, "--version").strip(),
        "on the kit's C library": Path(exporter).name == "with-own-libc",
        "architecture": platform.machine(),
        "kernel": platform.release(),
        "C library": " ".join(platform.libc_ver()),
        "Python": platform.python_version(),
        "root": os.geteuid() == 0,
        "in the host's PID namespace": in_host_pid_namespace(),
    }


def driver_facts(gpu: Gpu) -> dict[str, Any]:
    module = Path("/proc/driver/nvidia/version")
    return {
        "simulated": "simulated" in nvml.text("nvmlSystemGetNVMLVersion"),
        "driver": nvml.text("nvmlSystemGetDriverVersion"),
        "open kernel module": "Open Kernel Module" in module.read_text() if module.exists() else None,
        "GPUs": nvml.device_count(),
        "tested": gpu.slice().name(),
    }
