"""Tests which pods the chart's admission policies give the shim, on a real API server."""

import json
import unittest
import uuid
from contextlib import ExitStack

from cluster import Cluster, Object
from common import CHART, eventually, run
from runtime import variable_value

BOOTSTRAP = "/run/gpuledger/shim-bootstrap.so"
GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
CLAIM = {"persistentVolumeClaim": {"claimName": "gpuledger-node", "readOnly": True}}
RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
VALUES = "--set=shim.enabled=true,tenants.namespaces={opted-in,unlabelled,unbound}"


def pod_with(*containers: Object, metadata: Object | None = None, **spec: object) -> Object:
    """Returns a pod that meets the restricted standard, with containers named c0, c1 and so on."""
    common = {"image": "train", "securityContext": RESTRICTED}
    named = [{"name": f"c{index}", **common, **container} for index, container in enumerate(containers)]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{uuid.uuid4()}", **(metadata or {})},
        "spec": {"containers": named, "automountServiceAccountToken": False, **spec},
    }


def mounting(path: str, source: Object, **options: object) -> Object:
    """Returns a pod with a GPU that mounts a volume of its own."""
    mount = {"name": "theirs", "mountPath": path, **options}
    return pod_with({**GPU, "volumeMounts": [mount]}, volumes=[{"name": "theirs", **source}])


def shimmed(pod: Object) -> list[str]:
    return [container["name"] for container in pod["spec"]["containers"] if "shim-bootstrap" in str(container)]


