"""A load that runs PyTorch under its profiler, whose figures are CUPTI's. See tasks.py for how it is run."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tasks
from frameworks import installed
from load import Unavailable

WIDTH = 4_096
REPEATS = 20
# The profiler drops a kernel whose time, by the GPU's clock, seems to lie outside the profile.
MARGIN_S = 0.1
GPU_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")
NAME_LENGTH = 80


def gpu_events(trace: dict[str, Any]) -> list[dict[str, Any]]:
    """Keeps the GPU's part of a Chrome trace. The rest names the host and its files.

    `call` numbers the call that caused an event, so all the kernels of one launch of a graph have the same.
    """
    return [
        {
            "kind": event["cat"].lower(),
            "name": event["name"][:NAME_LENGTH],
            "call": event["args"]["correlation"],
            "start_us": float(event["ts"]),
            "length_us": float(event["dur"]),
        }
        for event in trace["traceEvents"]
        if event.get("cat", "").lower() in GPU_CATEGORIES
    ]


def make_workloads(torch: Any, device: str, width: int) -> dict[str, Callable[[], object]]:
    matrix = torch.randn(width, width, device=device)
    halves = matrix.half()
    vector = torch.randn(width, device=device)
    bias = vector.half()
    images = torch.randn(width // 64, 64, 56, 56, device=device, requires_grad=True)
    filters = torch.randn(64, 64, 3, 3, device=device, requires_grad=True)

    def elementwise() -> object:
        return torch.sum(torch.relu(vector))

    def cublas() -> object:
        # With a bias, PyTorch calls cuBLASLt.
        return torch.mm(matrix, matrix), torch.mm(halves, halves), torch.addmm(bias, halves, halves)

    def cudnn() -> object:
        # PyTorch launches the backward pass from another thread.
        features = torch.nn.functional.conv2d(images, filters, padding=1)
        return torch.autograd.grad(features, (images, filters), features.detach())

    def inference() -> object:
        with torch.no_grad():
            return elementwise(), cublas(), torch.nn.functional.conv2d(images, filters, padding=1)

    return {"elementwise": elementwise, "cuBLAS": cublas, "cuDNN": cudnn, "inference": inference}


class ProfilerTasks:
    def __init__(self) -> None:
        # PyTorch sets this itself where it knows of graphs, since CUPTI can crash if it is started again beside them.
        os.environ["TEARDOWN_CUPTI"] = "0"
        self.torch = torch = installed("torch", "PyTorch")
        if not torch.cuda.is_available():
            raise Unavailable("a PyTorch that can use this GPU")
        self.workloads = make_workloads(torch, "cuda", WIDTH)
        for workload in self.workloads.values():
            workload()
        # Before CUDA 12, CUPTI must have been started before a graph is captured.
        if not self.profile(self.workloads["elementwise"]):
            raise Unavailable("a profiler in PyTorch that sees kernels, for which CUPTI must work")

    def profile(self, run: Callable[[], object]) -> list[dict[str, Any]]:
        torch = self.torch
        activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
        torch.cuda.synchronize()
        with torch.profiler.profile(activities=activities) as profiler:
            time.sleep(MARGIN_S)
            run()
            torch.cuda.synchronize()
            time.sleep(MARGIN_S)
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "trace.json")
            profiler.export_chrome_trace(path)
            with open(path, errors="replace") as file:
                return gpu_events(json.load(file, strict=False))

    def capture_graph(self) -> None:
        """Adds the workload `graph`. As PyTorch's manual asks, it is first run on a stream other than the default."""
        cuda = self.torch.cuda
        stream = cuda.Stream()
        with cuda.stream(stream):
            self.workloads["inference"]()
        cuda.synchronize()
        graph = cuda.CUDAGraph()
        with cuda.graph(graph, stream=stream):
            self.workloads["inference"]()
        self.workloads["graph"] = graph.replay

    def repeat(self, workload: str) -> list[dict[str, Any]]:
        def run() -> None:
            for _ in range(REPEATS):
                self.workloads[workload]()

        return self.profile(run)

    def run_half_the_time(self, workload: str, seconds: float) -> dict[str, Any]:
        """Rests after each batch for as long as it took. Returns the GPU's events, and the span of uptime."""
        span_s = []

        def run() -> None:
            span_s.append(time.clock_gettime(time.CLOCK_BOOTTIME))
            until = time.monotonic() + seconds
            while (began := time.monotonic()) < until:
                for _ in range(REPEATS // 4):
                    self.workloads[workload]()
                self.torch.cuda.synchronize()
                time.sleep(time.monotonic() - began)
            span_s.append(time.clock_gettime(time.CLOCK_BOOTTIME))

        return {"events": self.profile(run), "span_s": span_s}


if __name__ == "__main__":
    tasks.serve(ProfilerTasks)
