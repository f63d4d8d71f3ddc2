"""Tests the chart on each kind of cluster.

The tests check which nodes the real DaemonSet controller gives an exporter, and whether the exporter finds the driver
where such nodes have it. No cluster has a RuntimeClass unless its test makes one.
"""

import itertools
import json
import os
import unittest
from contextlib import ExitStack

from cluster import NAMESPACE, Cluster, Object
from common import EXAMPLES, PROGRAMS, attempt, basic, eventually, get, install_driver, run, scratch, start
from gpu_operator import CLIENT, DEPLOY, operator_labels, paused
from runtime import Node

WORKLOAD = "nvidia.com/gpu.workload.config"
OPERATOR_NODES = {
    "gpu-1": operator_labels("container", "26.7"),
    "old": operator_labels("container", "24.9"),
    "old-no-dcgm": {**operator_labels("container", "24.9"), DEPLOY + "dcgm-exporter": "false"},
    "dra": operator_labels("dra", "26.7"),
    "passthrough": {**operator_labels("vm-passthrough", "26.7"), WORKLOAD: "vm-passthrough"},
    "old-passthrough": {**operator_labels("vm-passthrough", "24.9"), WORKLOAD: "vm-passthrough"},
}
OTHER_NODES = {
    "vgpu": {"nvidia.com/gpu.present": "true", CLIENT: "true", WORKLOAD: "vm-vgpu"},
    "nfd": {"feature.node.kubernetes.io/pci-0302_10de.present": "true"},
    "gke": {"cloud.google.com/gke-accelerator": "nvidia-l4"},
}
BY_DEFAULT = {*OPERATOR_NODES, "vgpu", "nfd"}


def example(platform: str) -> str:
    return f"--values={EXAMPLES}/values-{platform}.yaml"


def environment(pod: Object) -> dict[str, str | None]:
    return {variable["name"]: variable.get("value") for variable in pod["spec"]["containers"][0]["env"]}


