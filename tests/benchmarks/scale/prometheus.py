"""Compares the time of a month's statement with that of the same query in a real Prometheus."""

import re
import subprocess
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
from bench import END_MS, MONTH, START_MS, Ledger, get, median_seconds, result

BLOCK_MS = 7_200_000
# This gives one sample a minute of each pod's share of its GPU, which is all that a bill from Prometheus can use.
SAMPLES = """
    SELECT printf('gpus_held{{namespace="%s",pod="%s",gpu="%s"}} %s %d', attributes->>'namespace', attributes->>'pod',
                  gpu_uuid, (held_part_ms / 4536000000000)::VARCHAR, start_ms // 1000 + minute * 60 + 30)
    FROM usage_quarter JOIN series USING (series_id) JOIN workload USING (workload_id), range(15) AS minutes(minute)
    WHERE start_ms >= {0} AND start_ms < {0} + {1}
    ORDER BY series_id, start_ms, minute"""


def backfill(ledger: Ledger, folder: Path) -> None:
    """Writes the month as blocks. Each has its own input file, since promtool reads a whole file for each block."""

    def block(start: int) -> None:
        text = folder / f"{start}.txt"
        database.cursor().execute(f"COPY ({SAMPLES.format(start, BLOCK_MS)}) TO '{text}' (HEADER false, QUOTE '')")
        with text.open("a") as out:
            out.write("# EOF\n")
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--quiet", text, folder / str(start)]
        subprocess.run([str(word) for word in command], check=True)
        text.unlink()
        for made in (folder / str(start)).iterdir():
            made.rename(folder / "tsdb" / made.name)

    (folder / "tsdb").mkdir()
    with duckdb.connect(ledger.file, read_only=True) as database, ThreadPoolExecutor(2) as pool:
        list(pool.map(block, range(START_MS, END_MS, BLOCK_MS)))


def compare(folder: Path, gpus: int = 1_000) -> None:
    ledger = Ledger(folder / "ledger").fill(gpus)
    log = folder / "log"
    backfill(ledger, folder)
    (folder / "empty.yaml").touch()
    flags = {
        "config.file": folder / "empty.yaml",
        "web.listen-address": "127.0.0.1:0",
        "storage.tsdb.path": folder / "tsdb",
        "storage.tsdb.retention.time": "99y",
        "query.max-samples": 10**9,
        "query.timeout": "10m",
    }
    with log.open("w") as out:
        server = subprocess.Popen(["prometheus", *(f"--{name}={value}" for name, value in flags.items())], stderr=out)
    try:
        # It is timed as it would be in use: once it has compacted the blocks, and has been quiet for a while.
        while "ready to receive" not in log.read_text() or time.time() - log.stat().st_mtime < 90:
            assert server.poll() is None, log.read_text()
            time.sleep(1)
        address = re.findall(r'msg="Listening on" address=(\S+)', log.read_text())[0]
        parameters = {"query": "sum by (namespace) (sum_over_time(gpus_held[30d])) / 60", "time": END_MS // 1_000}
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode(parameters)}"
        hours = sum(float(series["value"][1]) for series in get(url)["data"]["result"])
        theirs = median_seconds(lambda: get(url))
    finally:
        server.terminate()
        server.wait()
    with ledger.serving() as (address, _):
        url = f"http://{address}/api/v1/statements/{MONTH}"
        assert abs(float(get(url)["gpu_hours"]) - hours) < 0.01, hours
        ours = median_seconds(lambda: get(url), 9)
    work = f"A month of {gpus:,} GPUs, against Prometheus"
    result(work, f"{ours:.3f} s", f"{theirs:.2f} s", "50× faster", 50 * ours <= theirs)
