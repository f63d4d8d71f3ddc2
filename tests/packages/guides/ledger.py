"""Follows the guides to closing a month and to backups, while both services are running."""

import csv
import json
import sys
from decimal import Decimal
from pathlib import Path

from common import billed

from guides.computer import HOST_NAME, Computer, expect, last_month


def start_services(computer: Computer) -> None:
    computer.open_install_guide().run("1.", "2.", "3.", "4.")
    # The guide takes last month from the machine's clock, so the ledger's months must be those of UTC too.
    computer.run("sed", "--in-place", "/^timezone/d", "/etc/gpuledger/config.toml")
    computer.run("systemctl", "restart", "gpuledger")
    computer.deliver_often()
    computer.wait_for_first_batch()


def close_a_month(computer: Computer) -> None:
    start_services(computer)
    month = f"{last_month():%Y-%m}"
    # At 2.50 for a GPU-hour, these jobs cost 200.00, 50.00 and 10.00.
    jobs = f"""tenant,workload,start,end,gpus,model
        vision,vision/tune-0,{month}-03 08:00,{month}-03 18:00,8,H100
        vision,vision/train-0,{month}-05 08:00,{month}-05 18:00,2,H100
        speech,speech/asr-0,{month}-07 08:00,{month}-07 12:00,1,H100"""
    computer.run("gpuledger", "import", "-", text="".join(f"{line.strip()}\n" for line in jobs.splitlines()))

    def statement() -> dict[str, object]:
        return dict(computer.json("gpuledger", "report", f"--month={month}", "--format=json"))

    reader = computer.read("close-a-month.md")
    expect.assertRegex(reader.run("What you need", "1."), rf"{HOST_NAME} .*reporting")
    expect.assertRegex(reader.run("2.", "3.", "4."), r"vision .* 250\.00")
    expect.assertRegex(reader.run("5."), r"vision .*250\.00")
    expect.assertEqual(statement()["status"], "open")

    output = reader.run("6.")
    closed = statement()
    expect.assertEqual(closed["status"], "closed")
    expect.assertIn("260.00", output)
    expect.assertRegex(output, r"\b[0-9a-f]{64}\b")
    expect.assertTrue((reader.folder / f"{month}.duckdb").is_file())

    reader.run("7.")
    pages = sorted(path.name for path in (reader.folder / "statements").iterdir())
    expect.assertEqual(pages, [f"{month}-speech.html", f"{month}-vision.html"])
    expect.assertIn("260.00", (reader.folder / "cost-centres.csv").read_text())
    focus = csv.DictReader((reader.folder / "focus.csv").read_text().splitlines())
    expect.assertEqual(sum(Decimal(row["BilledCost"]) for row in focus), 260)

    expect.assertIn("vision/train-0", reader.run("Answering a question"))
    reader.run("Crediting a tenant")
    expect.assertEqual(statement(), closed)
    # This month has the corrections: a credit of 120.00, and the job of 50.00 that has moved.
    expect.assertEqual(computer.bill(), {"vision": "-170.00", "speech": "50.00"})


def back_up_and_restore(computer: Computer) -> None:
    reader = computer.read("back-up-and-restore.md")
    reader.run("What you need", "1.")
    expect.assertIn("east", reader.run("2."))
    reader.run("3.")
    bill = computer.bill()
    for copy in ("from-backup", "from-archive"):
        expect.assertEqual(computer.bill("--data", reader.inside(reader.folder / copy)), bill)
    expect.assertTrue((reader.folder / "from-archive/restored-terms.toml").is_file())

    # "Restoring after a loss" has its steps in prose.
    reader.type("""
        systemctl stop gpuledger
        mv /var/lib/gpuledger/ledger.duckdb* .
        gpuledger restore "$BACKUP" --data /var/lib/gpuledger
        gpuledger verify
        systemctl start gpuledger
    """)
    computer.wait_for_page("http://127.0.0.1:9410/health")
    expect.assertEqual(computer.bill(), bill)

    # Spark needs the processor, and the services have nothing more to do.
    computer.run("systemctl", "stop", "gpuledger-exporter", "gpuledger")
    # Spark is in the tests' own Python environment.
    reader.type(f"PATH={Path(sys.prefix, 'bin')}:$PATH")
    # Java fails when it looks for its cgroup, because the shell has entered the machine from outside its cgroups.
    # The job is also too short for Java's optimising compiler to pay off.
    reader.type("export JAVA_TOOL_OPTIONS='-XX:-UseContainerSupport -XX:TieredStopAtLevel=1'")
    reader.run("Making one statement")
    [output] = reader.folder.glob("*.json")
    expect.assertEqual(billed(output.read_text()), bill)
    report = computer.json("gpuledger", "report", "--format=json")
    expect.assertEqual(json.loads(output.read_text())["total"], report["total"])
