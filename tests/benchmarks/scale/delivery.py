"""Measures ingest over HTTP, and the disk space that it needs."""

import json
import math
import re
import subprocess
import time
from pathlib import Path

from bench import END_MS, MONTH, PROGRAMS, Ledger, get, result

NODES = 12_500


def load(address: str, nodes: int, first_ms: int, minutes: int, *seconds: int) -> subprocess.Popen[bytes]:
    arguments = [PROGRAMS / "examples/load", address, nodes, first_ms, minutes, *seconds]
    return subprocess.Popen([str(argument) for argument in arguments], stdout=subprocess.PIPE)


def peak_gib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 2**20


def ingest(folder: Path) -> None:
    ledger = Ledger(folder / "ledger").fill(10_000)
    with ledger.serving() as (address, pid):
        # The first minute brings every series at once, as no later one does.
        assert load(address, NODES, END_MS, 1).wait() == 0
        sender = load(address, NODES, END_MS + 60_000, 5)
        reports = 0
        while sender.poll() is None:
            get(f"http://{address}/api/v1/statements/{MONTH}")
            reports += 1
            try:
                sender.wait(timeout=2)
            except subprocess.TimeoutExpired:
                continue
        done = json.loads(sender.communicate()[0])
        gib = peak_gib(pid)
    rate = done["batches"] / done["seconds"]
    needed = NODES / 60
    result(
        "Durable ingest from 12,500 nodes",
        f"{rate:.0f} batches a second in {gib:.2f} GiB, beside {reports} statements",
        f"{needed:.0f} a second arrive",
        "10×",
        rate >= 10 * needed,
    )


def backlog(folder: Path, seconds: int = 180) -> None:
    with Ledger(folder / "ledger").serving() as (address, pid):
        sender = load(address, NODES, END_MS, 1_440, seconds)
        time.sleep(seconds / 3)
        raised = time.perf_counter()
        early_gib = peak_gib(pid)
        took = math.inf
        while sender.poll() is None:
            time.sleep(5)
            if took == math.inf:
                findings = get(f"http://{address}/api/v1/findings")
                if sum(finding["kind"] == "load" for finding in findings) == NODES // 10:
                    took = time.perf_counter() - raised
        done = json.loads(sender.communicate()[0])
        gib = peak_gib(pid)
    result(
        f"A day's backlog on 12,500 nodes, its first {seconds} s",
        f"{done['batches'] / done['seconds']:.0f} batches a second in {gib:.2f} GiB, {done['waits']:,} told to wait; "
        f"{NODES // 10:,} new findings all listed after {took:.0f} s",
        f"{early_gib:.2f} GiB after {seconds // 3} s",
        "under 2 GiB, findings within two minutes",
        gib < 2 and took < 120,
    )


def disk(folder: Path) -> None:
    ledger = Ledger(folder / "ledger")
    nodes = 250
    minutes = 360
    empty = ledger.file.stat().st_size
    with ledger.serving() as (address, _):
        assert load(address, nodes, END_MS, minutes).wait() == 0
    ledger.run("verify")
    megabytes = (ledger.file.stat().st_size - empty) / 1e6 / (nodes * 8) * (30 * 1_440 / minutes)
    result("Disk for a GPU-month, from 6 hours of 2,000 GPUs", f"{megabytes:.2f} MB", "", "1 MB", megabytes <= 1)
