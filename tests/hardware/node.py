"""What the hardware suite works with: nvidia-smi, known loads, and recordings that the exporter makes of them."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
EXPORTER = os.environ.get("GPULEDGER_EXPORTER", str(HERE / "../../target/release/gpuledger-exporter"))
RESULTS = Path(os.environ.get("GPULEDGER_RESULTS", HERE / "../../target/hardware"))
SECONDS = 12
MIB = 1 << 20


def output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Gpu:
    uuid: str
    # The first MIG instance's, where there are any.
    instance_uuid: str | None

    def smi(self, *fields: str) -> list[str]:
        query = f"--query-gpu={','.join(fields)}"
        return output("nvidia-smi", "-i", self.uuid, query, "--format=csv,noheader,nounits").strip().split(", ")


@cache
def gpu() -> Gpu:
    """The one that GPULEDGER_GPU names by its index, or the first."""
    listed = re.split(r"^(?=GPU \d+:)", output("nvidia-smi", "-L"), flags=re.MULTILINE)[1:]
    uuid, *instances = re.findall(r"UUID: ([^)]+)\)", listed[int(os.environ.get("GPULEDGER_GPU", "0"))])
    return Gpu(uuid, instances[0] if instances else None)


def smi_processes() -> dict[int, int]:
    """MiB by process id."""
    text = output(
        "nvidia-smi", "-i", gpu().uuid, "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"
    )
    return {int(pid): int(mib) for pid, mib in re.findall(r"^(\d+), (\d+)$", text, flags=re.MULTILINE)}


@dataclass(frozen=True)
class Load:
    pid: int
    sm_count: int


@contextmanager
def load(mib: int, duty: float, sms: str = "all", more: Mapping[str, str] | None = None) -> Iterator[Load]:
    """It is ended through its input and never by a signal, which an MPS client must not get."""
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": gpu().instance_uuid or gpu().uuid, **(more or {})}
    command = [sys.executable, str(HERE / "load.py"), str(mib), str(duty), sms]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout is not None
        if not (line := process.stdout.readline()):
            raise RuntimeError("the load did not start")
        yield Load(process.pid, int(line))
        if process.poll() is not None:
            raise RuntimeError("the load ended early")


class Recording:
    """SECONDS of this node, kept in RESULTS under its name."""

    def __init__(self, name: str) -> None:
        RESULTS.mkdir(parents=True, exist_ok=True)
        self.path = RESULTS / f"{name}.jsonl"
        self.path.unlink(missing_ok=True)
        # The node's own rules and schedulers have no part in it.
        config = RESULTS / "config.toml"
        config.write_text(
            "[kubernetes]\nmode = 'off'\n[slurm]\njob_dir = '/nonexistent'\n[meter]\nhealth_interval = '2s'\n"
        )
        output(EXPORTER, "record", str(self.path), "--duration", f"{SECONDS}s", "--config", str(config))
        inputs = [json.loads(line) for line in self.path.read_text().splitlines()]
        readings = [own["reading"] for own in inputs if "reading" in own]
        # The first have no rates yet.
        self.readings: list[dict[str, Any]] = [own for own in readings if own["device"]["uuid"] == gpu().uuid][2:]
        index = self.readings[-1]["facts"]["index"]
        attempts = [own["faults"] for own in inputs if "faults" in own]
        self.faults = [fault for own in attempts if own["index"] == index for fault in own["faults"]]

    def replayed(self) -> dict[str, Any]:
        replayed: dict[str, Any] = json.loads(output(EXPORTER, "replay", str(self.path), "--format", "json"))
        return replayed

    def usage(self) -> list[dict[str, Any]]:
        return [line for line in self.replayed()["usage"] if line["gpu_uuid"] == gpu().uuid]

    def dcgm(self, field: str) -> float | None:
        """The sum of the GPU's series at the end."""
        text = output(EXPORTER, "replay", str(self.path), "--format", "metrics", "--dcgm")
        values = re.findall(rf'^DCGM_FI_{field}{{.*UUID="{gpu().uuid}".*}} (\S+)$', text, flags=re.MULTILINE)
        return sum(map(float, values)) if values else None

    def mean(self, sensor: str) -> float | None:
        """The board's, or under MIG that of the instance where it is highest."""
        highest = []
        for telemetry in (own["telemetry"] for own in self.readings):
            scopes = [telemetry["board"], *telemetry["instances"].values()]
            highest += sorted(scope[sensor] for scope in scopes if sensor in scope)[-1:]
        return sum(highest) / len(highest) if highest else None

    def process(self, pid: int) -> list[dict[str, Any]]:
        """As each reading that lists it shows it."""
        slices = []
        for layout in (own["board"]["layout"] for own in self.readings):
            instances = layout.get("mig", {}).get("instances", [])
            slices += [own for instance in instances for own in instance["compute_instances"]]
            slices += [layout["whole"]] if "whole" in layout else []
        return [own for piece in slices for own in piece["users"]["processes"] or [] if own["id"]["pid"] == pid]

    def activity(self, pid: int) -> float | None:
        known = [own["sampled_activity"] for own in self.process(pid) if own["sampled_activity"] is not None]
        return sum(known) / len(known) if known else None
