"""Simulates a GPU node for the hardware check.

What the loads do on the stand-in libcuda shows in the stand-in NVML and MPS.
"""

import fcntl
import json
import shutil
import socketserver
import statistics
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import Any

from common import PROGRAMS, run, scratch, start

STAND_INS = Path(__file__).with_name("stand_ins")
PARTS = ("NVML", "CUDA", "nvidia-smi", "MPS", "frameworks")
COMPILE = ["cc", "-shared", "-fPIC", "-O2", "-Wall", "-Wl,-Bsymbolic", "-o"]
# The stand-in libcuda lists the calls that CUDA forbids in this file.
ILLEGAL_CALLS = "illegal-calls"
UUID = "GPU-00000001-5111-4000-8000-000000000000"
# The stand-in NVML gives this UUID to the first MIG instance of the first GPU.
MIG_UUID = "MIG-00000000-5111-4000-8000-000000000000"
FOREVER = 2**63 - 1
CONTEXT_MIB = 400
NO_DEVICE = 100
# A load's period is estimated from this many of its last kernels.
KERNELS_KEPT = 24

Json = dict[str, Any]


def now_ms() -> int:
    return int(time.time() * 1_000)


def device(uuid: str = UUID, **more: object) -> Json:
    return {"uuid": uuid, "model": "H100", "jobs": [], "faults": [], **more}


def job(pid: int, **more: object) -> Json:
    during = {"start": now_ms(), "end": FOREVER}
    return {"pid": pid, "role": "Plain", "slice": 0, "memory_mib": 0, "demand": 0.0, "during": during, **more}


def fault(name: str) -> list[object]:
    return [name, {"start": now_ms(), "end": FOREVER}]


class SimulatedGpu:
    """Loads run on the first device. `on_start` sees each one's job before the driver does, and may change the node."""

    def __init__(self, stack: ExitStack, devices: list[Json], driver: str, parts: tuple[str, ...] = PARTS) -> None:
        self.stack = stack
        self.folder = scratch(stack)
        self.node = {"name": "n1", "driver_version": driver, "booted_ms": now_ms() - 5_000, "habits": {}}
        self.node["devices"] = devices
        self.device = devices[0]
        self.on_start: Callable[[Json], None] = lambda _: None
        # The files in stand_ins say what each quirk does.
        self.quirks = ["short-kernels"]
        self.loads_started = 0
        self.loads_running = 0
        self.lock = threading.Lock()
        # This has the job of each MPS daemon's server, by its pipe folder.
        self.servers: dict[Path, Json] = {}
        self.install(parts)
        self.publish()
        server = socketserver.ThreadingUnixStreamServer(str(self.folder / "cuda"), lambda *args: Client(self, *args))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.server_close)
        stack.callback(server.shutdown)

    def install(self, parts: tuple[str, ...]) -> None:
        folder = self.folder
        (folder / "python3").symlink_to(Path(sys.executable).resolve())
        (folder / "server").mkdir()
        (folder / "server/nvidia-cuda-mps-server").symlink_to("/bin/sleep")
        if "NVML" in parts:
            (folder / "libnvidia-ml.so.1").symlink_to(PROGRAMS / "deps/libgpuledger_nvml_stand_in.so")
        if "CUDA" in parts:
            self.install_cuda()
        if "nvidia-smi" in parts:
            (folder / "nvidia-smi").write_text(f'#!/bin/sh\nexec {sys.executable} {STAND_INS}/nvidia_smi.py "$@"\n')
            (folder / "nvidia-smi").chmod(0o755)
        if "MPS" in parts:
            (folder / "nvidia-cuda-mps-control").symlink_to(PROGRAMS / "nvidia-cuda-mps-control")
        if "frameworks" in parts:
            run(*COMPILE, folder / "libcudart.so.13", STAND_INS / "libcudart.c")
            shutil.copy(STAND_INS / "torch_stand_in.py", folder / "torch.py")
            for module in ("triton.py", "jax.py"):
                shutil.copy(STAND_INS / "compiler_stand_in.py", folder / module)

    def install_cuda(self) -> None:
        library = self.folder / "libcuda.so.1"
        run(*COMPILE, library, STAND_INS / "libcuda_on_node.c")
        run("patchelf", "--add-needed", PROGRAMS / "deps/libgpuledger_cuda_stand_in.so", library)
        # These are the files of that stand-in's `Machine`.
        machine = {"gpus": [self.slice_uuid()], "version": 13_000, "lacks": [], "reuses_handles": False}
        (self.folder / "machine.json").write_text(json.dumps(machine))
        for name in ("launches", ILLEGAL_CALLS):
            (self.folder / name).touch()

    def slice_uuid(self) -> str:
        return MIG_UUID if self.device.get("mig") else str(self.device["uuid"])

    def environment(self) -> list[str]:
        """Returns the words that go before a command to run it on this node."""
        variables = {
            "PATH": f"{self.folder}:/usr/bin:/bin",
            "LD_LIBRARY_PATH": self.folder,
            "PYTHONPATH": self.folder,
            "TMPDIR": self.folder,
            "GPULEDGER_STAND_IN": self.folder / "node.json",
            "GPULEDGER_STAND_IN_CUDA": self.folder / "cuda",
            "GPULEDGER_STAND_IN_QUIRKS": ",".join(self.quirks),
            "GPULEDGER_CUDA_STAND_IN": self.folder,
        }
        return ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]

    def publish(self) -> None:
        (self.folder / "node.new").write_text(json.dumps(self.node))
        (self.folder / "node.new").rename(self.folder / "node.json")

    def replace_job(self, old: Json | None, new: Json | None) -> Json | None:
        """Ends one job and starts another. The past stays as it was, since the energy counter is worked out from it."""
        with self.lock:
            at_ms = now_ms()
            if old:
                old["during"] = {"start": old["during"]["start"], "end": at_ms}
            if new:
                new = {**new, "during": {"start": at_ms, "end": FOREVER}}
                self.device["jobs"].append(new)
            self.publish()
        return new

    def change_daemon(self, pipe: Path, change: Callable[[Json], None]) -> None:
        with (pipe / "control").open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            state = json.load(file)
            change(state)
            file.seek(0)
            json.dump(state, file)
            file.truncate()

    def attach(self, pipe: Path, pid: int) -> None:
        """Adds a client to an MPS daemon. The first client starts the daemon's server."""
        if pipe not in self.servers:
            process = start(self.stack, self.folder / "server/nvidia-cuda-mps-server", "infinity")
            self.servers[pipe] = self.replace_job(None, job(process.pid, role="MpsServer", memory_mib=30)) or {}

        def add_client(state: Json) -> None:
            state["server"].update(pid=self.servers[pipe]["pid"], status="Active")
            state["devices"] = [self.device["uuid"]]
            names = {"namespace": "default", "device": self.device["uuid"], "command": sys.executable}
            limits = state["server"]["namespaces"]["default"]
            state["clients"].append({"pid": pid, "linux_namespace": 1, "limits": limits, **names})

        self.change_daemon(pipe, add_client)

    def end_server(self, pipe: Path) -> None:
        """Ends the server after its last client. A real one ends with its daemon, which the check stops just then."""
        if all(job["role"] != "MpsClient" or job["during"]["end"] < FOREVER for job in self.device["jobs"]):
            self.replace_job(self.servers[pipe], None)


