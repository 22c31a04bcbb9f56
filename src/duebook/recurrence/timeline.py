"""Builds and validates a timeline: the occurrences of one `Timing`, between its start and its end (both inclusive)."""

import datetime as dt
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from duebook.errors import NO_VALUE, InvalidInput, suggest_name
from duebook.recurrence.calendars import Calendars, OpenDays
from duebook.recurrence.clock import (
    DAY_SECONDS,
    MAX_INSTANT,
    format_instant,
    parse_time_of_day,
    to_instant,
    to_local_day,
)
from duebook.recurrence.cron import Cron
from duebook.recurrence.cycles import parse_period, resolve_deadline
from duebook.recurrence.deadlines import DeadlineTimeline
from duebook.recurrence.grammar import parse_rule
from duebook.recurrence.patterns import DayInterval, Granularity, Interval, Monthly, Once, OpenDayOfMonth, Weekly
from duebook.recurrence.rrule import RrulePattern, bind_rrule
from duebook.recurrence.rrule_parts import RruleParts
from duebook.recurrence.series import IntervalPattern, Series
from duebook.recurrence.steps import ON_DEADLINE, ROLL_DIRECTIONS, StepResolver, Steps, get_nominal_day
from duebook.recurrence.types import Occurrence, Timing
from duebook.recurrence.values import localize_moment, normalize_moment, normalize_time, resolve_instant
from duebook.recurrence.zones import get_zone

type Timeline = RecurringTimeline | DeadlineTimeline | OnceTimeline


class RecurringTimeline(Struct, frozen=True, gc=False):
    series: Series
    start: int
    end: int
    granularity: Granularity

    def iterate_after(self, instant: int) -> Iterator[Occurrence]:
        occurrences = self.series.iterate_after(max(instant, self.start - 1))
        return takewhile(lambda occurrence: occurrence.at <= self.end, occurrences)

    def find_after(self, instant: int) -> Occurrence | None:
        occurrence = self.series.find_after(max(instant, self.start - 1))
        return occurrence if occurrence and occurrence.at <= self.end else None

    def find_from_day(self, first_day: int) -> Occurrence | None:
        """Return the first occurrence whose nominal day is `first_day` or later, even if it precedes `start`."""
        occurrence = self.series.find_from_day(first_day)
        return occurrence if occurrence and occurrence.at <= self.end else None


class OnceTimeline(Struct, frozen=True, gc=False):
    occurrence: Occurrence | None
    """None if it is on a closed day or after `end`."""
    start: int
    end: int
    granularity = Granularity.INSTANT

    def iterate_after(self, instant: int) -> Iterator[Occurrence]:
        if self.occurrence and self.occurrence.at > instant:
            yield self.occurrence


def build_timeline(timing: Timing, calendars: Calendars) -> Timeline:
    return _build_timeline(timing, calendars(timing.calendar) if timing.calendar else None)


def _build_timeline(timing: Timing, calendar: OpenDays | None) -> Timeline:
    rule, start = parse_rule(timing.when), resolve_instant(timing.start, timing.tz)
    if (roll := ROLL_DIRECTIONS.get(timing.on_closed)) is None:
        raise InvalidInput("on_closed", timing.on_closed, suggest_name(str(timing.on_closed), ROLL_DIRECTIONS))
    end = _resolve_end(timing.end, timing.tz)
    if isinstance(rule, Steps):
        _require_deadline(timing)
        return DeadlineTimeline(rule, timing, calendar, roll, start, end)
    if isinstance(rule, Once):
        return _build_once_timeline(timing, calendar, roll, end)
    if isinstance(rule, Interval) and rule.day_count and timing.at:
        day_interval = DayInterval(rule.day_count, localize_moment(timing.start, timing.tz).day % rule.day_count)
        time = parse_time_of_day(timing.at)
        series = Series(day_interval, Granularity.DAY, get_zone(timing.tz), calendar, roll, (time,))
    elif isinstance(rule, Interval):
        zone = get_zone(timing.tz)
        series = Series(IntervalPattern(start, rule.seconds, zone), Granularity.INSTANT, zone, calendar, roll)
    elif isinstance(rule, RruleParts):
        pattern, times = bind_rrule_to_timing(rule, timing)
        series = Series(pattern, pattern.granularity, get_zone(timing.tz), calendar, roll, times)
        end = min(end, _resolve_end(rule.until, timing.tz))
    else:
        series = _build_shared_series(timing.when, timing.tz, timing.at, calendar, roll)
    return RecurringTimeline(series, start, end, series.granularity)


def _build_once_timeline(timing: Timing, calendar: OpenDays | None, roll: int, end: int) -> OnceTimeline:
    _require_time_of_day("start", timing.start, timing)
    start, occurrence = resolve_deadline(timing.start, timing), None
    if candidate := StepResolver(start, timing.tz, None, calendar, roll).resolve_step(ON_DEADLINE):
        due_at, _, step = candidate
        occurrence = Occurrence(format_instant(start.instant), due_at, step.cohort) if due_at <= end else None
    return OnceTimeline(occurrence, start.instant, end)


@lru_cache(maxsize=8192)
def _build_shared_series(when: str, tz: str, at: str | None, calendar: OpenDays | None, roll: int) -> Series:
    """Build the series of a rule that does not depend on the start, so that schedules can share it."""
    rule = parse_rule(when)
    if isinstance(rule, Cron):
        return Series(rule.pattern, rule.granularity, get_zone(tz), calendar, roll, rule.times, rule.both_folds)
    assert isinstance(rule, (Weekly, Monthly, OpenDayOfMonth))
    if at is None:
        raise InvalidInput("at", NO_VALUE, f'`{when}` needs a time of day, such as at = "07:30"')
    times = (parse_time_of_day(normalize_time(at)),)
    if not isinstance(rule, OpenDayOfMonth):
        return Series(rule, rule.granularity, get_zone(tz), calendar, roll, times)
    if calendar is None:
        raise InvalidInput("calendar", NO_VALUE, f"`{when}` needs a calendar that defines the open days")
    return Series(replace(rule, calendar=calendar), rule.granularity, get_zone(tz), times=times)


