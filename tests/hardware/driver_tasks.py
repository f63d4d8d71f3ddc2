"""A load for the checks of the shim, which needs only the driver's libcuda. See tasks.py for how it is run."""

from __future__ import annotations

import ctypes
import itertools
import time
from ctypes import byref, c_void_p
from typing import Any

import tasks
from load import THREADS_PER_BLOCK, Cuda, Pattern, Unavailable

# The shim reaches the real driver under this name.
DRIVER_ALIAS = "libgpuledger-driver.so.1"
NOT_READY = 600
CAPTURE_MODES = {"global": 0, "thread-local": 1, "relaxed": 2}
GRAPH_KERNELS = 4
# A capture lasts for several of the shim's ticks, and work is outstanding for the first of them.
CAPTURE_S = 0.06
OUTSTANDING_NS = 10_000_000
# A batch of timed calls is short, so that few are interrupted. The launches between two waits fit in the driver's queue.
TIMED_CALLS = 10
PAIRS_PER_WAIT = 20
# This many blocks fill an SM with threads.
BLOCKS_PER_SM = 8
WORK_S = 0.002
KERNELS_PER_WAIT = 10


class LaunchConfig(ctypes.Structure):
    """CUDA's `CUlaunchConfig`."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


def nanoseconds_per_call(function: Any, *arguments: object) -> float:
    began_ns = time.perf_counter_ns()
    codes = {function(*arguments) for _ in range(TIMED_CALLS)}
    elapsed_ns = time.perf_counter_ns() - began_ns
    if errors := codes - {0, NOT_READY}:
        raise RuntimeError(f"{function.__name__} failed with CUDA error {min(errors)}")
    return elapsed_ns / TIMED_CALLS


class DriverTasks:
    def __init__(self) -> None:
        self.cuda = Cuda(Pattern())
        # This stream is a blocking one, so its capture forbids any use of the default stream too.
        self.stream = self.cuda.create("cuStreamCreate", 0)
        self.tiny = self.cuda.launch_arguments("work", 1, 1, self.stream)

    def require_export(self, name: str) -> None:
        if not hasattr(self.cuda.library, name):
            raise Unavailable(f"a driver that has {name}")

    def capture(self, arguments: tuple[object, ...], mode: int = 0, seconds: float = 0) -> tuple[c_void_p, int]:
        """Captures launches on the stream. Returns the executable graph, and the number of its nodes."""
        self.require_export("cuGraphInstantiateWithFlags")
        graph = c_void_p()
        nodes = ctypes.c_size_t()
        self.cuda.call("cuStreamBeginCapture_v2", self.stream, mode)
        for _ in range(GRAPH_KERNELS):
            self.cuda.call("cuLaunchKernel", *arguments)
            time.sleep(seconds / GRAPH_KERNELS)
        self.cuda.call("cuStreamEndCapture", self.stream, byref(graph))
        self.cuda.call("cuGraphGetNodes", graph, None, byref(nodes))
        executable = self.cuda.create("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        self.cuda.call("cuGraphDestroy", graph)
        return executable, nodes.value

    def launch(self, function: str, count: int) -> None:
        """Makes `count` launches through one of the driver's functions."""
        self.require_export(function)
        arguments = self.tiny
        kernel, *_, parameters, extra = arguments
        if function == "cuLaunchKernel_ptsz":
            # Here the null stream is the thread's own.
            arguments = self.cuda.launch_arguments("work", 1, 1)
        elif function == "cuLaunchKernelEx":
            config = LaunchConfig(grid=(1, 1, 1), block=(THREADS_PER_BLOCK, 1, 1), stream=self.stream)
            arguments = (byref(config), kernel, parameters, extra)
        elif function == "cuLaunchCooperativeKernel":
            arguments = arguments[:-1]
            count -= 1
            self.cuda.require("cooperative launches", function, *arguments)
        elif function == "cuGraphLaunch":
            arguments = (self.capture(arguments)[0], self.stream)
        for _ in range(count):
            self.cuda.call(function, *arguments)
        self.cuda.call("cuCtxSynchronize")

    def capture_repeatedly(self, seconds: float) -> list[dict[str, object]]:
        """Captures and replays graphs in each mode, while the shim has work to ask about. Each takes three launches."""
        captures: list[dict[str, object]] = []
        until = time.monotonic() + seconds
        for mode in itertools.cycle(CAPTURE_MODES):
            if time.monotonic() > until and len(captures) >= len(CAPTURE_MODES):
                break
            for stream in (self.stream, None):
                self.cuda.call("cuLaunchKernel", *self.cuda.launch_arguments("spin", OUTSTANDING_NS, 1, stream))
            executable, nodes = self.capture(self.tiny, CAPTURE_MODES[mode], CAPTURE_S)
            self.cuda.call("cuGraphLaunch", executable, self.stream)
            self.cuda.call("cuCtxSynchronize")
            self.cuda.call("cuGraphExecDestroy", executable)
            captures.append({"mode": mode, "nodes": nodes})
        return captures

    def time_launches(self, kernel_ns: int, seconds: float) -> dict[str, list[float]]:
        """Returns the nanoseconds per launch of batches that go through the shim and past it, by turns."""
        arguments = self.cuda.launch_arguments("spin", kernel_ns, 1, self.stream)
        libraries = [("shim", self.cuda.library), ("driver", ctypes.CDLL(DRIVER_ALIAS))]
        batches: dict[str, list[float]] = {name: [] for name, _ in libraries}
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for _ in range(PAIRS_PER_WAIT):
                for name, library in libraries:
                    batches[name].append(nanoseconds_per_call(library.cuLaunchKernel, *arguments))
                libraries.reverse()
            self.cuda.call("cuCtxSynchronize")
        return batches

    def time_calls(self, seconds: float) -> dict[str, list[float]]:
        """Returns the nanoseconds per call of batches of each call that the shim makes. They include Python's part."""
        start, end = (self.cuda.create("cuEventCreate", 0) for _ in range(2))
        long_kernel = self.cuda.launch_arguments("spin", OUTSTANDING_NS, 1, self.stream)
        batches: dict[str, list[float]] = {}

        def measure(name: str, *arguments: object, when: str = "") -> None:
            batch = nanoseconds_per_call(getattr(self.cuda.library, name), *arguments)
            batches.setdefault(name + when, []).append(batch)

        until = time.monotonic() + seconds
        while time.monotonic() < until:
            measure("cuCtxGetCurrent", byref(c_void_p()))
            measure("cuStreamIsCapturing", self.stream, byref(ctypes.c_int()))
            measure("cuStreamQuery", self.stream, when=", idle")
            measure("cuLaunchKernel", *self.tiny)
            measure("cuEventRecord", start, self.stream)
            self.cuda.call("cuLaunchKernel", *long_kernel)
            self.cuda.call("cuEventRecord", end, self.stream)
            measure("cuStreamQuery", self.stream, when=", busy")
            measure("cuEventQuery", end)
            self.cuda.call("cuCtxSynchronize")
            measure("cuEventElapsedTime", byref(ctypes.c_float()), start, end)
        return batches

    def other_threads_cpu(self, seconds: float) -> float:
        """Returns the share of a core that the process's other threads use while this one keeps the GPU busy."""
        began = time.monotonic()
        before_s = time.process_time() - time.thread_time()
        while time.monotonic() < began + seconds:
            self.cuda.spin(WORK_S, 1)
        return (time.process_time() - time.thread_time() - before_s) / (time.monotonic() - began)

    def run_work(self, rounds: int) -> float:
        """Runs a batch of kernels that fill the GPU, and returns the time at which it has ended."""
        arguments = self.cuda.launch_arguments("work", rounds, BLOCKS_PER_SM * self.cuda.sm_count, self.stream)
        for _ in range(KERNELS_PER_WAIT):
            self.cuda.call("cuLaunchKernel", *arguments)
        self.cuda.call("cuStreamSynchronize", self.stream)
        return time.monotonic()

    def calibrate(self) -> int:
        """Returns the number of rounds that take about `WORK_S` on a GPU that is not shared."""
        rounds = 1_000
        while True:
            ends = [time.monotonic(), *(self.run_work(rounds) for _ in range(3))]
            kernel_s = min(later - earlier for earlier, later in zip(ends, ends[1:])) / KERNELS_PER_WAIT
            if kernel_s > WORK_S / 2:
                return max(1, round(rounds * WORK_S / kernel_s))
            rounds *= 2

    def saturate(self, rounds: int) -> list[float]:
        """Keeps the GPU full until the next task arrives. Returns the time at which each batch ended."""
        ends = []
        while not tasks.is_interrupted():
            ends.append(self.run_work(rounds))
        return ends

    def rest(self) -> None:
        """Does nothing but end the task before it."""


if __name__ == "__main__":
    tasks.serve(DriverTasks)
