"""Asks a real driver what its documents leave open. Each function's docstring is its question."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict

import mps
import nvml
from checks import managed_mib
from load import Pattern
from loads import SETTLE_S, Load, Loads
from node import Missing, Session
from results import Result

MIG_PROFILE_NUMBERS = range(20)
NO_SUCH_UUID = "GPU-00000000-0000-0000-0000-000000000000"
STOP_S = 2


def or_error(ask: Callable[[], object]) -> object:
    try:
        return ask()
    except nvml.NvmlError as error:
        return str(error)


def listing(session: Session, names: dict[int, str]) -> dict[str, object]:
    """Returns what the driver lists at present, with a name in place of each id that is known."""
    time.sleep(SETTLE_S + session.seconds / 6)
    device = session.gpu.slice()

    def listed(kind: str) -> object:
        return or_error(lambda: [[names.get(pid, pid), mib] for pid, mib in device.processes(kind).items()])

    since_us = int((time.time() - session.seconds / 6) * 1e6)
    return {
        "compute list, with MiB": listed("Compute"),
        "MPS list, with MiB": listed("MPSCompute"),
        "smUtil": or_error(lambda: [[names.get(pid, pid), share] for pid, share in device.process_samples(since_us)]),
        "the slice's used and total MiB": device.memory_mib(),
    }


def ids_and_memory(session: Session, result: Result) -> None:
    """Under which id is a process listed and sampled whose CUDA began on a thread, and is managed memory listed?"""
    mib = managed_mib(session)
    with Loads(session) as loads:
        threaded = loads.start("threaded, with 512 MiB", Pattern(mib=512, duty=0.5, on_thread=True))
        loads.start(f"managed, with {mib} MiB", Pattern(mib=mib, managed=True))
        result.answers.update(listing(session, {threaded.facts["thread_id"]: "the ended thread", **loads.names()}))


def mps_listing(session: Session, result: Result) -> None:
    """Which lists hold MPS clients, and which process gets their utilisation?"""
    with mps.daemon(session) as daemon, Loads(session, daemon) as loads:
        loads.start("client at 30%", Pattern(mib=512, duty=0.3))
        loads.start("client at 60%", Pattern(mib=512, duty=0.6, offset=0.35))
        result.answers.update(listing(session, {**dict.fromkeys(daemon.servers(), "server"), **loads.names()}))


def mig_counters(session: Session, result: Result) -> None:
    """Under MIG, does GPM work with these privileges, is it relative to the instance, and is there an energy counter?"""
    if not session.gpu.has_mig:
        raise Missing("MIG, which the check does not switch on")
    with Loads(session) as loads:
        loads.start("full", Pattern(duty=1.0))
        recording = loads.record("mig")
    result.answers["root"] = os.geteuid() == 0
    result.answers["refused"] = sorted({fault["reading"] for fault in recording.faults if fault["denied"]})
    result.answers["SM activity of a full instance, 1 if relative to it"] = recording.mean("sm")
    result.answers["the parent has an energy counter"] = recording.mean("energy") is not None


def mig_profiles(session: Session, result: Result) -> None:
    """How many SMs and MiB has each MIG profile?"""
    for number in MIG_PROFILE_NUMBERS:
        try:
            result.answers[f"profile {number}"] = session.gpu.device().mig_profile(number)
        except nvml.NvmlError:
            continue
    if not result.answers:
        raise Missing("MIG profiles, which a driver may not list while MIG is off")


def sample_ring(session: Session, result: Result) -> None:
    """How often does the driver sample, and over what time is smUtil a mean?"""
    device = session.gpu.slice()

    def spacing() -> object:
        times_us = device.sample_times_us()
        steps_ms = [(later - earlier) / 1e3 for earlier, later in zip(times_us, times_us[1:])]
        return {"samples": len(times_us), "ms between them": statistics.median(steps_ms) if steps_ms else None}

    def sm_util(load: Load, since_us: int) -> object:
        return or_error(lambda: [share for pid, share in device.process_samples(since_us) if pid == load.pid])

    with Loads(session) as loads:
        loads.start("resting", Pattern())
        time.sleep(session.seconds)
        busy = loads.start("busy", Pattern(duty=1.0))
        began_us = int(time.time() * 1e6)
        time.sleep(session.seconds / 4)
        result.answers["seconds at rest, and then at full load"] = [session.seconds, session.seconds / 4]
        result.answers["smUtil since the load began"] = sm_util(busy, began_us)
        result.answers["smUtil over the whole ring"] = sm_util(busy, 0)
        result.answers["the ring"] = or_error(spacing)


def mps_replies(session: Session, result: Result) -> None:
    """What does a ready MPS v2 server reply, and does its limit reach a running client?"""
    replies: list[dict[str, object]] = []
    with mps.daemon(session) as daemon, Loads(session, daemon) as loads:

        def ask(*commands: str) -> None:
            replies.extend({"command": command, **asdict(daemon.ask(command))} for command in commands)

        running = loads.start("running", Pattern(duty=1.0))
        result.answers["replies"] = replies
        server = daemon.servers()[0]
        ask("ps", "get_device_client_list", "device_query", f"get_server_status {server}", f"get_client_list {server}")
        limit_queries = [
            f"get_device_pinned_mem_limit {server} {name}" for name in (0, daemon.slice_uuid, NO_SUCH_UUID)
        ]
        ask(*limit_queries)
        for setting in ("0 1500M", f"{daemon.slice_uuid} 900M", "0 8G", "0 0M", "0 8G"):
            ask(f"set_device_pinned_mem_limit {server} {setting}", *limit_queries)
        ask(*(f"set_active_thread_percentage {server} {percent}" for percent in (33.37, 250, 25)))
        ask(f"get_active_thread_percentage {server}", "set_active_thread_percentage 1 25", "no_such_command")
        result.answers["SM activity of the running client under 25%"] = loads.record("mps-limited").mean("sm")
        later = loads.start("later", Pattern())
        result.answers["SMs of a client from before and after"] = [running.facts["sm_count"], later.facts["sm_count"]]
        ask(f"terminate_client {server} {later.pid}", f"get_client_list {server}", f"get_server_status {server}")


def mps_v3(session: Session, result: Result) -> None:
    """What are MPS v3's columns and values, and does a namespace's limit reach a running client?"""
    replies: list[dict[str, object]] = []
    with mps.daemon(session, protocol=3) as daemon:

        def ask(*commands: str) -> None:
            replies.extend({"command": command, **asdict(daemon.run(*command.split()))} for command in commands)

        result.answers["replies"] = replies
        ask("server list --format=csv", "namespace create check --server=default")
        for value in ("1500M", "unlimited"):
            ask(f"namespace set check --server=default --pinned-memory-limit={value}")
            ask("namespace get check default pinned-memory-limit")
        daemon.client_pipe = daemon.folder / "default" / "check"
        with Loads(session, daemon) as loads:
            loads.start("running", Pattern(duty=1.0))
            ask(*(f"{noun} list --format=csv" for noun in ("server", "namespace", "client")))
            ask("namespace set check --server=default --active-thread-percentage=25")
            result.answers["SM activity of the running client under 25%"] = loads.record("mps-v3").mean("sm")


def mps_stop(session: Session, result: Result) -> None:
    """Does stopping an MPS client with SIGSTOP hold it back without harming its neighbour?"""
    if not session.may_stop_client:
        raise Missing("--stop-client, since NVIDIA does not say that stopping an MPS client is safe")

    def kernels_a_second(load: Load) -> float:
        before = load.kernels_run()
        began = time.monotonic()
        time.sleep(STOP_S / 2)
        return round((load.kernels_run() - before) / (time.monotonic() - began), 1)

    with mps.daemon(session) as daemon, Loads(session, daemon) as loads:
        stopped = loads.start("stopped", Pattern(duty=0.9))
        neighbour = loads.start("neighbour", Pattern(duty=0.9))
        result.answers["the neighbour's kernels a second before"] = kernels_a_second(neighbour)
        # A separate process resumes the client, even if this step is cut off.
        script = f"kill -STOP {stopped.pid}; sleep {STOP_S}; kill -CONT {stopped.pid}"
        with subprocess.Popen(["/bin/sh", "-c", script], start_new_session=True):
            result.answers["the neighbour's meanwhile"] = kernels_a_second(neighbour)
        result.answers["the neighbour's afterwards"] = kernels_a_second(neighbour)
        result.answers["the stopped client's afterwards"] = kernels_a_second(stopped)
