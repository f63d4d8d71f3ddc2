"""Provides what the benchmarks share: the programs, a month's ledger, timing and the table of results."""

import json
import os
import re
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

PROGRAMS = Path(os.environ["GPULEDGER_PROGRAMS"])
MONTH = "2025-09"
START_MS = 1_756_684_800_000
END_MS = 1_759_276_800_000
RATES = {"H100": "2.50", "H200": "3.50", "A100": "1.60", "L40S": "0.90"}
missed: list[str] = []


def result(work: str, ours: str, baseline: str, target: str, met: bool) -> None:
    print(f"| {work} | {ours} | {baseline} | {target} | {'yes' if met else 'NO'} |", flush=True)
    if not met:
        missed.append(work)


def median_seconds(work: Callable[[], object], runs: int = 5) -> float:
    """Returns the median time of the work, after one run that warms the caches."""
    times = []
    for _ in range(runs + 1):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def get(url: str) -> Any:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=600) as answer:
        return json.load(answer)


class Ledger:
    """A data folder whose ledger starts empty, with a configuration of 500 tenants."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.file = folder / "ledger.duckdb"
        tenants = (
            f"[[tenant]]\nname = 'team-{n:03}'\nmatch = [{{ namespace = 'team-{n:03}-*' }}]\n" for n in range(500)
        )
        rates = (f"[[rate]]\nmodel = '*{model}*'\nper_gpu_hour = '{price}'\n" for model, price in RATES.items())
        (folder / "config.toml").write_text("[ledger]\nkeep_detail = '99years'\n" + "".join([*tenants, *rates]))
        with self.serving():
            pass

    def command(self, *arguments: str) -> list[str]:
        options = ["--data", str(self.folder), "--config", str(self.folder / "config.toml")]
        return [str(PROGRAMS / "gpuledger"), *arguments, *options]

    def run(self, *arguments: str) -> tuple[float, float]:
        """Runs a command, and returns its seconds and its largest resident size in GiB."""
        began = time.perf_counter()
        figure = self.folder / "peak"
        # A child of this process would start with this one's size as its largest.
        measured = ["time", "--format=%M", f"--output={figure}", *self.command(*arguments)]
        subprocess.run(measured, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began, int(figure.read_text()) / 2**20

    @contextmanager
    def serving(self) -> Iterator[tuple[str, int]]:
        """Runs the aggregator, and yields its address and its process id."""
        log = self.folder / "log"
        with log.open("w") as out:
            server = subprocess.Popen(self.command("serve", "--listen", "127.0.0.1:0"), stderr=out)
        try:
            while not (found := re.search(r"listening on http://(\S+)\n", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            yield found[1], server.pid
        finally:
            server.terminate()
            server.wait()

    def fill(self, gpus: int, quarters: bool = True) -> "Ledger":
        first, daily, last = re.split("-- EACH DAY|-- AT THE END", (Path(__file__).parent / "month.sql").read_text())
        with duckdb.connect(self.file) as database:
            database.execute(f"SET VARIABLE gpus = {gpus}; SET VARIABLE quarters = {quarters}")
            database.execute(f"SET enable_progress_bar = false; {first}")
            for day in range(30):
                database.execute(f"SET VARIABLE day = {day}; {daily}")
            database.execute(last)
        # The program makes the cohorts when it opens the ledger.
        self.run("token", "list")
        return self
