"""Makes DataFrames of an archive's tables, and runs the SQL in steps/ on them.

Executors read the files with pyarrow, so Spark needs no connector for S3.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import pyarrow
from pyspark.sql import DataFrame, SparkSession

from .snapshot import Snapshot

_ARROW_TYPES = {"BIGINT": pyarrow.int64(), "STRING": pyarrow.string()}


def archived_table(
    spark: SparkSession, snapshot: Snapshot, table: str, columns: str, starts: Sequence[range] | None = None
) -> DataFrame:
    """Reads some columns of a table, with one task for each file. `columns` has their names with spaces between.

    With `starts`, it skips the files in which no row starts in one of those ranges. It does not filter rows.
    """
    names = columns.split()
    spark_types = [duckdb_type.replace("VARCHAR", "STRING") for duckdb_type in snapshot.column_types(table, names)]
    typed_columns = list(zip(names, spark_types, strict=True))
    files = snapshot.files(table, starts)
    if not files:
        return spark.range(0).selectExpr(*(f"CAST(NULL AS {kind}) AS {name}" for name, kind in typed_columns))

    def read_files(index_batches: Iterable[Any]) -> Iterator[Any]:
        for indices in index_batches:
            for index in indices.column(0).to_pylist():
                for batch in files[index].batches(names):
                    yield batch.select(names)

    schema = ", ".join(f"{name} {kind}" for name, kind in typed_columns)
    return spark.range(len(files), numPartitions=len(files)).mapInArrow(read_files, schema)


def literal_table(spark: SparkSession, schema: str, rows: Sequence[Mapping[str, Any]]) -> DataFrame:
    """Hands values from the driver to SQL as a table, so that no value is ever written into the text of a query."""
    arrays = {}
    for column in schema.split(","):
        name, kind = column.split()
        arrays[name] = pyarrow.array([row[name] for row in rows], _ARROW_TYPES[kind])
    return spark.createDataFrame(pyarrow.table(arrays))


def run_step(spark: SparkSession, step: str, **tables: DataFrame) -> DataFrame:
    """Runs a file in steps/, which reads `tables` by their names."""
    for name, frame in tables.items():
        frame.createOrReplaceTempView(name)
    return spark.sql(resources.files(__package__).joinpath(f"steps/{step}.sql").read_text())
