"""Tests what the chart renders, and what a real API server and its controllers make of that."""

import base64
import copy
import json
import re
import unittest
from contextlib import ExitStack

from cluster import NAMESPACE, Cluster, Object
from common import (
    CHART,
    CHECKOUT,
    EXAMPLES,
    TENANT_NAMESPACE,
    VERSION,
    WORKBOOK,
    Outcome,
    attempt,
    eventually,
    run,
    succeeded,
)

EXPORTER = f"--as=system:serviceaccount:{NAMESPACE}:gpuledger-exporter"
TENANTS = f"--set=tenants.namespaces={{{TENANT_NAMESPACE}}}"
EXAMPLE = f"--values={EXAMPLES}/values.yaml"


def kinds(*values: str) -> set[str]:
    return set(re.findall(r"^kind: (\w+)", run("helm", "template", CHART, *values), re.MULTILINE))


class Rendered(unittest.TestCase):
    """These tests only render the chart, and need no cluster."""

    def test_it_passes_helm_lint(self) -> None:
        for chart in (CHART, CHECKOUT / "deploy/helm/gpuledger"):
            run("helm", "lint", "--strict", chart)
            run("helm", "lint", "--strict", chart, EXAMPLE, "--set=prometheus.operator=true")

    def test_it_has_the_programs_version(self) -> None:
        versions = re.findall(r"^(?:version|appVersion): (.*)", run("helm", "show", "chart", CHART), re.MULTILINE)
        self.assertEqual(versions, [VERSION] * 2)

    def test_bad_values_are_named(self) -> None:
        for value, cause in [
            ("exporter.migg=true", "migg"),
            ("tenants.namespaces={Vision}", "/tenants/namespaces"),
            ("tenants.claims={vision/data}", "/tenants/claims"),
            ("tenants.hostPath=/", "/tenants/hostPath"),
            ("prometheus.operator=maybe", "/prometheus/operator"),
            ("exporter.driverRoots={run/nvidia}", "/exporter/driverRoots"),
            ("exporter.driverRoots={/opt/a:b}", "/exporter/driverRoots"),
            ("exporter.tokenHostPath=/etc/gpuledger", "is for the aggregator at exporter.aggregatorUrl"),
            ("aggregator.enabled=false,exporter.aggregatorUrl=https://ledger.example.com", "exporter.tokenHostPath"),
            ("exporter.aggregatorUrl=https://ledger.example.com", "needs aggregator.enabled=false"),
            ("roster=tenant", "needs a line such as roster ="),
            ("config=roster = 'teams.csv'", "pass it with --set-file roster=teams.csv"),
            ("config=roster = 'hr/teams.csv',roster=tenant", "must be beside the configuration"),
            ("shim.enabled=true", "listed in tenants.namespaces"),
            ("shim.enabled=true,tenants.namespaces={a}", "needs an API server with MutatingAdmissionPolicy"),
            ("shim.enabled=true,tenants.namespaces={a},openshift=true", "not for OpenShift"),
        ]:
            with self.subTest(value):
                outcome = attempt("helm", "template", CHART, "--set", value)
                self.assertNotEqual(outcome.returncode, 0)
                self.assertIn(cause, outcome.stderr)

    def test_the_roster_gets_the_name_that_the_configuration_gives_it(self) -> None:
        for config in [
            "# roster = 'old.csv'\nroster = 'a.csv'\n[[receiver]]\nsecret_file = '/b'",
            'roster = { sheet = "Teams", file = "./a.csv" }',
            "[roster]\n# file = 'old.csv'\nfile = 'a.csv'",
            "currency = 'EUR'\n[roster]\nencoding = 'latin1'\nfile = '/etc/gpuledger/a.csv'",
        ]:
            with self.subTest(config):
                rendered = run("helm", "template", CHART, f"--set-literal=config={config}", "--set=roster=team")
                self.assertIn('binaryData:\n  "a.csv": "dGVhbQ=="\n', rendered)
        self.assertNotIn("binaryData", run("helm", "template", CHART, "--set=config=roster = '/mnt/hr/a.csv'"))

    def test_only_the_aggregator_gets_the_secret_for_signing_in(self) -> None:
        documents = run("helm", "template", CHART, "--set=aggregator.oidcSecret=sso-client").split("\n---\n")
        [aggregator] = [document for document in documents if "sso-client" in document]
        self.assertIn("kind: StatefulSet", aggregator)
        self.assertIn("mountPath: /etc/gpuledger-oidc", aggregator)
        self.assertNotIn("gpuledger-oidc", run("helm", "template", CHART))

    def test_only_the_aggregator_gets_the_mail_password_and_no_policy_keeps_it_from_the_server(self) -> None:
        text = run("helm", "template", CHART, "--set=aggregator.mailSecret=smtp")
        [holder] = [document for document in text.split("\n---\n") if '"smtp"' in document]
        self.assertRegex(holder, r"(?s)kind: StatefulSet.*name: mail, mountPath: /etc/gpuledger-mail.*name: mail\n")
        self.assertNotIn("Egress", text)

    def test_parts_are_left_out_where_they_are_not_wanted(self) -> None:
        self.assertNotIn("ServiceMonitor", kinds())
        alone = {"ConfigMap", "Secret", "Service", "ServiceAccount", "StatefulSet"}
        self.assertEqual(kinds("--set=exporter.enabled=false"), alone)
        remote = "aggregator.enabled=false,existingSecret=own,exporter.aggregatorUrl=https://ledger.example.com"
        self.assertFalse(kinds("--set", remote) & {"StatefulSet", "Secret"})
        self.assertNotIn("gpu.present", run("helm", "template", CHART, "--set=exporter.affinity=null"))
        self.assertIn("--aggregator=https://ledger.example.com", run("helm", "template", CHART, "--set", remote))


