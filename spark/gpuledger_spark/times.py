"""Months, and the instants that dates stand for in a zone. An instant is in milliseconds since 1970."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from . import Refusal

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@cache
def zone_named(name: str) -> ZoneInfo:
    """Case does not count."""
    for own in available_timezones():
        if own.lower() == name.lower():
            return ZoneInfo(own)
    raise Refusal(f"this machine does not know the time zone {name!r}; install or update tzdata")


def instant(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)


def clock_at(ms: int, zone: ZoneInfo) -> datetime:
    return (EPOCH + timedelta(milliseconds=ms)).astimezone(zone)


def rfc3339(ms: int) -> str:
    return (EPOCH + timedelta(milliseconds=ms)).strftime("%Y-%m-%dT%H:%M:%SZ")


def start_of_day(day: date, zone: ZoneInfo) -> int:
    """Where the clocks skip midnight, it is the first moment that they show."""
    clock = datetime.combine(day, time())
    while clock_at(instant(clock.replace(tzinfo=zone)), zone).replace(tzinfo=None) != clock:
        clock += timedelta(minutes=15)
    return instant(clock.replace(tzinfo=zone))


def moment(value: object, zone: ZoneInfo) -> int:
    """A `from` or an `until`, with or without quotes."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value.upper()) if ":" in value else date.fromisoformat(value)
    if isinstance(value, datetime):
        return instant(value if value.tzinfo else value.replace(tzinfo=zone))
    if isinstance(value, date):
        return start_of_day(value, zone)
    raise ValueError(f"{value!r} is no date")


def is_within(at: int, since: int | None, until: int | None) -> bool:
    return (since is None or since <= at) and (until is None or at < until)


def month_after(month: str, months: int = 1) -> str:
    year, index = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + months, 12)
    return f"{year:04}-{index + 1:02}"


def month_start(month: str, zone: ZoneInfo) -> int:
    return start_of_day(date.fromisoformat(f"{month}-01"), zone)
