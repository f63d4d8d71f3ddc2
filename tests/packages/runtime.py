"""Stands in for a kubelet and a container runtime: it runs a pod's containers with their volumes, user, capabilities,
PID namespace and read-only root. They share one network, and have no seccomp or AppArmor profile and no limits."""

import base64
import functools
import os
import re
import signal
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from cluster import NAMESPACE, Cluster, Object
from common import CHECKOUT, SYSTEM_PATH, TARBALL, Word, debian, first_child, run, scratch, start

# As the Dockerfile sets it, and as the stand-in driver needs it.
IMAGE_ENVIRONMENT = {"PATH": SYSTEM_PATH, "XDG_STATE_HOME": "/var/lib", "GPULEDGER_STAND_IN": "/node.json"}


@functools.cache
def programs_layer() -> Path:
    """Builds the layer that the Dockerfile adds to Debian."""
    layer = Path(tempfile.mkdtemp())
    (layer / "usr/local").mkdir(parents=True)
    run("tar", "-xzf", TARBALL, "-C", layer / "usr/local", "--strip-components=1")
    run(CHECKOUT / "deploy/image/make-launcher", layer / "usr/local")
    return layer


def variable_value(variable: Object, pod: Object) -> str:
    """Returns the value that the kubelet gives one of a container's variables."""
    if "valueFrom" not in variable:
        return str(variable.get("value", ""))
    field = variable["valueFrom"]["fieldRef"]["fieldPath"]
    if annotation := re.fullmatch(r"metadata\.annotations\['(.*)'\]", field):
        return str(pod["metadata"].get("annotations", {}).get(annotation[1], ""))
    return {"spec.nodeName": "gpu-1"}[field]


class Container:
    """A container's running process, which is killed when the stack closes."""

    def __init__(self, stack: ExitStack, words: list[Word], log: Path) -> None:
        self.bwrap = start(stack, *words, log=log)
        self.pid = first_child(self.bwrap.pid)
        # The process would outlive bwrap.
        stack.callback(self.end, signal.SIGKILL)

    def end(self, how: signal.Signals) -> int:
        if self.bwrap.poll() is None:
            os.kill(self.pid, how)
        return self.bwrap.wait(30)


