"""Applies a time zone and a calendar to a date pattern, producing named occurrences.

An occurrence is named after its *nominal day*, which the pattern matched, and fires on its *due day*. The two differ
if `on_closed` rolls it to an open day.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from duebook.recurrence.calendars import MAX_ROLL_DAYS, OpenDays
from duebook.recurrence.clock import (
    MAX_GAP_DAYS,
    MAX_INSTANT,
    format_day,
    format_instant,
    get_fixed_offset_midnight,
    to_instant,
    to_instants,
    to_local_day,
    to_wall_time,
)
from duebook.recurrence.patterns import Granularity, MatchingDays, Pattern
from duebook.recurrence.types import Occurrence

type _RolledDay = tuple[int, int, Sequence[int]]
"""A nominal day, its due day and the pattern's times."""


class IntervalPattern(Struct, frozen=True, gc=False):
    """The instants `origin + n * seconds`."""

    origin: int
    seconds: int
    zone: ZoneInfo

    def get_next_instant(self, after: int) -> int:
        return self.origin + max(0, (after - self.origin) // self.seconds + 1) * self.seconds

    def iterate_days(self, first_day: int) -> MatchingDays:
        """Yield each day with instants, where other patterns yield times of day."""
        instant = self.get_next_instant(to_instant(self.zone, first_day, 0) - 1)
        while instant < MAX_INSTANT:
            day = to_local_day(self.zone, instant)
            instants = range(instant, max(instant + 1, to_instant(self.zone, day + 1, 0)), self.seconds)
            yield day, instants
            instant = instants[-1] + self.seconds


class DayGroup(NamedTuple):
    nominal_day: int
    due_day: int
    instants: Sequence[int]


class Series(Struct, frozen=True, gc=False):
    """The unbounded sequence of a recurring rule's occurrences.

    Schedules often share their days but rarely their zone and time, so days are cached independently of both. The
    `find_` methods add a time of day to a cached midnight, and iterate only on a day when the UTC offset changes.
    """

    pattern: Pattern
    granularity: Granularity
    zone: ZoneInfo
    calendar: OpenDays | None = None
    roll: int = 0
    """The direction in which an occurrence on a closed day moves: 1 or -1, or 0 to skip it."""
    times: tuple[int, ...] = ()
    """The times of day, or empty if `pattern` supplies them."""
    both_folds: bool = False

    def find_after(self, instant: int) -> Occurrence | None:
        if isinstance(self.pattern, IntervalPattern):
            return self._find_interval_after(self.pattern, instant)
        nearby_days = _list_days_near(self.pattern, self.calendar, self.roll, to_local_day(self.zone, instant))
        for nominal_day, due_day, pattern_times in nearby_days:
            if (midnight := get_fixed_offset_midnight(self.zone, due_day)) is None:
                break
            times = self.times or pattern_times
            if (index := bisect_right(times, instant - midnight)) < len(times):
                return self.build_occurrence(nominal_day, due_day, midnight + times[index])
        return _scan_after(self, instant)

    def find_from_day(self, first_day: int) -> Occurrence | None:
        """Return the first occurrence whose nominal day is `first_day` or later. The rule must be named by date."""
        for nominal_day, due_day, pattern_times in _list_days_near(self.pattern, self.calendar, self.roll, first_day):
            if nominal_day >= first_day:
                if (midnight := get_fixed_offset_midnight(self.zone, due_day)) is None:
                    break
                return self.build_occurrence(nominal_day, due_day, midnight + (self.times or pattern_times)[0])
        return _scan_from_day(self, first_day)

    def _find_interval_after(self, pattern: IntervalPattern, instant: int) -> Occurrence | None:
        due_at = pattern.get_next_instant(instant)
        day, calendar = to_local_day(self.zone, due_at), self.calendar
        if calendar and (self.roll or not calendar.is_open(day) or get_fixed_offset_midnight(self.zone, day) is None):
            return _scan_after(self, instant)
        return self.build_occurrence(day, day, due_at) if due_at < MAX_INSTANT else None

    def iterate_after(self, instant: int) -> Iterator[Occurrence]:
        for nominal_day, due_day, instants in self.iterate_groups_after(instant):
            yield from (self.build_occurrence(nominal_day, due_day, due_at) for due_at in instants)

    def iterate_groups_after(self, instant: int) -> Iterator[DayGroup]:
        for nominal_day, due_day, instants in self.iterate_groups(to_local_day(self.zone, instant)):
            if instants[-1] > instant:
                yield DayGroup(nominal_day, due_day, instants[bisect_right(instants, instant) :])

    def build_occurrence(self, nominal_day: int, due_day: int, due_at: int) -> Occurrence:
        date = format_day(nominal_day)
        if self.granularity:
            return Occurrence(date, due_at, date)
        if nominal_day == due_day:
            return Occurrence(format_instant(due_at), due_at, date)
        nominal_at = to_instant(self.zone, nominal_day, to_wall_time(self.zone, due_at)[1])
        return Occurrence(format_instant(nominal_at), due_at, date)

    def iterate_groups(self, first_day: int) -> Iterator[DayGroup]:
        """Yield strictly increasing instants, grouped by day, from `first_day` (nominal or due) or slightly before."""
        buffered = None
        for nominal_day, due_day, times in _iterate_open_days(self.pattern, self.calendar, self.roll, first_day - 1):
            group = DayGroup(nominal_day, due_day, self._resolve_times(nominal_day, due_day, self.times or times))
            if not group.instants:
                continue
            if buffered and buffered.instants[-1] >= group.instants[0]:
                sources = {instant: source for source in (buffered, group) for instant in source.instants}
                *earlier, group = (sources[instant]._replace(instants=(instant,)) for instant in sorted(sources))
                yield from earlier
            elif buffered:
                yield buffered
            # A DST gap can move a time past midnight, so such a day is buffered and merged with the next.
            buffered = group if get_fixed_offset_midnight(self.zone, due_day) is None else None
            if not buffered:
                yield group
        if buffered:
            yield buffered

    def _resolve_times(self, nominal_day: int, due_day: int, times: Sequence[int]) -> Sequence[int]:
        if isinstance(self.pattern, IntervalPattern):
            if nominal_day == due_day:
                return times
            times = sorted({to_wall_time(self.zone, instant)[1] for instant in times})
        return to_instants(self.zone, due_day, times, both_folds=self.both_folds and nominal_day == due_day)


@lru_cache(maxsize=4096)
def _scan_after(series: Series, instant: int) -> Occurrence | None:
    return next(series.iterate_after(instant), None)


@lru_cache(maxsize=4096)
def _scan_from_day(series: Series, first_day: int) -> Occurrence | None:
    group = next((group for group in series.iterate_groups(first_day) if group.nominal_day >= first_day), None)
    return series.build_occurrence(group.nominal_day, group.due_day, group.instants[0]) if group else None


@lru_cache(maxsize=16_384)
def _list_days_near(pattern: Pattern, calendar: OpenDays | None, roll: int, day: int) -> Sequence[_RolledDay]:
    """Return the open matches from the day before `day`, up to the first whose nominal and due days both follow it."""
    rolled_days = []
    for rolled_day in _iterate_open_days(pattern, calendar, roll, day - 1):
        rolled_days.append(rolled_day)
        if min(rolled_day[:2]) > day:
            break
    return tuple(rolled_days)


def _iterate_open_days(pattern: Pattern, calendar: OpenDays | None, roll: int, first_day: int) -> Iterator[_RolledDay]:
    if not calendar:
        yield from ((day, day, times) for day, times in pattern.iterate_days(first_day))
    elif not roll:
        yield from _roll_days(pattern, calendar, roll, first_day)
    else:
        # Of the days that share a due day, only the nearest is kept, so start early enough to compare all of them.
        first_day = calendar.find_open_day(first_day, -1) or first_day - MAX_ROLL_DAYS
        for _, same_due_day in groupby(_roll_days(pattern, calendar, roll, first_day), lambda rolled: rolled[1]):
            candidates = list(same_due_day)
            nearest = min(candidates, key=lambda rolled: abs(rolled[1] - rolled[0]))
            yield from (candidate for candidate in candidates if candidate[0] == nearest[0])


def _roll_days(pattern: Pattern, calendar: OpenDays, roll: int, first_day: int) -> Iterator[_RolledDay]:
    last_match = first_day
    for day, times in pattern.iterate_days(first_day):
        if day > min(last_match + MAX_GAP_DAYS, calendar.max_day + (MAX_ROLL_DAYS if roll < 0 else 0)):
            return
        if due_day := day if calendar.is_open(day) else roll and calendar.find_open_day(day, roll):
            last_match = day
            yield day, due_day, times
