"""Caps a load through the shim at several shares, beside another load. Each check's docstring says what must hold."""

from __future__ import annotations

import time
from bisect import bisect

import mps
from loads import Loads
from node import Session
from results import Result
from shim_checks import start_with_shim

from service import service

PERCENTS = [75, 50, 25]
# A cap takes effect within this time, and so does its release.
EFFECT_S = 1.0
MIN_SPAN_S = 1.5
TOLERANCE = 0.12


def rate(ends: list[float], began: float, ended: float) -> float:
    """Returns the batches a second in a span, from the times at which they ended. A part of one counts as such."""

    def done(at: float) -> float:
        count = bisect(ends, at)
        if count in (0, len(ends)):
            return count
        return count + (at - ends[count - 1]) / (ends[count] - ends[count - 1])

    return (done(ended) - done(began)) / (ended - began)


def sweep(session: Session, result: Result, loads: Loads, name: str) -> None:
    """Both loads are one tenant's. The neighbour has no shim, so the cap does not reach it."""
    spans: dict[str, list[float]] = {}

    def measure(phase: str, wait_s: float = EFFECT_S) -> None:
        began = time.monotonic() + wait_s
        time.sleep(wait_s + max(MIN_SPAN_S, session.seconds / 4))
        spans[phase] = [began, time.monotonic()]

    with service(session) as exporter:
        neighbour = loads.start_program("neighbour", "driver_tasks.py")
        paced = start_with_shim(result, loads, exporter.launcher, "CUDA", "driver_tasks.py")
        rounds = neighbour.ask("calibrate")
        neighbour.begin("saturate", rounds)
        measure("alone", 0)
        paced.begin("saturate", rounds)
        measure("uncapped", EFFECT_S / 4)
        for percent in PERCENTS:
            if (refusal := exporter.cap(percent)) is not None:
                result.equal(f"the refusal of a cap of {percent}%", refusal, None)
                return
            measure(f"{percent}%")
        exporter.release()
        measure("released")
        for load in (paced, neighbour):
            load.begin("rest")
        ends = {"paced": paced.outcome(), "neighbour": neighbour.outcome()}
    session.save_trace(name, {"rounds": rounds, "spans": spans, "ends of batches": ends})

    paced_rates = {phase: rate(ends["paced"], *span) for phase, span in spans.items()}
    neighbour_rates = {
        phase: rate(ends["neighbour"], *span) / rate(ends["neighbour"], *spans["alone"])
        for phase, span in spans.items()
    }
    result.answers["the neighbour's speed beside the uncapped load"] = round(neighbour_rates["uncapped"], 3)
    for phase, share in [*((f"{percent}%", percent / 100) for percent in PERCENTS), ("released", 1.0)]:
        found = paced_rates[phase] / paced_rates["uncapped"] if paced_rates["uncapped"] else None
        result.near(f"the paced load's speed, {phase}", found, share, TOLERANCE)
        # The neighbour has the GPU to itself for the rest of the time.
        expected = share * neighbour_rates["uncapped"] + 1 - share
        result.near(f"the neighbour's speed, {phase}", neighbour_rates[phase], expected, TOLERANCE)


def shim_duty(session: Session, result: Result) -> None:
    """Under time-slicing, a running load is held to each cap within a second, and its neighbour gets the time."""
    with Loads(session) as loads:
        sweep(session, result, loads, "shim-duty")


def shim_duty_mps(session: Session, result: Result) -> None:
    """Under MPS, a running load is held to each cap within a second, and its neighbour gets the time."""
    with mps.daemon(session) as daemon, Loads(session, daemon) as loads:
        sweep(session, result, loads, "shim-duty-mps")
