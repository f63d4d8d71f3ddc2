"""An MPS daemon of the suite's own. It has its own folders, so no other process on the machine joins it."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from node import gpu

CONTROL = "nvidia-cuda-mps-control"


@dataclass(frozen=True)
class Reply:
    status: int
    text: str


@dataclass(frozen=True)
class Daemon:
    variables: dict[str, str]

    def run(self, *arguments: str, command: str = "") -> Reply:
        # Not a pipe, which a daemon would keep open.
        with tempfile.TemporaryFile("w+") as text:
            environment = {**os.environ, **self.variables}
            done = subprocess.run(
                [CONTROL, *arguments],
                input=command,
                stdout=text,
                stderr=text,
                env=environment,
                text=True,
                timeout=60,
                check=False,
            )
            text.seek(0)
            return Reply(done.returncode, text.read())

    def ask(self, command: str) -> Reply:
        return self.run(command=f"{command}\n")


@contextmanager
def daemon(protocol: int = 2) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory() as folder:
        variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        own = Daemon({**variables, "CUDA_VISIBLE_DEVICES": gpu().instance_uuid or gpu().uuid})
        if (started := own.run("-d", *(["-p", "3"] if protocol == 3 else []))).status:
            raise RuntimeError(f"no MPS daemon of protocol {protocol} starts: {started.text}")
        try:
            yield own
        finally:
            if protocol != 3 or own.run("-q").status:
                own.ask("quit")
