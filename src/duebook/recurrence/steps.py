"""Deadline rules, such as `7d,1d before deadline`. Each offset from the deadline is a *step*."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from heapq import merge
from itertools import count, groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from duebook.errors import InvalidInput
from duebook.keys import parse_occurrence
from duebook.recurrence.calendars import MAX_ROLL_DAYS, OpenDays
from duebook.recurrence.clock import (
    DAY_SECONDS,
    MAX_GAP_DAYS,
    format_day,
    format_instant,
    parse_day,
    parse_time_of_day,
    to_instant,
    to_local_day,
    to_wall_time,
)
from duebook.recurrence.cycles import Period, add_months
from duebook.recurrence.types import Occurrence
from duebook.recurrence.values import ZonedTime, parse_duration_terms, resolve_instant
from duebook.recurrence.zones import get_zone

MAX_STEP_COUNT = 50
ROLL_DIRECTIONS = frozendict(skip=0, previous=-1, next=1)
_MAX_OFFSET_SECONDS = 3660 * DAY_SECONDS
_FIXED_UNIT_SECONDS = frozendict(d=DAY_SECONDS, h=3600, m=60)
_UNIT_SECONDS = frozendict(_FIXED_UNIT_SECONDS, mo=30 * DAY_SECONDS)
_CLAUSE = re.compile(
    r"(?:(?:on|at) (?:the )?deadline|(?P<durations>.+?) (?P<side>before|after)(?: (?:the )?deadline)?)(?:,|$)"
)
_MONTHS = re.compile(r"([0-9]{1,4}) ?(?:mos?|months?|(y|years?))")
_SYNTAX_REMEDY = (
    "write steps as in `2mo,7d,2h before deadline`, `on deadline`, `7d before, 3d after deadline` "
    "or `every 7d after deadline`"
)


class Step(NamedTuple):
    """An `offset` in seconds, negative before the deadline.

    Units `mo` and `d` are calendar months and days, and `h` and `m` are elapsed time. `offset` counts 30 days for a
    month, so that steps are comparable by length.
    """

    offset: int
    unit: str

    def __str__(self) -> str:
        return _format_suffix(self)

    @property
    def quantity(self) -> int:
        return self.offset // _UNIT_SECONDS[self.unit]

    @property
    def is_by_date(self) -> bool:
        return self.unit in ("d", "mo")

    def get_day(self, deadline_day: int) -> int:
        """Return the nominal day of this step. For a step in elapsed time, it may be one day early."""
        if self.unit == "mo":
            return add_months(deadline_day, self.quantity)
        return deadline_day + self.offset // DAY_SECONDS


ON_DEADLINE = Step(0, "d")


class Steps(Struct, frozen=True, cache_hash=True):
    steps: tuple[Step, ...]
    """The fixed steps, in order of offset."""
    repeating: Step | None
    """The interval of `every N after deadline`. Each positive multiple of it is a step."""
    days_before: int
    """An upper bound for the days from the first fixed step to the deadline."""
    days_after: int
    """An upper bound for the days from the deadline to the last fixed step."""

    def get_source_step(self, step: Step) -> Step:
        """Return `repeating` if `step` is a multiple of it, and otherwise `step`."""
        repeating = self.repeating
        is_multiple = repeating and step.unit == repeating.unit and step.offset > 0 == step.offset % repeating.offset
        return repeating if repeating and is_multiple and step not in self.steps else step


def parse_steps(text: str) -> Steps:
    clauses = re.sub(r" ?(?:(?:[,;]|\band\b|\bthen\b) ?)+", ",", text)
    steps: dict[tuple[int, str | None], Step] = {}
    position, repeating = 0, None
    while position < len(clauses):
        if not (clause := _CLAUSE.match(clauses, position)):
            raise InvalidInput("when", text, _SYNTAX_REMEDY)
        sign = 1 if clause["side"] == "after" else -1
        for duration in (clause["durations"] or "0d").split(","):
            if not duration.startswith("every "):
                step = _parse_step(text, duration, sign)
                steps.setdefault((step.offset, step.unit if step.is_by_date else None), step)
            elif repeating:
                raise InvalidInput("when", text, "use at most one repeating step")
            else:
                repeating = _parse_repeating_step(text, duration.removeprefix("every "), sign)
        position = clause.end()
    if len(steps) > MAX_STEP_COUNT:
        raise InvalidInput("when", text, f"use at most {MAX_STEP_COUNT} steps")
    days = [0, *(step.quantity * 31 if step.unit == "mo" else step.offset // DAY_SECONDS for step in steps.values())]
    return Steps(tuple(sorted(steps.values())), repeating, days_before=-min(days), days_after=max(days) + 1)


def _parse_step(text: str, duration: str, sign: int) -> Step:
    if match := _MONTHS.fullmatch(duration):
        seconds = int(match[1]) * (12 if match[2] else 1) * _UNIT_SECONDS["mo"]
        unit: str | None = "mo" if seconds else "d"
    elif terms := parse_duration_terms(duration):
        total, smallest_unit = sum(quantity * size for quantity, size in terms), min(size for _, size in terms)
        units = (unit for unit, size in _FIXED_UNIT_SECONDS.items() if size <= smallest_unit and total % size == 0)
        seconds, unit = int(min(total, _MAX_OFFSET_SECONDS + 1)), next(units, None)
    else:
        raise InvalidInput("when", text, _SYNTAX_REMEDY)
    if unit is None or seconds > _MAX_OFFSET_SECONDS:
        remedy = "a step must be a whole number of months, days, hours or minutes, up to ten years"
        raise InvalidInput("when", text, remedy)
    return Step(sign * seconds, unit)


def _parse_repeating_step(text: str, duration: str, sign: int) -> Step:
    step = _parse_step(text, f"1{duration}" if duration.isalpha() else duration, sign)
    if step.offset <= 0 or not step.is_by_date:
        remedy = "a repeating step must be in days, weeks or months after the deadline, as in `every 7d after deadline`"
        raise InvalidInput("when", text, remedy)
    return step


@lru_cache(maxsize=1024)
def _format_suffix(step: Step) -> str:
    return f"{'+' if step.offset > 0 else '-'}{abs(step.quantity)}{step.unit}"


@lru_cache(maxsize=16_384)
def parse_step_suffix(name: str) -> Step | None:
    """Return the step in the occurrence name `name`, or None if it has none."""
    if not (suffix := parse_occurrence(name).step_suffix):
        return None
    unit = suffix.lstrip("+-0123456789")
    return Step(int(suffix.removesuffix(unit)) * _UNIT_SECONDS[unit], unit)


def get_nominal_day(name: str, tz: str) -> int:
    """Return the day in the zone `tz` on which the occurrence `name` is due, if no calendar or edit moves it."""
    parsed, step = parse_occurrence(name), parse_step_suffix(name) or ON_DEADLINE
    if parsed.instant:
        return to_local_day(get_zone(tz), resolve_instant(parsed.instant, "UTC") + step.offset)
    return step.get_day(parse_day(parsed.date))


type _Candidate = tuple[int, tuple[int, bool, Step], Occurrence]
"""A due time, a priority among the steps with that due time, and the occurrence."""


class StepResolver(Struct, frozen=True, gc=False):
    """Computes the occurrences of steps for one deadline."""

    deadline: ZonedTime
    tz: str
    at: str | None
    calendar: OpenDays | None
    roll: int

    def resolve_step(self, step: Step) -> _Candidate | None:
        """Return None if the calendar leaves `step` without an open day."""
        zone, deadline, calendar = get_zone(self.tz), self.deadline, self.calendar
        cohort = format_day(deadline.day)
        if is_by_date := step.is_by_date:
            name, day = cohort + _format_suffix(step), step.get_day(deadline.day)
            seconds = parse_time_of_day(self.at) if self.at else deadline.seconds
            # The deadline may be the second fold of an ambiguous time, so its own instant is not recomputed.
            is_deadline = not step.offset and seconds == deadline.seconds
            due_at = deadline.instant if is_deadline else to_instant(zone, day, seconds)
        else:
            name, due_at = format_instant(deadline.instant) + _format_suffix(step), deadline.instant + step.offset
            day, seconds = to_wall_time(zone, due_at)
        due_day = day
        if calendar and not calendar.is_open(day):
            if not self.roll or not (due_day := calendar.find_open_day(day, self.roll) or 0):
                return None
            due_at = to_instant(zone, due_day, seconds)
        occurrence = Occurrence(name, due_at, cohort, deadline.instant if due_at < deadline.instant else None)
        return due_at, (-abs(due_day - day), is_by_date, step), occurrence


@lru_cache(maxsize=4096)
def list_fixed_steps(rule: Steps, resolver: StepResolver) -> Sequence[Occurrence]:
    """Return the occurrences of `rule.steps` in time order."""
    # Among steps that are due at the same instant, the dict keeps the last: the one that rolled the fewest days.
    return tuple({due_at: occurrence for due_at, _, occurrence in _resolve_steps(rule.steps, resolver)}.values())


def merge_repeating_steps(rule: Steps, resolver: StepResolver, first_day: int, stop_day: int) -> Iterator[Occurrence]:
    """Yield, in time order, the fixed steps and the repeating ones with a nominal day in `first_day:stop_day`."""
    assert rule.repeating
    repeating = _iterate_repeating_steps(rule.repeating, resolver, first_day, stop_day)
    get_due_time = itemgetter(0)
    for _, ties in groupby(merge(_resolve_steps(rule.steps, resolver), repeating, key=get_due_time), get_due_time):
        yield max(ties, key=itemgetter(1))[2]


def _resolve_steps(steps: Iterable[Step], resolver: StepResolver) -> list[_Candidate]:
    return sorted(filter(None, map(resolver.resolve_step, steps)))


def _iterate_repeating_steps(
    interval: Step, resolver: StepResolver, first_day: int, stop_day: int
) -> Iterator[_Candidate]:
    deadline_day = resolver.deadline.day
    period = Period(interval.quantity, 0) if interval.unit == "mo" else Period(0, interval.quantity)
    if resolver.calendar:
        stop_day = min(stop_day, resolver.calendar.max_day + MAX_ROLL_DAYS + 1)
    last_match = max(first_day, deadline_day)
    for multiple in count(max(1, period.count_between(deadline_day, first_day))):
        step = Step(interval.offset * multiple, interval.unit)
        if (day := step.get_day(deadline_day)) >= min(stop_day, last_match + MAX_GAP_DAYS):
            return
        if candidate := resolver.resolve_step(step):
            last_match = day
            yield candidate
