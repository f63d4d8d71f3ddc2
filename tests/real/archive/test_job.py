"""Runs the Spark job on small archives in a folder, most of which it must refuse.

The one argument is the path of the program `gpuledger`.
"""

import contextlib
import csv
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuledger_spark import Refusal
from gpuledger_spark.job import main
from gpuledger_spark.pricing import Pricing

PROGRAM = sys.argv.pop(1)
EARLIER_LEDGER = Path(__file__).resolve().parents[2] / "fixtures/closed-8/ledger.duckdb.gz"
RATE = "[[rate]]\nper_gpu_hour = 2\n"
RESERVED = "[[tenant]]\nname = 'a'\n[[reservation]]\ntenant = 'a'\ngpus = 1\nper_gpu_hour = 1\nfrom = 2025-10-01\n"


def run_job(arguments: str) -> int:
    return main(["--gpuledger", PROGRAM, *arguments.split()])


class Job(unittest.TestCase):
    def setUp(self) -> None:
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable)
        os.environ["PYSPARK_SUBMIT_ARGS"] = (
            "--conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=2 "
            "--driver-java-options -XX:TieredStopAtLevel=1 pyspark-shell"
        )
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def gpuledger(self, name: str, command: str) -> bytes:
        """Runs a command on the ledger and the configuration of the aggregator `name`."""
        arguments = [PROGRAM, *command.split(), "--data", name, "--config", f"{name}.toml"]
        return subprocess.run(arguments, check=True, capture_output=True).stdout

    def archive(self, name: str, terms: str = RATE) -> None:
        """Imports one job into the aggregator `name`, and writes its snapshot to the archive in the folder `a`."""
        Path(f"{name}.toml").write_text(terms)
        Path("jobs.csv").write_text(f"tenant,start,duration,gpus,model\n=1+{name},2025-10-10,90m,2,H100")
        self.gpuledger(name, "import jobs.csv")
        self.gpuledger(name, f"archive write a --name {name}")

    def edit_manifest(self, edit: Callable[[dict[str, Any]], object], version: int = 1) -> None:
        """Gives east a second snapshot, as a later gpuledger might have written its first."""
        folder = Path("a/aggregator=east/snapshots")
        manifest = json.loads((folder / "0000000001.jsonl").read_text().split("\n")[1])
        edit(manifest)
        header = {"gpuledger_archive": version, "sha256": hashlib.sha256(json.dumps(manifest).encode()).hexdigest()}
        (folder / "0000000002.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(manifest)}")

    def assert_refuses(self, cause: str, arguments: str = "a") -> None:
        with contextlib.redirect_stderr(io.StringIO()) as stderr:
            self.assertEqual(run_job(f"{arguments} --month 2025-10 --out out"), 1)
        self.assertIn(cause, stderr.getvalue())
        self.assertFalse(Path("out").exists())

    def test_a_term_that_the_program_does_not_know(self) -> None:
        self.archive("east")
        for terms, cause in (
            (f"{RATE}{RATE}per_token = 1", "cannot price the terms of east: line 5: unknown key `per_token`"),
            (f"{RATE}bill_by = 'peak'", "line 3: unknown name `peak`"),
            ("[[rate]]\nper_gpu_hour = { night = 1 }", 'line 2: "{ night = 1 }" is not a price'),
            ("[[rate]]\nper_gpu_hour = '0.0000000001'", "line 2: a price has at most 9 decimal places"),
            ("[[tax]]\npercent = 19", "line 1: unknown key `tax`"),
            ("[billing]\nidle = 'by_budget'", "line 2: unknown name `by_budget`"),
            ("[[tenant]]\nname = 'a'\nmatch = [{ project = 'x' }]", "line 3: unknown key `project`"),
            (f"{RESERVED}rollover = true", "line 8: unknown key `rollover`"),
        ):
            self.edit_manifest(lambda manifest, terms=terms: manifest.update(terms=terms))  # type: ignore[misc]
            self.assert_refuses(cause)

    def test_the_job_knows_every_key_that_an_aggregator_takes(self) -> None:
        def is_unknown(table: str, key: str) -> bool:
            try:
                Pricing(PROGRAM).payers({"toml": f"{table}\n{key} = {{}}", "billing_version": "v2"}, [])
            except Refusal as refusal:
                return f"unknown key `{key}`" in str(refusal)
            return False

        tenant = "[[tenant]]\nname = 'a'"
        for table in ("[billing]", tenant, "[[rate]]", "[[reservation]]", f"{tenant}\n[[tenant.match]]"):
            Path("c.toml").write_text(f"{table}\nzzz = 1")
            command = [PROGRAM, "check-config", "--config", "c.toml"]
            # The error names the unknown key, and then every key that the table takes.
            keys = re.findall(r"`(\w+)`", subprocess.run(command, capture_output=True, text=True, check=False).stderr)
            self.assertGreater(len(keys), 5)
            self.assertEqual([key for key in keys if is_unknown(table, key)], ["zzz"])

    def test_patterns_match_what_they_do_in_an_aggregator(self) -> None:
        names = ["a", "A", "ab", "a/b", "a/c/b", "a/", "b", "]", "-", "^", "a.b", "a\\b", "é", "!"]
        Path("jobs.csv").write_text("tenant\n" + "\n".join(names))
        Path("east.toml").write_text("")
        self.gpuledger("east", "import jobs.csv --set start=2025-10-10 --set duration=1h --set gpus=1 --set model=T4")
        jobs = [{"rules_from_ms": 0, "cluster": "", "kind": "imported", "imported_tenant": name} for name in names]
        for pattern in (
            "a*",
            "?",
            "a?b",
            "a.b",
            "a\\b",
            "[]a]",
            "[!]a]",
            "[^a]",
            "[a-]",
            "[b-ax]",
            "[!b-a]",
            "a/**",
            "**/b",
            "a/**/b",
        ):
            terms = f"[[tenant]]\nname = 'it'\nmatch = [{{ imported_tenant = '{pattern}' }}]"
            Path("east.toml").write_text(terms)
            tenants = json.loads(self.gpuledger("east", "report --month 2025-10 --format json"))["tenants"]
            unmatched = {tenant["tenant"] for tenant in tenants} - {"it"}
            payers = Pricing(PROGRAM).payers({"toml": terms, "billing_version": "v2"}, jobs)
            self.assertEqual(set(payers) - {"it"}, unmatched, pattern)

    def test_a_program_that_is_missing_or_has_no_price_command(self) -> None:
        self.archive("east")
        self.assert_refuses("cannot run ./missing: No such file or directory", "a --gpuledger ./missing")
        Path("older").write_text("#!/bin/sh\necho \"error: unrecognized subcommand '$1'\" >&2\nexit 2\n")
        Path("older").chmod(0o700)
        self.assert_refuses("./older has no command `price plan`", "a --gpuledger ./older")

    def test_a_manifest_that_is_newer_or_damaged(self) -> None:
        self.archive("east")
        self.edit_manifest(lambda manifest: None, version=2)
        self.assert_refuses("0000000002.jsonl has format version 2, and this job knows up to 1")
        self.edit_manifest(lambda manifest: manifest["ledger"].update(schema_version=999))
        self.assert_refuses("has schema version 999")
        self.edit_manifest(lambda manifest: manifest["ledger"].update(billing_version="v999"))
        self.assert_refuses("cannot price billing version v999")
        self.edit_manifest(lambda manifest: manifest["ledger"]["month_starts_ms"].update({"2025-11": 0}))
        self.assert_refuses("disagree on when 2025-11 begins in UTC")
        path = Path("a/aggregator=east/snapshots/0000000002.jsonl")
        path.write_text(path.read_text().replace("per_gpu_hour = 2", "per_gpu_hour = 3"))
        self.assert_refuses("0000000002.jsonl is damaged")

    def test_aggregators_that_do_not_add_up(self) -> None:
        self.archive("east", RESERVED)
        for terms, cause in (
            ("currency = 'EUR'", "east and west bill 2025-10 in USD and EUR"),
            ("timezone = 'Asia/Kathmandu'", "from 2025-09-30T18:15:00Z to 2025-10-31T18:15:00Z"),
            (RESERVED, "east and west each charge all of the same entry (reservation 1 and reservation 1)"),
        ):
            self.archive("west", terms)
            self.assert_refuses(cause)

    def test_a_location_an_aggregator_or_a_snapshot_that_does_not_exist(self) -> None:
        self.assert_refuses("holds no snapshot")
        self.archive("east")
        self.assert_refuses("has no aggregator 'west'; it has east", "a --aggregator west")
        self.assert_refuses("east has no snapshot 2", "a --aggregator east:2")
        Path("a/aggregator=west/tables").mkdir(parents=True)
        self.assert_refuses("west has not finished a snapshot yet")

    def test_months_of_an_earlier_billing_version_are_corrected_and_exchanged_as_in_the_aggregator(self) -> None:
        Path("east").mkdir()
        Path("east/ledger.duckdb").write_bytes(gzip.decompress(EARLIER_LEDGER.read_bytes()))
        Path("east.toml").write_text(f"currency = 'EUR'\n[billing]\nexchange_rates = {{ USD = 0.90 }}\n{RATE}")
        Path("late.csv").write_text("start\n2025-08-20\n2026-12-02")
        self.gpuledger("east", "import late.csv --set tenant=elm --set duration=3h --set gpus=1 --set model=T4")
        self.gpuledger("east", "archive write a --name east")
        self.assertEqual(run_job("a --month 2027-01 --out bill.json"), 0)

        def corrections(statement: dict[str, Any]) -> list[list[object]]:
            keys = ("id", "corrects", "cause", "reason", "cost", "currency")
            rows = [(tenant["tenant"], row) for tenant in statement["tenants"] for row in tenant["corrections"]]
            return [[tenant, *(row[key] for key in keys)] for tenant, row in rows]

        spark = json.loads(Path("bill.json").read_text())
        aggregator = json.loads(self.gpuledger("east", "report --month 2027-01 --format json"))
        self.assertEqual(corrections(spark), corrections(aggregator))
        # The fixture has 3,600 USD of late usage and a credit of 5, and the file adds 6.
        self.assertEqual([spark["total"], aggregator["total"]], ["3240.90", "3240.90"])

    def test_a_file_that_an_executor_finds_damaged_after_a_folder_has_been_priced(self) -> None:
        self.archive("east")
        self.assertEqual(run_job("a --month 2025-10 --format csv --out bill.csv"), 0)
        rows = csv.DictReader(Path("bill.csv").read_text().splitlines())
        self.assertEqual(
            [(row["tenant"], row["gpu_hours"], row["cost"]) for row in rows], [("'=1+east", "3.000000", "6.00")]
        )
        (path,) = Path("a").glob("*/tables/imported_usage/*/*")
        path.write_bytes(path.read_bytes()[:-1])
        self.assert_refuses(f"{path} is damaged: it does not match its SHA-256")


if __name__ == "__main__":
    unittest.main()
