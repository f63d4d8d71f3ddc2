"""Checks that CUDA works through the shim, and what the shim measures. Each check's docstring says what must hold."""

from __future__ import annotations

import json
import math
import statistics
import time
from dataclasses import asdict
from typing import Any

from driver_tasks import GRAPH_KERNELS, TIMED_CALLS
from load import Pattern
from loads import Load, LoadError, Loads
from node import Missing, Session
from recording import SHIM_TICK_S, Recording, recording_shims
from results import Result

from service import service

LAUNCH_FUNCTIONS = [
    "cuLaunchKernel",
    "cuLaunchKernel_ptsz",
    "cuLaunchKernelEx",
    "cuLaunchCooperativeKernel",
    "cuGraphLaunch",
]
KNOWN_LAUNCHES = 500
PROFILED_WORKLOADS = ["elementwise", "cuBLAS", "cuDNN", "graph"]
# Such a kernel outlasts its launch, so the host runs ahead of the GPU as it does in training.
QUEUED_KERNEL_NS = 50_000
MIN_COST_SPAN_S = 0.5
BUSY_PATTERNS = {"waiting": Pattern(duty=0.75), "not-waiting": Pattern(duty=0.25, waits=False)}
MIN_BUSY_SPAN_S = 1.5
# Work is also outstanding while it is on its way to the GPU, and between two kernels.
OUTSTANDING_EXCESS = 0.1


def start_with_shim(result: Result, loads: Loads, launcher: list[str], name: str, *program: str) -> Load:
    """A load that does not start is tried again without the shim, since it may not work on this machine at all."""
    try:
        load = loads.start_program(name, *program, launcher=launcher)
    except (LoadError, Missing) as error:
        try:
            loads.start_program(name, *program)
        except LoadError as plain_error:
            raise Missing(f"{name} in working order, since even without the shim {plain_error}") from error
        result.equal("the error that only the shim causes", str(error), None)
        raise RuntimeError(f"{name} runs only without the shim") from error

    # A launcher that cannot load the shim says why, and starts the load all the same.
    lines = load.errors.read_text(errors="replace").splitlines()
    if complaints := [line for line in lines if "starting without the shim" in line]:
        result.equal("the launcher's complaints", complaints, [])
        raise RuntimeError("the shim is not loaded")
    return load


def framework(session: Session, result: Result, name: str) -> None:
    with Loads(session) as loads, service(session) as exporter:
        load = start_with_shim(result, loads, exporter.launcher, name, "frameworks.py", name)
        launches = exporter.settled_launches(1)
        status = load.end()
    session.save_trace(f"shim-{name.lower()}", {**load.facts, "launches": launches})
    result.answers[name] = load.facts["version"]
    result.equal("its result", load.facts["found"], load.facts["expected"])
    result.between("the launches that were counted", launches, 1, math.inf)
    result.equal("its exit status", status, 0)


def shim_cudart(session: Session, result: Result) -> None:
    """The CUDA runtime accepts the shim as its driver, and launches through it."""
    framework(session, result, "cudart")


def shim_pytorch(session: Session, result: Result) -> None:
    """PyTorch gets the right result through the shim, and its launches are counted."""
    framework(session, result, "PyTorch")


def shim_triton(session: Session, result: Result) -> None:
    """A Triton kernel is compiled and gets the right result through the shim, and its launch is counted."""
    framework(session, result, "Triton")


def shim_jax(session: Session, result: Result) -> None:
    """JAX gets the right result through the shim, and its launches are counted."""
    framework(session, result, "JAX")


def shim_launches(session: Session, result: Result) -> None:
    """The count of launches is exact for each of the driver's functions, and equals that of PyTorch's profiler."""
    trace: dict[str, Any] = {}
    with Loads(session) as loads, service(session) as exporter:

        def expect_launches(what: str, before: int, expected: int, **details: object) -> int:
            after = exporter.settled_launches(before + expected)
            counted = None if after is None else after - before
            result.equal(f"the launches of {what}", counted, expected)
            trace[what] = {"counted": counted, "expected": expected, **details}
            session.save_trace("shim-launches", trace)
            return after or 0

        total = 0
        load = start_with_shim(result, loads, exporter.launcher, "CUDA", "driver_tasks.py")
        for function in LAUNCH_FUNCTIONS:
            with result.unless_missing():
                load.ask("launch", function, KNOWN_LAUNCHES)
                total = expect_launches(function, total, KNOWN_LAUNCHES)

        load = start_with_shim(result, loads, exporter.launcher, "PyTorch", "profiler_tasks.py")
        for workload in PROFILED_WORKLOADS:
            if workload == "graph":
                load.ask("capture_graph")
            if workload in (PROFILED_WORKLOADS[0], "graph"):
                # What it has launched to prepare is in no profile.
                total = exporter.settled_launches(total + 1) or 0
            events = load.ask("repeat", workload)
            calls = {event["call"] for event in events if event["kind"] == "kernel"}
            if not calls:
                raise Missing(f"a profiler that sees the kernels of the workload {workload}")
            total = expect_launches(f"PyTorch's {workload}", total, len(calls), events=events)


