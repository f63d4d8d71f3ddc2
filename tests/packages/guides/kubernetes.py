"""Follows the guide to Kubernetes, and that part of the shim's, with the real Helm and kubectl on a real control plane.

No kubelet runs. The test starts the pods' containers itself and reports them as ready, and a script in front of kubectl
carries out the two commands that would go through a kubelet.
"""

import json
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
from cluster import NAMESPACE, Cluster, Object
from common import (
    CHECKOUT,
    TENANT_NAMESPACE,
    TENANT_UID,
    VERSION,
    basic,
    debian,
    eventually,
    get,
    install_driver,
    scratch,
)
from cuda_driver import LAUNCHES, TRAINER, install_cuda, launches
from machine import new_cgroup
from runtime import Container, Node
from simulated_gpu import UUID, device, job

from guides import shim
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


def start_pod(cluster: Cluster, node: Node, pod: Object) -> Container:
    container = node.start(pod)
    cluster.report_status(pod, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
    return container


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


def replace_exporter(cluster: Cluster, node: Node, old: Container) -> Object:
    """Carries out the DaemonSet's update, and returns the new pod."""
    eventually("the update", lambda: "deletionTimestamp" in cluster.pod("exporter")["metadata"])
    old.end(signal.SIGTERM)
    cluster.kubectl("delete", "pod", cluster.pod("exporter")["metadata"]["name"], "-n", NAMESPACE, "--force")
    exporter = cluster.pod("exporter")
    cluster.bind(exporter, "gpu-1")
    start_pod(cluster, node, exporter)
    return exporter


def start_training(stack: ExitStack, cluster: Cluster, node: Node, image: Path) -> Container:
    """Binds the pod `train` and runs it in its cgroup, with a read-only root and as an ordinary user."""
    cluster.bind(cluster.get("pod", "train", namespace=TENANT_NAMESPACE), "gpu-1")
    pod = cluster.get("pod", "train", namespace=TENANT_NAMESPACE)
    [container] = pod["spec"]["containers"]
    container["securityContext"] = {"runAsUser": TENANT_UID, "readOnlyRootFilesystem": True}
    # The stand-in driver writes its log to /cuda.
    container["volumeMounts"].append({"name": "cuda", "mountPath": "/cuda"})
    pod["spec"]["volumes"].append({"name": "cuda", "hostPath": {"path": "/cuda", "type": "Directory"}})
    (node.host / "cuda").symlink_to(image / "cuda")

    cgroup = new_cgroup(stack, "kubepods") / f"pod{pod['metadata']['uid']}"
    cgroup.mkdir()
    words = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup, *node.enter(pod, container, image)]
    running = Container(stack, [*words, *container["command"]], node.host / "train.log")
    cluster.report_status(pod, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
    gpu = device(jobs=[job(running.pid, memory_mib=4_000, demand=1.0)])
    (node.image / "node.new").write_text(json.dumps(simulated_node(gpu)))
    (node.image / "node.new").rename(node.image / "node.json")
    return running


def load_the_shim(stack: ExitStack, cluster: Cluster, node: Node, installer: Reader, old_exporter: Container) -> None:
    """Goes on in the folder in which the chart was installed."""
    reader = Reader(stack, GUIDES / shim.GUIDE, [], Path("/"), {"JOB": TRAINER})
    reader.type(installer.type("declare -p HOME KUBECONFIG PATH") + f"cd {installer.folder}")
    reader.run("What you need")
    upgrade, create, cap, release = reader.section("On Kubernetes")
    reader.run_block(upgrade)
    exporter = replace_exporter(cluster, node, old_exporter)
    write_kubectl(Path(reader.type("printf $HOME")), node, {f"pod/{exporter['metadata']['name']}": exporter})

    reader.run_block(create)
    image = debian(stack)
    install_cuda(image)
    training = start_training(stack, cluster, node, image)
    password = basic("prometheus", cluster.secret("gpuledger")["exporter-password"])

    def counted() -> float:
        page = get("http://127.0.0.1:9400/metrics", password)[1]
        return sum(map(float, re.findall(rf'(?m)^{LAUNCHES}\{{.*tenant="vision".*\}} (\S+)', page)))

    eventually("the pod's launches", counted, lambda: node.log() + (node.host / "train.log").read_text())
    shim.check_cap(image, lambda: reader.run_block(cap), lambda: reader.run_block(release))
    training.end(signal.SIGKILL)
    # The kill may fall between the shim's count of a launch and the driver's.
    eventually("every launch to be counted", lambda: abs(counted() - launches(image)) <= 1, lambda: str(counted()))
    expect.assertEqual((node.host / "train.log").read_text(), "")


def kubernetes() -> None:
    with ExitStack() as stack:
        cluster = Cluster(stack, with_namespace=False, with_mutating_policies=True)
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
        running_exporter = start_pod(cluster, node, exporter)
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

        load_the_shim(stack, cluster, node, reader, running_exporter)
