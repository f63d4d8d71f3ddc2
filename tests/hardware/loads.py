"""Starts known loads, and has the exporter record them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from load import Pattern
from mps import Daemon
from node import HERE, Missing, Session, in_host_pid_namespace
from recording import Recording, record

# This wait lets the driver's own averages cover only the time of the loads.
SETTLE_S = 1.0
# PyTorch follows the cause of an error with several lines of advice.
ERROR_LINES = 8


class LoadError(RuntimeError):
    """A load has ended before it gave its reply."""


def read_reply(process: subprocess.Popen[bytes], errors: Path) -> dict[str, Any]:
    assert process.stdout
    # A library may print lines of its own first.
    line = next((line for line in process.stdout if line.startswith(b'{"')), None)
    if line is None:
        status = process.wait()
        # The indented lines of a traceback are its frames.
        lines = [line for line in errors.read_text(errors="replace").splitlines() if line[:1].strip()]
        causes = [line for line in lines if not line.startswith("Traceback")][-ERROR_LINES:]
        raise LoadError(f"the load {errors.name} ended with status {status}: {' '.join(causes)}")
    reply: dict[str, Any] = json.loads(line)
    if "missing" in reply:
        raise Missing(reply["missing"])
    return reply


@dataclass(frozen=True)
class Load:
    """A load's running process."""

    process: subprocess.Popen[bytes]
    # This is the JSON that the load printed once it ran.
    facts: dict[str, Any]
    errors: Path

    @property
    def pid(self) -> int:
        return self.process.pid

    def kernels_run(self) -> int:
        assert self.process.stdin and self.process.stdout
        os.write(self.process.stdin.fileno(), b"\n")
        return int(self.process.stdout.readline())

    def begin(self, task: str, *arguments: object) -> None:
        """Gives a task to a load that serves those of tasks.py."""
        assert self.process.stdin
        os.write(self.process.stdin.fileno(), json.dumps([task, *arguments]).encode() + b"\n")

    def outcome(self) -> Any:
        return read_reply(self.process, self.errors)["outcome"]

    def ask(self, task: str, *arguments: object) -> Any:
        self.begin(task, *arguments)
        return self.outcome()

    def end(self) -> int:
        """Ends the load before the others, and returns its exit status."""
        self.process.communicate()
        return self.process.returncode


class Loads(ExitStack):
    """The loads that run on the session's slice, by name. In a recording, each is a tenant of that name.

    A load is ended through its input. An MPS client must get no signal, so it also has a session of its own.
    """

    def __init__(self, session: Session, daemon: Daemon | None = None) -> None:
        super().__init__()
        self.session = session
        self.daemon = daemon
        self.running: dict[str, Load] = {}
        # If the pipe folder has no daemon, a load cannot join one of the node's own daemons.
        pipe = daemon.client_pipe if daemon else session.scratch / "no-mps"
        slice_uuid = daemon.slice_uuid if daemon else session.unused_slice()
        self.environment = {**os.environ, "CUDA_VISIBLE_DEVICES": slice_uuid, "CUDA_MPS_PIPE_DIRECTORY": str(pipe)}
        self.environment["CUDA_CACHE_PATH"] = str(session.scratch / "kernels")
        self.environment["TRITON_CACHE_DIR"] = str(session.scratch / "triton")
        # The launcher writes the shim here.
        self.environment["TMPDIR"] = str(session.scratch)

    def start(self, name: str, pattern: Pattern) -> Load:
        return self.start_program(name, "load.py", json.dumps(asdict(pattern)))

    def start_program(self, name: str, program: str, *arguments: str, launcher: Sequence[str] = ()) -> Load:
        """`launcher` is a command that replaces itself with the one that follows it."""
        errors = self.session.scratch / "load-errors" / name
        errors.parent.mkdir(exist_ok=True)
        process = self.enter_context(
            subprocess.Popen(
                [*launcher, sys.executable, "-B", str(HERE / program), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.enter_context(errors.open("wb")),
                env=self.environment,
                start_new_session=self.daemon is not None,
            )
        )
        facts = read_reply(process, errors)
        if self.daemon:
            self.daemon.require_server()
        self.running[name] = Load(process, facts, errors)
        return self.running[name]

    def names(self) -> dict[int, str]:
        return {load.pid: name for name, load in self.running.items()}

    def record(self, name: str, interval_s: float | None = None) -> Recording:
        time.sleep(SETTLE_S)
        recording = record(self.session, name, self.names(), interval_s)
        for load_name, load in self.running.items():
            if load.process.poll() is not None:
                raise RuntimeError(f"the load {load_name} ended early")
        return recording

    def record_tenants(self, name: str, interval_s: float | None = None) -> Recording:
        """Makes a recording for a check of who is billed.

        In a container the driver may list the loads by the host's ids, or not at all.
        """
        recording = self.record(name, interval_s)
        if not in_host_pid_namespace() and not any(recording.process(pid) for pid in self.names()):
            raise Missing("the host's PID namespace, outside which this driver does not list the loads")
        return recording
