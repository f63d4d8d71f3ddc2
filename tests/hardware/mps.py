"""Runs an MPS daemon for the check alone. It has its own folders, so no other process on the machine joins it."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from node import Missing, Session

CONTROL = "nvidia-cuda-mps-control"
CALL_TIMEOUT_S = 15
QUIT_TIMEOUT_S = 4
FOLDER_PREFIX = "daemon-"


@dataclass(frozen=True)
class Reply:
    """The exit status and the output of the control tool."""

    # The status is None if the tool has not ended in time.
    status: int | None
    text: str


class Daemon:
    """An MPS control daemon, which is reached through its pipe folder."""

    def __init__(self, folder: Path, slice_uuid: str = "", protocol: int = 2) -> None:
        self.folder = folder
        self.slice_uuid = slice_uuid
        self.protocol = protocol
        # In v3 a client picks its namespace by its pipe folder.
        self.client_pipe = folder

    def run(self, *arguments: str, command: str = "", timeout_s: float = CALL_TIMEOUT_S) -> Reply:
        environment = {
            **os.environ,
            "CUDA_MPS_PIPE_DIRECTORY": str(self.folder),
            "CUDA_MPS_LOG_DIRECTORY": str(self.folder),
            "CUDA_VISIBLE_DEVICES": self.slice_uuid,
        }
        # A daemon would keep a pipe open. It has a session of its own, so that no signal for the check reaches it.
        with tempfile.TemporaryFile("w+", errors="replace") as text:
            try:
                status: int | None = subprocess.run(
                    [CONTROL, *arguments],
                    input=command.encode(),
                    stdout=text,
                    stderr=text,
                    env=environment,
                    timeout=timeout_s,
                    start_new_session=True,
                    check=False,
                ).returncode
            except subprocess.TimeoutExpired:
                status = None
            text.seek(0)
            return Reply(status, text.read())

    def ask(self, command: str) -> Reply:
        return self.run(command=f"{command}\n")

    def servers(self) -> list[int]:
        return [int(word) for word in self.ask("get_server_list").text.split() if word.isdigit()]

    def require_server(self) -> None:
        """A client that does not reach a server runs outside MPS, and says nothing of it."""
        if self.protocol == 2 and not self.servers():
            raise Missing("an MPS server that starts")

    def stop(self) -> None:
        """Tells the daemon to quit, in the words of both protocols. It ends once its clients have."""
        self.run(command="quit\n", timeout_s=QUIT_TIMEOUT_S)
        self.run("-q", timeout_s=QUIT_TIMEOUT_S)
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def daemon(session: Session, protocol: int = 2) -> Iterator[Daemon]:
    if not shutil.which(CONTROL):
        raise Missing(CONTROL)
    slice_uuid = session.unused_slice()
    started = Daemon(Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=session.scratch)), slice_uuid, protocol)
    try:
        reply = started.run("-d", "-p", "3") if protocol == 3 else started.run("-d")
        if reply.status != 0:
            first_line = reply.text.strip().partition("\n")[0]
            raise Missing(f"an MPS daemon of protocol {protocol} that starts ({first_line})")
        yield started
    finally:
        started.stop()


def stop_leftovers(scratch: Path) -> None:
    """Stops the daemons of a step that was cut off."""
    for folder in scratch.glob(f"{FOLDER_PREFIX}*"):
        Daemon(folder).stop()
