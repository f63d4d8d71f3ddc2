"""Stands in for PyTorch, whose CUDA runtime does not run on a stand-in driver.

An operation is one kernel, and so is a backward pass. The profiler writes the fields of Kineto's traces.
"""

import ctypes
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import MagicMock

from load import Cuda, Pattern

MIB = 700
STEP_S = 0.05
KERNEL_US = 1_000
# This is the sum of the squares of 0 to 255.
ANSWER = 255 * 256 * 511 / 6
QUIRKS = os.environ["GPULEDGER_STAND_IN_QUIRKS"]

__version__ = "stand-in"
gpu = Cuda(Pattern(mib=MIB))
began = time.monotonic()
cuda = MagicMock()
nn = MagicMock()
optim = MagicMock()
autograd = MagicMock()
profiler = MagicMock()
randn = arange = zeros = no_grad = float32 = MagicMock()
cuda.memory_reserved.return_value = MIB << 20
tensor = MagicMock(**{"item.return_value": ANSWER})


def backward() -> None:
    time.sleep(-(time.monotonic() - began) % STEP_S)
    gpu.spin(0.9 * STEP_S, gpu.sm_count)


class Stream:
    """The one stream, with the events that a profiler would see on it."""

    def __init__(self) -> None:
        self.handle = gpu.create("cuStreamCreate", 0)
        self.events: list[dict[str, object]] = []
        self.busy_until_us = 0.0
        self.captured: int | None = None

    def note(self, kernels: int) -> None:
        details = {"correlation": len(self.events)}
        for _ in range(kernels):
            start_us = max(self.busy_until_us, time.monotonic() * 1e6)
            self.busy_until_us = start_us + KERNEL_US
            self.events.append({"cat": "kernel", "name": "spin", "ts": start_us, "dur": KERNEL_US, "args": details})

    def launch(self, library: ctypes.CDLL = gpu.library) -> None:
        if code := ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 0):
            raise RuntimeError(f"CUDA error {code}")
        assert library.cuLaunchKernel(*gpu.launch_arguments("spin", KERNEL_US * 1_000, 1, self.handle)) == 0
        if self.captured is None:
            self.note(1)
        else:
            self.captured += 1


stream = Stream()


def operation(*_: object, **__: object) -> MagicMock:
    stream.launch()
    return tensor


def convolution(*_: object, **__: object) -> MagicMock:
    """With the quirk `private-launches`, cuDNN has a way to the driver that no shim sees."""
    stream.launch(
        ctypes.CDLL(str(Path(__file__).with_name("libcuda.so.1"))) if "private-launches" in QUIRKS else gpu.library
    )
    return tensor


@contextmanager
def capture(graph: MagicMock, **_: object) -> Iterator[None]:
    handle = ctypes.c_void_p()
    stream.captured = 0
    gpu.call("cuStreamBeginCapture_v2", stream.handle, 0)
    yield
    gpu.call("cuStreamEndCapture", stream.handle, ctypes.byref(handle))
    executable = gpu.create("cuGraphInstantiateWithFlags", handle, ctypes.c_uint64(0))
    kernels = stream.captured
    stream.captured = None

    def replay() -> None:
        gpu.call("cuGraphLaunch", executable, stream.handle)
        stream.note(kernels)

    graph.replay = replay


@contextmanager
def profile(**_: object) -> Iterator[MagicMock]:
    def export(path: str) -> None:
        others = [{"ph": "M", "name": "process_name"}, {"cat": "cpu_op", "name": "aten::mm"}]
        Path(path).write_text(json.dumps({"host_name": "private-host", "traceEvents": others + stream.events}))

    stream.events.clear()
    yield MagicMock(export_chrome_trace=export)


relu = sum = mm = addmm = trace = autograd.grad = operation
nn.functional.conv2d = convolution
nn.functional.mse_loss.return_value.backward = backward
cuda.synchronize = lambda: gpu.call("cuCtxSynchronize")
cuda.graph = capture
profiler.profile = profile
zeros.return_value.to.return_value = tensor
