"""Past and future occurrences for previews, backfills and explanations, computed without a cursor."""

import datetime as dt
import time
from itertools import islice, takewhile

from msgspec.structs import replace

from duebook.errors import InvalidInput
from duebook.models import Calendar, Moment, OnClosed
from duebook.recurrence.calendars import Calendars, OpenDays
from duebook.recurrence.clock import DAY_SECONDS, format_instant
from duebook.recurrence.cycles import normalize_repeat
from duebook.recurrence.grammar import normalize_rule, parse_rule
from duebook.recurrence.patterns import Interval, Once
from duebook.recurrence.rrule_parts import RruleParts
from duebook.recurrence.timeline import iterate_occurrences, validate_missing_start, validate_timing
from duebook.recurrence.types import Occurrence, Timing
from duebook.recurrence.values import normalize_moment, normalize_time, resolve_instant
from duebook.recurrence.zones import get_zone, normalize_zone

_MAX_UPCOMING_COUNT = 100_000
_MAX_LOOKBACK_SECONDS = 370 * DAY_SECONDS


def upcoming(
    when: str,
    *,
    tz: str,
    after: dt.datetime | None = None,
    count: int = 5,
    at: str | dt.time | None = None,
    start: Moment | None = None,
    deadline: Moment | None = None,
    repeat: str | None = None,
    end: Moment | None = None,
    calendar: Calendar | None = None,
    on_closed: OnClosed = "skip",
) -> list[dt.datetime]:
    """Return the next `count` times that `when` fires strictly after `after` (default: now), as datetimes in `tz`.

    `start` defaults to `after`. A time without a UTC offset is interpreted in `tz`.
    """
    if not isinstance(count, int) or not 0 <= count <= _MAX_UPCOMING_COUNT:
        raise InvalidInput("count", count, f"give an integer from 0 to {_MAX_UPCOMING_COUNT}")
    if calendar is not None and not isinstance(calendar, Calendar):
        raise InvalidInput("calendar", calendar, 'give a Calendar, such as Calendar(weekdays="mon-fri")')
    tz = normalize_zone(tz)
    after_instant = int(time.time()) if after is None else resolve_instant(normalize_moment(after, "after"), tz)
    timing = Timing(
        when=normalize_rule(when),
        tz=tz,
        start=format_instant(after_instant) if start is None else normalize_moment(start, "start"),
        at=None if at is None else normalize_time(at),
        deadline=None if deadline is None else normalize_moment(deadline, "deadline"),
        end=None if end is None else normalize_moment(end, "end"),
        calendar=None if calendar is None else "argument",
        on_closed=on_closed,
        repeat=None if repeat is None else normalize_repeat(repeat),
    )
    if start is None:
        validate_missing_start(timing.when)
    if calendar and calendar.ics:
        raise InvalidInput("ics", calendar.ics, "upcoming() reads no files; list the days in `closed`")
    open_days = OpenDays("argument", calendar or Calendar())
    validate_timing(timing, lambda _: open_days)
    occurrences = islice(iterate_occurrences(timing, after_instant, lambda _: open_days), count)
    return [dt.datetime.fromtimestamp(occurrence.at, get_zone(tz)) for occurrence in occurrences]


def depends_on_start(when: str) -> bool:
    """Return whether the schedule's start determines the phase of the rule `when`."""
    return isinstance(parse_rule(when), Interval | RruleParts | Once)


def backdate_start(timing: Timing, instant: int) -> Timing:
    """Return `timing` with its start a year before `instant`, unless the start determines the rule's phase."""
    if depends_on_start(timing.when):
        return timing
    return replace(timing, start=format_instant(instant - _MAX_LOOKBACK_SECONDS))


def find_last_occurrence(timing: Timing, instant: int, calendars: Calendars) -> Occurrence | None:
    """Return the last occurrence in the year before `instant`. Short windows come first, for frequent rules."""
    for window_seconds in (3600, 2 * DAY_SECONDS, _MAX_LOOKBACK_SECONDS):
        occurrences = iterate_occurrences(timing, instant - window_seconds, calendars)
        if earlier := list(takewhile(lambda occurrence: occurrence.at < instant, occurrences)):
            return earlier[-1]
    return None
