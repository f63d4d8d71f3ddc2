"""A line while it is being priced, in exact units."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from .exact import (
    DEVICE_PARTS,
    UNIT_SIZES,
    WHOLE,
    apportion,
    decimal,
    gpu_seconds,
    known_sum,
    quantity,
    ratio,
    short_id,
)
from .line import Line, LineRate
from .terms import Cell, Terms

_KINDS = ("reservation", "usage", "memory", "energy", "idle")
_SOURCES = ("rate", "reservation", "")


class Key(NamedTuple):
    """What makes a line one line."""

    tenant: str
    kind: str
    model: str
    profile: str = ""
    sharing: str | None = None
    # The entry that prices it, and its position.
    source: tuple[str, int] = ("", -1)

    def order(self) -> tuple[str, int, str, str, str, int, int]:
        kind, source = _KINDS.index(self.kind), _SOURCES.index(self.source[0])
        return self.tenant, kind, self.model, self.profile, self.sharing or "", source, self.source[1]


@dataclass(frozen=True)
class Tariff:
    # None until a pool's is derived.
    price: Decimal | None
    origin: str
    discount_millionths: int
    unit: str = "gpu_hour"
    bill_by: str = "held"

    @staticmethod
    def of_rate(terms: Terms, position: int, discount_millionths: int) -> "Tariff":
        rate = terms.rates[position]
        origin = "recovery" if rate.price is None else "rate" if position < len(terms.config.rates) else "later_rate"
        return Tariff(rate.price, origin, discount_millionths, rate.unit, rate.bill_by)


class Piece(NamedTuple):
    """A line's part in one period and cell. A fee has no cell."""

    period: int
    cell: Cell | None
    # What is billed, in the ledger's own units; None if that is unknown.
    amount: int | None


@dataclass
class Charge:
    key: Key
    tariff: Tariff | None = None
    pieces: list[Piece] = field(default_factory=list)
    reserved: int = 0
    waived: int = 0
    # In minor units.
    cost: int | None = None

    def _slice_parts(self, piece: Piece) -> int:
        """Priced by the instance, a whole MIG slice counts as one, whatever it weighs."""
        by_instance = self.tariff is not None and self.tariff.unit == "instance_hour"
        return piece.cell.slice_parts if piece.cell and by_instance else DEVICE_PARTS

    def quantity(self) -> int | None:
        by_size: Counter[int] = Counter()
        for piece in self.pieces:
            if piece.amount is not None:
                by_size[self._slice_parts(piece)] += piece.amount
        return known_sum(ratio(amount * DEVICE_PARTS, size) for size, amount in by_size.items())

    def at_fixed_price(self, decimals: int) -> int | None:
        """This is the one place where a price is rounded."""
        tariff, amount = self.tariff, self.quantity()
        if tariff is None or tariff.price is None or amount is None:
            return None
        exact = amount * int(tariff.price.scaleb(9)) * (WHOLE - tariff.discount_millionths)
        return ratio(exact, UNIT_SIZES[tariff.unit] * 10 ** (9 - decimals) * WHOLE)

    def piece_costs(self) -> list[int]:
        weights = [ratio((own.amount or 0) * DEVICE_PARTS, self._slice_parts(own)) for own in self.pieces]
        return apportion(self.cost or 0, weights)

    def line(self, terms: Terms) -> Line:
        tenant, kind, model, profile, sharing, (source, position) = self.key
        by_basis: Counter[str] = Counter()
        for piece in self.pieces:
            if piece.cell and kind == "usage":
                by_basis[piece.cell.basis] += piece.cell.held
        rate, amount = None, self.quantity()
        if (tariff := self.tariff) and tariff.price is not None:
            billed = None if amount is None else quantity(amount, tariff.unit)
            discount = decimal(tariff.discount_millionths, 4).normalize()
            rate = LineRate(tariff.price, tariff.unit, billed, discount, tariff.bill_by, tariff.origin, position + 1)
        return Line(
            id=short_id("L", [terms.month, tenant, kind, model, profile, sharing, source and f"{source} {position}"]),
            kind=kind,
            model=model,
            profile=profile or None,
            sharing=sharing,
            gpu_hours=quantity(by_basis.total()),
            gpu_seconds=gpu_seconds(by_basis.total()),
            basis={name: quantity(held) for name, held in sorted(by_basis.items())},
            rate=rate,
            cost=None if self.cost is None else decimal(self.cost, terms.config.decimals),
            reserved_gpu_hours=quantity(self.reserved),
            waived_gpu_hours=quantity(self.waived),
            unknown_gpu_hours=quantity(sum(own.cell.held for own in self.pieces if own.cell and own.amount is None)),
        )
