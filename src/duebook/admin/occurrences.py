"""Look up a stored schedule's occurrences by time range or local date."""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from duebook import recurrence
from duebook.db.schedules import ScheduleRow
from duebook.keys import parse_occurrence
from duebook.notice_config import NoticeConfig
from duebook.recurrence import Calendars, Occurrence, Timing
from duebook.recurrence.clock import format_day
from duebook.recurrence.grammar import parse_rule
from duebook.recurrence.steps import ON_DEADLINE, Step, Steps
from duebook.scheduling.encoding import decode_cursor, decode_timing

HOUR_SECONDS, DAY_SECONDS = 3600, 86400


def find_timing(config: NoticeConfig, schedule: ScheduleRow) -> Timing | None:
    """Return the stored timing, or build one for an inactive or removed schedule. Return None if it is invalid."""
    with suppress(ValueError):
        return decode_timing(schedule.timing) if schedule.timing else config.defaults.build_timing(schedule)
    return None


def list_cursor_occurrences(schedule: ScheduleRow) -> list[str]:
    """Return the names of the recorded occurrences in the schedule's cursor."""
    cursor = decode_cursor(schedule.cursor)
    return [*filter(None, [cursor.previous]), *cursor.marks, *(step.name for step in cursor.steps)]


def get_cursor_days(schedule: ScheduleRow) -> set[str]:
    return {parse_occurrence(name).date for name in list_cursor_occurrences(schedule)}


def parse_steps(when: str | None) -> Sequence[Step]:
    """Return the steps of a deadline rule. A repeating step is represented by its first multiple."""
    if not (when and isinstance(rule := parse_rule(when), Steps)):
        return ()
    return (*rule.steps, rule.repeating) if rule.repeating else rule.steps


def to_local_date(instant: float, tz: str) -> dt.date:
    return dt.datetime.fromtimestamp(int(instant), recurrence.get_zone(tz)).date()


def get_candidate_days(when: str | None, day: dt.date) -> set[str]:
    """Return the ledger days that can hold a delivery due on the local date `day`.

    An occurrence name has the UTC date, which may differ by one day, or the date of a step's deadline. A step in
    months maps up to four deadlines to the end of a short month.
    """
    days: set[int] = set()
    for step in (ON_DEADLINE, *parse_steps(when)):
        deadline_day = Step(-step.offset, step.unit).get_day(day.toordinal())
        days.update(range(deadline_day - 1, deadline_day + (4 if step.unit == "mo" else 2 if step.is_by_date else 3)))
    return set(map(format_day, days))


def get_first_candidate_day(when: str | None, day: dt.date) -> str:
    """Return the first ledger day that can hold a delivery due on or after the local date `day`."""
    has_repeating_step = when and isinstance(rule := parse_rule(when), Steps) and rule.repeating
    return str(dt.date.min) if has_repeating_step else min(get_candidate_days(when, day))


def iterate_between(timing: Timing, first: int, last: int, calendars: Calendars) -> Iterator[Occurrence]:
    """Yield the occurrences from `first` to `last` inclusive. Stop if `timing` cannot be evaluated."""
    with suppress(ValueError, ArithmeticError):
        yield from takewhile(lambda each: each.at <= last, recurrence.iterate_occurrences(timing, first - 1, calendars))


def list_on_date(timing: Timing, day: dt.date, calendars: Calendars) -> list[Occurrence]:
    midnight = recurrence.resolve_instant(str(day), timing.tz)
    candidates = iterate_between(timing, midnight, midnight + 2 * DAY_SECONDS, calendars)
    return list(takewhile(lambda each: to_local_date(each.at, timing.tz) == day, candidates))