class Platforms(unittest.TestCase):
    """These tests share one cluster, which has a node of each kind."""

    cluster: Cluster

    @classmethod
    def setUpClass(cls) -> None:
        cls.cluster = Cluster(cls.enterClassContext(ExitStack()))
        for name, labels in (OPERATOR_NODES | OTHER_NODES).items():
            if name != "gpu-1":
                cls.cluster.add_node(name, labels)

    def install(self, nodes: set[str], *values: str) -> dict[str, Object]:
        """Installs the chart, and returns the new exporter of each node."""
        self.cluster.install(*values)

        def is_observed() -> bool:
            controllers = self.cluster.get("daemonsets,statefulsets")["items"]
            return all(
                controller["status"].get("observedGeneration") == controller["metadata"]["generation"]
                for controller in controllers
            )

        eventually("the controllers", is_observed)
        # No pod becomes ready here, so a rollout would not end.
        self.cluster.kubectl("delete", "pods", "--all", "--force", f"--namespace={NAMESPACE}")
        return self.expect(nodes)

    def expect(self, nodes: set[str]) -> dict[str, Object]:
        def settled() -> dict[str, list[Object]] | None:
            wanted = sum(
                daemon_set["status"]["desiredNumberScheduled"] for daemon_set in self.cluster.get("daemonsets")["items"]
            )
            pods = self.cluster.exporters()
            for pod in itertools.chain(*pods.values()):
                # The test removes a deleted pod, as its kubelet would.
                if "deletionTimestamp" in pod["metadata"]:
                    self.cluster.attempt("delete", "pod", pod["metadata"]["name"], "--force", "-n", NAMESPACE)
            counts = {node: len(found) for node, found in pods.items()}
            return pods if wanted == len(nodes) and counts == dict.fromkeys(nodes, 1) else None

        found = eventually(f"one exporter on each of {nodes}", settled, lambda: str(list(self.cluster.exporters())))
        return {node: pod for node, [pod] in found.items()}

    def label(self, node: str, labels: dict[str, str | None]) -> None:
        self.cluster.kubectl("patch", "node", node, "--patch", json.dumps({"metadata": {"labels": labels}}))

    def start(self, pod: Object) -> Node:
        stack = self.enterContext(ExitStack())
        node = Node(stack, self.cluster)
        node.start(pod)
        return node

    def wait_for_metrics(self, node: Node, text: str) -> None:
        password = self.cluster.secret("gpuledger")["exporter-password"]
        eventually(
            text, lambda: text in get("http://127.0.0.1:9400/metrics", basic("prometheus", password))[1], node.log
        )

    def check_finds_driver(self, pod: Object, folder: str) -> None:
        """Installs the driver after the pod has started, in a folder whose C library the exporter must not load."""
        node = self.start(pod)
        eventually("the wait", lambda: "Waiting for NVIDIA's driver" in node.log(), node.log)
        (node.host / folder).mkdir(parents=True)
        (node.host / folder / "libc.so.6").write_text("not a library")
        install_driver(node.image, os.getpid(), node.host / folder)
        self.wait_for_metrics(node, "NVIDIA H100")
        self.assertEqual(pod["spec"]["containers"][0]["securityContext"].get("privileged"), True)
        self.assertEqual(environment(pod)["NVIDIA_VISIBLE_DEVICES"], "void")

    def test_by_default_it_leaves_a_node_while_the_operator_upgrades_the_driver_or_changes_mig(self) -> None:
        pods = self.install(BY_DEFAULT)
        # The Operator waits only for the pods that have its label in their nodeSelector.
        self.assertEqual(
            {node for node in pods if CLIENT in pods[node]["spec"].get("nodeSelector", {})},
            {"gpu-1", "passthrough", "vgpu"},
        )
        for reason, nodes in (("driver-upgrade", set(OPERATOR_NODES)), ("mig-change", {"gpu-1", "old", "old-no-dcgm"})):
            for node in nodes:
                # The controller follows a node's labels only for the pods that are bound to it.
                self.cluster.bind(pods[node], node)
                self.addCleanup(self.label, node, {**OPERATOR_NODES[node]})
                self.label(node, {**paused(OPERATOR_NODES[node], reason)})
            self.expect(BY_DEFAULT - nodes)
            for node in nodes:
                self.label(node, {**OPERATOR_NODES[node]})
            pods = self.expect(BY_DEFAULT)

        # An upgrade of the Operator itself adds the label.
        self.addCleanup(self.label, "old", {CLIENT: None})
        self.cluster.bind(pods["old"], "old")
        self.label("old", {CLIENT: "true"})
        eventually("the move", lambda: CLIENT in self.expect(BY_DEFAULT)["old"]["spec"].get("nodeSelector", {}))
        self.check_finds_driver(self.expect(BY_DEFAULT)["gpu-1"], "usr/lib/x86_64-linux-gnu")

    def test_a_selector_of_ones_own_narrows_both_daemon_sets(self) -> None:
        key = WORKLOAD.replace(".", "\\.")
        values = ["--set=exporter.affinity=null", f"--set-string=exporter.nodeSelector.{key}=vm-passthrough"]
        self.install({"passthrough", "old-passthrough"}, *values)

    def test_gke_has_the_driver_in_its_own_folder_and_no_runtime(self) -> None:
        pod = self.install({"gke"}, example("gke"))["gke"]
        self.check_finds_driver(pod, "home/kubernetes/bin/nvidia/lib64")
        [launcher] = [volume for volume in pod["spec"]["volumes"] if volume["name"] == "tenants"]
        self.assertTrue(launcher["hostPath"]["path"].startswith("/home/kubernetes/bin/"))

    def test_with_the_toolkit_it_has_no_capability_until_there_is_mig(self) -> None:
        self.cluster.add_runtime_class()
        self.addCleanup(self.cluster.kubectl, "delete", "runtimeclass", "nvidia")
        pod = self.install(BY_DEFAULT, example("toolkit"))["nfd"]
        spec = pod["spec"]
        self.assertEqual((spec["runtimeClassName"], environment(pod)["NVIDIA_VISIBLE_DEVICES"]), ("nvidia", "all"))
        least = {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        for container in spec["initContainers"] + spec["containers"]:
            self.assertEqual(container["securityContext"], least)
        self.assertNotIn("/", [volume.get("hostPath", {}).get("path") for volume in spec["volumes"]])

        spec = self.install(BY_DEFAULT, example("toolkit"), "--set=exporter.mig=true")["nfd"]["spec"]
        self.assertTrue(spec["containers"][0]["securityContext"]["privileged"])

    def test_a_passthrough_node_is_metered_with_no_driver(self) -> None:
        node = self.start(self.install(set(OPERATOR_NODES), example("passthrough"))["old-passthrough"])
        gpu = node.image / "sys/bus/pci/devices/0000:1a:00.0"
        gpu.mkdir(parents=True)
        for name, value in {"vendor": "0x10de", "device": "0x2330", "class": "0x030200", "enable": "0"}.items():
            (gpu / name).write_text(value + "\n")
        (gpu / "driver").symlink_to("../../drivers/vfio-pci")
        self.wait_for_metrics(node, "NVIDIA H100 80GB HBM3")

    def test_on_openshift_only_the_exporter_is_privileged_and_the_aggregator_takes_any_user(self) -> None:
        def may_be_privileged(account: str) -> bool:
            attributes = {"group": "security.openshift.io", "resource": "securitycontextconstraints"}
            attributes |= {"name": "privileged", "verb": "use", "namespace": NAMESPACE}
            spec = {"user": f"system:serviceaccount:{NAMESPACE}:{account}", "resourceAttributes": attributes}
            review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
            answer = self.cluster.kubectl("create", "--filename=-", "--output=json", text=json.dumps(review))
            return bool(json.loads(answer)["status"]["allowed"])

        exporter = self.install(BY_DEFAULT, example("openshift"))["gpu-1"]
        self.assertEqual([may_be_privileged("gpuledger-exporter"), may_be_privileged("gpuledger")], [True, False])
        self.assertEqual(exporter["spec"]["securityContext"]["seLinuxOptions"], {"type": "spc_t"})
        self.check_finds_driver(exporter, "run/nvidia/driver/usr/lib64")

        aggregator = self.cluster.pod("aggregator")
        rights = aggregator["spec"]["securityContext"]
        self.assertFalse(rights.keys() & {"runAsUser", "runAsGroup", "fsGroup"})
        # The constraint restricted-v2 fills the ids in like this.
        rights |= {"runAsUser": 1000680000, "fsGroup": 1000680000}
        node = self.start(aggregator)
        token = self.cluster.secret("gpuledger")["viewer-token"]
        eventually("the ledger", lambda: get("http://127.0.0.1:9410/metrics", f"Bearer {token}")[0] == 200, node.log)

    def test_a_node_delivers_to_an_outside_aggregator_with_the_token_in_its_own_folder(self) -> None:
        outside = "aggregator.enabled=false,exporter.aggregatorUrl=http://127.0.0.1:9410"
        values = [f"--set={outside},exporter.tokenHostPath=/etc/gpuledger-token", '--set=config=meter.flush="1s"']
        pod = self.install(BY_DEFAULT, *values)["gpu-1"]
        stack = self.enterContext(ExitStack())
        node = Node(stack, self.cluster)
        data = f"--data={scratch(stack)}/ledger"
        token = run(PROGRAMS / "gpuledger", "token", "create", data, "--role=node", "--node=gpu-1")
        (node.host / "etc/gpuledger-token").mkdir(parents=True)
        (node.host / "etc/gpuledger-token/token").write_text(token)
        start(stack, PROGRAMS / "gpuledger", "serve", data, "--listen=127.0.0.1:9410")
        install_driver(node.image, os.getpid(), node.host / "usr/lib64")
        node.start(pod)
        eventually("a batch", lambda: "gpu-1" in attempt(PROGRAMS / "gpuledger", "nodes", data).stdout, node.log)
