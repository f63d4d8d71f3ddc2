"""A statement's lines and corrections, with the keys that an aggregator's JSON has for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from .exact import known_sum

NO_HOURS = Decimal("0.000000")
_SUMMED = ("gpu_hours", "gpu_seconds", "reserved_gpu_hours", "waived_gpu_hours", "unknown_gpu_hours")


def known(text: str | None) -> Decimal | None:
    return None if text is None else Decimal(text)


@dataclass(frozen=True)
class LineRate:
    price: Decimal
    unit: str
    quantity: Decimal | None
    discount_percent: Decimal
    bill_by: str
    origin: str
    entry: int


@dataclass(frozen=True)
class Line:
    id: str
    kind: str
    model: str = ""
    profile: str | None = None
    sharing: str | None = None
    gpu_hours: Decimal = NO_HOURS
    gpu_seconds: Decimal = Decimal("0.000")
    basis: Mapping[str, Decimal] = field(default_factory=dict)
    rate: LineRate | None = None
    cost: Decimal | None = None
    reserved_gpu_hours: Decimal = NO_HOURS
    waived_gpu_hours: Decimal = NO_HOURS
    unknown_gpu_hours: Decimal = NO_HOURS

    @staticmethod
    def read(own: Mapping[str, Any]) -> "Line":
        rate = own["rate"]
        if rate is not None:
            price, discount = Decimal(rate["price"]), Decimal(rate["discount_percent"])
            rate = LineRate(
                price, rate["unit"], known(rate["quantity"]), discount, rate["bill_by"], rate["origin"], rate["entry"]
            )
        basis = {name: Decimal(hours) for name, hours in own["basis"].items()}
        words = {key: own[key] for key in ("id", "kind", "model", "profile", "sharing")}
        figures: dict[str, Any] = {key: Decimal(own[key]) for key in _SUMMED}
        return Line(**words, **figures, basis=basis, rate=rate, cost=known(own["cost"]))

    @property
    def unpriced_gpu_hours(self) -> Decimal:
        return self.gpu_hours - self.reserved_gpu_hours if self.kind == "usage" and self.cost is None else NO_HOURS

    def is_nothing(self) -> bool:
        quantity = self.rate and self.rate.quantity
        return not any((self.gpu_hours, self.gpu_seconds, self.unpriced_gpu_hours, quantity, self.cost))

    def plus(self, other: "Line", times: int) -> "Line":
        """With `times` each figure of `other`, which is this same line at another time."""

        def added(own: Decimal | None, more: Decimal | None) -> Decimal | None:
            # The 0 keeps a sum of nothing from having a sign.
            return known_sum([own, None if more is None else 0 + more * times])

        cost = added(self.cost, other.cost)
        if self.kind == "usage" and self.rate is None:
            # Without a rate it is free only while a reservation covers all of it, so the later of the two decides.
            cost = other.cost if times > 0 else self.cost
        more = other.rate.quantity if other.rate else None
        rate = self.rate and replace(self.rate, quantity=added(self.rate.quantity, more))
        names = sorted({*self.basis, *other.basis})
        basis = {name: hours for name in names if (hours := added(self.basis.get(name), other.basis.get(name)))}
        figures = {key: getattr(self, key) + getattr(other, key) * times for key in _SUMMED}
        return replace(self, **figures, cost=cost, rate=rate, basis=basis)


@dataclass(frozen=True)
class Correction:
    """Its line's figures are differences."""

    tenant: str
    line: Line
    month: str
    corrected_line: str | None
    cause: str
    reason: str | None
    currency: str

    @staticmethod
    def read(tenant: str, own: Mapping[str, Any]) -> "Correction":
        month, line = own["corrects"]["month"], own["corrects"]["line"]
        return Correction(tenant, Line.read(own), month, line, own["cause"], own["reason"], own["currency"])
