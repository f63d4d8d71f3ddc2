"""Follows the guide to loading the shim, on a host and on Slurm. kubernetes.py follows its last part."""

from collections.abc import Callable
from pathlib import Path

from common import eventually
from cuda_driver import LAUNCHES, TRAINER, install_cuda, wait_for_share
from simulated_gpu import job

from guides.computer import Computer, expect
from guides.runner import Reader

GUIDE = "load-the-shim.md"


def check_cap(root: Path, cap: Callable[[], str], release: Callable[[], str]) -> None:
    """Checks, from the driver's own log, that the running trainer gets a quarter of the GPU only while it is capped."""
    wait_for_share(root, 0.5, 1.1)
    cap()
    wait_for_share(root, 0.18, 0.3)
    release()
    wait_for_share(root, 0.5, 1.1)


def trainer_pid(computer: Computer) -> int:
    search = "grep -lx trainer /proc/[0-9]*/comm | cut -d / -f 3"
    return int(eventually("the job", lambda: computer.attempt("sh", "-c", search).stdout))


def see_and_cap(computer: Computer, reader: Reader, tenant: str) -> None:
    pid = trainer_pid(computer)
    listed = job(pid, memory_mib=4_000, demand=1.0)
    computer.gpu["jobs"] = [listed]
    computer.publish()

    expect.assertRegex(reader.run("3."), rf'(?m)^{LAUNCHES}\{{.*tenant="{tenant}".*\}} [1-9]')
    cap, release = reader.section("4.")
    check_cap(computer.root, lambda: reader.run_block(cap), lambda: reader.run_block(release))
    computer.shell(f"kill {pid}; while [[ -e /proc/{pid} ]]; do sleep 0.1; done")


def load_the_shim(computer: Computer) -> None:
    install_cuda(computer.root)
    computer.add_user("trainer", 3001)
    reader = computer.read(GUIDE, JOB=TRAINER, TENANT="trainer")
    reader.run("What you need", "1.")
    on_host, on_slurm = reader.section("2.")

    reader.run_block(on_host)
    see_and_cap(computer, reader, "trainer")
    expect.assertNotIn("gpuledger", (reader.folder / "job.log").read_text())

    reader.type("TENANT=vision")
    reader.run_block(on_slurm)
    see_and_cap(computer, reader, "vision")
