"""Sums one aggregator's month into cells, on Spark. It reads the rollups, and never the records.

A cell is all the usage that no price can tell apart, so a month has few of them however many workloads it has. The
plan from `gpuledger price` says how to cut the month into periods, and which reassignments apply.
"""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql.functions import monotonically_increasing_id

from .frames import archived_table, literal_table, run_step
from .pricing import Json, Pricing
from .snapshot import Snapshot

_QUARTER_MS = 900_000
_DAY_MS = 86_400_000
_EARLIEST_MS = -(1 << 62)
# This bounds the memory that one request for payers takes on the driver.
_MAX_WORKLOADS_PER_REQUEST = 100_000

_ROLLUP_COLUMNS = "series_id start_ms held_part_ms active_part_ms energy_mj memory_kib_ms"
_SERIES_COLUMNS = """series_id workload_id cluster model profile slice_parts sharing state held_basis active_basis
    energy_basis memory_basis"""
_WORKLOAD_COLUMNS = "workload_id kind id attributes node_tenant node_tenant_source"
_IMPORTED_COLUMNS = """id cluster tenant workload node model start_ms end_ms parts kind attributes gpu_uuid profile
    sharing slice_parts"""

_PERIOD_SCHEMA = "start_ms BIGINT, end_ms BIGINT, rules_from_ms BIGINT"
_SLOT_SCHEMA = "start_ms BIGINT, period_start_ms BIGINT, rules_from_ms BIGINT"
_REASSIGNED_SCHEMA = (
    "cluster STRING, workload_kind STRING, workload_id STRING, only_of STRING, position BIGINT, tenant STRING"
)
_CLOCK_SCHEMA = "first_ms BIGINT, last_ms BIGINT, now_ms BIGINT, overdue_after_ms BIGINT"
_PAYER_SCHEMA = pyarrow.schema({"facts_id": pyarrow.int64(), "tenant": pyarrow.string()})

# A tie in rounding goes to the earlier cell, so cells must be in the order that an aggregator gives them.
_CELL_ORDER = """period tenant has_no_workload state cluster model profile slice_parts sharing slurm_type basis
    active_basis energy_basis memory_basis"""
_CELL_LABELS = """period state tenant cluster model profile slice_parts sharing slurm_type basis active_basis
    energy_basis"""
_CELL_SUMS = "held active larger energy_mj memory_kib_ms"


def sum_ledger(spark: SparkSession, pricing: Pricing, snapshot: Snapshot, month: str, plans: Sequence[Json]) -> Json:
    """Returns all that `gpuledger price` needs of one aggregator's usage for the statement of `month`."""
    months = {}
    service = None
    for plan in plans:
        usage = _MonthUsage(spark, pricing, snapshot, plan)
        months[plan["month"]] = [usage.sum_pass(pass_plan["reassigned"]) for pass_plan in plan["passes"]]
        if plan["month"] == month:
            service = _service_time(spark, snapshot, plan)
    return {"months": months, "service": service}


