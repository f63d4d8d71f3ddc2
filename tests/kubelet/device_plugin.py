"""Runs in the guest. It offers one whole GPU and two halves of another to the kubelet, tells the stand-in driver which
processes have opened them, and writes down the truth: when the kubelet granted each device, and when it let go of it.

A container opens its GPU by connecting to the socket that it finds at /dev/gpu. The messages are those of Kubernetes'
deviceplugin/v1beta1 and podresources/v1. The fields that are used here are all strings or messages."""

import json
import socket
import struct
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

WHOLE, SHARED = (f"GPU-0000000{index}-5111-4000-8000-000000000000" for index in (1, 2))
RESOURCES = {"nvidia.com/gpu": [WHOLE], "nvidia.com/gpu.shared": [f"{SHARED}::0", f"{SHARED}::1"]}
PLUGINS = Path("/var/lib/kubelet/device-plugins")
POD_RESOURCES = "/var/lib/kubelet/pod-resources/kubelet.sock"
SCENARIO = Path("/run/nvidia/node.json")
TRUTH = Path("/run/truth.jsonl")
POLL_SECONDS = 0.25


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def record_event(event: str, device: str, **details: object) -> None:
    with TRUTH.open("a") as file:
        file.write(json.dumps({"event": event, "device": device, "at_ms": now_ms(), **details}) + "\n")


def field(number: int, value: str | bytes) -> bytes:
    """Encodes one protobuf field that is a string or a message."""
    data = value.encode() if isinstance(value, str) else value
    length = [len(data)] if len(data) < 128 else [len(data) % 128 + 128, len(data) // 128]
    return bytes([number << 3 | 2, *length]) + data


def varint(data: Iterator[int]) -> int:
    byte = next(data)
    return byte if byte < 128 else byte - 128 + 128 * varint(data)


def fields(message: bytes, number: int) -> Iterator[bytes]:
    """Yields the values of a protobuf message's field that is a string or a message."""
    data = iter(message)
    for tag in data:
        size = varint(data)
        if tag & 7 == 2:
            value = bytes(next(data) for _ in range(size))
            if tag >> 3 == number:
                yield value


def call(path: Path | str, method: str, request: bytes = b"") -> bytes:
    with grpc.insecure_channel(f"unix://{path}") as channel:
        return bytes(channel.unary_unary(method)(request, timeout=30))


class Driver:
    """Keeps the stand-in driver's file in step with the processes that have a GPU open."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.booted_ms = now_ms()
        self.jobs: dict[str, list[dict[str, Any]]] = {WHOLE: [], SHARED: []}
        self.write()

    def write(self) -> None:
        with self.lock:
            devices = [{"uuid": uuid, "model": "H100", "jobs": jobs, "faults": []} for uuid, jobs in self.jobs.items()]
            node = {"name": "gpu-1", "driver_version": "590.48.01", "booted_ms": self.booted_ms, "habits": {}}
            draft = SCENARIO.with_suffix(".new")
            draft.write_text(json.dumps({**node, "devices": devices}))
            draft.replace(SCENARIO)

    def serve(self, device: str) -> None:
        server = socket.socket(socket.AF_UNIX)
        server.bind(device_path(device))
        server.listen()
        while True:
            with server.accept()[0] as connection:
                pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                during = {"start": now_ms(), "end": 2**63 - 1}
                job = {"pid": pid, "role": "Plain", "slice": 0, "memory_mib": 4000, "demand": 0.2, "during": during}
                self.jobs[device.partition("::")[0]].append(job)
                self.write()
                record_event("opened", device)
                connection.recv(1)
            during["end"] = now_ms()
            self.write()
            record_event("closed", device)


def device_path(device: str) -> str:
    return "/run/nvidia/" + device.replace("::", "-")


def start_plugin(resource: str, endpoint: Path) -> Any:
    def list_and_watch(_request: bytes, context: Any) -> Iterator[bytes]:
        ended = threading.Event()
        context.add_callback(ended.set)
        yield b"".join(field(1, field(1, device) + field(2, "Healthy")) for device in RESOURCES[resource])
        ended.wait()

    def allocate(request: bytes, _context: Any) -> bytes:
        [container] = fields(request, 1)
        [device] = map(bytes.decode, fields(container, 1))
        record_event("granted", device)
        mount = field(1, "/dev/gpu") + field(2, device_path(device))
        return field(1, field(2, mount))

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix://{endpoint}")
    server.start()
    return server


def register(resource: str) -> None:
    """Keeps the plugin registered. A kubelet that starts deletes the plugins' sockets, and they must register again."""
    endpoint = PLUGINS / resource.replace("/", "-")
    while True:
        server = start_plugin(resource, endpoint)
        try:
            request = field(1, "v1beta1") + field(2, endpoint.name) + field(3, resource)
            call(PLUGINS / "kubelet.sock", "/v1beta1.Registration/Register", request)
            while endpoint.exists():
                time.sleep(1)
        except grpc.RpcError:
            time.sleep(2)
        server.stop(0).wait()


def holders(listing: bytes) -> set[tuple[str, str]]:
    """Returns each device in the kubelet's list, with its pod's name."""
    return {
        (device.decode(), next(fields(pod, 1)).decode())
        for pod in fields(listing, 1)
        for container in fields(pod, 3)
        for devices in fields(container, 2)
        for device in fields(devices, 2)
    }


def watch_releases() -> None:
    """Records grants and releases. A plugin is told of no release, so this polls far more often than the exporter."""
    held: set[tuple[str, str]] = set()
    held_at_ms = 0
    channel = grpc.insecure_channel(f"unix://{POD_RESOURCES}", [("grpc.max_reconnect_backoff_ms", 500)])
    list_pods = channel.unary_unary("/v1.PodResourcesLister/List")
    while True:
        time.sleep(POLL_SECONDS if TRUTH.exists() else 1)
        asked_ms = now_ms()
        try:
            listed = holders(list_pods(b"", timeout=30))
        except grpc.RpcError:
            continue
        for event, changed in (("listed", listed - held), ("released", held - listed)):
            for device, pod in changed:
                record_event(event, device, pod=pod, after_ms=held_at_ms)
        held = listed
        held_at_ms = asked_ms


def main() -> None:
    driver = Driver()
    for resource, devices in RESOURCES.items():
        threading.Thread(target=register, args=[resource]).start()
        for device in devices:
            threading.Thread(target=driver.serve, args=[device]).start()
    watch_releases()


if __name__ == "__main__":
    main()
