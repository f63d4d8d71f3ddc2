"""Installs the stand-in CUDA driver and a program that uses it, and reads what the driver has really run."""

import functools
import json
import shutil
import tempfile
import time
from pathlib import Path

from common import CHECKOUT, PROGRAMS, eventually, run
from simulated_gpu import UUID

LAUNCHES = "gpuledger_tenant_kernel_launches_total"
KERNEL_S = 0.005
# This trains without end, in steps of four kernels.
TRAINER = f"env GPULEDGER_CUDA_STAND_IN=/cuda trainer -k 4 -u {KERNEL_S * 1e6:.0f} -s 1000000000"
# The driver appends this much to its log for each launch.
RECORD_BYTES = 32


@functools.cache
def trainer() -> Path:
    program = Path(tempfile.mkdtemp(), "trainer")
    run("cc", CHECKOUT / "tests/workloads/trainer.c", "-o", program)
    return program


def install_cuda(root: Path, folder: str = "usr/lib") -> None:
    """Puts the driver's library in that folder of the root, and its one GPU in /cuda."""
    (root / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(PROGRAMS / "deps/libgpuledger_cuda_stand_in.so", root / folder / "libcuda.so.1")
    shutil.copy(trainer(), root / "usr/local/bin")
    (root / "cuda").mkdir(exist_ok=True)
    machine = {"gpus": [UUID], "version": 13_050, "lacks": [], "reuses_handles": False}
    (root / "cuda/machine.json").write_text(json.dumps(machine))
    for name in ("launches", "illegal-calls"):
        (root / "cuda" / name).touch()
        (root / "cuda" / name).chmod(0o666)


def launches(root: Path) -> int:
    return (root / "cuda/launches").stat().st_size // RECORD_BYTES


def wait_for_share(root: Path, least: float, most: float) -> None:
    """Waits for two seconds in which the trainer gets such a share of the GPU. A busy machine can spoil some."""
    shares = []

    def is_reached() -> bool:
        before = launches(root)
        began = time.monotonic()
        time.sleep(2)
        shares.append((launches(root) - before) * KERNEL_S / (time.monotonic() - began))
        return least <= shares[-1] <= most

    eventually(f"a share from {least} to {most}", is_reached, lambda: str(shares))
