"""Tests the tarball and the Debian packages, installed on a new machine as docs/guides/install.md says."""

import json
import re
import unittest
from contextlib import ExitStack

from common import CHECKOUT, TENANT_UID, billed, certify, eventually, get, install_driver
from cuda_driver import install_cuda, launches
from machine import Machine

JOBS = """tenant,start,end,gpus,model
speech,2026-03-02T10:00:00Z,2026-03-02T13:00:00Z,2,NVIDIA H100
search,2026-03-05T10:00:00Z,2026-03-05T10:30:00Z,1,NVIDIA A100
"""
UNITS = ("gpuledger", "gpuledger-exporter")


class Installed(unittest.TestCase):
    """Each subclass has one machine for all its tests."""

    install: str
    prefix: str
    machine: Machine

    @classmethod
    def setUpClass(cls) -> None:
        cls.machine = Machine(cls.enterClassContext(ExitStack()))
        cls.machine.shell(cls.install)

    def test_demo_and_an_import_run_for_an_ordinary_user_without_the_checkout(self) -> None:
        self.machine.run("test", "!", "-e", CHECKOUT / "Cargo.toml")
        self.machine.run("useradd", "--create-home", "analyst")
        gpuledger = ["runuser", "-u", "analyst", "--", "gpuledger"]
        demo = billed(self.machine.run(*gpuledger, "demo", "--format", "json"))
        self.assertGreater(float(demo["vision"]), 0)

        config = f"--config={self.prefix}/share/gpuledger/examples/config.toml"
        self.machine.run(*gpuledger, "import", "-", config, text=JOBS)
        report = self.machine.run(*gpuledger, "report", "--month=2026-03", "--format=json", config)
        # 6 hours at 2.50, and half an hour at 1.00.
        self.assertEqual(billed(report), {"speech": "15.00", "search": "0.50"})

    def test_duckdb_is_looked_for_only_in_the_installation(self) -> None:
        output = self.machine.attempt("env", "LD_DEBUG=libs", "gpuledger", "--version").stderr
        paths = set(re.findall(r"search path=(\S+)\s+\(RUNPATH", output))
        self.assertTrue(paths, output)
        for folder in ":".join(paths).split(":"):
            self.assertTrue(folder.startswith(f"{self.prefix}/bin/../lib/gpuledger"), folder)

    def test_the_example_configurations_are_valid(self) -> None:
        folder = self.machine.root / "root/examples"
        for name in UNITS:
            self.machine.run("cp", "-rT", f"{self.prefix}/share/{name}/examples", "/root/examples")
            certify(folder, "localhost")
            flags = ["--config=/root/examples/config.toml", "--web-config-file=/root/examples/web.yaml"]
            output = self.machine.run("gpuledger", "check-config", *flags)
            self.assertIn("tenants: 2, rates: 2", output)
            self.assertIn("TLS: on", output)

            usage = self.machine.run(name, *(["serve"] if name == "gpuledger" else []), "--help")
            for key, value in re.findall(r"^#(\w+)=(\S+)", (folder / "default").read_text(), re.MULTILINE):
                self.assertIn(f"{value} <" if key == "ARGS" else f"[env: {key}", usage)

    def test_bash_completes_a_command_of_each_program(self) -> None:
        for name, start, whole in (("gpuledger", "rep", "report"), ("gpuledger-exporter", "doc", "doctor")):
            output = self.machine.shell(f"""
                set +eu; source {self.prefix}/share/bash-completion/completions/{name}
                COMP_WORDS=({name} {start}) COMP_CWORD=1
                $(complete -p {name} | sed 's/.*-F //; s/ .*//') {name} {start} {name}; echo "${{COMPREPLY[@]}}"
            """)
            self.assertEqual(output.split(), [whole])
            self.machine.shell(f"grep -q {whole} {self.prefix}/share/zsh/*/_{name}")
            self.machine.shell(f"grep -q {whole} {self.prefix}/share/fish/vendor_completions.d/{name}.fish")

    def test_the_dashboards_and_slurms_scripts_are_there(self) -> None:
        share = self.machine.root / self.prefix[1:] / "share"
        shipped = {file.name: file.read_bytes() for file in share.glob("gpuledger/dashboards/grafana/*")}
        self.assertEqual(shipped, {file.name: file.read_bytes() for file in CHECKOUT.glob("dashboards/grafana/*")})
        self.assertIn("fleet.json", shipped)
        self.machine.run("test", "-x", f"{self.prefix}/share/gpuledger-exporter/slurm/prolog.sh")
        self.machine.run("test", "-x", f"{self.prefix}/share/gpuledger-exporter/slurm/grant-hold.sh")
        self.machine.run("test", "-r", f"{self.prefix}/share/gpuledger-exporter/slurm/job_submit.lua")

    def test_the_exporter_has_the_shim_inside_it(self) -> None:
        install_cuda(self.machine.root, "opt/driver")
        variables = ["LD_LIBRARY_PATH=/opt/driver", "GPULEDGER_CUDA_STAND_IN=/cuda"]
        launcher = ["gpuledger-exporter", "run", "--shim", "--"]
        trainer = ["env", "LD_DEBUG=libs", "trainer", "-s", "1", "-k", "20"]
        outcome = self.machine.attempt("env", *variables, *launcher, *trainer)
        self.assertRegex(outcome.stderr, r"calling init: /tmp/gpuledger-shim-0/\w+/libcuda\.so\.1")
        self.assertEqual((outcome.stdout, launches(self.machine.root)), ("20\n", 20))

    def test_the_hardware_check_runs_the_doctor_and_leaves_an_archive_where_there_is_no_python(self) -> None:
        install_driver(self.machine.root, 1)
        outcome = self.machine.attempt("env", "GPULEDGER_STAND_IN=/node.json", "gpuledger-hardware-check", "--out=/srv")
        self.assertRegex(outcome.stdout, r"The archive is /srv/gpuledger-hardware-check-\w+\.tar\.gz", outcome.stderr)
        summary = self.machine.shell("tar -xzOf /srv/gpuledger-hardware-check-*.tar.gz")
        self.assertIn("GPU 0: NVIDIA H100 80GB HBM3, GPU-...\n", summary)
        self.assertIn("Missing: Python 3.8", summary)

    def test_systemd_finds_the_units_sound_and_hardened(self) -> None:
        # The limits are in tenths, on a scale on which a service with no hardening has 9.6.
        for unit, exposure in zip(UNITS, (20, 40), strict=True):
            verdict = self.machine.attempt("systemd-analyze", "verify", f"{unit}.service")
            self.assertEqual((verdict.returncode, verdict.stderr), (0, ""))
            self.machine.run("systemd-analyze", "security", f"--threshold={exposure}", f"{unit}.service")

    def test_the_services_meter_a_process_and_bill_it(self) -> None:
        machine = self.machine
        self.addCleanup(machine.run, "systemctl", "stop", *UNITS)
        machine.run("useradd", "--uid", str(TENANT_UID), "trainer")
        machine.run("systemd-run", "--unit=train", "--uid=trainer", "--service-type=exec", "sleep", "infinity")
        install_driver(machine.root, machine.main_pid("train"))
        machine.shell(f"""
            install -D -m 644 {self.prefix}/share/gpuledger/examples/config.toml /etc/gpuledger/config.toml
            printf '[meter]\\nflush = "1s"\\n' >>/etc/gpuledger/config.toml
            (umask 077 && gpuledger token create --role node >/etc/gpuledger/node.token)
            echo 'ARGS=--listen :9410' >>/etc/default/gpuledger
            printf '%s\\n' GPULEDGER_AGGREGATOR=http://127.0.0.2:9410 GPULEDGER_TOKEN_FILE=/etc/gpuledger/node.token \
                GPULEDGER_STAND_IN=/node.json >>/etc/default/gpuledger-exporter
            systemctl enable --now gpuledger gpuledger-exporter
        """)
        try:
            self.use_the_services()
        except AssertionError as error:
            raise AssertionError("\n".join(map(machine.log, UNITS))) from error

    def use_the_services(self) -> None:
        machine = self.machine
        eventually("the aggregator", lambda: get("http://127.0.0.2:9410/health")[0] == 200)
        eventually("a bill", lambda: "vision" in billed(machine.run("gpuledger", "report", "--format=json")))
        self.assertEqual(get("http://127.0.0.2:9410/metrics")[0], 401)
        self.assertIn("vision", machine.run("gpuledger", "query", "SELECT tenant FROM daily_usage"))
        self.assertEqual(json.loads(machine.run("gpuledger-exporter", "control", "--json"))["problems"], [])

        pids = [machine.main_pid(unit) for unit in UNITS]
        machine.run("systemctl", "reload", *UNITS)
        eventually("the reloads", lambda: all("reloaded /etc/gpuledger" in machine.log(unit) for unit in UNITS))
        self.assertEqual([machine.main_pid(unit) for unit in UNITS], pids)
        self.assertEqual(machine.run("stat", "--format=%U", f"/proc/{pids[0]}"), "gpuledger\n")

        # A container has these folders mounted, so they must be the same ones afterwards.
        folders = ["stat", "--format=%i", "/run/gpuledger", "/var/lib/gpuledger-exporter/launch"]
        before = machine.run(*folders)
        # A node without MPS can drop the capabilities in this way.
        drop_in = machine.root / "etc/systemd/system/gpuledger-exporter.service.d/override.conf"
        drop_in.parent.mkdir()
        drop_in.write_text("[Service]\nCapabilityBoundingSet=\n")
        machine.shell("systemctl daemon-reload && systemctl restart gpuledger-exporter")
        eventually("the exporter", lambda: "gpuledger_progress_socket_up 1" in get("http://127.0.0.1:9400/metrics")[1])
        self.assertEqual(machine.run(*folders), before)
        # With no flag it does not listen on the machine's other addresses.
        self.assertNotEqual(get("http://127.0.0.2:9400/metrics")[0], 200)
        launch = ["runuser", "-u", "trainer", "--", "gpuledger-exporter", "run", "printenv", "GPULEDGER_LAUNCHED"]
        launched = machine.attempt(*launch)
        self.assertEqual((launched.stdout, launched.stderr), ("1\n", ""))

        machine.run("systemctl", "stop", *reversed(UNITS))
        self.assertEqual([machine.state(unit) for unit in UNITS], ["inactive"] * 2)
        log = machine.log("gpuledger-exporter")
        self.assertNotIn("os error", log)
        self.assertEqual(log.count("nothing waits in the spool"), 2)
        self.assertEqual(log.count("No tenant is capped"), 2)
        machine.run("gpuledger", "verify")


