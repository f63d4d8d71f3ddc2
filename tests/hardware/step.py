"""Runs one step in a process of its own, so that a driver that hangs or crashes takes only that step with it.

Its arguments are the step's name, a file with the pickled session, and the file for its result.
"""

from __future__ import annotations

import json
import pickle
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import checks
import node
import nvml
import pacing_checks
import questions
import shim_checks
from node import Missing, Session
from results import ERROR, FAILED, Result


def find_gpu(session: Session, result: Result) -> None:
    """Which GPU is tested, and on which driver?"""
    try:
        gpu = node.choose_gpu(session.wanted_gpu)
    except nvml.NvmlError as error:
        raise Missing(f"NVIDIA's driver ({error})") from error
    result.answers.update(node.driver_facts(gpu), gpu=asdict(gpu))


# The most important come first, in case the time runs out.
CHECKS = [
    checks.doctor,
    checks.as_found,
    checks.half,
    checks.time_sliced,
    checks.thread,
    checks.managed,
    checks.periodic,
    checks.pytorch,
    checks.mps_clients,
    checks.mps_managed,
    checks.sensors,
    checks.one_sm,
]
# Each of these relies on the ones before it.
SHIM_CHECKS = [
    shim_checks.shim_cudart,
    shim_checks.shim_pytorch,
    shim_checks.shim_triton,
    shim_checks.shim_jax,
    shim_checks.shim_launches,
    shim_checks.shim_cost,
    shim_checks.shim_capture,
    shim_checks.shim_busy,
    pacing_checks.shim_duty,
    pacing_checks.shim_duty_mps,
]
QUESTIONS = [
    questions.ids_and_memory,
    questions.mps_listing,
    questions.mig_counters,
    questions.mig_profiles,
    questions.sample_ring,
    questions.mps_replies,
    questions.mps_v3,
    questions.mps_stop,
]
STEPS: dict[str, Callable[[Session, Result], None]] = {
    step.__name__.replace("_", "-"): step for step in [find_gpu, *CHECKS, *SHIM_CHECKS, *QUESTIONS, checks.settings]
}


def main(name: str, session_file: Path, result_file: Path) -> None:
    result = Result()
    try:
        with result.unless_missing():
            STEPS[name](pickle.loads(session_file.read_bytes()), result)
        outcome = {"verdict": result.verdict()}
    except Exception as error:  # noqa: BLE001 (whatever breaks a step belongs in the archive)
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
        outcome = {"verdict": FAILED if result.verdict() == FAILED else ERROR, "cause": cause}
    result_file.write_text(json.dumps({**outcome, **asdict(result)}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
