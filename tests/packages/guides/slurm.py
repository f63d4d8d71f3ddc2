"""Follows the guides to Slurm and to importing, on a machine with a real Slurm."""

import shutil
from datetime import timedelta
from pathlib import Path

from guides.computer import Computer, expect, last_month

# The cgroups of Slurm's jobs are the host's, and would outlast the machine.
STOP_SLURM = """
    systemctl stop slurmd slurmctld
    find /run/slurm-cgroup/freezer/slurm_gpu01 -depth -type d -delete
"""
SCRAPE_INTERVAL_S = 30


def slurm(computer: Computer) -> None:
    computer.open_install_guide().run("1.", "2.", "3.", "4.")
    shutil.copy(Path(__file__).with_name("slurm-cluster.sh"), computer.root / "root")
    computer.stack.callback(computer.attempt, "sh", "-c", STOP_SLURM)
    computer.run("/root/slurm-cluster.sh")

    reader = computer.read("slurm.md")
    reader.run("What you need", "1.", "2.", "3.")
    run_job, report = reader.section("4.")
    expect.assertRegex(reader.run_block(run_job), r"vision .* 100% .*job 1\b")
    expect.assertIn("vision", reader.run_block(report))
    expect.assertEqual(list(computer.bill()), ["vision"])


def import_usage(computer: Computer) -> None:
    reader = computer.read("import-usage.md")
    folder = reader.inside(reader.folder)
    trial = [f"--data={folder}/trial-ledger", f"--config={folder}/trial.toml"]
    march = ["--month=2026-03", *trial]

    reader.run("What you need", "1.")
    expect.assertRegex(reader.run("2."), r"\b28(\.0+)? GPU-hours")
    output = reader.run("3.")
    expect.assertRegex(output, r"vision .* 60\.00")
    expect.assertEqual(computer.bill(*march), {"vision": "60.00", "speech": "10.00"})
    reader.run("4.")
    expect.assertEqual(computer.bill(*march), {})

    reader.run("Importing from Slurm")
    expect.assertEqual(list(computer.bill(*trial)), ["cv"])

    serve_history(computer)
    reader.run("Importing from Prometheus")
    expect.assertEqual(computer.bill(f"--month={last_month():%Y-%m}", *trial), {"research": "5.00"})


def serve_history(computer: Computer) -> None:
    """Starts a Prometheus in which a pod of the namespace `research` held one GPU for two hours of last month."""
    start_s = int((last_month() + timedelta(days=9)).timestamp())
    gpu = 'gpu="0",UUID="GPU-1",modelName="NVIDIA H100",Hostname="gpu09"'
    held = f'DCGM_FI_DEV_FB_USED{{{gpu},namespace="research",pod="train-0",container="main"}}'
    idle = f"DCGM_FI_DEV_FB_USED{{{gpu}}}"
    lines = [f"{held} 4000 {start_s + offset_s}" for offset_s in range(0, 7_200, SCRAPE_INTERVAL_S)]
    lines += [f"{idle} 0 {start_s + offset_s}" for offset_s in range(7_200, 7_800, SCRAPE_INTERVAL_S)]
    (computer.root / "srv/history.txt").write_text("\n".join([*lines, "# EOF\n"]))
    computer.run("promtool", "tsdb", "create-blocks-from", "openmetrics", "/srv/history.txt", "/srv/history")

    flags = ["--config.file=/dev/null", "--storage.tsdb.path=/srv/history", "--web.listen-address=127.0.0.1:9090"]
    computer.start_service("prometheus", "prometheus", *flags)
    computer.wait_for_page("http://127.0.0.1:9090/-/ready")