class ShimPolicy(unittest.TestCase):
    """These tests share one cluster, in which only the exporter on gpu-1 has shared the shim."""

    cluster: Cluster

    @classmethod
    def setUpClass(cls) -> None:
        cluster = cls.cluster = Cluster(cls.enterClassContext(ExitStack()), with_mutating_policies=True)
        for name in ("opted-in", "unlabelled", "unlisted", "unbound"):
            cluster.add_namespace(name, "restricted")
        cluster.kubectl("label", "namespace", "opted-in", "unlisted", "unbound", "gpuledger/shim=enabled")
        for name in ("starting", "noexec"):
            cluster.add_node(name, {"nvidia.com/gpu.present": "true"})
        cluster.install(VALUES)
        for name in ("opted-in", "unlabelled", "unbound"):
            cluster.kubectl("wait", "-n", name, "--for=jsonpath={.status.phase}=Bound", "pvc/gpuledger-node")
        cluster.kubectl("delete", "pv/gpuledger-node.unbound", "--wait=false")
        cluster.kubectl("patch", "pv/gpuledger-node.unbound", '--patch={"metadata": {"finalizers": null}}')

        eventually("the exporters", lambda: len(cluster.exporters()) == 3)
        messages = {"gpu-1": "the shim is shared", "noexec": ""}
        for node, [exporter] in cluster.exporters().items():
            cluster.bind(exporter, node)
            if node in messages:
                state = {"terminated": {"exitCode": 0, "message": messages[node]}}
                cluster.report_status(exporter, {"initContainerStatuses": [{"name": "share-launcher", "state": state}]})
        eventually("the policies", lambda: cls.audit_variable("gpu-1"))

    @classmethod
    def admit(cls, pod: Object, namespace: str = "opted-in", *flags: str) -> Object:
        words = ["create", f"--namespace={namespace}", "--output=json", "--filename=-", *flags]
        return dict(json.loads(cls.cluster.kubectl(*words, text=json.dumps(pod))))

    @classmethod
    def audit_variable(cls, node: str, metadata: Object | None = None) -> str | None:
        """Binds a new pod as the scheduler does, and returns the value that its container would get."""
        created = cls.admit(pod_with(GPU, metadata=metadata))["metadata"]
        name = created["name"]
        identity = {"name": name, "namespace": "opted-in", "uid": created["uid"]}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": identity,
            "target": {"kind": "Node", "name": node},
        }
        path = f"/api/v1/namespaces/opted-in/pods/{name}/binding"
        cls.cluster.kubectl("create", f"--raw={path}", "--filename=-", text=json.dumps(binding))
        pod = cls.cluster.get("pod", name, namespace="opted-in")
        return next((variable_value(variable, pod) for variable in pod["spec"]["containers"][0].get("env", [])), None)

    def assert_untouched(self, pod: Object, namespace: str = "opted-in") -> None:
        self.assertEqual(self.admit(pod, namespace)["spec"], self.admit(pod, "unlabelled", "--dry-run=server")["spec"])

    def test_it_is_off_by_default(self) -> None:
        kind = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"
        self.assertNotIn("Mutating", run("helm", "template", CHART, kind, "--set=tenants.namespaces={opted-in}"))
        self.assertIn("v1\nkind: MutatingAdmissionPolicy\n", run("helm", "template", CHART, kind, VALUES))

    def test_a_gpu_container_gains_one_variable_and_one_read_only_mount_and_nothing_else_changes(self) -> None:
        variables = [{"name": "LD_LIBRARY_PATH", "value": "/opt/lib"}, {"name": "LD_PRELOAD", "value": "/opt/a.so"}]
        trainer = {**GPU, "env": variables, "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
        pod = pod_with({}, trainer, GPU, volumes=[{"name": "data", "emptyDir": {}}])
        spec = self.admit(pod)["spec"]

        self.assertEqual(spec["volumes"].pop(), {"name": "gpuledger-shim", **CLAIM})
        for container in spec["containers"][1:]:
            self.assertEqual(container["env"].pop()["name"], "LD_AUDIT")
            mount = {"name": "gpuledger-shim", "mountPath": "/run/gpuledger", "readOnly": True}
            self.assertEqual(container["volumeMounts"].pop(), mount)
        self.assertEqual([spec["containers"][2].pop(key) for key in ("env", "volumeMounts")], [[], []])
        self.assertEqual(spec, self.admit(pod, "unlabelled")["spec"])

    def test_every_way_of_asking_for_a_gpu_is_known(self) -> None:
        for name in ("nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared", "nvidia.com/gpumem", "volcano.sh/vgpu-number"):
            self.assertEqual(shimmed(self.admit(pod_with({}, {"resources": {"limits": {name: 1}}}))), ["c1"], name)
        claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
        with_claim = pod_with({}, {"resources": {"claims": [{"name": "gpu"}]}}, resourceClaims=claims)
        self.assertEqual(shimmed(self.admit(with_claim)), ["c1"])
        for annotations, holder in [
            ({"gpu-fraction": "0.5"}, "c0"),
            ({"gpu-memory": "2000", "gpu-fraction-container-name": "c1"}, "c1"),
        ]:
            self.assertEqual(shimmed(self.admit(pod_with({}, {}, metadata={"annotations": annotations}))), [holder])

    def test_a_pod_that_has_the_claim_or_a_writable_run_folder_keeps_its_volume(self) -> None:
        cases: list[tuple[str, Object, list[str], int]] = [
            ("/run/gpuledger", CLAIM, ["theirs"], 1),
            ("/mnt/ledger", CLAIM, ["theirs", "theirs"], 1),
            ("/run", {"emptyDir": {}}, ["theirs", "gpuledger-shim"], 2),
            ("/run/secrets/key", {"secret": {"secretName": "key"}}, ["theirs", "gpuledger-shim"], 2),
        ]
        for path, source, mounts, volumes in cases:
            with self.subTest(path):
                pod = self.admit(mounting(path, source))
                self.assertEqual(shimmed(pod), ["c0"])
                self.assertEqual([mount["name"] for mount in pod["spec"]["containers"][0]["volumeMounts"]], mounts)
                self.assertEqual(len(pod["spec"]["volumes"]), volumes)

    def test_a_pod_that_does_not_want_it_or_could_fail_with_it_is_left_alone(self) -> None:
        for reason, pod in {
            "no GPU": pod_with({"resources": {"limits": {"cpu": 1}}}),
            "zero GPUs": pod_with({"resources": {"limits": {"nvidia.com/gpu": 0}}}),
            "opted out": pod_with(GPU, metadata={"labels": {"gpuledger/shim": "disabled"}}),
            "its own auditor": pod_with({**GPU, "env": [{"name": "LD_AUDIT", "value": "/a.so"}]}),
            "its own node": pod_with(GPU, nodeName="gpu-1"),
            "its own users": pod_with(GPU, hostUsers=False),
            "the volume's name": pod_with(GPU, volumes=[{"name": "gpuledger-shim", "emptyDir": {}}]),
            "the folder": mounting("/run/gpuledger", {"emptyDir": {}}),
            "the folder by another name": mounting("/var/run/gpuledger/", {"emptyDir": {}}),
            "a part of the folder": mounting("/run/gpuledger", CLAIM, subPath="launch"),
            "a mount inside": mounting("/run/gpuledger/logs", {"emptyDir": {}}),
            "a read-only /run": mounting("/run", {"configMap": {"name": "settings"}}),
        }.items():
            with self.subTest(reason):
                self.assert_untouched(pod)

    def test_a_namespace_needs_the_label_and_a_bound_claim(self) -> None:
        self.cluster.kubectl("wait", "-n", "unbound", "--for=jsonpath={.status.phase}=Lost", "pvc/gpuledger-node")
        self.assertEqual(shimmed(self.admit(pod_with(GPU), "unlabelled")), [])
        for namespace in ("unlisted", "unbound"):
            self.assert_untouched(pod_with(GPU), namespace)

    def test_the_variable_is_empty_unless_the_pods_node_has_the_file(self) -> None:
        found = {node: self.audit_variable(node) for node in ("gpu-1", "cpu-1", "starting", "noexec")}
        self.assertEqual(found, {"gpu-1": BOOTSTRAP, "cpu-1": "", "starting": "", "noexec": ""})
        copied = {"annotations": {"gpuledger/shim-bootstrap": BOOTSTRAP}}
        self.assertEqual(self.audit_variable("cpu-1", copied), "")
