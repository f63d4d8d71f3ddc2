"""Runs a known load, which needs only the driver's libcuda. Its one argument is a `Pattern` as JSON.

It prints a line of JSON once it runs, or once it is clear that it cannot. It answers each line of its input with the
number of kernels that it has run, and ends when its input does.
"""

from __future__ import annotations

import ctypes
import json
import math
import os
import select
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref
from dataclasses import dataclass
from pathlib import Path

THREADS_PER_BLOCK = 256
SM_COUNT_ATTRIBUTE = 16
ATTACH_GLOBAL = 1
WARM_UP_S = 0.4
# After a longer stall the load does not try to make up for the kernels that it has missed.
MAX_CATCH_UP_S = 1.0


@dataclass(frozen=True)
class Pattern:
    """How much memory a load uses, and when its kernels run."""

    mib: int = 64
    # A kernel runs for this share of each period.
    duty: float = 0.0
    # The kernel starts after this share of the period. All loads use one clock, so two can take turns.
    offset: float = 0.0
    # The default does not divide the time between a driver's samples.
    period_s: float = 0.037
    one_sm: bool = False
    managed: bool = False
    # CUDA is started by a thread that ends before the first kernel.
    on_thread: bool = False
    # The load waits for each kernel. Otherwise only a query can tell that a kernel has ended.
    waits: bool = True


class Unavailable(Exception):
    """This machine cannot run such a load, through no fault of the load's."""


class Cuda:
    """A CUDA context with the pattern's memory, and the kernels of spin.ptx."""

    def __init__(self, pattern: Pattern) -> None:
        try:
            self.library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise Unavailable("the CUDA driver library, libcuda.so.1") from error
        self.thread_id = threading.get_native_id()
        self.context = ctypes.c_void_p()
        self.memory = ctypes.c_uint64()
        device = ctypes.c_int()
        sm_count = ctypes.c_int()
        self.require("a CUDA driver that starts", "cuInit", 0)
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuDeviceGetAttribute", byref(sm_count), SM_COUNT_ATTRIBUTE, device)
        self.require("a GPU that takes this context", "cuDevicePrimaryCtxRetain", byref(self.context), device)
        self.call("cuCtxSetCurrent", self.context)
        self.sm_count = sm_count.value

        size = ctypes.c_size_t(pattern.mib << 20)
        if pattern.managed:
            self.require("managed memory", "cuMemAllocManaged", byref(self.memory), size, ATTACH_GLOBAL)
            # The prefetch only saves time, and not every GPU has it. Writing the pages is what puts them on the GPU.
            self.library.cuMemPrefetchAsync(self.memory, size, device, None)
            self.call("cuMemsetD8_v2", self.memory, 1, size)
        else:
            self.call("cuMemAlloc_v2", byref(self.memory), size)
        module = ctypes.c_void_p()
        ptx = Path(__file__).with_name("spin.ptx").read_bytes()
        self.require("a driver that compiles PTX", "cuModuleLoadData", byref(module), ptx)
        self.kernels = {name: self.create("cuModuleGetFunction", module, name.encode()) for name in ("spin", "work")}
        self.call("cuCtxSynchronize")

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.library, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {code}")

    def require(self, part: str, name: str, *arguments: object) -> None:
        try:
            self.call(name, *arguments)
        except RuntimeError as error:
            raise Unavailable(f"{part} ({error})") from error

    def create(self, name: str, *arguments: object) -> ctypes.c_void_p:
        """Calls a function that gives a handle through its first parameter."""
        handle = ctypes.c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle

    def launch_arguments(self, kernel: str, amount: int, blocks: int, stream: object = None) -> tuple[object, ...]:
        """Returns the arguments of cuLaunchKernel. `amount` is the kernel's nanoseconds or its rounds."""
        values = (ctypes.c_uint64(amount), self.memory)
        # These pointers keep their values alive.
        parameters = (ctypes.POINTER(ctypes.c_uint64) * 2)(*map(ctypes.pointer, values))
        return self.kernels[kernel], blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, stream, parameters, None

    def spin(self, seconds: float, blocks: int, waits: bool = True) -> None:
        self.call("cuLaunchKernel", *self.launch_arguments("spin", round(seconds * 1e9), blocks))
        if waits:
            self.call("cuCtxSynchronize")


def start(pattern: Pattern) -> Cuda:
    if not pattern.on_thread:
        return Cuda(pattern)
    with ThreadPoolExecutor(1) as pool:
        cuda = pool.submit(Cuda, pattern).result()
    cuda.call("cuCtxSetCurrent", cuda.context)
    return cuda


def next_start(pattern: Pattern) -> float:
    return (math.ceil(time.monotonic() / pattern.period_s) + pattern.offset) * pattern.period_s


def main(pattern: Pattern) -> None:
    try:
        cuda = start(pattern)
    except Unavailable as part:
        print(json.dumps({"missing": str(part)}), flush=True)
        return
    due = next_start(pattern)
    ready_after = max(2, math.ceil(WARM_UP_S / pattern.period_s))
    periods = 0
    while True:
        if select.select([0], [], [], max(0.0, due - time.monotonic()))[0]:
            if not os.read(0, 1):
                return
            print(periods if pattern.duty else 0, flush=True)
            continue
        if pattern.duty:
            cuda.spin(pattern.duty * pattern.period_s, 1 if pattern.one_sm else cuda.sm_count, pattern.waits)
        periods += 1
        due = due + pattern.period_s if time.monotonic() - due < MAX_CATCH_UP_S else next_start(pattern)
        if periods == ready_after:
            print(json.dumps({"sm_count": cuda.sm_count, "thread_id": cuda.thread_id}), flush=True)


if __name__ == "__main__":
    main(Pattern(**json.loads(sys.argv[1])))
