"""Follows the guide to finishing the month, and compares its journals with figures worked out from the trace alone."""

import csv
import json
import math
import os
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

from common import PROGRAMS

from guides.computer import GUIDES, expect
from guides.runner import Reader

ZONE = ZoneInfo("America/Los_Angeles")
CENTS_PER_GPU_SECOND = Fraction(250, 3600)
TEAMS = range(1, 41)
GRANT_CENTS = 3_000_000

# A job is its start and its end in seconds since 1970, and its number of GPUs.
Jobs = list[tuple[int, int, int]]


def read_jobs(trace: Path) -> dict[int, Jobs]:
    """Deals the jobs out to the teams by their line numbers, as the guide does."""
    jobs: dict[int, Jobs] = {team: [] for team in TEAMS}
    for line_number, row in enumerate(csv.DictReader(trace.read_text().splitlines()), start=2):
        start = int(datetime.fromisoformat(row["timestamp"]).replace(tzinfo=UTC).timestamp())
        jobs[line_number % 40 + 1].append((start, start + int(float(row["duration"])), int(row["num_gpus"])))
    return jobs


def gpu_seconds(jobs: Jobs, first_day: date, next_day: date) -> int:
    begin, end = (int(datetime(day.year, day.month, day.day, tzinfo=ZONE).timestamp()) for day in (first_day, next_day))
    return sum(gpus * max(0, min(stop, end) - max(start, begin)) for start, stop, gpus in jobs)


def cents(seconds: int, percent: int = 100) -> int:
    return math.floor(seconds * CENTS_PER_GPU_SECOND * percent / 100 + Fraction(1, 2))


def split_in_two(total: int, first_weight: int, second_weight: int) -> tuple[int, int]:
    """Between two parties, the largest remainder is the one above a half."""
    first = math.floor(Fraction(total * first_weight, first_weight + second_weight) + Fraction(1, 2))
    return first, total - first


def expected_debits(jobs: dict[int, Jobs], month: int) -> Counter[tuple[str, str]]:
    """Returns the cents that each team puts on each cost centre in a month of 2017."""
    debits: Counter[tuple[str, str]] = Counter()
    for team in TEAMS:
        name = f"team-{team:02}"
        centre = f"04{team:02}"
        early = gpu_seconds(jobs[team], date(2017, month, 1), date(2017, month, 16))
        late = gpu_seconds(jobs[team], date(2017, month, 16), date(2017, month + 1, 1))
        if (team, month) == (3, 10):
            debits[name, centre] = cents(early) + cents(late, 85)
        elif (team, month) == (3, 11):
            debits[name, centre] = cents(early + late, 85)
        elif (team, month) == (7, 11):
            debits[name, centre], debits[name, "0707"] = split_in_two(cents(early + late), early, late)
        elif team == 12 and month >= 10:
            debits[name, "4711"], debits[name, "4712"] = split_in_two(cents(early + late), 60, 40)
        else:
            debits[name, centre] = cents(early + late)
    if month == 10:
        debits["team-01", "0401"] -= 100_000
        debits["team-01", "0402"] += 100_000
    return debits


def check_journal(path: Path, expected: Counter[tuple[str, str]]) -> set[str]:
    """Compares a journal with the expected debits, and returns its references."""
    debits: Counter[tuple[str, str]] = Counter()
    balances: Counter[str] = Counter()
    for row in csv.DictReader(path.read_text().splitlines()):
        net = int(100 * (Decimal(row["debit"]) - Decimal(row["credit"])))
        balances[row["reference"]] += net
        expect.assertEqual(row["status"], "final")
        if row["account"] == "6100":
            debits[row["tenant"], row["cost_centre"]] += net
        else:
            expect.assertEqual((row["account"], row["cost_centre"]), ("4900", "0001"))
    expect.assertEqual(dict(debits), dict(expected), path.name)
    expect.assertEqual(set(balances.values()), {0})
    return set(balances)


def day_of_exhaustion(jobs: Jobs) -> date:
    first_day = date(2017, 1, 1)
    day = first_day
    while cents(gpu_seconds(jobs, first_day, day + timedelta(days=1))) < GRANT_CENTS:
        day += timedelta(days=1)
    return day


def finish_the_month() -> None:
    trace = Path(os.environ["GPULEDGER_REFERENCE_DATA"], "philly/philly.csv").resolve()
    jobs = read_jobs(trace)
    debits = {month: expected_debits(jobs, month) for month in (9, 10, 11)}

    with ExitStack() as stack:
        reader = Reader(stack, GUIDES / "finish-the-month.md", [], Path("/"), {"TRACE": str(trace)})
        reader.type(f"PATH={PROGRAMS}:$PATH")
        expect.assertIn("roster teams.csv: 40\n", reader.run("What you need", "1.", "2."))
        expect.assertIn("82247 added", reader.run("3."))
        reader.run("4.", "5.", "6.")
        references = [check_journal(reader.folder / f"2017-{month:02}.csv", debits[month]) for month in debits]
        # The team that moves has two entries in November.
        expect.assertEqual(len(set().union(*references)), 40 + 40 + 41)

        shown = reader.run("7.")
        research = sum(cost for (team, centre), cost in debits[11].items() if team <= "team-10" and centre != "0707")
        expect.assertRegex(shown, rf"research +10 .* {Decimal(research) / 100:,.2f}")
        expect.assertRegex(shown, rf"4712 .* {Decimal(debits[10]['team-12', '4712']) / 100:,.2f}")

        [grant] = json.loads(reader.type("ledger grants --at 2017-12-01 --format json"))
        charged = sum(debits[month]["team-20", "0420"] for month in debits)
        expect.assertEqual((grant["used"], grant["remaining"]), ("30000.00", "0.00"))
        expect.assertEqual(100 * Decimal(grant["overdrawn"]), charged - GRANT_CENTS)
        expect.assertEqual(grant["ran_out_on"], day_of_exhaustion(jobs[20]).isoformat())

        plan = reader.run("8.")
        for team in TEAMS:
            total = sum(cost for (name, _), cost in debits[11].items() if name == f"team-{team:02}")
            expect.assertRegex(plan, rf"team-{team:02} +{Decimal(total) / 100:,.2f} +mail +lead-{team:02}@example\.org")