def added_ns(batches: dict[str, list[float]]) -> tuple[int, int]:
    """Returns the median of what the shim added in each pair of batches, and the standard error of that median."""
    differences = [shim - driver for shim, driver in zip(batches["shim"], batches["driver"])]
    lower, median, upper = statistics.quantiles(differences, n=4)
    # The factor is that of a normal distribution. Unlike a variance, the quartiles ignore batches that were interrupted.
    return round(median), round(0.93 * (upper - lower) / math.sqrt(len(differences)))


def shim_cost(session: Session, result: Result) -> None:
    """The shim adds little to a launch. The costs of its thread, of queries and of events are noted."""
    seconds = max(MIN_COST_SPAN_S, session.seconds / 6)
    with Loads(session) as loads, service(session) as exporter:
        plain = loads.start_program("plain", "driver_tasks.py")
        calls = plain.ask("time_calls", seconds)
        plain_cpu = plain.ask("other_threads_cpu", seconds)
        plain.end()
        load = start_with_shim(result, loads, exporter.launcher, "CUDA", "driver_tasks.py")
        queued = load.ask("time_launches", QUEUED_KERNEL_NS, seconds)
        shortest = load.ask("time_launches", 0, seconds)
        # A shim that no exporter has welcomed does less.
        expected = TIMED_CALLS * (len(queued["shim"]) + len(shortest["shim"]))
        result.equal("the launches that were counted", exporter.settled_launches(expected), expected)
        shim_cpu = load.ask("other_threads_cpu", seconds)
    session.save_trace("shim-cost", {"without the shim": calls, "queued kernels": queued, "shortest kernels": shortest})
    result.answers["ns per call from Python"] = {name: round(statistics.median(each)) for name, each in calls.items()}
    result.answers["share of a core in other threads, without and with the shim"] = [plain_cpu, shim_cpu]
    result.answers["ns added to a launch of the shortest kernel, and its standard error"] = added_ns(shortest)
    added, error = added_ns(queued)
    result.answers["the standard error for queued kernels"] = error
    result.between("the ns that the shim adds to a launch", added, -session.max_added_ns, session.max_added_ns)


def shim_capture(session: Session, result: Result) -> None:
    """While the shim samples, no capture of a graph fails or gains a node, and no captured launch is counted."""
    with Loads(session) as loads, service(session) as exporter:
        load = start_with_shim(result, loads, exporter.launcher, "CUDA", "driver_tasks.py")
        try:
            captures = load.ask("capture_repeatedly", session.seconds / 3)
        except LoadError as error:
            result.equal("the error of a capture", str(error), None)
            return
        expected = 3 * len(captures)
        result.equal("the launches that were counted", exporter.settled_launches(expected), expected)
    session.save_trace("shim-capture", captures)
    result.equal("the nodes of the graphs", sorted({capture["nodes"] for capture in captures}), [GRAPH_KERNELS])


def covered_seconds(events: list[dict[str, Any]]) -> float:
    """Returns the time in which at least one of a profile's events ran."""
    covered_us = 0.0
    reached_us = -math.inf
    for start_us, end_us in sorted((event["start_us"], event["start_us"] + event["length_us"]) for event in events):
        covered_us += max(0.0, end_us - max(start_us, reached_us))
        reached_us = max(reached_us, end_us)
    return covered_us / 1e6


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def shim_busy(session: Session, result: Result) -> None:
    """The time with work outstanding agrees with kernels of known length, and with CUPTI's kernel time."""
    seconds = max(MIN_BUSY_SPAN_S, session.seconds / 2)
    raw = session.scratch / "shim-busy.jsonl"
    # Each entry has a load's process, its span of uptime, and the seconds for which its kernels ran in that span.
    spans: dict[str, tuple[int, list[float], float]] = {}
    lifetime_kernel_s = {}
    with Loads(session) as loads, recording_shims(session, raw) as launcher:
        for name, pattern in BUSY_PATTERNS.items():
            load = start_with_shim(result, loads, launcher, name, "load.py", json.dumps(asdict(pattern)))
            kernels_before = load.kernels_run()
            began_s = uptime_s()
            time.sleep(seconds)
            kernels = load.kernels_run()
            kernel_s = pattern.duty * pattern.period_s
            spans[name] = (load.pid, [began_s, uptime_s()], (kernels - kernels_before) * kernel_s)
            lifetime_kernel_s[name] = kernels * kernel_s
            load.end()
        with result.unless_missing():
            load = start_with_shim(result, loads, launcher, "PyTorch", "profiler_tasks.py")
            for workload in ("cuBLAS", "cuDNN"):
                profile = load.ask("run_half_the_time", workload, seconds)
                session.save_trace(f"shim-busy-{workload}", profile)
                spans[f"PyTorch's {workload}"] = (load.pid, profile["span_s"], covered_seconds(profile["events"]))

    recording = Recording(session, raw, loads.names())
    for name, (pid, (began_s, ended_s), kernel_s) in spans.items():
        share = min(1.0, kernel_s / (ended_s - began_s))
        # This is four standard errors of a share that is sampled at each tick.
        error = 4 * math.sqrt(share * (1 - share) * SHIM_TICK_S / (ended_s - began_s))
        found = recording.outstanding_share(pid, began_s, ended_s)
        result.between(f"the share outstanding, {name}", found, share - error, share + error + OUTSTANDING_EXCESS)
    for name, kernel_s in lifetime_kernel_s.items():
        result.answers[f"seconds of kernels, and reported busy GPU-seconds, {name}"] = [
            kernel_s,
            recording.busy_seconds(name),
        ]