def bind_rrule_to_timing(parts: RruleParts, timing: Timing) -> tuple[RrulePattern, tuple[int, ...]]:
    """A wall-clock `timing.start` overrides `timing.at`. An instant does not: it is usually the time of the save."""
    start = localize_moment(timing.start, timing.tz)
    is_time_from_start = _is_wall_time(timing.start) or parts.is_subdaily
    time = start.seconds if timing.at is None or is_time_from_start else parse_time_of_day(timing.at)
    return bind_rrule(parts, start.day, start.seconds, time)


def _resolve_end(end: str | None, tz: str) -> int:
    """Return the last instant that `end` includes. A date includes its whole local day."""
    if end is None:
        return MAX_INSTANT
    local_end = localize_moment(end := normalize_moment(end, "end"), tz)
    return local_end.instant if "T" in end else to_instant(get_zone(tz), local_end.day + 1, 0) - 1


def _require_deadline(timing: Timing) -> None:
    if timing.deadline is None:
        raise InvalidInput("deadline", NO_VALUE, f"`{timing.when}` needs a deadline, such as 2027-03-01")
    _require_time_of_day("deadline", timing.deadline, timing)


def _require_time_of_day(field: str, moment: str, timing: Timing) -> None:
    if "T" not in normalize_moment(moment, field) and timing.at is None:
        raise InvalidInput(field, moment, 'a date needs a time of day: add one, or set at = "09:00"')


def validate_missing_start(when: str) -> None:
    """Raise `InvalidInput` if the start of the rule `when` cannot default to the current time."""
    if isinstance(parse_rule(when), Once):
        raise InvalidInput("start", NO_VALUE, "`once` needs the time at which it fires, such as 2027-03-01T09:00")


def validate_repeat_is_used(timing: Timing) -> None:
    if parse_period(timing.repeat) and not timing.deadline:
        raise InvalidInput("repeat", timing.repeat, "applies to a deadline; set `deadline`, or remove `repeat`")


def is_at_used(timing: Timing) -> bool:
    return _find_time_source(timing) is None


def validate_at_is_used(timing: Timing) -> None:
    if source := _find_time_source(timing):
        raise InvalidInput(
            "at", timing.at, f"has no effect, because `{timing.when}` {source}; remove it, or change `when`"
        )


def _find_time_source(timing: Timing) -> str | None:
    """Describe what determines the due times of `timing`, if `timing.at` does not."""
    match parse_rule(timing.when):
        case Cron():
            return "specifies its own times"
        case Interval(day_count=None):
            return "counts elapsed time from `start`"
        case RruleParts() as parts if parts.is_subdaily or parts.byhour:
            return "specifies its own times"
        case RruleParts() if _is_wall_time(timing.start):
            return "takes its time from `start`"
        case Once() if "T" in timing.start:
            return "takes its time from `start`"
        case Steps(steps=steps, repeating=None) if "T" in (timing.deadline or ""):
            return None if any(step.is_by_date for step in steps) else "counts elapsed time from `deadline`"
    return None


def _is_wall_time(moment: str) -> bool:
    return "T" in moment and not moment.endswith("Z")


def iterate_occurrences(timing: Timing, after: int, calendars: Calendars) -> Iterator[Occurrence]:
    """Yield the occurrences of `timing` that are due strictly after the instant `after`, in time order."""
    return build_timeline(timing, calendars).iterate_after(after)


def validate_timing(timing: Timing, calendars: Calendars) -> None:
    """Raise `InvalidInput` if `timing` lacks a field that its rule requires, or if the rule can never fire."""
    # Terms and closed dates are edited over time, so only weekdays and public holidays make a rule invalid.
    calendar = calendars(timing.calendar) if timing.calendar else None
    unbounded = timing if timing.end is None else replace(timing, end=None)
    timeline = _build_timeline(unbounded, calendar and calendar.strip_date_ranges())
    _resolve_end(timing.end, timing.tz)
    if not isinstance(timeline, RecurringTimeline):
        return
    series, start = timeline.series, timeline.start
    if not calendar and isinstance(series.pattern, (Weekly, Monthly, DayInterval, IntervalPattern)):
        return
    depends_on_start = isinstance(series.pattern, (RrulePattern, DayInterval, IntervalPattern))
    # Otherwise the start is rounded down by up to a year, so that schedules share the cached search.
    if timeline.find_after(start - 1) if depends_on_start else series.find_after(start - start % (366 * DAY_SECONDS)):
        return
    remedy = "this rule can never fire; check that its days, months and times can coincide"
    if calendar and replace(timeline, series=replace(series, calendar=None)).find_after(start - 1):
        remedy = f"this rule can never fire: calendar {calendar.name} closes all its days; change one, or `on_closed`"
    raise InvalidInput("when", timing.when, remedy)


def get_closure_reason(timing: Timing, name: str, due_at: int, calendars: Calendars) -> str | None:
    """Return why the current calendar excludes the queued occurrence `name`, or None if it does not."""
    if not timing.calendar:
        return None
    calendar, day = calendars(timing.calendar), get_nominal_day(name, timing.tz)
    if timing.on_closed != "skip" and not calendar.is_open(day):
        day = to_local_day(get_zone(timing.tz), due_at)
    return calendar.get_closure_reason(dt.date.fromordinal(day))
