"""A table of the configuration. What the job does not know in it is refused, since it could change a price."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from . import Refusal
from .times import moment


class Entry:
    def __init__(self, values: Mapping[str, Any], place: str, known: str) -> None:
        """`known` has the keys, with spaces between."""
        self.values, self.place = values, place
        for key in values:
            if key not in known.split():
                raise self.refusal(f"the key `{key}`")

    def refusal(self, what: str) -> Refusal:
        return Refusal(f"{self.place}: this job cannot price {what}; use the job that came with the aggregator")

    def entries(self, key: str, known: str) -> list["Entry"]:
        tables = enumerate(self.values.get(key, []), 1)
        return [Entry(own, f"{self.place}, {key} {number}", known) for number, own in tables]

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, str | int | Decimal):
            raise self.refusal(f"{key} = {value!r}")
        return None if value is None else str(value)

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        value = self.text(key)
        if value is not None and value not in choices:
            raise self.refusal(f"{key} = {value!r}")
        return value

    def number(self, key: str, places: int, suffix: str = "") -> Decimal | None:
        """It is never rounded."""
        if (text := self.text(key)) is None:
            return None
        try:
            number = Decimal(text.strip().removesuffix(suffix))
            if number >= 0 and number.scaleb(places) % 1 == 0:
                return number
        except ArithmeticError:
            pass
        raise self.refusal(f"{key} = {text!r}")

    def during(self, zone: ZoneInfo) -> tuple[int | None, int | None]:
        try:
            since, until = (moment(self.values[key], zone) if key in self.values else None for key in ("from", "until"))
        except ValueError as error:
            raise self.refusal(f"its dates ({error})") from error
        return since, until
