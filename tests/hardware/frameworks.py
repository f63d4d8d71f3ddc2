"""Gives the framework that its argument names a small job with a known answer.

Like load.py, it prints a line of JSON and ends with its input. The line has the framework's version, what it found, and
what it should have found.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
import time
from collections.abc import Callable
from ctypes import byref
from pathlib import Path
from typing import Any

import tasks
from driver_tasks import GRAPH_KERNELS, OUTSTANDING_NS, DriverTasks
from load import Unavailable

SIDE = 16
# The numbers are small enough for this to be exact in FP32, and on tensor cores too.
SUM_OF_SQUARES = sum(number * number for number in range(SIDE * SIDE))
CUDART_NAMES = ["libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"]
DEVICE_TO_HOST = 2
FILLING = b"\x5a" * 16


def installed(module: str, part: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(part) from error


def open_cudart() -> ctypes.CDLL:
    """Looks on the loader's path, in the CUDA toolkit, and in NVIDIA's Python packages."""
    folders = [Path(), Path("/usr/local/cuda/lib64")]
    folders += [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/lib"))]
    for path in (folder / name for folder in folders for name in CUDART_NAMES):
        try:
            return ctypes.CDLL(str(path))
        except OSError:
            continue
    raise Unavailable("the CUDA runtime, libcudart")


def run_pytorch(device: str = "cuda") -> tuple[str, object, object]:
    torch = installed("torch", "PyTorch")
    matrix = torch.arange(SIDE * SIDE, dtype=torch.float32, device=device).reshape(SIDE, SIDE)
    return torch.__version__, torch.trace(torch.mm(matrix, matrix.T)).item(), SUM_OF_SQUARES


def run_triton(device: str = "cuda") -> tuple[str, object, object]:
    triton = installed("triton", "Triton")
    torch = installed("torch", "PyTorch")
    from triton_kernel import sum_squares

    # Both are copied from the host, so the only launch is Triton's.
    numbers = torch.arange(SIDE * SIDE, dtype=torch.float32).to(device)
    total = torch.zeros(1, dtype=torch.float32).to(device)
    sum_squares[(1,)](numbers, total)
    return triton.__version__, total.item(), SUM_OF_SQUARES


def run_jax(device: str = "cuda") -> tuple[str, object, object]:
    # JAX would otherwise take most of the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = installed("jax", "JAX")
    arrays = installed("jax.numpy", "JAX")
    # Without a device that is named, JAX falls back on the CPU.
    with jax.default_device(jax.devices(device)[0]):
        matrix = arrays.arange(SIDE * SIDE, dtype=arrays.float32).reshape(SIDE, SIDE)
        total = jax.jit(lambda factor: arrays.trace(arrays.matmul(factor, factor.T)))(matrix)
    return jax.__version__, float(total), SUM_OF_SQUARES


def run_cudart() -> tuple[str, object, object]:
    """A graph is the one thing that every cudart can launch without code from NVIDIA's compiler."""
    runtime = open_cudart()

    def call(name: str, *arguments: object) -> None:
        if code := getattr(runtime, name)(*arguments):
            raise RuntimeError(f"{name} failed with cudart's error {code}")

    version = ctypes.c_int()
    memory = ctypes.c_void_p()
    size = ctypes.c_size_t(len(FILLING))
    copy = ctypes.create_string_buffer(len(FILLING))
    # The runtime is the first to open the driver, and checks it as it does so.
    call("cudaMalloc", byref(memory), size)
    call("cudaRuntimeGetVersion", byref(version))
    call("cudaMemset", memory, FILLING[0], size)
    call("cudaMemcpy", copy, memory, size, DEVICE_TO_HOST)

    driver = DriverTasks()
    graph, _ = driver.capture(driver.cuda.launch_arguments("spin", OUTSTANDING_NS, 1, driver.stream))
    began_ns = time.monotonic_ns()
    call("cudaGraphLaunch", graph, driver.stream)
    call("cudaDeviceSynchronize")
    has_run = time.monotonic_ns() - began_ns > 0.9 * GRAPH_KERNELS * OUTSTANDING_NS
    found = {"memory": copy.raw.hex(), "the graph has run": has_run}
    return str(version.value), found, {"memory": FILLING.hex(), "the graph has run": True}


def main(name: str) -> None:
    run: dict[str, Callable[[], tuple[str, object, object]]] = {
        "cudart": run_cudart,
        "PyTorch": run_pytorch,
        "Triton": run_triton,
        "JAX": run_jax,
    }
    try:
        version, found, expected = run[name]()
    except Unavailable as part:
        tasks.reply(missing=str(part))
        return
    tasks.reply(version=version, found=found, expected=expected)
    sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1])
