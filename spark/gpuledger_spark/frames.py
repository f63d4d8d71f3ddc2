"""An archive's tables as DataFrames. Executors read the files with pyarrow, so Spark needs no connector for S3."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import Any

import pyarrow
from pyspark.sql import DataFrame, SparkSession

from .snapshot import Snapshot

_ARROW_TYPES = {"BIGINT": pyarrow.int64(), "STRING": pyarrow.string()}


def table(
    spark: SparkSession, snapshot: Snapshot, name: str, columns: str, starts: Sequence[range] | None = None
) -> DataFrame:
    """With one task for each file. `starts` leaves out whole files only."""
    names = columns.split()
    types = [own.replace("VARCHAR", "STRING") for own in snapshot.types(name, names)]
    schema = ", ".join(f"{column} {kind}" for column, kind in zip(names, types, strict=True))
    files = snapshot.files(name, starts)

    def read(positions: Iterable[Any]) -> Iterator[Any]:
        for batch in positions:
            for position in batch.column(0).to_pylist():
                yield from (own.select(names) for own in files[position].batches(names))

    if not files:
        return spark.range(0).selectExpr(
            *(f"CAST(NULL AS {own}) AS {it}" for it, own in zip(names, types, strict=True))
        )
    return spark.range(len(files), numPartitions=len(files)).mapInArrow(read, schema)


def values(spark: SparkSession, schema: str, rows: Sequence[Sequence[object]]) -> DataFrame:
    """Hands values to SQL as a table. No value is ever written into SQL text."""
    columns = enumerate(own.split() for own in schema.split(","))
    arrays = {name: pyarrow.array([row[at] for row in rows], _ARROW_TYPES[kind]) for at, (name, kind) in columns}
    return spark.createDataFrame(pyarrow.table(arrays))


def step(spark: SparkSession, name: str, **tables: DataFrame) -> DataFrame:
    """Runs a file in steps/ on `tables`."""
    for own, frame in tables.items():
        frame.createOrReplaceTempView(own)
    return spark.sql(resources.files(__package__).joinpath(f"steps/{name}.sql").read_text())
