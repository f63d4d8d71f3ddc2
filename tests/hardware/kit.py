"""Checks gpuledger's figures against known loads on one unused GPU of this machine, and leaves one archive.

It changes no setting of the GPU, and skips any step for which a part is missing. The exit status is 1 if a step has
failed, ended in an error or run out of time.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import mps
import privacy
import report
from node import HERE, Gpu, Session, machine_facts
from results import BAD_VERDICTS, ERROR, TIMED_OUT
from step import STEPS

FIRST_STEP = "find-gpu"
LAST_STEP = "settings"
SHIM_STEPS = "shim"
# Of the time limit, this much is kept for the last step, for stopping an MPS daemon and for the archive.
RESERVE_S = 30
# A process that is stuck in the driver outlasts even SIGKILL.
KILL_TIMEOUT_S = 1
# Debian, GKE and the GPU Operator put the driver's programs in these folders.
DRIVER_FOLDERS = ["/usr/sbin", "/usr/local/nvidia/bin", "/run/nvidia/driver/usr/bin"]


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(prog="gpuledger-hardware-check", description=__doc__)
    flags.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="Write the archive to this folder [default: .]"
    )
    flags.add_argument(
        "--gpu",
        default=os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0] or None,
        help="Test this GPU, named by its index or by the start of its UUID or a MIG instance's UUID "
        "[default: the first in CUDA_VISIBLE_DEVICES, or else the first that is unused]",
    )
    steps = [name for name in STEPS if name not in (FIRST_STEP, LAST_STEP)]
    flags.add_argument(
        "--only",
        nargs="+",
        choices=[*steps, SHIM_STEPS],
        default=steps,
        metavar="STEP",
        help=f"Run only these steps: {', '.join(steps)}. The word {SHIM_STEPS} stands for all that begin with it",
    )
    flags.add_argument("--seconds", type=positive, default=12, help="Make each recording this long [default: 12]")
    flags.add_argument(
        "--limit",
        type=positive,
        default=585,
        metavar="SECONDS",
        help="End the whole run within this time [default: 585]",
    )
    flags.add_argument(
        "--stop-client", action="store_true", help="Also stop one of the check's own MPS clients for 2 s with SIGSTOP"
    )
    flags.add_argument(
        "--max-added-ns",
        type=positive,
        default=200,
        metavar="NS",
        help="Let the shim add this much to a launch [default: 200]",
    )
    return flags


def isolate_environment() -> None:
    """Removes the node's own settings for the exporter and for MPS from the environment."""
    for name in list(os.environ):
        is_exporters = name.startswith(("GPULEDGER_", "DCGM_", "OTEL_")) and "_STAND_IN" not in name
        if is_exporters or name.startswith("CUDA_MPS_"):
            del os.environ[name]
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), *DRIVER_FOLDERS])


def run_step(name: str, session: Session, deadline: float) -> dict[str, Any]:
    began = time.monotonic()
    allowed_s = min(deadline - began, 50 + 3 * session.seconds)
    if allowed_s <= 0:
        return {"verdict": TIMED_OUT, "cause": "no time was left to begin it"}
    session_file = session.scratch / "session"
    result_file = session.scratch / f"{name}.result"
    session_file.write_bytes(pickle.dumps(session))
    command = [sys.executable, "-B", str(HERE / "step.py"), name, str(session_file), str(result_file)]
    # A process that outlives the step must not hold the check's own output open.
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    try:
        status = process.wait(allowed_s)
        outcome: dict[str, Any] = {"verdict": ERROR, "cause": f"its process ended with status {status}"}
        if status == 0:
            outcome = json.loads(result_file.read_text())
    except subprocess.TimeoutExpired:
        outcome = {"verdict": TIMED_OUT, "cause": f"it had not ended after {allowed_s:.0f} s"}
    finally:
        # MPS clients are not in this group. They end by themselves, since their input closes.
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(KILL_TIMEOUT_S)
        mps.stop_leftovers(session.scratch)
    return {**outcome, "seconds": round(time.monotonic() - began, 1)}


def show(text: str) -> None:
    """Prints the text. Errors are ignored, so that the archive is still written if the terminal has closed."""
    with suppress(OSError):
        print(text, flush=True)


def run_steps(
    session: Session, flags: argparse.Namespace, machine: dict[str, Any], outcomes: dict[str, dict[str, Any]]
) -> None:
    """Fills `machine` and `outcomes` as it goes, so that an interruption loses only one step."""
    reserve_s = min(RESERVE_S, flags.limit / 2)
    end = time.monotonic() + flags.limit
    wanted = [FIRST_STEP, *flags.only, LAST_STEP]
    if SHIM_STEPS in wanted:
        wanted += [name for name in STEPS if name.startswith(SHIM_STEPS)]
    for name in (name for name in STEPS if name in wanted):
        outcome = {"about": STEPS[name].__doc__, "verdict": ERROR, "cause": "the check was interrupted"}
        outcomes[name] = outcome
        found = run_step(name, session, end - (reserve_s / 3 if name == LAST_STEP else reserve_s))
        outcomes[name] = {"about": outcome["about"], **privacy.shorten_paths(found)}
        show(report.describe(name, outcomes[name]))
        if name == FIRST_STEP and found.get("answers"):
            machine.update(found["answers"])
            session = replace(session, found_gpu=Gpu(**machine.pop("gpu")))


def main() -> int:
    flags = parser().parse_args()
    exporter = os.environ["GPULEDGER_EXPORTER"]
    isolate_environment()
    name = time.strftime("gpuledger-hardware-check-%Y%m%dT%H%M%SZ", time.gmtime())
    path = flags.out / f"{name}.tar.gz"
    machine = machine_facts(exporter)
    try:
        flags.out.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="gpuledger-"))
        file = path.open("xb")
    except OSError as error:
        print(f"cannot write {error.filename}: {error.strerror}; choose another folder with --out", file=sys.stderr)
        return 2
    session = Session(
        exporter, scratch / "results", scratch, flags.seconds, flags.gpu, flags.stop_client, flags.max_added_ns
    )
    session.results.mkdir()
    outcomes: dict[str, dict[str, Any]] = {}
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in stops:
        # A signal that is already ignored, as under nohup, stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        run_steps(session, flags, machine, outcomes)
    except KeyboardInterrupt:
        return 1
    finally:
        for number in stops:
            signal.signal(number, signal.SIG_IGN)
        with file:
            report.write_archive(file, name, session.results, machine, outcomes)
        shutil.rmtree(scratch, ignore_errors=True)
        show(f"\n{report.conclusion(machine, outcomes)}\nThe archive is {path}")
    return int(any(outcome["verdict"] in BAD_VERDICTS for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
