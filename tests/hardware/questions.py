"""Asks a real driver what its documents leave open, and prints the answers as JSON. It changes no setting."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import mps
import pynvml
from node import RESULTS, Recording, gpu, load


def handle() -> Any:
    return pynvml.nvmlDeviceGetHandleByUUID(gpu().instance_uuid or gpu().uuid)


def or_error(ask: Callable[[], object]) -> object:
    try:
        return ask()
    except (pynvml.NVMLError, RuntimeError, OSError, subprocess.TimeoutExpired) as error:
        return f"no answer: {error}"


def mps_listing() -> object:
    """Which lists hold MPS clients, and which process gets their utilisation?"""
    with mps.daemon() as own, load(512, 0.3, more=own.variables) as first, load(512, 0.6, more=own.variables) as second:
        time.sleep(5)
        names = {first.pid: "client at 30%", second.pid: "client at 60%"}
        names |= {int(pid): "server" for pid in own.ask("get_server_list").text.split() if pid.isdigit()}

        def listed(call: Callable[[Any], Any]) -> object:
            return or_error(lambda: [names.get(process.pid, process.pid) for process in call(handle())])

        def samples() -> object:
            return [
                (names.get(own.pid, own.pid), own.smUtil) for own in pynvml.nvmlDeviceGetProcessUtilization(handle(), 0)
            ]

        return {
            "compute list": listed(pynvml.nvmlDeviceGetComputeRunningProcesses),
            "MPS list": listed(pynvml.nvmlDeviceGetMPSComputeRunningProcesses),
            "smUtil": or_error(samples),
        }


def mig() -> object:
    """Under MIG, does GPM work with these privileges, is it relative to the instance, and is there an energy counter?"""
    if not gpu().instance_uuid:
        return "no answer: the GPU has no MIG instance, and none is made"
    with load(64, 1.0):
        recording = Recording("mig")
    return {
        "root": os.geteuid() == 0,
        "refused": sorted({fault["reading"] for fault in recording.faults if fault["denied"]}),
        "SM activity of a full instance (1 if relative to it)": recording.mean("sm"),
        "the parent has an energy counter": recording.mean("energy") is not None,
    }


def sample_ring() -> object:
    """How often does the driver sample, and over what time is smUtil a mean?"""
    with load(64, 0.0):
        time.sleep(15)
        with load(64, 1.0) as busy:
            began_us = int(time.time() * 1e6)
            time.sleep(3)

            def shares(since_us: int) -> list[int]:
                return [
                    own.smUtil
                    for own in pynvml.nvmlDeviceGetProcessUtilization(handle(), since_us)
                    if own.pid == busy.pid
                ]

            means = {"since it began": shares(began_us), "over the whole ring": shares(0)}
            _, ring = pynvml.nvmlDeviceGetSamples(handle(), pynvml.NVML_GPU_UTILIZATION_SAMPLES, 0)
    steps = [(later - earlier) / 1e3 for earlier, later in pairwise(sorted(own.timeStamp for own in ring))]
    return {
        "samples": len(ring),
        "ms between them": statistics.median(steps or [0]),
        "smUtil after 3 s at full load": means,
    }


def profiles() -> object:
    """How many SMs and MiB has each MIG profile?"""
    parent, found = pynvml.nvmlDeviceGetHandleByUUID(gpu().uuid), {}
    for number in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT):
        info: Any = or_error(lambda number=number: pynvml.nvmlDeviceGetGpuInstanceProfileInfo(parent, number))  # type: ignore[misc]
        if not isinstance(info, str):
            found[str(info.name)] = {"SMs": info.multiprocessorCount, "MiB": info.memorySizeMB}
    return found or "no answer: the driver lists no profile, as it may not while MIG is off"


def mps_replies() -> object:
    """What does MPS v2 reply, byte for byte and with what exit status, and does a limit reach a running client?"""
    with mps.daemon() as own, load(64, 1.0, more=own.variables) as running:
        server = own.ask("get_server_list").text.strip()
        commands = [
            "get_device_client_list",
            "ps",
            "device_query",
            f"get_device_pinned_mem_limit {server} 0",
            "get_default_device_pinned_mem_limit 0",
            "set_default_active_thread_percentage 50",
            f"set_active_thread_percentage {server} 25",
            f"set_device_pinned_mem_limit {server} 0 8G",
            "set_default_client_priority 1",
            f"set_active_thread_percentage {server} 250",
            "set_active_thread_percentage 1 25",
            "no_such_command",
        ]
        replies = {command: asdict(own.ask(command)) for command in commands}
        activity = Recording("mps-limited").mean("sm")
        with load(64, 0.0, more=own.variables) as later:
            sms = {"before the limit": running.sm_count, "after it": later.sm_count}
    return {"replies": replies, "SMs of a client started": sms, "SM activity of the running client under 25%": activity}


def mps_v3() -> object:
    """What are MPS v3's columns, and does a namespace's limit reach a running client?"""
    with mps.daemon(protocol=3) as own:
        steps = ["server create s", "namespace create n --server=s"]
        replies = {step: asdict(own.run(*step.split())) for step in steps}
        inside = {**own.variables, "CUDA_MPS_PIPE_DIRECTORY": own.variables["CUDA_MPS_PIPE_DIRECTORY"] + "/s/n"}
        with load(64, 1.0, more=inside):
            steps = [f"{what} list --format=csv" for what in ("server", "namespace", "client")]
            steps.append("namespace set n --server=s --active-thread-percentage=25")
            replies |= {step: asdict(own.run(*step.split())) for step in steps}
            return {"replies": replies, "SM activity of the running client under 25%": Recording("mps-v3").mean("sm")}


def main() -> None:
    pynvml.nvmlInit()
    answers: dict[str, object] = {"GPU and driver": gpu().smi("name", "driver_version")}
    for question in (mps_listing, mig, sample_ring, profiles, mps_replies, mps_v3):
        answers[str(question.__doc__)] = or_error(question)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / "answers.json").write_text(text := json.dumps(answers, indent=2))
    print(text)


if __name__ == "__main__":
    main()
