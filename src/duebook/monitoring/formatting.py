"""Format counts, durations and times, and parse date arguments."""

import datetime as dt

from duebook import recurrence
from duebook.admin.occurrences import DAY_SECONDS, HOUR_SECONDS
from duebook.errors import InvalidInput
from duebook.results import to_datetime


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_delivery_count(count: int) -> str:
    return format_count(count, "delivery", "deliveries")


def format_duration(seconds: float) -> str:
    for unit, size in (("day", DAY_SECONDS), ("hour", HOUR_SECONDS), ("minute", 60)):
        if seconds >= 2 * size:
            return format_count(round(seconds / size), unit)
    return format_count(round(seconds), "second") if seconds >= 1 else "under a second"


def to_local(instant: float, tz: str) -> dt.datetime:
    return dt.datetime.fromtimestamp(int(instant), recurrence.get_zone(tz))


def format_local_time(instant: float, tz: str) -> str:
    return f"{to_local(instant, tz):%Y-%m-%d %H:%M} {tz}"


def format_utc_date(instant: float) -> str:
    return str(to_datetime(instant).date())


def parse_date(field: str, value: str | dt.date) -> dt.date:
    try:
        date = dt.date.fromisoformat(str(value))
    except ValueError:
        raise InvalidInput(field, value, "write a date as 2026-08-14") from None
    if not 1972 <= date.year <= 9000:
        raise InvalidInput(field, value, "give a date from 1972 to 9000")
    return date
