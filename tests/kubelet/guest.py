"""Runs a QEMU guest that joins the test's cluster as the node gpu-1. It can reach only the API server."""

import os
import shlex
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

from cluster import Cluster
from common import PROGRAMS, debian, run, scratch, start
from images import add_images

HERE = Path(__file__).parent
FILES = Path(os.environ["GPULEDGER_GUEST"])
SHELL_PORT = 2222
KUBELET_PORT = 10250


def make_disk(cluster: Cluster, disk: Path) -> None:
    with ExitStack() as stack:
        root = debian(stack, FILES / "guest")
        shutil.copytree(HERE / "root", root, dirs_exist_ok=True)
        for program in (FILES / "kubernetes/bin/kubelet", HERE / "device_plugin.py"):
            shutil.copy(program, root / "usr/local/bin")
        shutil.copy(cluster.ca, root / "etc/kubernetes")
        # /opt/driver is used as the root of the GPU Operator's driver container.
        library = root / "opt/driver/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.590.48.01"
        library.parent.mkdir(parents=True)
        run("strip", "-o", library, PROGRAMS / "deps/libgpuledger_nvml_stand_in.so")
        library.with_name("libnvidia-ml.so.1").symlink_to(library.name)
        (root / "etc/resolv.conf").write_text("")
        add_images(root, FILES / "image", scratch(stack))
        run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, disk, "8G")


def accelerators() -> list[str]:
    """Lists accelerators, of which QEMU uses the first that opens.

    A KVM without hardware support may open, and yet not boot an ordinary kernel.
    """
    has_hardware = {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split())
    return (["-accel", "kvm"] if has_hardware else []) + ["-accel", "tcg"]


class Guest:
    """A running guest, in which the test can run shell commands."""

    def __init__(self, stack: ExitStack, cluster: Cluster) -> None:
        folder = scratch(stack)
        self.console = folder / "console"
        make_disk(cluster, folder / "disk")
        forwards = [f"hostfwd=tcp:127.0.0.1:{port}-10.0.2.15:{port}" for port in (SHELL_PORT, KUBELET_PORT)]
        forwards += [f"guestfwd=tcp:10.0.0.1:443-cmd:socat - TCP:127.0.0.1:{cluster.port}"]
        unpacked = FILES / "unpacked"
        libraries = unpacked / "usr/lib/x86_64-linux-gnu"
        kernel = "root=/dev/nvme0n1 rw console=ttyS0 quiet mitigations=off init=/lib/systemd/systemd"
        self.qemu = start(
            stack,
            *(
                "env",
                f"LD_LIBRARY_PATH={libraries}:{unpacked}/lib/x86_64-linux-gnu",
                f"QEMU_MODULE_DIR={libraries}/qemu",
            ),
            *("qemu-system-x86_64", "-L", unpacked / "usr/share/qemu", "-L", unpacked / "usr/share/seabios"),
            # DuckDB's library needs more than QEMU's default processor has.
            *(*accelerators(), "-cpu", "max,la57=off", "-smp", "2", "-m", "4G"),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", FILES / "vmlinuz", "-append", f"{kernel} systemd.unit=node.target"),
            *("-drive", f"file={folder}/disk,format=raw,if=none,id=disk,cache=unsafe"),
            *("-device", "nvme,drive=disk,serial=1", "-device", "virtio-net-pci,netdev=net,romfile="),
            *("-netdev", ",".join(["user,id=net,restrict=on,net=10.0.0.0/16", *forwards])),
            log=self.console,
        )

    def attempt(self, command: str) -> str | None:
        """Returns the output of a shell command, or `None` if it failed or the guest is not up."""
        if self.qemu.poll() is not None:
            raise AssertionError(f"QEMU has ended:\n{self.console.read_text()}")
        try:
            with socket.create_connection(("127.0.0.1", SHELL_PORT), timeout=300) as connection:
                connection.sendall(f"sh -c {shlex.quote(command)} </dev/null; echo status=$?; exit\n".encode())
                with connection.makefile(errors="replace") as answer:
                    output, _, status = answer.read().rpartition("status=")
        except OSError:
            return None
        return output if status == "0\n" else None

    def run(self, command: str) -> str:
        output = self.attempt(command)
        if output is None:
            raise AssertionError(f"`{command}` failed in the guest:\n{self.log()}")
        return output

    def log(self) -> str:
        logs = self.attempt("journalctl --no-pager --lines=30; tail /var/log/pods/*/*/*.log; true")
        return logs or self.console.read_text()
