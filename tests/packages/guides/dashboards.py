"""Follows the guide to dashboards and alerts, with a real Prometheus and Alertmanager."""

import json
import re

from common import eventually

from guides.computer import Computer, expect

PROMETHEUS = "http://127.0.0.1:9090"
ALERTMANAGER = "http://127.0.0.1:9093"


def dashboards_and_alerts(computer: Computer) -> None:
    """The services must be running, from the tarball."""
    (computer.root / "etc/alertmanager.yaml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    flags = ["--config.file=/etc/alertmanager.yaml", "--web.listen-address=127.0.0.1:9093", "--cluster.listen-address="]
    computer.start_service("alertmanager", "prometheus-alertmanager", *flags)

    reader = computer.read("dashboards-and-alerts.md", DASHBOARDS="/usr/local/share/gpuledger/dashboards")
    reader.run("What you need", "1.")
    output = reader.run("2.")
    up = dict(re.findall(r'job="([\w-]+)"\} => (\d)', output))
    expect.assertEqual(up, {"gpuledger": "1", "gpuledger-exporter": "1"})

    reader.run("3.")
    provisioning = computer.root / "etc/grafana/provisioning"
    [folder] = re.findall(r"path: (/\S+)", (provisioning / "dashboards/gpuledger.yaml").read_text())
    promised = re.findall(r"^\| `(\w+\.json)`", reader.page.read_text(), re.MULTILINE)
    expect.assertCountEqual(computer.run("ls", folder).split(), promised)
    expect.assertIn(f"url: {PROMETHEUS}", (provisioning / "datasources/gpuledger.yaml").read_text())

    computer.wait_for_page(f"{ALERTMANAGER}/-/ready")
    expect.assertIn("on-call", reader.run("4."))
    expect.assertTrue(json.loads(computer.get(f"{ALERTMANAGER}/api/v2/alerts")))


def dashboards_on_the_demo(computer: Computer) -> None:
    computer.open_install_guide().run("1.")
    reader = computer.read("dashboards-and-alerts.md")
    reader.run("What you need", "Trying the dashboards on the demo")

    def gpus_by_node() -> list[int]:
        page = computer.get(f"{PROMETHEUS}/api/v1/query?query=count(gpuledger_device_up)by(instance)")
        return [int(series["value"][1]) for series in json.loads(page)["data"]["result"]] if page else []

    counts = eventually(
        "Prometheus to scrape the demo", gpus_by_node, (reader.folder / "demo.log").read_text, limit_s=600
    )
    expect.assertEqual((len(counts), sum(counts)), (4, 12))
