"""Sets up the machine at which a reader sits: it has common tools, a GPU, and a network of its own."""

import json
import os
import shutil
import sys
import unittest
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from common import CHECKOUT, PROGRAMS, Word, billed, debian, eventually, run
from machine import Machine
from simulated_gpu import FOREVER, STAND_INS, Json, device, job, now_ms

from guides.runner import Reader

GUIDES = CHECKOUT / "docs/guides"
HOST_NAME = "gpu01"
DRIVER_VARIABLE = "GPULEDGER_STAND_IN=/node.json"

# The guides' tests are functions, and this gives them unittest's assertions.
expect = unittest.TestCase()


def find_program(name: str) -> Path:
    path = shutil.which(name)
    if not path:
        raise AssertionError(f"{name} is not on the path")
    return Path(path)


def bind(source: Path, target: Path, *flags: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    run("mount", "--bind", *flags, source, target)


def debian_with_tools(stack: ExitStack) -> Path:
    """Mounts a minimal Debian that also has the host's programs, the unpacked Prometheus and Slurm, and Spark."""
    root = debian(stack)
    unpacked = find_program("prometheus").parents[1]
    for name in ("bin", "sbin", "lib", "share"):
        minimal = Path(os.environ["GPULEDGER_DEBIAN"], "usr", name)
        layers = dict.fromkeys([minimal, (unpacked / name).resolve(), Path("/usr", name)])
        bind(debian(stack, *layers), root / "usr" / name)
    for folder in {Path(sys.prefix), Path(sys.base_prefix), *Path("/etc").glob("java-*")} - {Path("/usr")}:
        bind(folder, root / folder.relative_to("/"), "--read-only")
    (root / "usr/local/bin/java").symlink_to(find_program("java").resolve())
    return root


def last_month() -> datetime:
    """Returns the start of last month, in UTC."""
    this_month = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return (this_month - timedelta(days=1)).replace(day=1)


def simulated_node(gpu: Json) -> Json:
    """Describes a node with one GPU to the stand-in driver."""
    return {"name": "n1", "driver_version": "590.48.01", "booted_ms": now_ms() - 60_000, "habits": {}, "devices": [gpu]}


class Computer(Machine):
    """A booted machine with one simulated H100, on which gpuledger is not installed yet."""

    def __init__(self, stack: ExitStack) -> None:
        root = debian_with_tools(stack)
        (root / "etc/hostname").write_text(HOST_NAME)
        (root / "etc/hosts").write_text(f"127.0.0.1 localhost {HOST_NAME}\n")
        # Apt has no sources, so it does not try to fetch the packages that gpuledger's packages recommend.
        (root / "etc/apt/sources.list").write_text("")
        run("cc", "-shared", "-fPIC", "-Wall", "-o", root / "usr/lib/host.so", STAND_INS / "host_pid_namespace.c")
        (root / "etc/ld.so.preload").write_text("/usr/lib/host.so\n")
        super().__init__(stack, root, own_network=True)
        self.stack = stack
        self.run("hostname", HOST_NAME)

        self.gpu = device()
        self.node = simulated_node(self.gpu)
        self.publish()
        shutil.copy(PROGRAMS / "deps/libgpuledger_nvml_stand_in.so", root / "usr/lib/libnvidia-ml.so.1")
        self.run("systemctl", "set-environment", DRIVER_VARIABLE)

    def enter(self) -> list[Word]:
        return [*super().enter(), DRIVER_VARIABLE]

    def read(self, guide: str, **variables: str) -> Reader:
        """Opens a shell for a guide. `variables` override those of the guide's first block."""
        return Reader(self.stack, GUIDES / guide, self.enter(), self.root, variables)

    def json(self, *words: Word) -> Any:
        return json.loads(self.run(*words))

    def get(self, url: str) -> str:
        """Returns the page, or nothing if the request fails."""
        return self.attempt("curl", "--silent", "--fail", url).stdout

    def wait_for_page(self, url: str) -> None:
        eventually(url, lambda: self.get(url))

    def start_service(self, unit: str, *words: Word, user: str = "root") -> int:
        """Starts a command as a service, and returns its process id."""
        self.run("systemd-run", f"--unit={unit}", f"--uid={user}", "--service-type=exec", *words)
        return self.main_pid(unit)

    def add_user(self, name: str, uid: int) -> None:
        self.run("useradd", "--uid", str(uid), name)

    def publish(self) -> None:
        (self.root / "node.new").write_text(json.dumps(self.node))
        (self.root / "node.new").rename(self.root / "node.json")

    def start_gpu_job(self, unit: str, user: str, *words: Word, role: str = "Plain") -> int:
        """Starts a service that the driver lists as using the GPU, and returns its process id."""
        pid = self.start_service(unit, *(words or ("sleep", "infinity")), user=user)
        self.gpu["jobs"].append(job(pid, role=role, memory_mib=4_000, demand=0.5))
        self.publish()
        return pid

    def stop_gpu_job(self, unit: str) -> None:
        pid = self.main_pid(unit)
        for running in self.gpu["jobs"]:
            if running["pid"] == pid and running["during"]["end"] == FOREVER:
                running["during"]["end"] = now_ms()
        self.publish()
        self.run("systemctl", "stop", unit)

    def bill(self, *flags: Word) -> dict[str, str]:
        """Returns each tenant's cost on a statement."""
        return billed(self.run("gpuledger", "report", "--format=json", *flags))

    def query(self, *words: Word) -> list[Json]:
        return list(self.json("gpuledger", "query", "--format=json", *words))

    def node_states(self) -> dict[str, str]:
        return {row["node"]: row["state"] for row in self.json("gpuledger", "nodes", "--format=json")}

    def deliver_often(self) -> None:
        """Shortens the exporter's flush, so that the guides that follow need not wait a minute for each batch."""
        self.shell("""printf '[meter]\\nflush = "2s"\\n' >>/etc/gpuledger/config.toml""")
        self.run("systemctl", "restart", "gpuledger-exporter")

    def wait_for_first_batch(self) -> None:
        self.wait_for_page("http://127.0.0.1:9410/health")
        eventually("the node's first batch", lambda: self.node_states().get(HOST_NAME) == "reporting")

    def open_install_guide(self) -> Reader:
        """Opens the guide to installing, in a folder that has the packages, and sets the guide's variables."""
        reader = self.read("install.md")
        reader.type("ln -s /packages/* .")
        reader.run("What you need")
        return reader
