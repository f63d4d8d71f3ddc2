"""What keeps aggregators' statements from being added up."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import col, lit

from . import Refusal
from .config import Rate, Reservation
from .frames import step, table
from .ledger import Ledger
from .terms import Terms
from .times import rfc3339

_JOB = "cluster id tenant workload node gpu_uuid model start_ms end_ms parts"


def _standing_charges(terms: Terms) -> dict[Rate | Reservation, str]:
    """Those that are due whether or not anything is used, with their places in the configuration."""
    config = terms.config
    entries: dict[Rate | Reservation, str] = {own: f"reservation {at}" for at, own in enumerate(config.reservations, 1)}
    entries |= {own: f"rate {at}" for at, own in enumerate(config.rates, 1) if own.recover}
    return {own: place for own, place in entries.items() if terms.elapsed(own.since, own.until)}


def check_terms(ledgers: Sequence[Ledger], allow_repeats: bool) -> None:
    for one, other in combinations(ledgers, 2):
        both, terms = f"{one.snapshot.name} and {other.snapshot.name}", (one.terms, other.terms)
        if len({own.config.currency for own in terms}) > 1:
            currencies = " and ".join(own.config.currency for own in terms)
            raise Refusal(f"{both} bill {one.terms.month} in {currencies}; choose with --aggregator")
        if one.terms.span != other.terms.span:
            spans = " and ".join(f"from {rfc3339(own.span.start)} to {rfc3339(own.span.stop)}" for own in terms)
            raise Refusal(f"{both} have {one.terms.month} {spans}; give them one timezone, or choose with --aggregator")
        first, second = map(_standing_charges, terms)
        if not allow_repeats and (repeated := [own for own in first if own in second]):
            raise Refusal(
                f"{both} each charge all of the same entry ({first[repeated[0]]} and {second[repeated[0]]}); keep it in "
                "the configuration of one, or pass --allow-repeated-terms if it is due in each"
            )


def check_usage(spark: SparkSession, ledgers: Sequence[Ledger]) -> None:
    if len(ledgers) < 2:
        return
    first_ms, last_ms = min(own.first_ms() for own in ledgers), ledgers[0].terms.span.stop

    def of_all(name: str, columns: str) -> DataFrame:
        frames = [
            table(spark, own.snapshot, name, columns).withColumn("aggregator", lit(own.snapshot.name))
            for own in ledgers
        ]
        return reduce(lambda one, other: one.unionByName(other), frames).where(
            (col("start_ms") < last_ms) & (col("end_ms") > first_ms)
        )

    booked, jobs = of_all("booked", "gpu_uuid start_ms end_ms"), of_all("imported_usage", _JOB)
    for one, other, what, at_ms in step(spark, "overlap", booked=booked, imported_usage=jobs).collect():
        raise Refusal(
            f"{one} and {other} both have {what} at {rfc3339(max(at_ms, first_ms))}, so it would be billed twice; "
            "choose with --aggregator, or pass --allow-overlap"
        )
