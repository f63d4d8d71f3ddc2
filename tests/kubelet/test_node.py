"""Tests the chart's default values on a real kubelet and containerd, from tenants' pods to their statement."""

import json
import sys
import time
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from cluster import NAMESPACE, Cluster, Object
from common import VERSION, basic, eventually, start
from gpu_operator import CLIENT
from guest import Guest

T = TypeVar("T")
IMAGE = "test.invalid/gpuledger"
# An emulated node stalls for seconds at a time, and could not keep the default interval.
SAMPLE_SECONDS = 5
FLUSH_SECONDS = 30
# A GPU-second costs 1.00.
CONFIG = f"""
meter = {{ interval = "{SAMPLE_SECONDS}s", flush = "{FLUSH_SECONDS}s" }}
tenant = [{{ name = "vision", match = [{{ namespace = "vision-*" }}] }}]
rate = [{{ model = "*", per_gpu_hour = "3600" }}]
"""


class Pod(NamedTuple):
    """A tenant's pod, with the GPU share that it asks for and should be billed for."""

    namespace: str
    tenant: str
    resource: str
    sharing: str
    share: float


PODS = {
    "train": Pod("vision-train", "vision", "nvidia.com/gpu", "exclusive", 1.0),
    "notebook": Pod("vision-train", "vision", "nvidia.com/gpu.shared", "time_slice", 0.5),
    "serve": Pod("speech", "speech", "nvidia.com/gpu.shared", "time_slice", 0.5),
    "idle": Pod("speech", "speech", "nvidia.com/gpu", "exclusive", 1.0),
}
RUN_UNTIL_STOPPED = "$SIG{TERM} = sub { exit }; sleep"
OPEN_GPU = 'use Socket; socket(GPU, AF_UNIX, SOCK_STREAM, 0); connect(GPU, pack_sockaddr_un("/dev/gpu")) or die $!;'