class Node:
    """A node that runs the cluster's pods. The folder `host` is used as its root."""

    def __init__(self, stack: ExitStack, cluster: Cluster) -> None:
        self.stack = stack
        self.cluster = cluster
        self.host = scratch(stack)
        self.image = debian(stack, programs_layer(), os.environ["GPULEDGER_DEBIAN"])
        for folder in ("var/lib/kubelet/pod-resources", "var/log/pods"):
            (self.host / folder).mkdir(parents=True)
        (self.image / "etc/hosts").write_text(f"127.0.0.1 localhost gpuledger.{NAMESPACE}.svc\n")

    def host_path(self, source: Object) -> Path:
        path = self.host / str(source["path"]).lstrip("/")
        if source["type"] == "DirectoryOrCreate":
            path.mkdir(mode=0o755, parents=True, exist_ok=True)
        return path

    def files(self, volume: Object, pod: Object) -> Mapping[str, str | bytes]:
        if "configMap" in volume:
            config = self.cluster.get("configmap", volume["configMap"]["name"])
            binary = {name: base64.b64decode(content) for name, content in config.get("binaryData", {}).items()}
            return {**config["data"], **binary}
        if "secret" in volume:
            data = self.cluster.secret(volume["secret"]["secretName"])
            mappings = volume["secret"].get("items")
            return {mapping["path"]: data[mapping["key"]] for mapping in mappings} if mappings else data
        if "projected" in volume:
            namespace = pod["metadata"]["namespace"]
            account = pod["spec"]["serviceAccountName"]
            wanted = volume["projected"]["sources"][0]["serviceAccountToken"]
            words = [
                f"--namespace={namespace}",
                "--bound-object-kind=Pod",
                f"--bound-object-name={pod['metadata']['name']}",
            ]
            words += [f"--audience={wanted['audience']}"] if "audience" in wanted else []
            token = self.cluster.kubectl("create", "token", account, *words).strip()
            return {wanted["path"]: token, "namespace": namespace, "ca.crt": self.cluster.ca.read_text()}
        return {}

    def volume(self, volume: Object, pod: Object) -> Path:
        if "hostPath" in volume:
            return self.host_path(volume["hostPath"])
        if claim := volume.get("persistentVolumeClaim"):
            claim = self.cluster.get("pvc", claim["claimName"], namespace=pod["metadata"]["namespace"])
            if claim["status"]["phase"] == "Bound":
                return self.host_path(self.cluster.get("pv", claim["spec"]["volumeName"])["spec"]["hostPath"])
        folder = Path(self.host, "volumes", pod["metadata"]["name"], volume["name"])
        group = pod["spec"]["securityContext"].get("fsGroup", 0)
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(0o2775)
        for name, content in self.files(volume, pod).items():
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
            os.chown(folder / name, 0, group)
            (folder / name).chmod(volume.get("secret", {}).get("defaultMode", 0o644))
        return folder

    def termination_log(self, pod: Object, container: Object) -> Path:
        file = Path(self.host, f"{pod['metadata']['name']}.{container['name']}.message")
        file.touch()
        return file

    def enter(self, pod: Object, container: Object, image: Path | None = None) -> list[Word]:
        """Returns the words that go before a command to run it as that container."""
        spec = pod["spec"]
        image = image or self.image
        rights = {**spec["securityContext"], **container.get("securityContext", {})}
        words: list[Word] = ["bwrap", "--bind", image, "/", "--proc", "/proc", "--dev", "/dev"]
        # As in a runtime's containers, anyone can write to /dev/shm.
        words += ["--perms", "1777", "--tmpfs", "/dev/shm"]
        words += ["--bind", self.termination_log(pod, container), "/dev/termination-log"]
        words += [] if spec.get("hostPID") else ["--unshare-pid", "--as-pid-1"]
        for mount in container["volumeMounts"]:
            [volume] = [volume for volume in spec["volumes"] if volume["name"] == mount["name"]]
            is_read_only = mount.get("readOnly") or volume.get("persistentVolumeClaim", {}).get("readOnly")
            # The image's /var/run is an absolute link, which bwrap would follow outside the image.
            path = mount["mountPath"].replace("/var/run/", "/run/")
            (image / path[1:]).mkdir(parents=True, exist_ok=True)
            words += ["--ro-bind" if is_read_only else "--bind", self.volume(volume, pod), path]
        words += ["--remount-ro", "/"] if rights.get("readOnlyRootFilesystem") else []

        api = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.cluster.port)}
        words += ["--clearenv"]
        for name, value in {**IMAGE_ENVIRONMENT, **api}.items():
            words += ["--setenv", name, value]

        kept = "".join(f",+{name.lower()}" for name in rights.get("capabilities", {}).get("add", []))
        user = [f"--reuid={rights.get('runAsUser', 0)}", f"--regid={rights.get('runAsGroup', 0)}"]
        user += [f"--groups={rights['fsGroup']}" if "fsGroup" in rights else "--clear-groups"]
        limits = [
            "--inh-caps=-all",
            "--bounding-set=+all" if rights.get("privileged") else f"--bounding-set=-all{kept}",
        ]
        # The container's variables are set last, so that they act on its own command and not on setpriv.
        variables = [f"{variable['name']}={variable_value(variable, pod)}" for variable in container.get("env", [])]
        return [*words, "--cap-add", "ALL", "setpriv", *user, *limits, "env", *variables]

    def command(self, pod: Object, container: Object) -> list[Word]:
        return [*self.enter(pod, container), *container["command"], *container.get("args", [])]

    def initialise(self, pod: Object) -> None:
        """Runs the pod's init containers, and reports how each has ended."""
        statuses = []
        for container in pod["spec"].get("initContainers", []):
            run(*self.command(pod, container))
            ending = {"exitCode": 0, "message": self.termination_log(pod, container).read_text()}
            statuses.append({"name": container["name"], "ready": True, "state": {"terminated": ending}})
        self.cluster.report_status(pod, {"initContainerStatuses": statuses})

    def start(self, pod: Object) -> Container:
        self.initialise(pod)
        [container] = pod["spec"]["containers"]
        return Container(self.stack, self.command(pod, container), self.host / "log")

    def exec(self, pod: Object, *words: Word) -> str:
        return run(*self.enter(pod, pod["spec"]["containers"][0]), *words)

    def log(self) -> str:
        return (self.host / "log").read_text()
