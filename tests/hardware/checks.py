"""Compares the exporter's figures with known loads and with nvidia-smi. Each check's docstring says what must hold."""

from __future__ import annotations

import json
import time
from typing import Any

import mps
import privacy
from load import Pattern
from loads import Loads
from node import Missing, Session, attempt, in_host_pid_namespace
from recording import Recording, record
from results import Result

# A CUDA context adds at most this much to a process's own memory.
CONTEXT_MIB = 1_536
# Each DCGM field is listed with nvidia-smi's name for it, and with how far two readings of it may differ.
SENSORS = {
    "DEV_POWER_USAGE": ("power.draw", 25),
    "DEV_GPU_TEMP": ("temperature.gpu", 4),
    "DEV_MEMORY_TEMP": ("temperature.memory", 4),
    "DEV_SM_CLOCK": ("clocks.sm", 100),
    "DEV_MEM_CLOCK": ("clocks.mem", 1),
}
SENSORS_WITHOUT_MIG = {
    "DEV_GPU_UTIL": ("utilization.gpu", 10),
    "DEV_ENC_UTIL": ("utilization.encoder", 0),
    "DEV_FB_USED": ("memory.used", 2),
    "DEV_FB_FREE": ("memory.free", 2),
}


def run_doctor(session: Session, mps_settings: str = "") -> tuple[dict[str, Any], list[dict[str, str]]]:
    """Returns the doctor's report, and a list of all the checks in it."""
    flags = ["--json", "--config", session.config(mps_settings), "--state-dir", str(session.scratch)]
    done = attempt(session.exporter, "doctor", *flags)
    if not done.stdout:
        raise RuntimeError(f"the doctor made no report: {done.stderr.strip()[-500:]}")
    report = privacy.shorten_paths(json.loads(done.stdout))
    for section in report["sections"]:
        # The checks of owners name workloads, so they stay out of the archive.
        section["checks"] = [check for check in section["checks"] if check["what"] != "owners"]
    return report, [check for section in report["sections"] for check in section["checks"]]


