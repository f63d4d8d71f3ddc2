"""Runs an exporter for the checks of the shim. It has its own state folder, so only their loads connect to it."""

from __future__ import annotations

import re
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from node import Session, attempt, output, running, wait_for

# All the loads run as one user, so they are all this tenant's.
TENANT = "check"
INTERVAL_S = 0.2
LAUNCHES = "gpuledger_tenant_kernel_launches_total"
# The exporter may take this long to count a launch, or to learn of a process that it is to cap.
CATCH_UP_S = 5
# Its configuration names no MPS daemon, so a cap can reach nothing but the shims of the check's own loads.
SETTINGS = f"""
[meter]
interval = "{round(INTERVAL_S * 1_000)}ms"

[control]
mode = "enforce"
probes = false

[progress]
socket = ""

[[tenant]]
name = "{TENANT}"
match = [{{ cluster = "*" }}]
"""


class Service:
    """The running exporter."""

    def __init__(self, session: Session, state_dir: Path, url: str) -> None:
        self.session = session
        self.state_dir = state_dir
        self.url = url
        self.launcher = session.launcher(state_dir)

    def launches(self) -> int | None:
        """Returns the tenant's count of launches on the GPU under test, if there is one."""
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"{self.url}/metrics", timeout=CATCH_UP_S) as answer:
            lines = answer.read().decode().splitlines()
        wanted = (f"{LAUNCHES}{{", f'tenant="{TENANT}"', self.session.gpu.uuid)
        counts = [float(line.split()[-1]) for line in lines if all(part in line for part in wanted)]
        return round(sum(counts)) if counts else None

    def settled_launches(self, expected: int) -> int | None:
        """Waits for the count to reach what is expected, and then for long enough to see it go beyond that."""
        wait_for(lambda: (self.launches() or 0) >= expected, CATCH_UP_S)
        time.sleep(3 * INTERVAL_S)
        return self.launches()

    def control_command(self, verb: str, *arguments: str) -> list[str]:
        where = ["--state-dir", str(self.state_dir), "--gpu", self.session.gpu.uuid]
        return [self.session.exporter, "control", verb, TENANT, *arguments, *where]

    def cap(self, percent: int) -> str | None:
        """Returns the exporter's reason if it refuses."""
        command = self.control_command("cap", str(percent), "--reason", "hardware check")
        deadline = time.monotonic() + CATCH_UP_S
        while (done := attempt(*command)).returncode and time.monotonic() < deadline:
            time.sleep(INTERVAL_S)
        return done.stderr.strip() if done.returncode else None

    def release(self) -> None:
        output(*self.control_command("release"))


@contextmanager
def service(session: Session) -> Iterator[Service]:
    state_dir = session.new_state_dir()
    flags = ["--config", session.config(SETTINGS), "--state-dir", str(state_dir), "--node", "node"]
    with running([session.exporter, *flags, "--address", "127.0.0.1:0"], state_dir / "log", "listening on") as log:
        yield Service(session, state_dir, re.findall(r"listening on (http://[\d.:]+)", log)[0])