class RealNode(unittest.TestCase):
    """The one test goes through the life of a node, since a guest takes minutes to boot."""

    def setUp(self) -> None:
        self.started = time.monotonic()
        stack = self.enterContext(ExitStack())
        self.cluster = Cluster(stack)
        start(stack, "kube-scheduler", self.cluster.kubeconfig, "--secure-port=0", "--leader-elect=false")
        self.guest = Guest(stack, self.cluster)

    def wait(self, what: str, poll: Callable[[], T | None]) -> T:
        def slowly() -> T | None:
            time.sleep(1)
            return poll()

        def state() -> str:
            return self.guest.log() + self.cluster.kubectl("get", "pods", "--all-namespaces")

        found = eventually(what, slowly, state, limit_s=900)
        print(f"{time.monotonic() - self.started:4.0f} s  {what}", file=sys.stderr)
        return found

    def exec(self, component: str, *words: str) -> str:
        """Runs a command in the component's container, in the way that the manual shows."""
        where = "gpuledger-0" if component == "aggregator" else "daemonset/gpuledger-exporter"
        return self.cluster.kubectl("exec", "-n", NAMESPACE, where, "-c", component, "--", *words)

    def ready(self, component: str) -> Object | None:
        pod = self.cluster.pod(component)
        statuses = pod["status"].get("containerStatuses", [])
        if any(status["restartCount"] for status in statuses + pod["status"].get("initContainerStatuses", [])):
            self.fail(f"the {component} has been restarted:\n{self.guest.log()}")
        return pod if any(status["ready"] for status in statuses) else None

    def join(self) -> None:
        def offers_gpus() -> bool:
            offered = self.cluster.get("node", "gpu-1")["status"].get("allocatable", {})
            return (offered.get("nvidia.com/gpu"), offered.get("nvidia.com/gpu.shared")) == ("1", "2")

        self.wait("the guest", lambda: self.guest.attempt("echo up"))
        self.wait("the node's GPUs", offers_gpus)
        # The controller that would do this is not running.
        self.cluster.kubectl("taint", "node", "gpu-1", "node.kubernetes.io/not-ready-")

    def install(self) -> None:
        cluster = self.cluster
        self.guest.run("mkdir /ledger")
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        volume = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "20Gi"},
            "local": {"path": "/ledger"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        cluster.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "ledger"}, "spec": volume})
        for namespace in ("vision-train", "speech"):
            cluster.add_namespace(namespace, "baseline")
        stand_in = [{"name": "GPULEDGER_STAND_IN", "value": "/host/run/nvidia/node.json"}]
        values = {
            "image": {"repository": IMAGE},
            "config": CONFIG,
            "exporter": {"extraEnv": stand_in},
            "tenants": {"namespaces": ["vision-train"]},
        }
        (cluster.folder / "values.json").write_text(json.dumps(values))
        cluster.install(f"--values={cluster.folder}/values.json")

        address = self.wait("the aggregator", lambda: self.ready("aggregator"))["status"]["podIP"]
        # There is no kube-proxy, so the Service's name leads straight to its pod.
        record = f"{address} gpuledger.{NAMESPACE}.svc.cluster.local"
        self.guest.run(f"echo {record} >/etc/cluster-hosts && systemctl restart dns")

    def start_driver(self) -> None:
        """Mounts the driver as the Operator's driver container does, some time after the exporter's pod has started."""
        waiting = "grep -s 'Waiting for NVIDIA' /var/log/pods/*/exporter/*.log"
        self.wait("the exporter's wait for a driver", lambda: self.guest.attempt(waiting))
        self.guest.run("mount --bind /opt/driver /run/nvidia/driver")
        self.wait("the exporter", lambda: self.ready("exporter"))

    def truth(self) -> list[Object]:
        return [
            json.loads(line) for line in self.guest.run("touch /run/truth.jsonl; cat /run/truth.jsonl").splitlines()
        ]

    def start_pod(self, name: str, script: str) -> None:
        pod = PODS[name]
        container: Object = {"name": "main", "image": f"{IMAGE}:{VERSION}", "command": ["perl", "-e", script]}
        container |= {"resources": {"limits": {pod.resource: 1}}, "securityContext": {"runAsUser": 0}}
        spec: Object = {"restartPolicy": "Never", "containers": [container]}
        if name == "train":
            example = self.cluster.read("--filename=deploy/examples/tenant-pod.yaml")["spec"]
            container["command"][:0] = example["containers"][0]["command"]
            container["volumeMounts"] = example["containers"][0]["volumeMounts"]
            spec["volumes"] = example["volumes"]
        metadata = {"name": name, "namespace": pod.namespace}
        self.cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.wait(f"the start of {name}", lambda: self.phase(name) in ("Running", "Succeeded"))

    def phase(self, name: str) -> str:
        pod = self.cluster.get("pod", name, namespace=PODS[name].namespace)
        self.assertNotEqual(pod["status"]["phase"], "Failed", pod["status"])
        return str(pod["status"]["phase"])

    def delete_pod(self, name: str) -> None:
        self.cluster.kubectl("delete", "pod", name, f"--namespace={PODS[name].namespace}")

    def run_pods(self) -> None:
        """Runs four pods, of which three live through a restart of the kubelet.

        The fourth takes over a GPU, never opens it, and ends by itself.
        """
        for name in ("train", "serve", "notebook"):
            self.start_pod(name, OPEN_GPU + RUN_UNTIL_STOPPED)
        self.wait("three processes", lambda: sum(line["event"] == "opened" for line in self.truth()) == 3)
        self.guest.run("systemctl stop kubelet && sleep 10 && systemctl start kubelet")
        registered = (
            "test -e /var/lib/kubelet/device-plugins/kubelet.sock -a -n \"$(ss -ltnH 'sport = 10250')\" && echo up"
        )
        self.wait("the kubelet's return", lambda: self.guest.attempt(registered))
        self.delete_pod("train")
        self.start_pod("idle", "sleep 10")
        self.delete_pod("serve")
        self.wait("the end of idle", lambda: self.phase("idle") == "Succeeded")
        self.delete_pod("notebook")

    def held_seconds(self) -> dict[str, tuple[float, float]]:
        """Returns the least and the most time for which each finished pod can have had its device.

        The grant lies between the kubelet's call of the device plugin and its first list with the pod. The release lies
        between two lists.
        """
        allocated_ms: dict[str, int] = {}
        grants: dict[str, tuple[int, int]] = {}
        held: dict[str, tuple[float, float]] = {}
        for line in self.truth():
            if line["event"] == "granted":
                allocated_ms[line["device"]] = line["at_ms"]
            elif line["event"] == "listed":
                grants.setdefault(line["pod"], (allocated_ms[line["device"]], line["at_ms"]))
                # A kubelet that has just started lists no pod for a while, which is no release.
                held.pop(line["pod"], None)
            elif line["event"] == "released":
                earliest_ms, latest_ms = grants[line["pod"]]
                held[line["pod"]] = ((line["after_ms"] - latest_ms) / 1000, (line["at_ms"] - earliest_ms) / 1000)
        return held

    def metrics(self) -> str:
        password = self.cluster.secret("gpuledger")["exporter-password"]
        address = self.cluster.pod("exporter")["status"]["podIP"]
        request = f"GET /metrics HTTP/1.0\r\nAuthorization: {basic('prometheus', password)}\r\n\r\n"
        return self.guest.attempt(f"printf '{request}' | socat -,ignoreeof TCP:{address}:9400") or ""

    def check_statement(self) -> None:
        self.wait("the last release", lambda: len(self.held_seconds()) == len(PODS))
        time.sleep(FLUSH_SECONDS + 3 * SAMPLE_SECONDS)
        self.wait("the last batch", lambda: "\ngpuledger_spool_pending_batches 0\n" in self.metrics())
        statement = json.loads(self.exec("aggregator", "gpuledger", "report", "--format=json"))
        # Each pod has a line to itself.
        lines = {
            (tenant["tenant"], line["sharing"]): line for tenant in statement["tenants"] for line in tenant["lines"]
        }
        self.assertEqual(lines.keys(), {(pod.tenant, pod.sharing) for pod in PODS.values()})

        for name, (least, most) in self.held_seconds().items():
            pod = PODS[name]
            line = lines[pod.tenant, pod.sharing]
            billed = float(line["gpu_seconds"]) / pod.share
            print(f"{name}: held {least:.2f} to {most:.2f} s, billed {billed:.2f} s, {line['basis']}", file=sys.stderr)
            with self.subTest(name):
                self.assertGreaterEqual(billed, least - SAMPLE_SECONDS)
                self.assertLessEqual(billed, most + SAMPLE_SECONDS)
                self.assertAlmostEqual(float(line["cost"]), billed * pod.share, delta=0.011)
        self.assertEqual(float(statement["fleet"]["unattributed_gpu_hours"]), 0)

    def check_later_devices(self) -> None:
        """Checks that the exporter can make and open a device file, as NVML does for a new MIG instance.

        The kernel's log is used in place of such a device.
        """
        self.guest.run("systemctl daemon-reload")
        self.exec("exporter", "sh", "-c", "mknod /dev/later c 1 11 && exec 3</dev/later")

    def check_driver_upgrade(self) -> None:
        users = "grep -l libnvidia-ml /proc/[0-9]*/maps; grep -l /run/nvidia/driver /proc/[0-9]*/mountinfo; true"
        self.assertIn("/maps", self.guest.run(users))
        self.cluster.kubectl("label", "--overwrite", "node", "gpu-1", f"{CLIENT}=paused-for-driver-upgrade")
        exporters = "--selector=app.kubernetes.io/component=exporter"
        self.wait("the exporter's end", lambda: not self.cluster.get("pods", exporters).get("items"))
        self.guest.run("umount /run/nvidia/driver")
        self.assertNotIn("/proc/", self.guest.run(f"({users}) 2>/dev/null"))
        self.cluster.kubectl("label", "--overwrite", "node", "gpu-1", f"{CLIENT}=true")

    def test_pods_are_billed_to_within_one_sample_over_a_restart_of_the_kubelet(self) -> None:
        self.join()
        self.install()
        self.start_driver()
        self.wait("the exporter's watch", lambda: 'gpuledger_source_up{source="pods"} 1' in self.metrics())
        self.run_pods()
        self.check_statement()
        self.check_later_devices()
        self.check_driver_upgrade()
