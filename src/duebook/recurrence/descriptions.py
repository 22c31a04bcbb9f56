"""English descriptions of rules, warnings about common mistakes, and notes on DST transitions."""

import datetime as dt
import re
from calendar import monthrange
from collections.abc import Iterable, Sequence
from zoneinfo import ZoneInfo

from duebook.keys import parse_occurrence
from duebook.recurrence.calendars import ALL_WEEKDAYS, WEEKDAY_NAMES
from duebook.recurrence.clock import DAY_SECONDS, parse_day, parse_time_of_day, to_instant, to_wall_time
from duebook.recurrence.cron import Cron
from duebook.recurrence.cycles import parse_period, resolve_deadline
from duebook.recurrence.grammar import parse_rule
from duebook.recurrence.patterns import Interval, Monthly, Once, OpenDayOfMonth, Weekly
from duebook.recurrence.rrule_parts import RruleParts
from duebook.recurrence.steps import ON_DEADLINE, Step, Steps
from duebook.recurrence.timeline import bind_rrule_to_timing
from duebook.recurrence.types import Occurrence, Timing
from duebook.recurrence.values import MONTH_NAMES, normalize_moment, normalize_time
from duebook.recurrence.zones import get_zone

_UNIT_SECONDS = frozendict(day=DAY_SECONDS, hour=3600, minute=60, second=1)
_STEP_UNITS = frozendict(mo="month", d="day", h="hour", m="minute")
_PERIODS = frozendict(YEARLY="year", MONTHLY="month", WEEKLY="week", DAILY="day", HOURLY="hour", MINUTELY="minute")


