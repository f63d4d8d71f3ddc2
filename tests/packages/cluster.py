"""Runs a real etcd, API server and controller manager, with the Prometheus Operator's kinds."""

import base64
import json
import socket
from contextlib import ExitStack
from typing import Any

from common import CHART, Outcome, Word, attempt, certify, eventually, run, scratch, start, succeeded
from gpu_operator import operator_labels

Object = dict[str, Any]
NAMESPACE = "gpuledger"
CONTROLLERS = "daemonset,statefulset,serviceaccount,persistentvolume-binder,root-ca-cert-publisher"
# A pod finds the API server at this address.
SERVICE_ADDRESS = "10.0.0.1"
MUTATING_POLICIES = "--feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def operator_kind(kind: str) -> Object:
    """Defines one of the Operator's kinds without its schema, so any field passes."""
    group = "monitoring.coreos.com"
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


class Cluster:
    """A control plane with the nodes gpu-1 and cpu-1, which runs until the stack closes."""

    def __init__(self, stack: ExitStack, with_namespace: bool = True, with_mutating_policies: bool = False) -> None:
        folder = self.folder = scratch(stack)
        self.port, client, peer = free_ports(3)
        certify(folder, "kubernetes", SERVICE_ADDRESS)
        (folder / "tokens.csv").write_text("admin,admin,1,system:masters\ngpu-1,system:node:gpu-1,2,system:nodes\n")
        self.ca = folder / "ca.crt"
        self.kubeconfig = f"--kubeconfig={folder}/kubeconfig"
        for line in (
            f"set-cluster test --server=https://127.0.0.1:{self.port} --certificate-authority={self.ca}",
            "set-credentials test --token=admin",
            "set-context test --cluster=test --user=test",
            "use-context test",
        ):
            run("kubectl", self.kubeconfig, "config", *line.split())

        log = folder / "log"
        etcd = f"http://127.0.0.1:{client}"
        peers = f"http://127.0.0.1:{peer}"
        for command in (
            f"""etcd --data-dir {folder}/etcd --listen-client-urls {etcd} --advertise-client-urls {etcd}
                --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}""",
            f"""kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1
                --secure-port {self.port} --tls-cert-file {folder}/tls.crt --tls-private-key-file {folder}/tls.key
                --endpoint-reconciler-type none --authorization-mode Node,RBAC --allow-privileged
                --token-auth-file {folder}/tokens.csv --kubelet-preferred-address-types Hostname
                --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer test
                --service-account-key-file {folder}/ca.key --service-account-signing-key-file {folder}/ca.key
                {MUTATING_POLICIES if with_mutating_policies else ""}""",
        ):
            start(stack, *command.split(), log=log)
        eventually("the API server", lambda: self.attempt("get", "--raw=/readyz").returncode == 0, log.read_text)
        flags = ["--secure-port=0", "--leader-elect=false", f"--controllers={CONTROLLERS}", f"--root-ca-file={self.ca}"]
        start(stack, "kube-controller-manager", self.kubeconfig, *flags)

        for kind in ("ServiceMonitor", "PrometheusRule"):
            self.create(operator_kind(kind))
        self.kubectl("wait", "--for=condition=Established", "--all", "customresourcedefinitions")
        self.add_node("gpu-1", operator_labels("container", "26.7"))
        self.add_node("cpu-1", {})
        if with_namespace:
            self.add_namespace(NAMESPACE, "privileged")

    def attempt(self, *words: Word, text: str = "") -> Outcome:
        return attempt("kubectl", self.kubeconfig, f"--cache-dir={self.folder}/cache", *words, text=text)

    def kubectl(self, *words: Word, text: str = "") -> str:
        return succeeded(self.attempt(*words, text=text))

    def create(self, manifest: Object) -> None:
        self.kubectl("create", "--filename=-", text=json.dumps(manifest))

    def get(self, *words: Word, namespace: str = NAMESPACE) -> Object:
        """Returns the object, or an empty one if it does not exist."""
        found = self.kubectl("get", f"--namespace={namespace}", "--output=json", "--ignore-not-found", *words)
        return dict(json.loads(found or "{}"))

    def read(self, *words: Word, text: str = "") -> Object:
        """Parses one object of a YAML file, without sending it."""
        return dict(json.loads(self.kubectl("create", "--dry-run=client", "--output=json", *words, text=text)))

    def secret(self, name: str) -> dict[str, str]:
        return {key: base64.b64decode(value).decode() for key, value in self.get("secret", name)["data"].items()}

    def add_node(self, name: str, labels: dict[str, str]) -> None:
        self.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})

    def add_runtime_class(self) -> None:
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        self.create({**runtime, "metadata": {"name": "nvidia"}})

    def add_namespace(self, name: str, level: str) -> None:
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        eventually("its service account", lambda: self.get("serviceaccount", "default", namespace=name))

    def install(self, *values: Word) -> None:
        """Installs or upgrades the release, starting from the chart's default values."""
        release = ["upgrade", "--install", "--reset-values", f"--namespace={NAMESPACE}", "gpuledger"]
        run("env", f"HELM_CACHE_HOME={self.folder}/cache", "helm", self.kubeconfig, *release, CHART, *values)

    def exporters(self) -> dict[str, list[Object]]:
        """Returns the pods that the DaemonSets have made, by the node that each is meant for."""
        found: dict[str, list[Object]] = {}
        for pod in self.get("pods", "--selector=app.kubernetes.io/component=exporter").get("items", []):
            affinity = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            found.setdefault(affinity["nodeSelectorTerms"][0]["matchFields"][0]["values"][0], []).append(pod)
        return found

    def bind(self, pod: Object, node: str) -> None:
        """Binds the pod to the node, as the scheduler would."""
        metadata = {key: pod["metadata"][key] for key in ("name", "namespace")}
        self.create({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}})

    def report_status(self, pod: Object, status: Object) -> None:
        """Updates the pod's status, as the kubelet would."""
        words = ["patch", "pod", pod["metadata"]["name"], f"--namespace={pod['metadata']['namespace']}"]
        self.kubectl(*words, "--subresource=status", "--patch", json.dumps({"status": status}))

    def pod(self, component: str) -> Object:
        """Waits for the one pod that the component's controller makes."""
        selector = f"--selector=app.kubernetes.io/component={component}"
        [pod] = eventually(f"the {component}'s pod", lambda: self.get("pods", selector).get("items"))
        return dict(pod)
