"""Expansion of RFC 5545 recurrence rules.

`dateutil` always iterates from DTSTART, and its search is unbounded if nothing matches. It is therefore used only to
list the matching days of one year. INTERVAL is applied arithmetically here, so expansion can start at any day.
"""

import datetime as dt
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from math import gcd

from msgspec.structs import replace
lazy from dateutil.rrule import YEARLY, rrule, weekday

from duebook.errors import InvalidInput
from duebook.recurrence.clock import DAY_SECONDS, MAX_DAY, MAX_GAP_DAYS
from duebook.recurrence.patterns import Granularity, MatchingDays
from duebook.recurrence.rrule_parts import RruleParts


@lru_cache(maxsize=4096)
def _list_matching_days(parts: RruleParts, year: int) -> Sequence[int]:
    unnumbered = [weekday(day) for day, nth in parts.byday if not nth] if parts.byday else map(weekday, range(7))
    numbered = [weekday(day, nth) for day, nth in parts.byday if nth]
    months = parts.bymonth or (range(1, 13) if parts.freq == "MONTHLY" else None)
    days: set[int] = set()
    # dateutil intersects numbered and unnumbered weekdays, but RFC 5545 specifies their union.
    for weekdays in filter(None, (list(unnumbered), numbered)):
        dates = rrule(
            YEARLY, dt.datetime(year, 1, 1), interval=dt.MAXYEAR, wkst=parts.wkst, bymonth=months, byweekday=weekdays,
            byweekno=parts.byweekno or None, byyearday=parts.byyearday or None, bymonthday=parts.bymonthday or None,
        )  # fmt: skip
        days.update(date.toordinal() for date in dates)
    return sorted(days)


def _to_indexes(bysetpos: Sequence[int], size: int) -> list[int]:
    return sorted({position - 1 if position > 0 else size + position for position in bysetpos if abs(position) <= size})


