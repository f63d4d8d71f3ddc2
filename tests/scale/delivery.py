"""Ingest over HTTP, and the disk that it takes."""

import json
import re
import subprocess
from pathlib import Path

from bench import END_MS, MONTH, PROGRAMS, Ledger, get, result

NODES = 12_500


def load(address: str, nodes: int, first_ms: int, minutes: int) -> subprocess.Popen[bytes]:
    arguments = [PROGRAMS / "examples/load", address, nodes, first_ms, minutes, 2_000]
    return subprocess.Popen([str(own) for own in arguments], stdout=subprocess.PIPE)


def ingest(folder: Path) -> None:
    ledger = Ledger(folder / "ledger").fill(10_000)
    with ledger.serving() as (address, pid):
        # The first minute brings every series at once, as no later one does.
        assert load(address, NODES, END_MS, 1).wait() == 0
        sender, reports = load(address, NODES, END_MS + 60_000, 5), 0
        while sender.poll() is None:
            get(f"http://{address}/api/v1/statements/{MONTH}")
            reports += 1
            try:
                sender.wait(timeout=2)
            except subprocess.TimeoutExpired:
                continue
        done = json.loads(sender.communicate()[0])
        peak_kib = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    rate, needed = done["batches"] / done["seconds"], NODES / 60
    result(
        "Durable ingest from 12,500 nodes",
        f"{rate:.0f} batches a second in {int(peak_kib) / 2**20:.2f} GiB, beside {reports} statements",
        f"{needed:.0f} a second arrive",
        "10×",
        rate >= 10 * needed,
    )


def disk(folder: Path) -> None:
    ledger, nodes, minutes = Ledger(folder / "ledger"), 250, 360
    empty = ledger.file.stat().st_size
    with ledger.serving() as (address, _):
        assert load(address, nodes, END_MS, minutes).wait() == 0
    ledger.run("verify")
    megabytes = (ledger.file.stat().st_size - empty) / 1e6 / (nodes * 8) * (30 * 1_440 / minutes)
    result("Disk for a GPU-month, from 6 hours of 2,000 GPUs", f"{megabytes:.2f} MB", "", "1 MB", megabytes <= 1)
