"""Starts known loads, and has the exporter record them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

from load import Pattern
from mps import Daemon
from node import HERE, Missing, Session, in_host_pid_namespace
from recording import Recording

# This wait lets the driver's own averages cover only the time of the loads.
SETTLE_S = 1.0


@dataclass(frozen=True)
class Load:
    """A load's running process."""

    process: subprocess.Popen[bytes]
    # This is the JSON that the load printed once it ran.
    facts: dict[str, Any]

    @property
    def pid(self) -> int:
        return self.process.pid

    def kernels_run(self) -> int:
        assert self.process.stdin and self.process.stdout
        os.write(self.process.stdin.fileno(), b"\n")
        return int(self.process.stdout.readline())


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

    def start(self, name: str, pattern: Pattern) -> Load:
        return self.start_program(name, "load.py", json.dumps(asdict(pattern)))

    def start_program(self, name: str, program: str, *arguments: str) -> Load:
        errors = self.session.scratch / "load-errors" / str(len(self.running))
        errors.parent.mkdir(exist_ok=True)
        process = self.enter_context(
            subprocess.Popen(
                [sys.executable, "-B", str(HERE / program), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.enter_context(errors.open("wb")),
                env=self.environment,
                start_new_session=self.daemon is not None,
            )
        )
        assert process.stdout
        # A library may print lines of its own first.
        line = next((line for line in process.stdout if line.startswith(b'{"')), None)
        if line is None:
            last_line = errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"the load {name} did not start: {last_line}")
        facts = json.loads(line)
        if "missing" in facts:
            raise Missing(facts["missing"])
        if self.daemon:
            self.daemon.require_server()
        self.running[name] = Load(process, facts)
        return self.running[name]

    def names(self) -> dict[int, str]:
        return {load.pid: name for name, load in self.running.items()}

    def record(self, name: str, interval_s: float | None = None) -> Recording:
        time.sleep(SETTLE_S)
        recording = Recording(self.session, name, self.names(), interval_s)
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
