"""The job's command line. The statement goes to standard output or to --out, and all else to standard error."""

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from . import Refusal
from .overlap import check_no_overlap
from .pricing import Pricing, describe_bill
from .snapshot import Choice, find_snapshots
from .storage import Storage
from .usage import sum_ledger


def _parse_month(text: str) -> str:
    if not re.fullmatch(r"[1-8][0-9]{3}-(0[1-9]|1[0-2])", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a month; write it as YYYY-MM, such as 2026-11")
    return text


def _parse_aggregator(text: str) -> Choice:
    if not (found := re.fullmatch(r"([^:]+)(?::([0-9]+))?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME or NAME:SNAPSHOT")
    name, number = found.groups()
    return Choice(name, None if number is None else int(number))


def _parse_arguments(command_line: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Makes one statement for all the aggregators of a gpuledger archive.")
    parser.add_argument("location", help="the archive: a folder that every executor has, or s3://BUCKET/PREFIX")
    parser.add_argument("--month", required=True, type=_parse_month, metavar="YYYY-MM", help="the month to bill")
    parser.add_argument(
        "--aggregator",
        action="append",
        default=[],
        type=_parse_aggregator,
        metavar="NAME[:SNAPSHOT]",
        help="bill only this aggregator, from this snapshot; may be repeated [default: the last snapshot of each]",
    )
    parser.add_argument(
        "--format", choices=("json", "csv"), default="json", help="the format of the statement [default: json]"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the statement to this file on the driver, since spark-submit mixes messages into standard output",
    )
    parser.add_argument(
        "--gpuledger",
        default="gpuledger",
        metavar="PATH",
        help="the gpuledger program on the driver, which prices the usage [default: the one on the PATH]",
    )
    parser.add_argument(
        "--allow-repeated-terms",
        action="store_true",
        help="charge a reservation or a pool in each aggregator that has it",
    )
    parser.add_argument("--allow-overlap", action="store_true", help="bill usage in each aggregator that has it")
    return parser.parse_args(command_line)


@contextmanager
def _spark_session() -> Iterator[SparkSession]:
    """Starts Spark, and raises an executor's refusal again on the driver."""
    # In ANSI mode a sum that overflows is an error, and not a null.
    spark = SparkSession.builder.appName("gpuledger statement").config("spark.sql.ansi.enabled", "true").getOrCreate()
    try:
        with tempfile.TemporaryDirectory() as folder:
            # Executors need this package. If it is not a folder, it came as a zip by --py-files and they have it.
            if (package := Path(__file__).parent).is_dir():
                spark.sparkContext.addPyFile(shutil.make_archive(f"{folder}/job", "zip", package.parent, package.name))
            yield spark
    except PySparkException as error:
        # An executor's refusal comes as the text of its traceback.
        if found := re.search(rf"{__package__}\.Refusal: (.*)", str(error)):
            raise Refusal(found[1]) from error
        raise
    finally:
        spark.stop()


def _write_private_file(out: Path, text: str) -> None:
    """Writes a file that only its owner can read, and gives it its name only once it is complete."""
    partial = out.with_name(f".{out.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600, exist_ok=False)
        partial.write_bytes(text.encode())
        partial.replace(out)
    except OSError as error:
        raise Refusal(f"cannot write {out}: {error.strerror}") from error


def _run(arguments: argparse.Namespace) -> None:
    if arguments.out and (arguments.out.is_dir() or not arguments.out.parent.is_dir()):
        raise Refusal(f"cannot write {arguments.out}: name a file in a folder that exists")

    # The plan checks all the terms, so most refusals come before Spark starts.
    snapshots = find_snapshots(Storage.from_location(arguments.location), arguments.aggregator)
    pricing = Pricing(arguments.gpuledger)
    bill = describe_bill(arguments.month, snapshots, arguments.allow_repeated_terms)
    plan = pricing.plan(bill)

    with _spark_session() as spark:
        if not arguments.allow_overlap:
            check_no_overlap(spark, snapshots, plan["start_ms"], plan["end_ms"])
        usage = {
            snapshot.name: sum_ledger(spark, pricing, snapshot, arguments.month, plan["months"][snapshot.name])
            for snapshot in snapshots
        }

    answer = pricing.statement(bill, usage, arguments.format)
    if arguments.out:
        _write_private_file(arguments.out, answer["statement"])
    else:
        sys.stdout.buffer.write(answer["statement"].encode())
    for note in answer["notes"]:
        print(note, file=sys.stderr)


def main(command_line: Sequence[str]) -> int:
    """Runs the job, and returns its exit status."""
    try:
        _run(_parse_arguments(command_line))
    except Refusal as refusal:
        print(f"error: {refusal}", file=sys.stderr)
        return 1
    return 0
