"""Date patterns: the days that a rule matches, before time zones, times of day and closed days are applied."""

import datetime as dt
from calendar import monthrange
from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum
from typing import Protocol

from msgspec import Struct

from duebook.recurrence.calendars import OpenDays
from duebook.recurrence.clock import MAX_DAY, MAX_GAP_DAYS

type MatchingDays = Iterator[tuple[int, Sequence[int]]]
"""Ascending `(day, times of day)` pairs. The times may be empty if `Series.times` supplies them."""


class Granularity(IntEnum):
    """The longest calendar period in which a rule fires at most once. The values are stored in cursors.

    Occurrences are named by their UTC instant at `INSTANT`, the only falsy member, and otherwise by their local date.
    """

    INSTANT = 0
    DAY = 1
    MONTH = 2
    YEAR = 3

    def get_period_start(self, day: int) -> int:
        """Return the first day of the period that contains `day`."""
        if self <= Granularity.DAY:
            return day
        date = dt.date.fromordinal(day)
        return dt.date(date.year, date.month if self is Granularity.MONTH else 1, 1).toordinal()

    def get_next_period_start(self, day: int) -> int:
        return self.get_period_start(self.get_period_start(day) + (1, 1, 31, 366)[self])


class Pattern(Hashable, Protocol):
    def iterate_days(self, first_day: int) -> MatchingDays: ...


def iterate_months(first_day: int) -> Iterator[tuple[int, range]]:
    """Yield the number and the days of each month, starting with the month that contains `first_day`."""
    month_start = Granularity.MONTH.get_period_start(first_day)
    while month_start < MAX_DAY:
        date = dt.date.fromordinal(month_start)
        days = range(month_start, month_start + monthrange(date.year, date.month)[1])
        yield date.month, days
        month_start = days.stop


class Weekly(Struct, frozen=True, cache_hash=True):
    weekdays: frozenset[int]
    granularity = Granularity.DAY

    def iterate_days(self, first_day: int) -> MatchingDays:
        return ((day, ()) for day in range(first_day, MAX_DAY) if (day - 1) % 7 in self.weekdays)


class Monthly(Struct, frozen=True, cache_hash=True):
    """Matches `month_days`, clamped to the length of the month, in every month or only in `month`."""

    month_days: tuple[int, ...]
    month: int | None = None

    @property
    def granularity(self) -> Granularity:
        return Granularity.DAY if len(self.month_days) > 1 else Granularity.YEAR if self.month else Granularity.MONTH

    def iterate_days(self, first_day: int) -> MatchingDays:
        for month, days in iterate_months(first_day):
            if self.month in (None, month):
                matches = sorted({days[min(month_day, len(days)) - 1] for month_day in self.month_days})
                yield from ((day, ()) for day in matches if day >= first_day)


class DayInterval(Struct, frozen=True, cache_hash=True):
    """Matches the days that are congruent to `phase` modulo `day_count`."""

    day_count: int
    phase: int
    granularity = Granularity.DAY

    def iterate_days(self, first_day: int) -> MatchingDays:
        first_match = first_day + (self.phase - first_day) % self.day_count
        return ((day, ()) for day in range(first_match, MAX_DAY, self.day_count))


class OpenDayOfMonth(Struct, frozen=True):
    is_last: bool
    calendar: OpenDays | None = None
    granularity = Granularity.MONTH

    def iterate_days(self, first_day: int) -> MatchingDays:
        assert self.calendar
        last_match = first_day
        for _, days in iterate_months(first_day):
            if days.start > min(last_match + MAX_GAP_DAYS, self.calendar.max_day):
                return
            day = next(filter(self.calendar.is_open, reversed(days) if self.is_last else days), 0)
            if day >= first_day:
                last_match = day
                yield day, ()


class Interval(Struct, frozen=True):
    """The rule `every N`: a fixed elapsed time or, if it has a `day_count` and the schedule an `at`, `DayInterval`."""

    seconds: int
    day_count: int | None = None
    """Set if the interval is written in days or weeks, and is a whole number of days."""


class Once(Struct, frozen=True):
    """The rule `once`, which fires at the schedule's start."""
