"""Boots a minimal Debian with systemd as its first process, in namespaces of its own.

It sees neither the checkout nor the cache folder that the build has its DuckDB in.
"""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

from common import PACKAGES, SYSTEM_PATH, Outcome, Word, attempt, debian, eventually, first_child, run, start, succeeded

# These capabilities would reach the kernel that the tests share with their host.
DENIED = ["SYS_MODULE", "SYS_TIME", "SYS_BOOT", "SYS_RAWIO", "SYSLOG", "AUDIT_CONTROL", "AUDIT_READ"]


def new_cgroup(stack: ExitStack, name: str) -> Path:
    mount = run("findmnt", "--first-only", "--noheadings", "--types", "cgroup2", "--output", "TARGET").strip()
    parent = next(line[3:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::"))
    cgroup = Path(f"{mount}{parent}/gpuledger-test-{name}")
    cgroup.mkdir()

    def remove() -> None:
        eventually("the machine to stop", lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)

    stack.callback(remove)
    return cgroup


class Machine:
    """A booted machine that has the packages in /packages, and runs until the stack closes.

    Its root is a new minimal Debian, unless one is given. It shares the test's network, unless `own_network` is set.
    """

    def __init__(self, stack: ExitStack, root: Path | None = None, own_network: bool = False) -> None:
        self.root = root or debian(stack)
        shutil.copytree(PACKAGES, self.root / "packages")
        # Nothing starts but the journal.
        for link in self.root.glob("*/systemd/system/*.wants/*"):
            if link.name not in ("systemd-journald.service", "systemd-journald.socket"):
                link.unlink(missing_ok=True)
        self.cgroup = new_cgroup(stack, self.root.name)
        words = f"""bwrap --bind {self.root} / --proc /proc --ro-bind /proc/sys /proc/sys --dev /dev --tmpfs /run
            --ro-bind /sys /sys --bind {self.cgroup} /sys/fs/cgroup --unshare-pid --unshare-ipc --unshare-uts
            --unshare-cgroup --as-pid-1 --die-with-parent --clearenv --setenv container bwrap --cap-add ALL
            {" ".join(f"--cap-drop CAP_{name}" for name in DENIED)} {"--unshare-net" if own_network else ""}
            /lib/systemd/systemd --unit=multi-user.target""".split()
        bwrap = start(stack, "sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.cgroup, *words)
        self.pid = first_child(bwrap.pid)
        stack.callback(os.kill, self.pid, signal.SIGKILL)
        eventually("the boot", lambda: self.is_systemd() and self.state("multi-user.target") == "active")

    def is_systemd(self) -> bool:
        """Returns whether systemd has started. Until then, the process may still have the host's root."""
        return Path(f"/proc/{self.pid}/comm").read_text() == "systemd\n"

    def enter(self) -> list[Word]:
        """Returns the words that go before a command to run it on the machine, as root."""
        namespaces = ["--mount", "--pid", "--ipc", "--uts", "--net", "--cgroup"]
        environment = ["/usr/bin/env", "-i", f"PATH={SYSTEM_PATH}", "HOME=/root"]
        return ["nsenter", "--target", str(self.pid), *namespaces, "--root", "--wd", *environment]

    def attempt(self, *words: Word, text: str = "") -> Outcome:
        return attempt(*self.enter(), *words, text=text)

    def run(self, *words: Word, text: str = "") -> str:
        return succeeded(self.attempt(*words, text=text))

    def shell(self, script: str) -> str:
        return self.run("bash", "-euo", "pipefail", "-c", script)

    def state(self, unit: str) -> str:
        return self.attempt("systemctl", "is-active", unit).stdout.strip()

    def main_pid(self, unit: str) -> int:
        return int(self.run("systemctl", "show", "--value", "--property=MainPID", unit))

    def log(self, unit: str) -> str:
        return self.run("journalctl", "--output=cat", "--unit", unit)