class Tarball(Installed):
    """Runs the tests on an installation from the tarball."""

    prefix = "/usr/local"
    install = """
        cd /packages && sha256sum --check SHA256SUMS
        tar -xzf gpuledger-*-linux-*.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir
        systemd-sysusers && systemctl daemon-reload
    """


class Debian(Installed):
    """Runs the tests on an installation from the Debian packages."""

    prefix = "/usr"
    install = (
        "apt-get install --yes --no-install-recommends /packages/*.deb && dpkg --verify gpuledger gpuledger-exporter"
    )


class PackageLifecycle(unittest.TestCase):
    """These tests install, upgrade and purge the Debian packages, each on a new machine."""

    def test_the_exporter_installs_alone_and_without_duckdb(self) -> None:
        machine = Machine(self.enterContext(ExitStack()))
        machine.shell("dpkg --install /packages/gpuledger-exporter_*.deb")
        self.assertNotIn("duckdb", machine.run("dpkg", "--listfiles", "gpuledger-exporter"))
        self.assertIn("vision", machine.shell("gpuledger-exporter run echo vision"))

    def test_a_service_waits_to_be_enabled_is_restarted_by_an_upgrade_and_leaves_its_ledger(self) -> None:
        machine = Machine(self.enterContext(ExitStack()))
        install = "dpkg --install /packages/gpuledger_*.deb"
        machine.shell(install)
        self.assertEqual(machine.state("gpuledger"), "inactive")
        machine.shell("echo 'ARGS=--listen 127.0.0.1:9411' >>/etc/default/gpuledger; systemctl enable --now gpuledger")
        eventually("the aggregator", lambda: get("http://127.0.0.1:9411/health")[0] == 200)
        machine.run("gpuledger", "import", "-", text=JOBS)
        # There is no token, so the service must be able to tell from within its sandbox that this is root.
        self.assertIn("speech", billed(get("http://127.0.0.1:9411/api/v1/statements/2026-03")[1]))

        before = machine.main_pid("gpuledger")
        machine.shell(install)
        self.assertNotEqual(machine.main_pid("gpuledger"), before)
        eventually("the new aggregator", lambda: get("http://127.0.0.1:9411/health")[0] == 200)

        self.assertIn("/var/lib/gpuledger is kept", machine.run("dpkg", "--purge", "gpuledger"))
        self.assertEqual(machine.state("gpuledger"), "inactive")
        self.assertEqual(machine.run("find", "/etc", "/usr", "-name", "*gpuledger*"), "")
        machine.shell(install)
        self.assertIn("speech", billed(machine.run("gpuledger", "report", "--month=2026-03", "--format=json")))


# Only its subclasses have something installed.
del Installed
