"""Launches kernels and a graph through NVIDIA's cuda-bindings, and prints the number of launches."""

import ctypes
from typing import Any

from cuda.bindings import driver

FIRST_SERIAL = 1 << 24
KERNELS = 300
GRAPHS = 20


def check(answer: tuple[Any, ...]) -> Any:
    """Returns the result of a call, which must have succeeded."""
    assert answer[0] == driver.CUresult.CUDA_SUCCESS, answer
    return answer[-1]


def parameters(serial: int) -> tuple[tuple[int, int], tuple[type, type]]:
    """Returns what a kernel of the stand-in driver takes: its nanoseconds, and its serial number."""
    return (100_000, serial), (ctypes.c_uint64, ctypes.c_uint64)


def main() -> None:
    check(driver.cuInit(0))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))))
    kernel = check(driver.cuModuleGetFunction(check(driver.cuModuleLoadData(b"\0")), b"layer"))
    stream = check(driver.cuStreamCreate(0))

    config = driver.CUlaunchConfig()
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimX = config.blockDimY = config.blockDimZ = 1
    config.hStream = stream
    for serial in range(FIRST_SERIAL, FIRST_SERIAL + KERNELS, 2):
        check(driver.cuLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, stream, parameters(serial), 0))
        check(driver.cuLaunchKernelEx(config, kernel, parameters(serial + 1), 0))

    check(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    check(driver.cuLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, stream, parameters(0), 0))
    graph = check(driver.cuGraphInstantiate(check(driver.cuStreamEndCapture(stream)), 0))
    for _ in range(GRAPHS):
        check(driver.cuGraphLaunch(graph, stream))
    check(driver.cuStreamSynchronize(stream))
    print(KERNELS + GRAPHS)


if __name__ == "__main__":
    main()
