"""Recurring deadlines. *Cycle* 0 is the saved deadline, and cycle n is n repeat periods after it."""

import datetime as dt
import re
from calendar import monthrange
from functools import lru_cache
from typing import NamedTuple

from duebook.errors import InvalidInput
from duebook.keys import parse_occurrence
from duebook.recurrence.clock import format_day, format_instant, parse_day, parse_time_of_day, to_instant
from duebook.recurrence.types import Timing
from duebook.recurrence.values import ZonedTime, localize_moment
from duebook.recurrence.zones import get_zone

_NO_REPEAT = "never"
"""The `repeat` value with which a schedule overrides its notice's."""
_MEAN_MONTH_DAYS = 365.2425 / 12
_MIN_PERIOD_DAYS, _MAX_PERIOD_DAYS = 7, 50 * 366
_PERIOD = re.compile(r"(?:every )?([0-9]{1,5})? ?(?:(y|years?)|(mo|months?)|(w|weeks?)|d|days?)")
_NAMED_PERIODS = frozendict(
    weekly="1 week", monthly="1 month", quarterly="3 months", yearly="1 year", annual="1 year", annually="1 year"
)


class Period(NamedTuple):
    """A length of calendar time. Exactly one of `months` and `days` is not zero."""

    months: int
    days: int

    @property
    def mean_days(self) -> float:
        return self.days or self.months * _MEAN_MONTH_DAYS

    def add_to(self, day: int, count: int) -> int:
        return add_months(day, count * self.months) if self.months else day + count * self.days

    def count_between(self, origin_day: int, day: int) -> int:
        """Return the greatest n for which `add_to(origin_day, n) <= day`, in constant time."""
        if self.days:
            return (day - origin_day) // self.days
        count = round((day - origin_day) / self.mean_days)
        return count - (self.add_to(origin_day, count) > day)


@lru_cache(maxsize=16_384)
def add_months(day: int, months: int) -> int:
    """Return the same day of the month, `months` later, clamped to the length of that month."""
    date = dt.date.fromordinal(day)
    year, month_index = divmod(date.year * 12 + date.month - 1 + months, 12)
    return dt.date(year, month_index + 1, min(date.day, monthrange(year, month_index + 1)[1])).toordinal()


def normalize_repeat(value: str) -> str:
    """Validate `value`, and return it with normalized spacing and letter case."""
    text = " ".join(value.lower().split()) if isinstance(value, str) else ""
    if text in (_NO_REPEAT, "no", "none"):
        return _NO_REPEAT
    if not parse_period(text):
        remedy = f"use yearly, monthly, weekly, {_NO_REPEAT}, or a period from 7 days to 50 years, such as `3 months`"
        raise InvalidInput("repeat", value, remedy)
    return text


@lru_cache(maxsize=1024)
def parse_period(text: str | None) -> Period | None:
    """Return the period that the lowercase `text` specifies, or None if it specifies none."""
    if not text or not (match := _PERIOD.fullmatch(_NAMED_PERIODS.get(text, text))):
        return None
    count, years, months, weeks = int(match[1] or 1), match[2], match[3], match[4]
    period = Period(count * (12 if years else 1), 0) if years or months else Period(0, count * (7 if weeks else 1))
    return period if _MIN_PERIOD_DAYS <= period.mean_days <= _MAX_PERIOD_DAYS else None


def resolve_deadline(deadline: str, timing: Timing) -> ZonedTime:
    """Interpret `deadline` in `timing.tz`. A date without a time gets `timing.at`."""
    return localize_moment(deadline, timing.tz, parse_time_of_day(timing.at) if timing.at else 0)


def get_anchor_day(timing: Timing) -> int:
    """Return the local day of the saved deadline, which is cycle 0."""
    assert timing.deadline
    return (
        resolve_deadline(timing.deadline, timing).day if timing.deadline[-1] == "Z" else parse_day(timing.deadline[:10])
    )


def get_cycle_deadline(timing: Timing, cycle: int) -> str:
    """Return the deadline of `cycle` as a moment of the same kind as `timing.deadline`, at the same local time."""
    assert timing.deadline
    if not cycle or not (period := parse_period(timing.repeat)):
        return timing.deadline
    day = period.add_to(get_anchor_day(timing), cycle)
    if timing.deadline[-1] == "Z":
        return format_instant(to_instant(get_zone(timing.tz), day, resolve_deadline(timing.deadline, timing).seconds))
    return format_day(day) + timing.deadline[10:]


def find_nearest_cycle(timing: Timing, day: int) -> int:
    """Return the cycle whose deadline is nearest to `day`."""
    if not (period := parse_period(timing.repeat)):
        return 0
    return max(0, round((day - get_anchor_day(timing)) / period.mean_days))


def find_nearest_deadline(timing: Timing, day: int) -> str:
    return get_cycle_deadline(timing, find_nearest_cycle(timing, day))


def find_cycle(timing: Timing, name: str, date: dt.date) -> int:
    """Return the cycle of the occurrence `name`: a step's own, or else the first that ends on or after `date`."""
    if not (period := parse_period(timing.repeat)):
        return 0
    if (parsed := parse_occurrence(name)).kind == "step":
        return find_nearest_cycle(timing, parse_day(parsed.date))
    return max(0, period.count_between(get_anchor_day(timing), date.toordinal() - 1) + 1)
