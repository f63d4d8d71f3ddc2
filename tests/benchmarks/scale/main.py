"""Runs the benchmarks of a large fleet. docs/reference/performance.md has the method."""

import sys
import tempfile
from pathlib import Path

import bench
import delivery
import prometheus
import reports

PARTS = {
    "statement": reports.statement,
    "prometheus": prometheus.compare,
    "close": reports.close,
    "import": reports.csv_import,
    "ingest": delivery.ingest,
    "backlog": delivery.backlog,
    "disk": delivery.disk,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()}; the parts are {', '.join(PARTS)}")
    print("| Work | Ours | Baseline | Target | Met |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory(dir=bench.PROGRAMS) as folder:
            PARTS[name](Path(folder))
    sys.exit(bool(bench.missed))