def managed_mib(session: Session) -> int:
    memory = session.gpu.slice().memory_mib()
    return min(8_192, memory[1] // 3) if memory else 8_192


def difference(larger: float | None, smaller: float | None) -> float | None:
    return None if larger is None or smaller is None else larger - smaller


def expect_active_share(result: Result, recording: Recording, tenant: str, least: float, most: float) -> None:
    if recording.gpu.has_mig and not recording.has_gpm:
        result.equal("the active share, in MIG without GPM", recording.active_share(tenant), None)
    else:
        result.between("the active share", recording.active_share(tenant), least, most)


def doctor(session: Session, result: Result) -> None:
    """The doctor finds nothing that would lose usage."""
    report, checks = run_doctor(session)
    (session.results / "doctor.json").write_text(json.dumps(report, indent=2))
    failures = [check for check in checks if check["verdict"] == "fail"]
    if not in_host_pid_namespace():
        result.missing.append("the host's PID namespace")
        failures = [check for check in failures if check["what"] != "PID namespace"]
    result.equal("the doctor's failures", [f"{check['what']}: {check['detail']}" for check in failures], [])


def as_found(session: Session, result: Result) -> None:
    """With no load of ours, every second is booked once, no call fails, and an unused GPU is billed to nobody."""
    gpu = session.gpu
    recording = record(session, "as-found", {})
    result.near("GPU-seconds", recording.total("gpu_seconds"), recording.seconds, 0.01)
    refused = sorted({fault["reading"] for fault in recording.faults if fault["denied"]})
    if refused:
        result.missing.append(f"the privilege to read {', '.join(refused)}")
    failed = {fault["reading"] for fault in recording.faults if not fault["denied"] and fault["kind"] != "slow"}
    result.equal("readings that fail", sorted(failed), [])
    with result.unless_missing():
        last = recording.readings[-1]
        found = [last["device"]["model"], last["facts"]["driver_version"], last["facts"]["firmware_version"]]
        result.equal("model, driver and firmware", found, gpu.smi("name", "driver_version", "vbios_version"))
    session.unused_slice()
    result.equal("states of time in use", recording.in_use("state"), [])


def half(session: Session, result: Result) -> None:
    """A load that runs half the time holds its slice, with its memory, and is active for half."""
    with Loads(session) as loads:
        load = loads.start("half", Pattern(mib=2_048, duty=0.5))
        recording = loads.record_tenants("half")
    result.between("MiB", recording.memory_mib(load.pid), 2_048, 2_048 + CONTEXT_MIB)
    result.equal("tenants", recording.in_use("tenant"), ["half"])
    result.equal("sharing", recording.in_use("sharing"), ["mig" if session.gpu.has_mig else "exclusive"])
    result.equal("basis", recording.in_use("basis"), ["measured"])
    expect_active_share(result, recording, "half", 0.4, 0.6)


def time_sliced(session: Session, result: Result) -> None:
    """Two processes that share the GPU in time are told apart by their memory and their samples."""
    with Loads(session) as loads:
        busy = loads.start("busy", Pattern(mib=512, duty=0.6))
        resting = loads.start("resting", Pattern(mib=1_536))
        recording = loads.record_tenants("time-sliced")
    more = difference(recording.memory_mib(resting.pid), recording.memory_mib(busy.pid))
    result.near("the difference in MiB", more, 1_024, 64)
    result.equal("tenants", recording.in_use("tenant"), ["busy", "resting"])
    if session.gpu.has_mig:
        result.equal("the busy process's share, which MIG does not sample", recording.activity(busy.pid), None)
    else:
        result.near("the busy process's share", recording.activity(busy.pid), 0.6, 0.2)
        result.between("the resting process's share", recording.activity(resting.pid), 0, 0.05)


def thread(session: Session, result: Result) -> None:
    """A process whose CUDA was started by a thread that has ended is billed for its work, beside another."""
    with Loads(session) as loads:
        loads.start("threaded", Pattern(duty=0.72, on_thread=True))
        loads.start("plain", Pattern(duty=0.18, offset=0.77))
        recording = loads.record_tenants("thread")
    if session.gpu.has_mig:
        # Nothing but a sample links an ended thread to its process.
        raise Missing("samples of processes, which MIG does not have")
    result.near("the threaded load's share", recording.share(tenant="threaded"), 0.8, 0.15)
    result.near("the plain load's share", recording.share(tenant="plain"), 0.2, 0.15)
    result.between("the unattributed share", recording.share(state="unattributed"), 0, 0.02)


def managed(session: Session, result: Result) -> None:
    """A process with managed memory, which is busy in bursts, is billed for all of its slice."""
    with Loads(session) as loads:
        loads.start("managed", Pattern(mib=managed_mib(session), managed=True, duty=0.2, period_s=0.83))
        recording = loads.record_tenants("managed")
    result.between("the managed load's share", recording.share(tenant="managed"), 0.999, 1)


def periodic(session: Session, result: Result) -> None:
    """A load that is busy for the same 200 ms of each second is active for a fifth, at one reading a second."""
    with Loads(session) as loads:
        loads.start("periodic", Pattern(duty=0.2, period_s=1.0))
        recording = loads.record_tenants("periodic", interval_s=1.0)
    if not recording.has_gpm:
        raise Missing("GPM, which came with Hopper")
    expect_active_share(result, recording, "periodic", 0.13, 0.27)


def pytorch(session: Session, result: Result) -> None:
    """A PyTorch training loop is billed for all of its slice, with its memory, and is mostly active."""
    with Loads(session) as loads:
        load = loads.start_program("training", "train.py")
        recording = loads.record_tenants("pytorch")
    result.answers["PyTorch"] = load.facts["version"]
    result.between("the training's share", recording.share(tenant="training"), 0.999, 1)
    result.between("MiB", recording.memory_mib(load.pid), load.facts["mib"], load.facts["mib"] + CONTEXT_MIB)
    expect_active_share(result, recording, "training", 0.6, 1.001)


def sensors(session: Session, result: Result) -> None:
    """Under full load the energy counter agrees with the power, and the DCGM series with nvidia-smi."""
    fields = SENSORS if session.gpu.has_mig else {**SENSORS, **SENSORS_WITHOUT_MIG}
    shown = []
    with Loads(session) as loads:
        loads.start("full", Pattern(mib=1_024, duty=1.0))
        # The clocks and the power need time to level off.
        time.sleep(session.seconds / 3)
        recording = loads.record("full")
        with result.unless_missing():
            shown = session.gpu.smi(*(name for name, _ in fields.values()))
    ours = recording.dcgm(list(fields))
    for (field, (_, within)), theirs in zip(fields.items(), shown):
        if theirs.replace(".", "", 1).isdigit():
            result.near(field, ours[field], float(theirs), within)
        else:
            result.equal(f"{field}, which nvidia-smi gives as {theirs}", ours[field], None)
    watts = recording.mean("power")
    if not watts:
        raise Missing("a reading of the board's power")
    joules = recording.total("energy_joules")
    result.near("energy over power", joules and joules / recording.seconds / watts, 1.0, 0.1)


def one_sm(session: Session, result: Result) -> None:
    """A kernel on one SM keeps the GPU busy, and only GPM tells it apart from a kernel on all SMs."""
    with Loads(session) as loads:
        load = loads.start("one", Pattern(duty=1.0, one_sm=True))
        on_one_sm = loads.record("one-sm")
    if not session.gpu.has_mig:
        result.near("busy time on one SM", on_one_sm.mean("utilization"), 1.0, 0.1)
    if not on_one_sm.has_gpm:
        result.equal("SM activity without GPM", on_one_sm.mean("sm"), None)
        raise Missing("GPM, which came with Hopper")
    with Loads(session) as loads:
        loads.start("all", Pattern(duty=1.0))
        on_all_sms = loads.record("all-sms")
    sm_count = load.facts["sm_count"]
    result.near("SM activity on one SM", on_one_sm.mean("sm"), 1 / sm_count, 0.5 / sm_count)
    result.near("SM activity on all SMs", on_all_sms.mean("sm"), 1.0, 0.15)
    result.between("tensor activity", on_all_sms.mean("tensor"), 0, 0.01)
    result.between("FP32 activity", on_all_sms.mean("fp32"), 0.02, 1)


def mps_clients(session: Session, result: Result) -> None:
    """MPS clients are listed with their own memory, the server is no tenant, and the exporter can ask the daemon."""
    with mps.daemon(session) as daemon, Loads(session, daemon) as loads:
        small = loads.start("small", Pattern(mib=512, duty=0.4))
        large = loads.start("large", Pattern(mib=1_536, duty=0.4))
        _, checks = run_doctor(session, f"pipe_directories = [{json.dumps(str(daemon.folder))}]\n")
        verdicts = [check["verdict"] for check in checks if check["what"] == "MPS daemon"]
        result.equal("the doctor's verdicts on the daemon", verdicts, ["ok"])
        recording = loads.record_tenants("mps")
    more = difference(recording.memory_mib(large.pid), recording.memory_mib(small.pid))
    result.near("the difference in MiB", more, 1_024, 64)
    result.equal("tenants", recording.in_use("tenant"), ["large", "small"])
    result.equal("sharing", recording.in_use("sharing"), ["mps"])


def mps_managed(session: Session, result: Result) -> None:
    """Under MPS, managed memory that the driver lists for no process does not shift the bill to the neighbour."""
    mib = managed_mib(session)
    with mps.daemon(session) as daemon, Loads(session, daemon) as loads:
        load = loads.start("managed", Pattern(mib=mib, managed=True, duty=0.4))
        neighbour = loads.start("ordinary", Pattern(mib=mib // 5, duty=0.4))
        recording = loads.record_tenants("mps-managed")
    listed_mib = recording.memory_mib(load.pid) or 0
    # A driver that does list it lets the two be weighed by their memory.
    expected = listed_mib / (listed_mib + (recording.memory_mib(neighbour.pid) or 0)) if listed_mib >= mib else 0.5
    result.near("the managed load's share", recording.share(tenant="managed"), expected, 0.05)
    result.near("the ordinary load's share", recording.share(tenant="ordinary"), 1 - expected, 0.05)
    result.equal("basis", recording.in_use("basis"), ["estimated"])


def settings(session: Session, result: Result) -> None:
    """The GPU's modes and its power limit are as they were before the first step."""
    result.equal("the settings", session.gpu.device().settings(), session.gpu.settings)
