"""Sums one aggregator's month into cells, on Spark. It reads the rollups, and never the records."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql.types import StringType, StructType

from . import Refusal
from .config import SHARING
from .exact import DAY_MS, DEVICE_PARTS, QUARTER_MS, decimal
from .frames import step, table, values
from .reserve import Hours
from .snapshot import Snapshot
from .tenants import Tenants, Workload
from .terms import Cell, Terms

_ROLLUP = "series_id start_ms held_part_ms active_part_ms energy_mj memory_kib_ms"
_SERIES = """series_id workload_id cluster model profile slice_parts sharing state held_basis active_basis energy_basis
    memory_basis"""
_IMPORTED = (
    "id cluster tenant workload node model start_ms end_ms parts kind attributes gpu_uuid profile sharing slice_parts"
)
_HOLDER = ("rules_from_ms", "cluster", "workload_kind", "attributes", "named", "named_by")
_SLOT = "start_ms BIGINT, period_start_ms BIGINT, rules_from_ms BIGINT"
# Ties in rounding go to the earlier cell, so this is the aggregator's order.
_ORDER = """period tenant has_no_workload state cluster model profile slice_parts sharing slurm_type basis active_basis
    energy_basis memory_basis"""
_STATES = ("held", "unattributed", "idle", "stranded", "down", "unobserved")


def _payer(
    tenants: Tenants, at: int, cluster: str, kind: str, attributes: str, named: str | None, by: str
) -> str | None:
    if kind == "imported" and named is not None:
        return tenants.decide(Workload(cluster, kind, {"imported_tenant": named}), (named, "import"), at)
    workload = Workload(cluster, kind, json.loads(attributes))
    if by == "history":
        # A scheduler's history is billed as it would have been if it were metered.
        return tenants.decide(workload, workload.fallback(), at) or named
    return tenants.decide(workload, None if named is None else (named, by), at)


def _payers(usage: DataFrame, tenants: Tenants) -> DataFrame:
    def decide(batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            names = [_payer(tenants, *row.values()) for row in batch.to_pylist()]
            yield batch.append_column("tenant", pyarrow.array(names, pyarrow.string()))

    holders = usage.where("workload_kind IS NOT NULL").select(*_HOLDER).distinct()
    return holders.mapInArrow(decide, StructType(list(holders.schema)).add("tenant", StringType()))


def _cell(row: Row) -> Cell:
    sums = ("held", "active", "larger", "energy_mj", "memory_kib_ms")
    figures: dict[str, Any] = {own: None if row[own] is None else int(row[own]) for own in sums}
    words = (
        "period",
        "tenant",
        "state",
        "cluster",
        "model",
        "profile",
        "slice_parts",
        "sharing",
        "slurm_type",
        "basis",
    )
    return Cell(**{own: row[own] for own in words}, **figures)


class MonthUsage:
    """It is summed once, however many sets of reassignments it is asked about."""

    def __init__(self, spark: SparkSession, snapshot: Snapshot, terms: Terms) -> None:
        self._spark, self._snapshot, self._terms = spark, snapshot, terms
        periods = terms.periods()
        rows = [(own.all.start, own.all.stop, own.rules_from) for own in periods]
        self._periods = values(spark, "start_ms BIGINT, end_ms BIGINT, rules_from_ms BIGINT", rows)
        days = [(own, own.whole_days) for own in periods]
        edges = [(own, range(own.all.start, whole.start)) for own, whole in days]
        edges += [(own, range(whole.stop, own.all.stop)) for own, whole in days]
        tables = {}
        for name, parts, step_ms in (("day", days, DAY_MS), ("quarter", edges, QUARTER_MS)):
            slots = [(at, own.all.start, own.rules_from) for own, part in parts for at in part[::step_ms]]
            tables[f"{name}_slot"] = values(spark, _SLOT, slots)
            tables[f"usage_{name}"] = table(spark, snapshot, f"usage_{name}", _ROLLUP, [part for _, part in parts])
        until_end = [range(-(1 << 62), terms.span.stop)]
        unmetered = step(
            spark,
            "unmetered",
            billing_period=self._periods,
            imported_usage=table(spark, snapshot, "imported_usage", _IMPORTED, until_end),
            watched=table(spark, snapshot, "watched", "cluster node gpu_uuid start_ms end_ms", until_end),
        )
        series = table(spark, snapshot, "series", _SERIES)
        workload = table(spark, snapshot, "workload", "workload_id kind id attributes node_tenant node_tenant_source")
        # The checkpoint also keeps later plans short.
        usage = step(spark, "month_usage", unmetered=unmetered, series=series, workload=workload, **tables)
        self._usage = usage.localCheckpoint()
        self._payers = _payers(self._usage, terms.config.tenants).localCheckpoint()

    def cells(self, orders: Sequence[Mapping[str, Any]]) -> tuple[list[Cell], Hours]:
        """`orders` are the month's rows of the table `reassignment`. The hours are those that reservations concern."""
        spark, terms = self._spark, self._terms
        latest = {
            (own["cluster"], own["workload_kind"], own["workload_id"], own["only_of"]): (own["position"], own["tenant"])
            for own in sorted(orders, key=lambda own: own["position"])
        }
        schema = (
            "cluster STRING, workload_kind STRING, workload_id STRING, only_of STRING, position BIGINT, tenant STRING"
        )
        reassigned = values(spark, schema, [key + order for key, order in latest.items()])
        owned = step(spark, "owned_usage", month_usage=self._usage, payer=self._payers, reassigned=reassigned)
        rows = step(spark, "cells", owned_usage=owned).collect()
        rows.sort(key=lambda row: [(row[own] is None, row[own]) for own in _ORDER.split()])
        cells = [_cell(row) for row in rows]
        for cell in cells:
            if cell.state not in _STATES or cell.sharing not in (None, *SHARING):
                raise Refusal(f"{self._snapshot.name} has usage that this job cannot price: {cell}")

        hours: defaultdict[int, dict[int, int]] = defaultdict(dict)
        wanted = [(rows[at]["cell_key"], at) for at, cell in enumerate(cells) if terms.reservations_for(cell)]
        if wanted and terms.has_fees():
            slots = [(at, own.all.start, own.rules_from) for own in terms.periods() for at in own.all[::QUARTER_MS]]
            hourly = step(
                spark,
                "cell_hours",
                billing_period=self._periods,
                quarter_slot=values(spark, _SLOT, slots),
                reserved_cell=values(spark, "cell_key STRING, cell BIGINT", wanted),
                usage_quarter=table(
                    spark, self._snapshot, "usage_quarter", "series_id start_ms held_part_ms", [terms.span]
                ),
            )
            for hour, index, held in hourly.collect():
                hours[hour][index] = int(held)
        return cells, hours

    def coverage(self, cells: Sequence[Cell]) -> tuple[Decimal | None, bool]:
        """The share of capacity that is neither unobserved nor unattributed, and whether any of it is simulated."""
        spark, snapshot, span = self._spark, self._snapshot, self._terms.span
        clock = [(span.start, span.stop, snapshot.taken_ms, snapshot.ledger["overdue_after_ms"])]
        ((booked_ms, silent_ms, simulated),) = step(
            spark,
            "service",
            clock=values(spark, "first_ms BIGINT, last_ms BIGINT, now_ms BIGINT, overdue_after_ms BIGINT", clock),
            booked=table(spark, snapshot, "booked", "gpu_uuid start_ms end_ms"),
            retirement=table(spark, snapshot, "retirement", "gpu_uuid from_ms decided_ms"),
            series=table(spark, snapshot, "series", "gpu_uuid simulated"),
        ).collect()
        capacity = (booked_ms + silent_ms) * DEVICE_PARTS
        known = booked_ms * DEVICE_PARTS - sum(own.held for own in cells if own.state in ("unattributed", "unobserved"))
        return decimal(known * 10**6 // capacity, 6) if capacity else None, simulated
