"""Has the exporter record the GPU, and reads the figures that it derives from the recording."""

from __future__ import annotations

import json
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import privacy
from node import Session, output, running
from nvml import MIB

MIN_READINGS = 4
# With this window a shim ticks as often as it ever does.
SHIM_WINDOW = "1s"
SHIM_TICK_S = 0.01
REPORTED_BUSY = "gpuledger_tenant_reported_busy_gpu_seconds_total"


def record_command(session: Session, raw: Path, interval_s: float, settings: str = "") -> list[str]:
    interval = f"{round(interval_s * 1_000)}ms"
    config = session.config(f"[meter]\ninterval = '{interval}'\nhealth_interval = '{interval}'\n{settings}")
    return [session.exporter, "record", str(raw), "--config", config, "--node", "node"]


def usual_interval_s(session: Session) -> float:
    """Returns the exporter's default, unless a recording is too short for it."""
    return min(1.0, session.seconds / 8)


def record(session: Session, name: str, tenants: dict[int, str], interval_s: float | None = None) -> Recording:
    interval_s = interval_s or usual_interval_s(session)
    raw = session.scratch / f"{name}.jsonl"
    duration = f"{max(session.seconds, round(MIN_READINGS * interval_s))}s"
    output(*record_command(session, raw, interval_s), "--duration", duration)
    return Recording(session, raw, tenants)


@contextmanager
def recording_shims(session: Session, raw: Path) -> Iterator[list[str]]:
    """Records for the time of the block. Yields the launcher for the loads whose shims are to be in the recording."""
    state_dir = session.new_state_dir()
    command = record_command(session, raw, usual_interval_s(session), f"[detect]\nwindow = '{SHIM_WINDOW}'\n")
    with running([*command, "--duration", "1h", "--state-dir", str(state_dir)], state_dir / "log", "recording to"):
        yield session.launcher(state_dir)
        # The last ticks are read with the next sample.
        time.sleep(2 * usual_interval_s(session))


class Recording:
    """A recording is kept in the archive under the name of `raw`. `tenants` has a name for each load's process id."""

    def __init__(self, session: Session, raw: Path, tenants: dict[int, str]) -> None:
        self.exporter = session.exporter
        self.gpu = session.gpu
        lines = privacy.anonymise([json.loads(line) for line in raw.read_text().splitlines()], self.gpu, tenants)
        self.path = session.results / "recordings" / raw.name
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        self.faults: list[dict[str, Any]] = [
            fault for line in lines if "faults" in line for fault in line["faults"]["faults"]
        ]
        self.launch_reports: list[dict[str, Any]] = [line["launches"] for line in lines if "launches" in line]
        readings = [line["reading"] for line in lines if "reading" in line and line["reading"]["board"]]
        if len(readings) < 2:
            raise RuntimeError(f"the exporter has read the GPU {len(readings)} times")
        self.seconds: float = (readings[-1]["uptime_ms"] - readings[0]["uptime_ms"]) / 1e3
        # The first reading has no rates yet.
        self.readings: list[dict[str, Any]] = readings[1:]
        self.has_gpm: bool = readings[-1]["telemetry"]["has_gpm"]
        replayed = json.loads(output(self.exporter, "replay", str(self.path), "--format", "json"))
        self.usage: list[dict[str, Any]] = replayed["usage"]

    def total(self, figure: str, **where: str) -> float | None:
        """Adds up a figure over the lines of usage that have the values in `where`."""
        lines = [line for line in self.usage if all(line[key] == value for key, value in where.items())]
        known = [line[figure] for line in lines if line[figure] is not None]
        return sum(known) if known else None

    def in_use(self, key: str) -> list[str]:
        """Returns the values of `key` in the time that was held, whether by a known tenant or not."""
        return sorted({str(line[key]) for line in self.usage if line["state"] in ("held", "unattributed")})

    def share(self, **where: str) -> float | None:
        """Returns the share of the held and unattributed time that has the values in `where`."""
        used = sum(self.total("gpu_seconds", state=state) or 0 for state in ("held", "unattributed"))
        return (self.total("gpu_seconds", **where) or 0) / used if used else None

    def active_share(self, tenant: str) -> float | None:
        """Returns the active share of the time that the tenant held."""
        active = self.total("active_gpu_seconds", tenant=tenant)
        held = self.total("gpu_seconds", tenant=tenant)
        return active / held if active is not None and held else None

    def dcgm(self, fields: list[str]) -> dict[str, float | None]:
        """Returns each field's last value. Under MIG, each instance has a series with the board's value."""
        text = output(self.exporter, "replay", str(self.path), "--format", "metrics", "--dcgm")
        series = {field: re.findall(rf"^DCGM_FI_{field}{{.*}} (\S+)$", text, flags=re.MULTILINE) for field in fields}
        return {field: max(map(float, values), default=None) for field, values in series.items()}

    def mean(self, sensor: str) -> float | None:
        """Returns the mean of the board's sensor, or under MIG that of the instance where it is highest."""
        highest = []
        for reading in self.readings:
            scopes = [reading["telemetry"]["board"], *reading["telemetry"]["instances"].values()]
            highest += sorted(scope[sensor] for scope in scopes if sensor in scope)[-1:]
        return statistics.mean(highest) if highest else None

    def process(self, pid: int) -> list[dict[str, Any]]:
        """Returns the process as it appears in each reading that lists it."""
        return [
            listed for reading in self.readings for listed in privacy.processes(reading) if listed["id"]["pid"] == pid
        ]

    def memory_mib(self, pid: int) -> float | None:
        known = [listed["memory_bytes"] / MIB for listed in self.process(pid) if listed["memory_bytes"] is not None]
        return known[-1] if known else None

    def activity(self, pid: int) -> float | None:
        known = [listed["sampled_activity"] for listed in self.process(pid) if listed["sampled_activity"] is not None]
        return statistics.mean(known) if known else None

    def outstanding_share(self, pid: int, began_s: float, ended_s: float) -> float | None:
        """Returns the share of a span of uptime in which the process's shim found work outstanding.

        As in the exporter, a tick stands for the time since the tick before.
        """
        ticks = [tick for report in self.launch_reports if report["process"]["pid"] == pid for tick in report["ticks"]]
        stretches = [
            (tick["at_us"] - earlier["at_us"], tick["is_outstanding"])
            for earlier, tick in zip(ticks, ticks[1:])
            if began_s <= tick["at_us"] / 1e6 <= ended_s and tick["is_outstanding"] is not None
        ]
        known_us = sum(length_us for length_us, _ in stretches)
        outstanding_us = sum(length_us for length_us, is_outstanding in stretches if is_outstanding)
        return outstanding_us / known_us if known_us else None

    def busy_seconds(self, tenant: str) -> float | None:
        """Returns the tenant's reported busy time, which the exporter has scaled to the driver's figure."""
        text = output(self.exporter, "replay", str(self.path), "--format", "metrics")
        found = re.findall(rf'^{REPORTED_BUSY}{{.*\btenant="{tenant}".*}} (\S+)$', text, flags=re.MULTILINE)
        return sum(map(float, found)) if found else None