@lru_cache(maxsize=4096)
def _list_times(parts: RruleParts, phase: int, second: int) -> Sequence[int]:
    """Return one day's times. In a subdaily rule, `phase` is the day's first hour or minute that INTERVAL selects."""
    hours: Sequence[int] = parts.byhour or range(24)
    if parts.freq == "MINUTELY":
        minutes = parts.byminute or range(60)
        offsets = range(phase, 24 * 60, parts.interval) if not parts.bysetpos or _to_indexes(parts.bysetpos, 1) else ()
        return [offset * 60 + second for offset in offsets if offset // 60 in hours and offset % 60 in minutes]
    minutes = parts.byminute
    if parts.freq == "HOURLY":
        hours = [hour for hour in range(phase, 24, parts.interval) if hour in hours]
        if parts.bysetpos:
            minutes = tuple(minutes[index] for index in _to_indexes(parts.bysetpos, len(minutes)))
    return [hour * 3600 + minute * 60 + second for hour in hours for minute in minutes]


def _apply_defaults(parts: RruleParts, start_date: dt.date, default_time: int) -> RruleParts:
    """Derive the omitted BY… parts from `start_date` and `default_time`, as RFC 5545 does from DTSTART."""
    if not (parts.byweekno or parts.byyearday or parts.bymonthday or parts.byday):
        if parts.freq == "YEARLY":
            parts = replace(parts, bymonth=parts.bymonth or (start_date.month,), bymonthday=(start_date.day,))
        elif parts.freq == "MONTHLY":
            parts = replace(parts, bymonthday=(start_date.day,))
        elif parts.freq == "WEEKLY":
            parts = replace(parts, byday=((start_date.weekday(), 0),))
    return replace(
        parts,
        byhour=parts.byhour or (() if parts.is_subdaily else (default_time // 3600,)),
        byminute=parts.byminute or (() if parts.freq == "MINUTELY" else (default_time // 60 % 60,)),
    )


class RrulePattern:
    """An RRULE bound to its DTSTART (`start_day`, `start_time`). `default_time` supplies omitted time parts."""

    def __init__(self, parts: RruleParts, start_day: int, start_time: int, default_time: int) -> None:
        self._start_day, self._start_time = start_day, start_time
        self._second = 0 if parts.byhour or parts.byminute else default_time % 60
        self._unit_seconds = 3600 if parts.freq == "HOURLY" else 60
        self.parts = _apply_defaults(parts, dt.date.fromordinal(start_day), default_time)
        self._filters = replace(self.parts, interval=1, count=None, until=None, byhour=(), byminute=(), bysetpos=())
        self.granularity = self._compute_granularity()
        self._last_day, self._last_time = self._find_nth_match(parts.count) if parts.count else (MAX_DAY, 0)

    def iterate_days(self, first_day: int) -> MatchingDays:
        for day, times in self._expand_ignoring_count(max(first_day, self._start_day)):
            if day >= self._last_day:
                if day == self._last_day:
                    yield day, [time for time in times if time <= self._last_time]
                return
            yield day, times

    def _find_nth_match(self, count: int) -> tuple[int, int]:
        for day, times in self._expand_ignoring_count(self._start_day):
            if day > self._start_day + 2 * MAX_GAP_DAYS:
                raise InvalidInput("COUNT", self.parts.count, "reaches more than 100 years ahead; leave it out")
            counted_times = times[bisect_left(times, self._start_time) :] if day == self._start_day else times
            if count <= len(counted_times):
                return day, counted_times[count - 1]
            count -= len(counted_times)
        return MAX_DAY, 0

    def _expand_ignoring_count(self, first_day: int) -> MatchingDays:
        expand = self._expand_by_period if self.parts.bysetpos and not self.parts.is_subdaily else self._expand_by_day
        last_match = first_day
        for day, times in expand(first_day):
            if day > last_match + MAX_GAP_DAYS:
                return
            if times and day >= first_day:
                last_match = day
                yield day, times

    def _expand_by_day(self, first_day: int) -> MatchingDays:
        parts, unit_seconds = self.parts, self._unit_seconds
        for day in self._iterate_candidates(first_day):
            start_offset = (self._start_day - day) * DAY_SECONDS + self._start_time
            phase = start_offset // unit_seconds % parts.interval if parts.is_subdaily else 0
            yield day, _list_times(parts, phase, self._second) if phase * unit_seconds < DAY_SECONDS else ()

    def _expand_by_period(self, first_day: int) -> MatchingDays:
        """Apply BYSETPOS. It indexes into a whole period, so expansion starts up to one period before `first_day`."""
        times = _list_times(self.parts, 0, self._second)
        lookback_days = {"DAILY": 0, "WEEKLY": 6, "MONTHLY": 30, "YEARLY": 365}[self.parts.freq]
        for _, period in groupby(self._iterate_candidates(first_day - lookback_days), self._get_period_index):
            days = list(period)
            indexes = _to_indexes(self.parts.bysetpos, len(days) * len(times))
            if not indexes:
                yield days[0], ()
            for day_index, same_day in groupby(indexes, lambda index: index // len(times)):
                yield days[day_index], [times[index % len(times)] for index in same_day]

    def _iterate_candidates(self, first_day: int) -> Iterator[int]:
        """Yield the days from `first_day` that pass the BY… filters and are in a period that INTERVAL selects."""
        interval = 1 if self.parts.is_subdaily else self.parts.interval
        start_period, last_match = self._get_period_index(self._start_day), first_day
        year = dt.date.fromordinal(first_day).year
        while dt.date(year, 1, 1).toordinal() < min(last_match + MAX_GAP_DAYS, MAX_DAY):
            days = _list_matching_days(self._filters, year)
            for index in range(bisect_left(days, first_day), len(days)):
                if interval == 1 or (self._get_period_index(days[index]) - start_period) % interval == 0:
                    last_match = days[index]
                    yield last_match
            year += 1

    def _get_period_index(self, day: int) -> int:
        if self.parts.freq == "WEEKLY":
            return (day - 1 - self.parts.wkst) // 7
        if self.parts.freq not in ("MONTHLY", "YEARLY"):
            return day
        date = dt.date.fromordinal(day)
        return date.year if self.parts.freq == "YEARLY" else date.year * 12 + date.month

    def _compute_granularity(self) -> Granularity:
        parts = self.parts
        if parts.is_subdaily:
            return Granularity.DAY if self._is_at_most_daily() else Granularity.INSTANT
        one_setpos = len(parts.bysetpos) == 1
        if len(parts.byhour) * len(parts.byminute) > 1 and not one_setpos:
            return Granularity.INSTANT
        one_nth_day = len(parts.byday) == 1 and bool(parts.byday[0][1])
        if parts.freq == "YEARLY" and (one_setpos or len(parts.byyearday) == 1 or (one_nth_day and not parts.bymonth)):
            return Granularity.YEAR
        if len(parts.bymonthday) == 1 or one_nth_day or (one_setpos and parts.freq == "MONTHLY"):
            return Granularity.YEAR if len(parts.bymonth) == 1 else Granularity.MONTH
        return Granularity.DAY

    def _is_at_most_daily(self) -> bool:
        interval, units_per_day = self.parts.interval, DAY_SECONDS // self._unit_seconds
        stride = gcd(interval, units_per_day)
        phases = range(self._start_time // self._unit_seconds % stride, min(interval, units_per_day), stride)
        return all(len(_list_times(self.parts, phase, self._second)) <= 1 for phase in phases)


_get_pattern = lru_cache(maxsize=8192)(RrulePattern)


def bind_rrule(parts: RruleParts, start_day: int, start_time: int, time: int) -> tuple[RrulePattern, tuple[int, ...]]:
    """Return a cached pattern and the `Series.times` for it. `time` is the default time of day.

    A rule with one time of day gets a pattern at midnight and returns its time separately, so that schedules with
    different times share the pattern.
    """
    if parts.is_subdaily:
        return _get_pattern(parts, start_day, start_time, time), ()
    start_time = start_time if parts.count else 0
    if parts.byhour or parts.byminute:
        hours, minutes = parts.byhour or (time // 3600,), parts.byminute or (time // 60 % 60,)
        time = hours[0] * 3600 + minutes[0] * 60
        if len(hours) > 1 or len(minutes) > 1:
            return _get_pattern(parts, start_day, start_time, time), ()
        parts = replace(parts, byhour=(), byminute=())
    # COUNT depends only on whether the first day's time precedes the start.
    return _get_pattern(parts, start_day, int(start_time > time), 0), (time,)