def _format_list(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _format_count(count: int, unit: str) -> str:
    return f"{count} {unit}{'' if count == 1 else 's'}"


def _format_duration(seconds: int) -> str:
    unit = next(unit for unit, size in _UNIT_SECONDS.items() if seconds % size == 0)
    return _format_count(seconds // _UNIT_SECONDS[unit], unit)


def _format_ordinal(number: int) -> str:
    if number < 0:
        return "last" if number == -1 else f"{_format_ordinal(-number)} from last"
    return f"{number}{'th' if 10 < number % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _format_ordinals(numbers: Iterable[int]) -> str:
    return _format_list(map(_format_ordinal, numbers))


def _format_months(months: Iterable[int]) -> str:
    return _format_list(MONTH_NAMES[month - 1].title() for month in months)


def _format_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}"


def describe_rule(when: str, at: str | None = None) -> str:
    """Describe the rule `when` and the time of day `at` in one sentence, without a final period."""
    rule, at_clause = parse_rule(when), f" at {normalize_time(at)}" if at else ""
    match rule:
        case Cron():  # Correct ordinals such as cronsim's "31th".
            return re.sub(r"\b([0-9]+)th\b", lambda match: _format_ordinal(int(match[1])), rule.describe())
        case Once():
            return "Once, at the start"
        case Interval() if rule.day_count and at:
            return f"Every {_format_duration(rule.seconds).removeprefix('1 ')}{at_clause}, counted from the start"
        case Interval():
            return f"Every {_format_duration(rule.seconds).removeprefix('1 ')} of elapsed time, counted from the start"
        case Steps():
            return _describe_steps(rule, at_clause)
        case RruleParts():
            return _describe_rrule(rule, at_clause)
        case OpenDayOfMonth():
            return f"On the {'last' if rule.is_last else 'first'} open day of each month{at_clause}"
        case Weekly():
            days = _format_list(WEEKDAY_NAMES[day].title() for day in sorted(rule.weekdays))
            shorthands = {ALL_WEEKDAYS: "day", frozenset(range(5)): "Monday to Friday"}
            return f"Every {shorthands.get(rule.weekdays, days)}{at_clause}"
    return _describe_monthly(rule, at_clause)


def _describe_monthly(rule: Monthly, at_clause: str) -> str:
    if rule.month:
        fallback = ", or 28 February outside leap years" if (rule.month, *rule.month_days) == (2, 29) else ""
        return f"Every year on {rule.month_days[0]} {_format_months([rule.month])}{at_clause}{fallback}"
    days = _format_list("last day" if day == 31 else _format_ordinal(day) for day in rule.month_days)
    fallback = ", or the last day of a shorter month" if {29, 30} & set(rule.month_days) else ""
    return f"On the {days} of each month{at_clause}{fallback}"


def _describe_steps(rule: Steps, at_clause: str) -> str:
    def format_offset(step: Step) -> str:
        return _format_count(abs(step.quantity), _STEP_UNITS[step.unit])

    steps = rule.steps
    before = [format_offset(step) for step in steps if step.offset < 0]
    after = [format_offset(step) for step in steps if step.offset > 0]
    clauses = [
        before and f"{_format_list(before)} before the deadline",
        ON_DEADLINE in steps and "on the day of the deadline",
        any(not step.offset and not step.is_by_date for step in steps) and "at the deadline",
        after and f"{_format_list(after)} after the deadline",
        rule.repeating and f"every {format_offset(rule.repeating).removeprefix('1 ')} after the deadline",
    ]
    text = ", then ".join(str(clause) for clause in clauses if clause)
    if at_clause and (rule.repeating or any(step.is_by_date for step in steps)):
        text += f",{at_clause}" if all(step.is_by_date for step in steps) else f"; steps in days fire{at_clause}"
    return text[0].upper() + text[1:]


def describe_deadline(deadline: str, repeat: str | None) -> str:
    """Return a phrase such as `deadline 1990-08-21, repeating every year`."""
    if not (period := parse_period(repeat)):
        return f"deadline {deadline}"
    length, units = (period.months, ("month", "year", 12)) if period.months else (period.days, ("day", "week", 7))
    small_unit, large_unit, ratio = units
    text = _format_count(length, small_unit) if length % ratio else _format_count(length // ratio, large_unit)
    return f"deadline {deadline}, repeating every {text.removeprefix('1 ')}"


def _describe_rrule(parts: RruleParts, at_clause: str) -> str:
    period, hours, minutes = _PERIODS[parts.freq], parts.byhour, parts.byminute
    days = [f"{f'the {_format_ordinal(nth)} ' if nth else ''}{WEEKDAY_NAMES[day].title()}" for day, nth in parts.byday]
    if 0 < len(hours) * len(minutes) <= 8:
        at_clause = f" at {_format_list(f'{hour:02}:{minute:02}' for hour in hours for minute in minutes)}"
    elif hours or minutes or parts.is_subdaily:
        at_clause = f" in hour {_format_list(hours)}" if hours else ""
        at_clause += f" at minute {_format_list(minutes)}" if minutes else ""
    clauses = [
        f"Every {_format_count(parts.interval, period).removeprefix('1 ')}",
        parts.bymonth and f" in {_format_months(parts.bymonth)}",
        parts.byweekno and f" in the {_format_ordinals(parts.byweekno)} week of the year",
        parts.byyearday and f" on the {_format_ordinals(parts.byyearday)} day of the year",
        parts.bymonthday and f" on the {_format_ordinals(parts.bymonthday)} day of the month",
        days and f" on {_format_list(days)}",
        at_clause,
        parts.bysetpos and f", keeping the {_format_ordinals(parts.bysetpos)} in each {period}",
        ", counted from the start",
        parts.count and f", {_format_count(parts.count, 'time')}",
        parts.until and f", until {parts.until}",
    ]
    return "".join(str(clause) for clause in clauses if clause)


def list_warnings(when: str, at: str | None = None, start: str | None = None, tz: str = "UTC") -> list[str]:
    """Return warnings about surprising behavior of the rule `when`. An RRULE derives omitted days from `start`."""
    rule, warnings = parse_rule(when), []
    if isinstance(rule, Cron):
        minutes, hours, month_days, _, weekdays = rule.fields
        if month_days[0] != "*" != weekdays[0]:
            warnings.append("It fires when either the day of the month or the day of the week matches, not only both.")
        if minutes == "*" != hours:
            warnings.append("It fires every minute of those hours. For once an hour, begin the rule with 0.")
        warnings += _check_short_months(rule.pattern.explicit_days, rule.pattern.months, "L" in month_days)
    elif isinstance(rule, RruleParts):
        if start:
            rule = bind_rrule_to_timing(rule, Timing(when, tz, normalize_moment(start, "start")))[0].parts
        if not rule.bysetpos:
            warnings += _check_short_months(map(abs, rule.bymonthday), rule.bymonth, -1 in rule.bymonthday)
    elif isinstance(rule, Interval) and rule.seconds % DAY_SECONDS == 0 and not (rule.day_count and at):
        warning = "Elapsed time shifts by an hour when the clocks change. A rule in days with `at` keeps a local time."
        warnings.append(warning)
    if at and (isinstance(rule, Cron) or (isinstance(rule, Interval) and not rule.day_count)):
        warnings.append("This kind of rule does not use `at`.")
    return warnings


def _check_short_months(month_days: Iterable[int], months: Sequence[int], includes_last_day: bool) -> list[str]:
    max_day = max(month_days, default=0)
    short_months = [month for month in months or range(1, 13) if monthrange(2001, month)[1] < max_day]
    if includes_last_day or not short_months:
        return []
    names = "February outside leap years" if max_day == 29 else _format_months(short_months)
    remedy = f"`monthly on {max_day}` takes their last day instead."
    return [f"It skips the {_format_ordinal(max_day)} in short months ({names}). {remedy}"]


def describe_clock_change(timing: Timing, occurrence: Occurrence, previous: Occurrence | None) -> str | None:
    """Return a note if `occurrence` is at an ambiguous or skipped time, or its UTC offset differs from `previous`."""
    zone = get_zone(timing.tz)
    day, seconds = to_wall_time(zone, occurrence.at)
    if (first_fold := to_instant(zone, day, seconds)) != to_instant(zone, day, seconds, fold=1):
        ordinal = "first" if occurrence.at == first_fold else "second"
        return f"the clocks go back, so {_format_time(seconds)} happens twice; this is the {ordinal}"
    offset = _get_utc_offset(zone, occurrence.at)
    if (gap := offset - _get_utc_offset(zone, occurrence.at - DAY_SECONDS)) > 0:
        day_offset, nominal = divmod(seconds - gap, DAY_SECONDS)
        is_in_gap = to_instant(zone, day + day_offset, nominal) == occurrence.at
        if is_in_gap and nominal in (times := _list_nominal_times(timing, occurrence)) and seconds not in times:
            return f"the clocks go forward and skip {_format_time(nominal)}, so it fires at {_format_time(seconds)}"
    if previous and (change := offset - _get_utc_offset(zone, previous.at)):
        return f"the clocks have gone {'forward' if change > 0 else 'back'} {_format_duration(abs(change))}"
    return None


def _get_utc_offset(zone: ZoneInfo, instant: int) -> int:
    offset = dt.datetime.fromtimestamp(instant, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _list_nominal_times(timing: Timing, occurrence: Occurrence) -> Sequence[int]:
    """Return the times of day that the rule specifies for the date of `occurrence`, or none if it uses elapsed time."""
    rule = parse_rule(timing.when)
    if isinstance(rule, Cron):
        return () if rule.both_folds else rule.times
    if isinstance(rule, RruleParts):
        pattern, times = bind_rrule_to_timing(rule, timing)
        return next((times or day_times for _, day_times in pattern.iterate_days(parse_day(occurrence.cohort))), ())
    if isinstance(rule, Once):
        return [resolve_deadline(timing.start, timing).seconds]
    if parse_occurrence(occurrence.name).instant:
        return ()
    return [parse_time_of_day(timing.at) if timing.at else resolve_deadline(timing.deadline or "", timing).seconds]