class Accepted(unittest.TestCase):
    """These tests share one cluster, on which the chart is installed."""

    cluster: Cluster

    @classmethod
    def setUpClass(cls) -> None:
        cls.cluster = Cluster(cls.enterClassContext(ExitStack()))
        for name, level in ((TENANT_NAMESPACE, "baseline"), ("batch", "baseline"), ("strict", "restricted")):
            cls.cluster.add_namespace(name, level)
        cls.cluster.install(TENANTS)

    def admit(self, pod: Object, namespace: str = TENANT_NAMESPACE) -> Outcome:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod["spec"]}
        words = ["create", "--dry-run=server", f"--namespace={namespace}", "--filename=-"]
        return self.cluster.attempt(*words, text=json.dumps(pod))

    def test_every_field_is_known_to_the_api_server(self) -> None:
        claims = ["--set=tenants.claims={batch/gpuledger-node-x-default-x-lab}"]
        for values in ([], claims, *([f"--values={path}"] for path in EXAMPLES.glob("values*.yaml"))):
            text = run("helm", "template", "gpuledger", CHART, f"--namespace={NAMESPACE}", *values)
            words = ["apply", "--server-side", "--field-manager=helm", "--dry-run=server", "--validate=strict"]
            outcome = self.cluster.attempt(*words, "--filename=-", text=text)
            self.assertEqual((outcome.returncode, outcome.stderr), (0, ""))

    def test_the_exporter_has_limits_and_its_own_network(self) -> None:
        spec = self.cluster.pod("exporter")["spec"]
        self.assertNotIn("hostNetwork", spec)
        for container in spec["initContainers"] + spec["containers"]:
            self.assertTrue(container["securityContext"]["readOnlyRootFilesystem"])
            self.assertIn("memory", container["resources"]["limits"])

    def test_the_aggregator_meets_the_restricted_standard_and_has_its_volume(self) -> None:
        self.cluster.kubectl("create", "serviceaccount", "gpuledger", "--namespace=strict")
        succeeded(self.admit(self.cluster.pod("aggregator"), "strict"))
        self.assertEqual(self.cluster.get("pvc", "ledger-gpuledger-0")["spec"]["accessModes"], ["ReadWriteOnce"])

    def test_a_tenant_under_baseline_gets_the_nodes_folder_but_only_to_read(self) -> None:
        cluster = self.cluster
        pod = cluster.read(f"--filename={EXAMPLES}/tenant-pod.yaml")
        claim = ("pvc", "gpuledger-node")
        eventually("the claim", lambda: cluster.get(*claim, namespace=TENANT_NAMESPACE)["status"]["phase"] == "Bound")

        def with_volume(**source: Object) -> Outcome:
            changed = copy.deepcopy(pod)
            changed["spec"]["volumes"] = [{"name": "gpuledger", **source}]
            return self.admit(changed)

        writable = {"claimName": "gpuledger-node"}
        refusal = eventually("the policy", lambda: with_volume(persistentVolumeClaim=writable).stderr)
        self.assertIn("needs readOnly: true", refusal)
        self.assertIn("violates PodSecurity", with_volume(hostPath={"path": "/var/lib/gpuledger-node"}).stderr)
        succeeded(self.admit(pod))
        succeeded(with_volume(persistentVolumeClaim={"claimName": "data"}))
        succeeded(with_volume(emptyDir={}))

    def test_only_prometheuss_namespace_may_connect_to_the_exporters(self) -> None:
        policy = self.cluster.get("networkpolicy", "gpuledger-exporter")["spec"]
        pod = self.cluster.pod("exporter")
        self.assertLessEqual(policy["podSelector"]["matchLabels"].items(), pod["metadata"]["labels"].items())
        monitoring = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
        self.assertEqual([rule["from"] for rule in policy["ingress"]], [[monitoring]])

    def test_its_role_is_the_one_whose_verbs_are_shown_to_be_needed(self) -> None:
        documents = (CHECKOUT / "deploy/kubernetes/rbac.yaml").read_text().split("\n---\n")
        [role] = [document for document in documents if "\nkind: ClusterRole\n" in document]
        rules = self.cluster.read("--filename=-", text=role)["rules"]
        self.assertEqual(self.cluster.get("clusterrole", "gpuledger-exporter")["rules"], rules)

    def test_it_may_evict_only_where_that_is_asked_for(self) -> None:
        def may_evict(namespace: str) -> bool:
            words = ["auth", "can-i", "create", "pods", "--subresource=eviction", EXPORTER, f"--namespace={namespace}"]
            return self.cluster.attempt(*words).stdout == "yes\n"

        self.assertFalse(may_evict("batch"))
        self.addCleanup(self.cluster.install, TENANTS)
        self.cluster.install(TENANTS, "--set=exporter.restartNamespaces={batch}")
        eventually("the binding", lambda: may_evict("batch"))
        self.assertFalse(may_evict(TENANT_NAMESPACE))

    def test_an_upgrade_keeps_the_secrets_and_makes_one_that_was_removed_anew(self) -> None:
        before = self.cluster.secret("gpuledger")
        self.cluster.install(TENANTS)
        self.assertEqual(self.cluster.secret("gpuledger"), before)
        removal = '--patch={"data": {"exporter-password": null}}'
        self.cluster.kubectl("patch", f"--namespace={NAMESPACE}", "secret", "gpuledger", removal)
        self.cluster.install(TENANTS)
        changed = {key for key, value in self.cluster.secret("gpuledger").items() if value != before[key]}
        self.assertEqual(changed, {"exporter-password", "exporter-web.yaml"})

    def test_a_workbook_arrives_whole_and_only_a_change_to_it_restarts_the_pods(self) -> None:
        cluster = self.cluster

        def installed() -> tuple[bytes, list[Object]]:
            owners = [cluster.get("statefulset", "gpuledger"), cluster.get("daemonset", "gpuledger-exporter")]
            content = base64.b64decode(cluster.get("configmap", "gpuledger")["binaryData"]["teams.xlsx"])
            return content, [owner["spec"]["template"] for owner in owners]

        def upgrade(*values: str) -> None:
            release = ["upgrade", "--reset-then-reuse-values", f"--namespace={NAMESPACE}", "gpuledger", str(CHART)]
            run("env", f"HELM_CACHE_HOME={cluster.folder}/cache", "helm", cluster.kubeconfig, *release, *values)

        self.addCleanup(cluster.install, TENANTS)
        cluster.install(TENANTS, "--set=config=roster = 'teams.xlsx'", f"--set-file=roster={WORKBOOK}")
        content, templates = installed()
        self.assertEqual(content, WORKBOOK.read_bytes())
        for _ in range(2):
            upgrade()
            self.assertEqual(installed(), (content, templates))

        changed = cluster.folder / "changed.csv"
        changed.write_text("tenant\nvision\n", encoding="utf-16")
        upgrade(f"--set-file=roster={changed}")
        content, new_templates = installed()
        self.assertEqual(content, changed.read_bytes())
        for before, after in zip(templates, new_templates, strict=True):
            self.assertNotEqual(before, after)

    def test_the_rules_reach_the_cluster_whole(self) -> None:
        rules = json.dumps(self.cluster.get("prometheusrule", "gpuledger")["spec"])
        source = (CHECKOUT / "dashboards/prometheus/rules.yaml").read_text()
        count = len(re.findall(r"^ +- (?:alert|record):", source, re.MULTILINE))
        (self.cluster.folder / "rules.json").write_text(rules)
        self.assertIn(f" {count} rules found", run("promtool", "check", "rules", self.cluster.folder / "rules.json"))
