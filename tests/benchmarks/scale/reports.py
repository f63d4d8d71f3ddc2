"""Measures a statement, the close of a month and an import."""

import time
from pathlib import Path

import duckdb
from bench import MONTH, RATES, Ledger, get, median_seconds, result


def statement(folder: Path) -> None:
    ledger = Ledger(folder / "ledger").fill(10_000)
    prices = " ".join(f"WHEN model LIKE '%{model}%' THEN {price}" for model, price in RATES.items())
    with duckdb.connect(folder / "hourly.duckdb") as bare:
        bare.execute(f"""
            ATTACH '{ledger.file}' AS ledger (READ_ONLY);
            CREATE TABLE hourly AS
                SELECT start_ms // 3600000 AS hour, (attributes->>'namespace')[6:8]::SMALLINT AS tenant,
                       CASE {prices} END AS price, held
                FROM (SELECT series_id, start_ms - start_ms % 3600000 AS start_ms, sum(held_part_ms)::BIGINT AS held
                      FROM ledger.usage_quarter GROUP BY ALL)
                JOIN ledger.series USING (series_id) JOIN ledger.workload USING (workload_id);
            DETACH ledger; CHECKPOINT""")
        query = "SELECT tenant, price, sum(held) * price / 18144000000000 FROM hourly GROUP BY tenant, price"
        theirs = median_seconds(lambda: bare.execute(query).fetchall())
        total = sum(row[2] for row in bare.execute(query).fetchall())
    with ledger.serving() as (address, _):
        url = f"http://{address}/api/v1/statements/{MONTH}"
        # Each of its 4,000 lines is rounded.
        assert abs(float(get(url)["total"]) - total) < 20
        ours = median_seconds(lambda: get(url), 9)
    result("A statement for 10,000 GPUs", f"{ours:.3f} s", f"{theirs:.3f} s", "within 3×", ours <= 3 * theirs)


def close(folder: Path) -> None:
    figures = []
    for gpus in (10_000, 100_000):
        ledger = Ledger(folder / str(gpus)).fill(gpus, quarters=False)
        steps = [["report", "--format", "json"], ["close"], ["report", "--format", "focus"]]
        runs = [ledger.run(*step, "--month", MONTH) for step in steps]
        figures.append((sum(seconds for seconds, _ in runs), max(gib for _, gib in runs)))
    (small, small_gib), (large, gib) = figures
    result(
        "Statement, close and FOCUS for 100,000 GPUs",
        f"{large:.0f} s in {gib:.2f} GiB",
        f"{small:.1f} s in {small_gib:.2f} GiB for 10,000",
        "at most 12×, under 2 GiB",
        large <= 12 * small and gib < 2,
    )


def csv_import(folder: Path) -> None:
    file = folder / "jobs.csv"
    duckdb.execute(f"""
        COPY (SELECT 'job-' || range AS id, printf('team-%03d', hash(range) % 500) AS tenant,
                     TIMESTAMP '2025-09-01' + to_seconds(hash(range, 1) % 2500000) AS start,
                     start + to_seconds(60 + hash(range, 2) % 40000) AS "end", 1 << (hash(range, 3) % 4)::INT AS gpus,
                     'NVIDIA H100 80GB HBM3' AS model
              FROM range(1000000)) TO '{file}'""")
    ours = []
    theirs = []
    for run in range(3):
        ours.append(Ledger(folder / str(run)).run("import", str(file))[0])
        began = time.perf_counter()
        with duckdb.connect(folder / f"{run}.duckdb") as bare:
            bare.execute(f"CREATE TABLE job AS FROM read_csv('{file}')")
        theirs.append(time.perf_counter() - began)
    our_median = sorted(ours)[1]
    their_median = sorted(theirs)[1]
    result(
        "Importing a million rows",
        f"{our_median:.2f} s",
        f"{their_median:.2f} s",
        "within 5×",
        our_median <= 5 * their_median,
    )
