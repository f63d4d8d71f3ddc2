"""A correction is a closed month worked out again, less what has been billed for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from .exact import short_id
from .line import Correction, Line

Json = Mapping[str, Any]


def lines_in(statement: Json) -> list[tuple[str, Line]]:
    return [(tenant["tenant"], Line.read(own)) for tenant in statement["tenants"] for own in tenant["lines"]]


def corrections_in(statement: Json) -> list[Correction]:
    return [Correction.read(tenant["tenant"], own) for tenant in statement["tenants"] for own in tenant["corrections"]]


def credit(row: Json) -> Correction:
    """From a row of the table `credit`."""
    line = Line(row["id"], "credit", cost=-Decimal(row["amount"]))
    return Correction(row["tenant"], line, row["month"], row["line"], "credit", row["reason"], row["currency"])


class Billed:
    """A closed month's own lines with all their corrections."""

    def __init__(self, statement: Json, later: Iterable[Json]) -> None:
        self._month, self._currency = statement["month"], statement["currency"]
        self._lines = {(tenant, line.id): line for tenant, line in lines_in(statement)}
        for own in later:
            self._add(corrections_in(own))

    def _add(self, corrections: Iterable[Correction]) -> None:
        for own in corrections:
            if own.month == self._month and own.cause != "credit" and own.corrected_line is not None:
                key = (own.tenant, own.corrected_line)
                self._lines[key] = self._lines[key].plus(own.line, 1) if key in self._lines else own.line

    def correct(self, month: str, worked: Sequence[tuple[str, Line]], orders: Sequence[Json]) -> list[Correction]:
        """What statement `month` must carry so that this comes to `worked`, as it then does.

        With `orders`, which are rows of the table `reassignment`, all the difference comes of those.
        """
        differences = {(tenant, line.id): line for tenant, line in worked}
        for key, before in sorted(self._lines.items()):
            differences[key] = differences[key].plus(before, -1) if key in differences else before.plus(before, -2)
        differences = {key: line for key, line in differences.items() if not line.is_nothing()}

        # Hours that only went from one of a tenant's lines to another are neither late nor withdrawn.
        net: defaultdict[tuple[str | None, ...], Decimal] = defaultdict(Decimal)
        for (tenant, _), line in differences.items():
            net[tenant, line.model, line.profile, line.sharing] += line.gpu_seconds
        corrections = []
        for (tenant, line_id), line in differences.items():
            reasons = sorted({own["reason"] for own in orders if tenant in (own["tenant"], own["from_tenant"])})
            change = net[tenant, line.model, line.profile, line.sharing]
            if reasons:
                cause = "reassignment"
            elif not change or (line.kind == "usage" and not line.gpu_seconds):
                cause = "repriced"
            else:
                cause = "late_usage" if change > 0 else "withdrawn_usage"
            line, reason = replace(line, id=short_id("C", [month, line_id, not orders])), "; ".join(reasons) or None
            corrections.append(Correction(tenant, line, self._month, line_id, cause, reason, self._currency))
        self._add(corrections)
        return corrections