class Client(socketserver.StreamRequestHandler):
    """Serves one process on the stand-in libcuda, for as long as that process lives."""

    def __init__(self, gpu: SimulatedGpu, *arguments: Any) -> None:
        self.gpu = gpu
        self.job: Json = {}
        self.launches: list[float] = []
        super().__init__(*arguments)

    def update(self, **changes: object) -> None:
        self.job = self.gpu.replace_job(self.job, {**self.job, **changes}) or {}

    def launched(self, at_s: float, kernel_s: float) -> None:
        """Updates the job's demand from the times at which its kernels were launched.

        The period is a median over all pairs of kernels, which hardly moves when a busy machine starts some late.
        """
        self.launches = [*self.launches[-KERNELS_KEPT:], at_s]
        pairs = list(combinations(enumerate(self.launches), 2))
        if not pairs:
            return
        period_s = statistics.median((later - earlier) / (j - i) for (i, earlier), (j, later) in pairs)
        is_pulse = abs(period_s - 1) < 0.08
        pulse_ms = round(kernel_s * 1_000) if is_pulse else None
        demand = 1.0 if is_pulse else min(1.0, kernel_s / period_s)
        if abs(demand - self.job["demand"]) > 0.01 or pulse_ms != self.job.get("pulse_ms"):
            self.update(demand=demand, pulse_ms=pulse_ms)

    def handle(self) -> None:
        _, pid, thread, visible, pipe = self.rfile.readline().decode().split()
        if visible != self.gpu.slice_uuid():
            self.wfile.write(bytes([NO_DEVICE]))
            return
        # In MPS v3 a namespace's folder lies within the daemon's.
        daemon = next((path for path in (Path(pipe), Path(pipe).parents[1]) if (path / "control").is_file()), None)
        role = "MpsClient" if daemon else "Plain"
        new = job(int(pid), role=role, memory_mib=CONTEXT_MIB, thread=None if thread == pid else int(thread))
        if daemon:
            self.gpu.attach(daemon, int(pid))
        with self.gpu.lock:
            self.gpu.loads_started += 1
            self.gpu.loads_running += 1
            self.gpu.on_start(new)
        self.update(**new)
        self.wfile.write(b"\0")
        for line in self.rfile:
            kind, *numbers = line.decode().split()
            if kind == "launch":
                self.launched(*map(float, numbers))
                continue
            figure = "managed_mib" if kind == "managed" else "memory_mib"
            self.update(**{figure: self.job.get(figure, 0) + (int(numbers[0]) >> 20)})
            self.wfile.write(b"\0")
        self.gpu.replace_job(self.job, None)
        if daemon:
            self.gpu.end_server(daemon)
        with self.gpu.lock:
            self.gpu.loads_running -= 1
