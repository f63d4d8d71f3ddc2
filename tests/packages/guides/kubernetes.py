"""Follows the guide to Kubernetes, with the real Helm and kubectl on a real control plane.

No kubelet runs. The test starts the pods' containers itself and reports them as ready, and a script in front of kubectl
carries out the two commands that would go through a kubelet.
"""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
from cluster import NAMESPACE, Cluster, Object
from common import CHECKOUT, VERSION, eventually, get, install_driver, scratch
from runtime import Node
from simulated_gpu import UUID, device

from guides.computer import GUIDES, expect, find_program, simulated_node
from guides.runner import Reader


def field(number: int, *parts: bytes) -> bytes:
    """Encodes a protobuf field that is a string or a message, of less than 128 bytes."""
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def grant_gpu(stack: ExitStack, cluster: Cluster, node: Node) -> None:
    """Creates a tenant's pod, and serves the kubelet's PodResources API, which says that the pod has the GPU."""
    cluster.add_namespace("vision-lab", "baseline")
    container = {"name": "main", "image": "train", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    metadata = {"name": "train-0", "namespace": "vision-lab"}
    spec = {"nodeName": "gpu-1", "containers": [container]}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    devices = [field(1, b"nvidia.com/gpu"), field(2, UUID.encode())]
    containers = field(3, field(1, b"main"), field(2, *devices))
    replies = {
        "List": field(1, field(1, b"train-0"), field(2, b"vision-lab"), containers),
        "GetAllocatableResources": field(1, *devices),
    }
    handlers = {
        method: grpc.unary_unary_rpc_method_handler(lambda _request, _context, reply=reply: reply)
        for method, reply in replies.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("v1.PodResourcesLister", handlers)]
    )
    server.add_insecure_port(f"unix://{node.host}/var/lib/kubelet/pod-resources/kubelet.sock")
    server.start()
    stack.callback(server.stop, 0)


def start_pod(cluster: Cluster, node: Node, pod: Object) -> None:
    node.start(pod)
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    name = pod["metadata"]["name"]
    cluster.kubectl("patch", "pod", name, "-n", NAMESPACE, "--subresource=status", "--patch", json.dumps(ready))


def write_kubectl(folder: Path, node: Node, pods: dict[str, Object]) -> None:
    """Writes a kubectl that runs `exec` in the node's containers. `pods` has each pod under the name to look for."""
    kubectl = find_program("kubectl")
    script = ["#!/bin/bash -e", 'case "$*" in']
    for name, pod in pods.items():
        [container] = pod["spec"]["containers"]
        enter = shlex.join(map(str, node.enter(pod, container)))
        script.append(f'"-n {NAMESPACE} exec {name} -c {container["name"]} -- "*)')
        script.append(f'    {kubectl} -n "$2" get {name if "/" in name else f"pod/{name}"} >/dev/null')
        script.append(f'    exec {enter} "${{@:8}}" ;;')
    # The containers share the test's network, so the port is open already. The service must have that port.
    script.append(f'"-n {NAMESPACE} port-forward "*)')
    script.append(f'    {kubectl} -n "$2" get "$4" -o "jsonpath={{.spec.ports[*].port}}" | grep -qw "$5" ;;')
    script += [f'*) exec {kubectl} "$@" ;;', "esac", ""]
    (folder / "kubectl").write_text("\n".join(script))
    (folder / "kubectl").chmod(0o755)


def kubernetes() -> None:
    with ExitStack() as stack:
        cluster = Cluster(stack, with_namespace=False)
        home = scratch(stack)
        enter = ["env", f"HOME={home}", f"KUBECONFIG={cluster.folder}/kubeconfig"]
        reader = Reader(stack, GUIDES / "kubernetes.md", [*enter], Path("/"), {"IMAGE": "localhost/gpuledger"})
        (reader.folder / "deploy").symlink_to(CHECKOUT / "deploy")
        reader.run("What you need", "1.", "2.", "3.")

        aggregator = cluster.pod("aggregator")
        exporter = cluster.pod("exporter")
        for pod in (aggregator, exporter):
            expect.assertEqual(pod["spec"]["containers"][0]["image"], f"localhost/gpuledger:{VERSION}")
        cluster.bind(exporter, "gpu-1")
        node = Node(stack, cluster)
        grant_gpu(stack, cluster, node)
        install_driver(node.image, 0, node.host / "run/nvidia/driver/usr/lib/x86_64-linux-gnu")
        # No process is on the GPU. The pod is billed because it was granted the GPU.
        (node.image / "node.json").write_text(json.dumps(simulated_node(device())))
        start_pod(cluster, node, aggregator)
        start_pod(cluster, node, exporter)
        eventually("the pods", lambda: all(get(f"http://127.0.0.1:{port}/")[0] for port in (9400, 9410)), node.log)
        write_kubectl(home, node, {"gpuledger-0": aggregator, "daemonset/gpuledger-exporter": exporter})
        reader.type(f"PATH={home}:$PATH")

        output = reader.run("4.")
        expect.assertRegex(output, r"gpu-1 .*reporting")
        expect.assertRegex(output, r"vision .*H100.* exclusive .* 2\.50")

        [token] = re.findall(r"^gpl_\S+$", reader.run("5."), re.MULTILINE)
        reader.type("wait $!")
        url = "http://127.0.0.1:9410/api/v1/nodes"
        expect.assertEqual([get(url)[0], get(url, f"Bearer {token}")[0]], [401, 200])

        expect.assertIn("gpuledger-node", reader.run("6."))
        # The upgrade has kept the configuration of step 3.
        expect.assertIn("vision-*", str(cluster.get("configmap", "gpuledger")["data"]))
