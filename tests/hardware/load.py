"""A known load: MIB of memory, and a kernel that runs for DUTY of the time on one SM or on all.

It needs only the driver's libcuda. It prints a line once it runs, and ends when its input does.
"""

import ctypes
import select
import sys
import time
from pathlib import Path

PERIOD_S = 0.02
THREADS = 256
SM_COUNT_ATTRIBUTE = 16


def main(mib: int, duty: float, all_sms: bool) -> None:
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if code := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {code}")

    device, sms = ctypes.c_int(), ctypes.c_int()
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    memory, nanoseconds = ctypes.c_uint64(), ctypes.c_uint64(round(duty * PERIOD_S * 1e9))
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetAttribute", ctypes.byref(sms), SM_COUNT_ATTRIBUTE, device)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(mib << 20))
    call("cuModuleLoadData", ctypes.byref(module), Path(__file__).with_name("spin.ptx").read_bytes())
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    parameters = (ctypes.c_void_p * 2)(ctypes.addressof(nanoseconds), ctypes.addressof(memory))
    print(sms.value, flush=True)

    due = time.monotonic()
    while not select.select([sys.stdin], [], [], max(0.0, due - time.monotonic()))[0]:
        due = max(due + PERIOD_S, time.monotonic())
        if duty > 0:
            call("cuLaunchKernel", kernel, sms.value if all_sms else 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
            call("cuCtxSynchronize")


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3] == "all")
