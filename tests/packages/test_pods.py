"""Runs the chart's pods, with the real programs on the stand-in driver."""

import copy
import json
import os
import re
import signal
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from cluster import NAMESPACE, Cluster, Object
from common import (
    EXAMPLES,
    TENANT_NAMESPACE,
    TENANT_UID,
    VERSION,
    WORKBOOK,
    attempt,
    basic,
    billed,
    certify,
    debian,
    eventually,
    get,
    install_driver,
    run,
    scratch,
)
from runtime import Container, Node

# This tenant keeps running. On each SIGUSR1 it reports a step and starts a command through the launcher.
TENANT = r"""
use Socket;
$| = 1;
socket(my $progress, AF_UNIX, SOCK_DGRAM, 0) or die $!;
my $step = 0;
$SIG{USR1} = sub {
    send($progress, '{"work": ' . ++$step . '}', 0, pack_sockaddr_un("/run/gpuledger/progress.sock")) or die $!;
    system(@ARGV, "printenv", "GPULEDGER_LAUNCHED");
};
print "ready\n";
sleep 1 while 1;
"""


class Pods(unittest.TestCase):
    """Each test installs the chart on a new cluster, and runs its pods beside a tenant's."""

    def install(self, *values: str, tls: bool = False, config_text: str = "") -> None:
        stack = self.stack = self.enterContext(ExitStack())
        cluster = self.cluster = Cluster(stack)
        for name in (TENANT_NAMESPACE, "batch"):
            cluster.add_namespace(name, "baseline")
        for service in ("gpuledger", "gpuledger-exporter") if tls else ():
            folder = scratch(stack)
            certify(folder, f"{service}.{NAMESPACE}.svc")
            cluster.kubectl("create", "secret", "generic", f"{service}-tls", "-n", NAMESPACE, f"--from-file={folder}")
        config = cluster.folder / "config.toml"
        config.write_text((config_text or (EXAMPLES / "config.toml").read_text()) + '[meter]\nflush = "1s"\n')
        cluster.add_runtime_class()
        cluster.install(f"--set-file=config={config}", *values)

        self.node = Node(stack, cluster)
        self.aggregator = cluster.pod("aggregator")
        self.exporter = cluster.pod("exporter")
        cluster.bind(self.exporter, "gpu-1")

    def start(self, driver_folder: Path) -> None:
        """Starts the aggregator, then a tenant's pod, and then the exporter."""
        node = self.node
        self.running_aggregator = node.start(self.aggregator)
        self.start_tenant()
        install_driver(node.image, self.tenant_pid, driver_folder)
        self.running_exporter = node.start(self.exporter)

    def start_tenant(self) -> None:
        cluster = self.cluster
        cluster.kubectl("create", f"--namespace={TENANT_NAMESPACE}", f"--filename={EXAMPLES}/tenant-pod.yaml")
        cluster.kubectl("wait", "-n", TENANT_NAMESPACE, "--for=jsonpath={.status.phase}=Bound", "pvc/gpuledger-node")
        pod = self.tenant = cluster.get("pod", "train", namespace=TENANT_NAMESPACE)
        # Without a kubelet it has no pod's cgroup, and is known by its user.
        pod["spec"]["securityContext"]["runAsUser"] = TENANT_UID
        [container] = pod["spec"]["containers"]
        self.tenant_log = self.node.host / "tenant.log"
        words = [*self.node.enter(pod, container, debian(self.stack)), "perl", "-e", TENANT, *container["command"]]
        self.tenant_pid = Container(self.stack, words, self.tenant_log).pid
        self.wait("the tenant", lambda: self.tenant_log.read_text() == "ready\n")

    def wait(self, what: str, poll: Callable[[], object]) -> None:
        eventually(what, poll, lambda: self.node.log() + self.tenant_log.read_text())

    def scrape(self, monitor: str, path: str = "metrics", anonymous: bool = False) -> tuple[int, str]:
        """Scrapes with the settings that the ServiceMonitor gives Prometheus."""

        def value(reference: Object) -> str:
            return self.cluster.secret(reference["name"])[reference["key"]]

        spec = self.cluster.get("servicemonitor", monitor)["spec"]
        selector = ",".join(map("=".join, spec["selector"]["matchLabels"].items()))
        [service] = self.cluster.get("services", f"--selector={selector}")["items"]
        [endpoint] = spec["endpoints"]
        [port] = [exposed["port"] for exposed in service["spec"]["ports"] if exposed["name"] == endpoint["port"]]
        if pair := endpoint.get("basicAuth"):
            authorization = basic(value(pair["username"]), value(pair["password"]))
        else:
            authorization = "Bearer " + value(endpoint["authorization"]["credentials"])
        ca = value(endpoint["tlsConfig"]["ca"]["secret"]) if "tlsConfig" in endpoint else None
        url = f"{endpoint.get('scheme', 'http')}://127.0.0.1:{port}/{path}"
        return get(url, "" if anonymous else authorization, ca)

    def check_billing_and_access(self) -> None:
        self.wait("the aggregator", lambda: self.scrape("gpuledger")[0] == 200)
        self.wait("the exporter", lambda: 'tenant="vision"' in self.scrape("gpuledger-exporter")[1])
        self.wait("a bill", lambda: "vision" in self.report())
        self.assertEqual(self.scrape("gpuledger", anonymous=True)[0], 401)
        for path in ("metrics", "findings", "health"):
            self.assertEqual(self.scrape("gpuledger-exporter", path, anonymous=True)[0], 401)

    def report(self) -> dict[str, str]:
        return billed(self.node.exec(self.aggregator, "gpuledger", "report", "--format=json"))

    def check_tenant_is_heard(self, times: int) -> None:
        self.wait("the socket", lambda: "gpuledger_progress_socket_up 1" in self.scrape("gpuledger-exporter")[1])
        os.kill(self.tenant_pid, signal.SIGUSR1)
        # The launcher would say so if no exporter had answered.
        self.wait("the launch", lambda: self.tenant_log.read_text() == "ready\n" + "1\n" * times)
        taken = re.compile(r'^gpuledger_progress_messages_total\{.*outcome="taken".*\} 1', re.MULTILINE)
        self.wait("the report", lambda: taken.search(self.scrape("gpuledger-exporter")[1]))

    def test_by_default_a_tenant_is_billed_and_heard_across_restarts_and_cannot_read_the_endpoints(self) -> None:
        self.install(f"--set=tenants.namespaces={{{TENANT_NAMESPACE}}}")
        node = self.node
        # The ledger has the shared token that an earlier chart left, and the token of another cluster.
        create = ["gpuledger", "token", "create", "--role=node"]
        shared, other = (node.exec(self.aggregator, *create, f"--name={name}") for name in ("chart-node", "west"))
        self.start(node.host / "run/nvidia/driver/usr/lib/x86_64-linux-gnu")
        self.check_billing_and_access()
        api = re.compile(r'^gpuledger_source_up\{source="pods"\} 1', re.MULTILINE)
        self.wait("the API server", lambda: api.search(self.scrape("gpuledger-exporter")[1]))
        self.check_tenant_is_heard(1)

        for running in (self.running_exporter, self.running_aggregator):
            self.assertEqual(running.end(signal.SIGTERM), 0)
        node.start(self.aggregator)
        killed = node.start(self.exporter)
        self.check_tenant_is_heard(2)
        killed.end(signal.SIGKILL)
        node.start(self.exporter)
        self.check_tenant_is_heard(3)
        self.check_billing_and_access()
        # A node's token is known, and may not read.
        answers = [get("http://127.0.0.1:9410/metrics", f"Bearer {token.strip()}")[0] for token in (shared, other)]
        self.assertEqual(answers, [401, 403])
        self.assertNotIn("node-token", self.cluster.secret("gpuledger"))
        self.check_token_delivers_as_no_other_node()
        self.assertIn("vision", node.exec(self.aggregator, "gpuledger", "query", "SELECT tenant FROM daily_usage"))

        seen = node.exec(self.tenant, "ls", "/run/gpuledger").split()
        expected = ["bin", "launch", "progress.sock", "shim-bootstrap.so"]
        self.assertEqual([name for name in seen if not name.startswith("lib-")], expected)
        self.check_launcher_needs_nothing_of_the_image()

    def check_token_delivers_as_no_other_node(self) -> None:
        [container] = self.exporter["spec"]["containers"]
        log = self.node.host / "other.log"
        delivery = [word for word in container["args"] if word.startswith(("--aggregator=", "--token-file="))]
        other = ["--node=gpu-2", "--state-dir=/dev/shm/state", "--address=127.0.0.1:0", *delivery]
        with ExitStack() as stack:
            Container(stack, [*self.node.enter(self.exporter, container), "gpuledger-exporter", *other], log)
            eventually("the refusal", lambda: re.search("403.*node gpu-1", log.read_text()), log.read_text)
        nodes = json.loads(self.node.exec(self.aggregator, "gpuledger", "nodes", "--format=json"))
        self.assertEqual([line["node"] for line in nodes], ["gpu-1"])

    def check_launcher_needs_nothing_of_the_image(self) -> None:
        folder = self.node.host / "var/lib/gpuledger-node"
        launcher = self.tenant["spec"]["containers"][0]["command"]
        # The image has one file, in the place of a C library.
        wrong = ["--ro-bind", "/dev/null", "/lib/libc.so.6", "--setenv", "LD_LIBRARY_PATH", "/lib"]
        output = run("bwrap", "--ro-bind", folder, "/run/gpuledger", *wrong, *launcher, launcher[0], "--version")
        self.assertEqual(output, f"gpuledger-exporter {VERSION}\n")

    def reads_tenants_environment(self, without: str = "") -> bool:
        container = copy.deepcopy(self.exporter["spec"]["containers"][0])
        capabilities = container["securityContext"]["capabilities"]
        capabilities["add"] = set(capabilities["add"]) - {without}
        words = [*self.node.enter(self.exporter, container), "cat", f"/proc/{self.tenant_pid}/environ"]
        return "PATH=" in attempt(*words).stdout

    def test_with_the_toolkit_the_example_values_give_tls_and_the_rights_that_mps_needs(self) -> None:
        files = f"--values={EXAMPLES}/values.yaml,{EXAMPLES}/values-toolkit.yaml"
        # Only the workbook says who the tenant is.
        config = 'roster = { file = "teams.xlsx", sheet = "Teams" }\n[[rate]]\nper_gpu_hour = 1\n'
        self.install(files, f"--set-file=roster={WORKBOOK}", tls=True, config_text=config)
        # NVIDIA's runtime puts the driver in the container.
        self.start(self.node.image / "usr/lib")
        self.check_billing_and_access()
        self.check_tenant_is_heard(1)
        for port in (9400, 9410):
            self.assertNotIn(get(f"http://127.0.0.1:{port}/health")[0], (200, 401))
        self.assertTrue(self.reads_tenants_environment())
        for capability in ("DAC_OVERRIDE", "SYS_PTRACE"):
            self.assertFalse(self.reads_tenants_environment(without=capability))
