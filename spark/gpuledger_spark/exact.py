"""Units, and arithmetic on whole numbers that rounds once."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TypeVar

QUARTER_MS = 900_000
HOUR_MS = 3_600_000
DAY_MS = 86_400_000
DEVICE_PARTS = 5_040_000
# A discount is in millionths.
WHOLE = 1_000_000
# How many of the ledger's own units make one.
UNIT_SIZES = {
    "gpu_hour": DEVICE_PARTS * HOUR_MS,
    "instance_hour": DEVICE_PARTS * HOUR_MS,
    "gib_hour": HOUR_MS << 20,
    "kwh": 3_600_000_000,
}

Number = TypeVar("Number", int, Decimal)


def ratio(amount: int, divisor: int) -> int:
    """With a half rounded up. Neither is negative."""
    return (amount + divisor // 2) // divisor if divisor else 0


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """By largest remainder. Ties go to the earlier weight, and where all are zero so are the pieces."""
    whole = sum(weights)
    if not whole:
        return [0] * len(weights)
    pieces = [total * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda index: -(total * weights[index] % whole))
    for index in by_remainder[: total - sum(pieces)]:
        pieces[index] += 1
    return pieces


def decimal(units: int, places: int) -> Decimal:
    return Decimal(f"{units}e-{places}")


def quantity(amount: int, unit: str = "gpu_hour") -> Decimal:
    return decimal(ratio(amount * 10**6, UNIT_SIZES[unit]), 6)


def gpu_seconds(part_ms: int) -> Decimal:
    return decimal(ratio(part_ms, DEVICE_PARTS), 3)


def known_sum(values: Iterable[Number | None]) -> Number | None:
    """The sum of those that are known; None if none is."""
    known = [value for value in values if value is not None]
    return sum(known[1:], known[0]) if known else None


def short_id(letter: str, identity: list[object]) -> str:
    """The id that an aggregator gives the same line."""
    text = json.dumps(identity, ensure_ascii=False, separators=(",", ":"))
    return letter + hashlib.sha256(text.encode()).hexdigest()[:11]
