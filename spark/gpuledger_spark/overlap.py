"""Checks that no usage is in two aggregators, since their combined statement would bill it twice."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import col, lit

from . import Refusal
from .frames import archived_table, run_step
from .snapshot import Snapshot

_JOB_COLUMNS = "cluster id tenant workload node gpu_uuid model start_ms end_ms parts"


def check_no_overlap(spark: SparkSession, snapshots: Sequence[Snapshot], start_ms: int, end_ms: int) -> None:
    """Refuses if two aggregators have one GPU at the same time, or the same imported job, between these times."""
    if len(snapshots) < 2:
        return

    def from_all_aggregators(table: str, columns: str) -> DataFrame:
        frames = [
            archived_table(spark, snapshot, table, columns).withColumn("aggregator", lit(snapshot.name))
            for snapshot in snapshots
        ]
        union = reduce(lambda so_far, frame: so_far.unionByName(frame), frames)
        return union.where((col("start_ms") < end_ms) & (col("end_ms") > start_ms))

    examples = run_step(
        spark,
        "overlap",
        booked=from_all_aggregators("booked", "gpu_uuid start_ms end_ms"),
        imported_usage=from_all_aggregators("imported_usage", _JOB_COLUMNS),
    ).collect()
    if examples:
        first, second, what, at_ms = examples[0]
        time = datetime.fromtimestamp(max(at_ms, start_ms) // 1000, UTC)
        raise Refusal(
            f"{first} and {second} both have {what} at {time:%Y-%m-%dT%H:%M:%SZ}, so it would be billed twice; "
            "choose with --aggregator, or pass --allow-overlap"
        )