class _MonthUsage:
    """A month's usage by workload, and who pays for it by the rules. Both are found once for all the passes."""

    def __init__(self, spark: SparkSession, pricing: Pricing, snapshot: Snapshot, plan: Json) -> None:
        self._spark = spark
        self._pricing = pricing
        self._snapshot = snapshot
        self._plan = plan
        self._periods = literal_table(spark, _PERIOD_SCHEMA, plan["periods"])
        # The checkpoints also keep Spark's later query plans short.
        self._usage = self._sum_by_workload().localCheckpoint()
        self._payers = self._find_payers().localCheckpoint()

    def sum_pass(self, reassigned: Sequence[Json]) -> Json:
        """Returns the cells with these reassignments applied, and the hours of those that reservations need."""
        owned_usage = run_step(
            self._spark,
            "owned_usage",
            month_usage=self._usage,
            payer=self._payers,
            reassigned=literal_table(self._spark, _REASSIGNED_SCHEMA, reassigned),
        )
        rows = sorted(run_step(self._spark, "cells", owned_usage=owned_usage).collect(), key=_cell_sort_key)
        cells = [_cell(row) for row in rows]

        reserved = self._pricing.reserved_cells(self._plan["terms"], cells) if self._plan["has_reservations"] else []
        reserved_cells = [{"cell_key": rows[index]["cell_key"], "cell": index} for index in reserved]
        return {"cells": cells, "hours": self._sum_by_hour(owned_usage, reserved_cells) if reserved_cells else []}

    def _sum_by_workload(self) -> DataFrame:
        # The whole UTC days of a period are read from the daily rollup, and its edges from the quarter-hourly one.
        days: list[tuple[Json, range]] = []
        edges: list[tuple[Json, range]] = []
        for period in self._plan["periods"]:
            whole_days = range(period["whole_days_start_ms"], period["whole_days_end_ms"])
            days.append((period, whole_days))
            edges.append((period, range(period["start_ms"], whole_days.start)))
            edges.append((period, range(whole_days.stop, period["end_ms"])))

        until_end = [range(_EARLIEST_MS, self._plan["end_ms"])]
        unmetered = run_step(
            self._spark,
            "unmetered",
            billing_period=self._periods,
            imported_usage=self._table("imported_usage", _IMPORTED_COLUMNS, until_end),
            watched=self._table("watched", "cluster node gpu_uuid start_ms end_ms", until_end),
        )
        attributes = [{"name": name} for name in self._plan["attributes"]]
        return run_step(
            self._spark,
            "month_usage",
            billing_period=self._periods,
            day_slot=self._slots(days, _DAY_MS),
            quarter_slot=self._slots(edges, _QUARTER_MS),
            unmetered=unmetered,
            deciding_attribute=literal_table(self._spark, "name STRING", attributes),
            usage_day=self._table("usage_day", _ROLLUP_COLUMNS, [times for _, times in days]),
            usage_quarter=self._table("usage_quarter", _ROLLUP_COLUMNS, [times for _, times in edges]),
            series=self._table("series", _SERIES_COLUMNS),
            workload=self._table("workload", _WORKLOAD_COLUMNS),
        )

    def _find_payers(self) -> DataFrame:
        """Returns the `tenant` for each distinct `payer_facts`.

        Those hold only what the rules look at, so there are usually about as many as there are namespaces or users.
        Rules on pods or jobs can make them millions, so they pass through the driver in batches, and it keeps only a
        number and a tenant for each.
        """
        distinct = self._usage.select("payer_facts").dropna().distinct()
        # Without the checkpoint, the numbers could differ between the two times that they are read.
        numbered = distinct.withColumn("facts_id", monotonically_increasing_id()).localCheckpoint()
        batch_size = literal_table(self._spark, "size BIGINT", [{"size": _MAX_WORKLOADS_PER_REQUEST}])
        batches = run_step(self._spark, "payer_batches", numbered_facts=numbered, batch_size=batch_size)

        answers = []
        for facts_ids, workloads in batches.toLocalIterator():
            tenants = self._pricing.payers(self._plan["terms"], json.loads(workloads))
            answers.append(pyarrow.table([facts_ids, tenants], schema=_PAYER_SCHEMA))
        payers = self._spark.createDataFrame(pyarrow.concat_tables(answers) if answers else _PAYER_SCHEMA.empty_table())
        return numbered.join(payers, "facts_id").drop("facts_id")

    def _sum_by_hour(self, owned_usage: DataFrame, reserved_cells: Sequence[Json]) -> list[Json]:
        periods = [(period, range(period["start_ms"], period["end_ms"])) for period in self._plan["periods"]]
        month = range(self._plan["start_ms"], self._plan["end_ms"])
        hours = run_step(
            self._spark,
            "cell_hours",
            owned_usage=owned_usage,
            billing_period=self._periods,
            quarter_slot=self._slots(periods, _QUARTER_MS),
            reserved_cell=literal_table(self._spark, "cell_key STRING, cell BIGINT", reserved_cells),
            usage_quarter=self._table("usage_quarter", "series_id start_ms held_part_ms", [month]),
        )
        return [{"hour": hour, "cell": cell, "held": int(held)} for hour, cell, held in hours.collect()]

    def _slots(self, parts: Sequence[tuple[Json, range]], step_ms: int) -> DataFrame:
        """Returns a row for each day or quarter of an hour in these parts of periods, for joining with a rollup."""
        slots = [
            {"start_ms": start_ms, "period_start_ms": period["start_ms"], "rules_from_ms": period["rules_from_ms"]}
            for period, times in parts
            for start_ms in times[::step_ms]
        ]
        return literal_table(self._spark, _SLOT_SCHEMA, slots)

    def _table(self, name: str, columns: str, starts: Sequence[range] | None = None) -> DataFrame:
        return archived_table(self._spark, self._snapshot, name, columns, starts)


def _cell_sort_key(row: Row) -> list[tuple[bool, Any]]:
    """Nulls sort last, as they do in the aggregator's DuckDB."""
    return [(row[column] is None, row[column]) for column in _CELL_ORDER.split()]


def _cell(row: Row) -> Json:
    labels = {column: row[column] for column in _CELL_LABELS.split()}
    # The sums can exceed 64 bits, so Spark gives them as decimals.
    sums = {column: None if row[column] is None else int(row[column]) for column in _CELL_SUMS.split()}
    return labels | sums


def _service_time(spark: SparkSession, snapshot: Snapshot, plan: Json) -> Json:
    """Returns for how long the devices were in service in the month, with records and without."""
    clock = {
        "first_ms": plan["start_ms"],
        "last_ms": plan["end_ms"],
        "now_ms": snapshot.taken_ms,
        "overdue_after_ms": snapshot.ledger["overdue_after_ms"],
    }
    (row,) = run_step(
        spark,
        "service",
        clock=literal_table(spark, _CLOCK_SCHEMA, [clock]),
        booked=archived_table(spark, snapshot, "booked", "gpu_uuid start_ms end_ms"),
        retirement=archived_table(spark, snapshot, "retirement", "gpu_uuid from_ms decided_ms"),
        series=archived_table(spark, snapshot, "series", "gpu_uuid simulated"),
    ).collect()
    return row.asDict()
