"""The recently recorded steps of a schedule, which determine whether a step is due again after its deadline moves.

A recorded step *covers* the same step of the nearest cycle, unless that cycle's deadline differs from the recorded one
by more than the step's length, or is later by `_NEW_DEADLINE_DAYS` or more.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from duebook.keys import parse_occurrence
from duebook.recurrence.clock import DAY_SECONDS, format_instant, parse_day
from duebook.recurrence.cycles import find_nearest_deadline, get_anchor_day, parse_period, resolve_deadline
from duebook.recurrence.deadlines import DeadlineTimeline
from duebook.recurrence.grammar import parse_rule
from duebook.recurrence.steps import MAX_STEP_COUNT, ON_DEADLINE, Step, Steps, parse_step_suffix
from duebook.recurrence.types import Occurrence, Timing
from duebook.recurrence.values import ZonedTime

_MAX_DEADLINES_PER_STEP = 4
_NEW_DEADLINE_DAYS = 28
"""The shortest month, so that a monthly deadline that the application advances is always a new one."""


class RecordedStep(NamedTuple):
    name: str
    deadline: str
    """The deadline of the step's cycle or, for the rule `once`, the start."""


type History = tuple[RecordedStep, ...]


def record_step(history: History, occurrence: Occurrence, timing: Timing) -> History:
    """Append `occurrence` to `history`, evicting the oldest entries to bound the cursor's size."""
    rule, name = parse_rule(timing.when), occurrence.name
    deadline = find_nearest_deadline(timing, parse_day(occurrence.cohort)) if isinstance(rule, Steps) else timing.start
    if not history:
        return (RecordedStep(name, deadline),)
    source = _get_source_step(name, rule)
    same_source = [old.name for old in history if old.name != name and _get_source_step(old.name, rule) == source]
    evicted_names = {name, *same_source[: 1 - _MAX_DEADLINES_PER_STEP]}
    retained = [old for old in history if old.name not in evicted_names]
    return (*retained[-2 * MAX_STEP_COUNT :], RecordedStep(name, deadline))


def _get_source_step(name: str, rule: object) -> Step | None:
    step = parse_step_suffix(name)
    return rule.get_source_step(step) if step and isinstance(rule, Steps) and rule.repeating else step


def iterate_new_steps(timeline: DeadlineTimeline, history: History, first_at: int) -> Iterator[Occurrence]:
    """Yield the steps due at `first_at` or later that `history` does not cover."""
    for step in timeline.iterate_from(max(first_at, timeline.start)):
        if new_step := filter_covered(step, timeline, history):
            yield new_step


def filter_covered(occurrence: Occurrence, timeline: DeadlineTimeline, history: History) -> Occurrence | None:
    """Return None if `history` covers `occurrence`. If it repeats a postponed `on deadline`, rename it by instant."""
    if not history:
        return occurrence
    timing, step, day = timeline.timing, parse_step_suffix(occurrence.name), parse_day(occurrence.cohort)
    assert step
    if step == ON_DEADLINE and not timing.at and (same_day := _list_on_deadline_steps(history, timing, day)):
        if not all(is_postponed(old, timing) for old in same_day):
            return None
        instant = resolve_deadline(find_nearest_deadline(timing, day), timing).instant
        occurrence = replace(occurrence, name=f"{format_instant(instant)}{step}")
    max_shift_days = abs(step.offset) // DAY_SECONDS + 2
    for name, deadline in history:
        if name == occurrence.name:
            return None
        old = parse_step_suffix(name)
        # 24h and 1d are the same step if an edit replaced one with the other, but distinct if the rule has both.
        is_same_step = old and old.offset == step.offset and (old == step or old not in timeline.rule.steps)
        if is_same_step and abs(parse_day(deadline[:10]) - day) <= max_shift_days:
            covered = _find_covered_deadline(RecordedStep(occurrence.name, deadline), timing)
            if covered and covered.day == day:
                return None
    return occurrence


def _list_on_deadline_steps(history: History, timing: Timing, day: int) -> list[RecordedStep]:
    recorded = (old for old in history if parse_step_suffix(old.name) == ON_DEADLINE)
    return [old for old in recorded if resolve_deadline(old.deadline, timing).day == day]


def is_postponed(recorded: RecordedStep, timing: Timing) -> bool:
    """Return whether `recorded` is `on deadline`, and its deadline has moved later within its day."""
    if timing.at or parse_step_suffix(recorded.name) != ON_DEADLINE:  # With `at`, the step's time has not moved.
        return False
    old = resolve_deadline(recorded.deadline, timing)
    new = _resolve_nearest_deadline(timing, old.day)
    return new.day == old.day and new.instant > old.instant


def _resolve_nearest_deadline(timing: Timing, day: int) -> ZonedTime:
    return resolve_deadline(find_nearest_deadline(timing, day), timing)


def _find_covered_deadline(recorded: RecordedStep, timing: Timing) -> ZonedTime | None:
    # Both deadlines are resolved with `timing`, so a change of `tz` or `at` alone does not count as a move.
    old, step = resolve_deadline(recorded.deadline, timing), _get_source_step(recorded.name, parse_rule(timing.when))
    if (period := parse_period(timing.repeat)) and old.day <= period.add_to(get_anchor_day(timing), -1):
        return None  # The application has advanced the saved deadline past the recorded cycle.
    assert step
    new = _resolve_nearest_deadline(timing, old.day)
    wall_clock_shift = (new.day - old.day) * DAY_SECONDS + new.seconds - old.seconds
    shift = wall_clock_shift if step.is_by_date else new.instant - old.instant
    return new if abs(shift) <= abs(step.offset) and new.day - old.day < _NEW_DEADLINE_DAYS else None


def is_counted_as_sent(name: str, history: History, timing: Timing) -> bool:
    """Return whether the recorded occurrence `name` prevents `timing` from scheduling an equivalent one."""
    if not parse_step_suffix(name):
        return True
    return any(_find_covered_deadline(old, timing) for old in history if old.name == name and timing.deadline)


def is_deadline_unchanged(name: str, history: History, timing: Timing) -> bool:
    """Return whether `name` is a recorded step whose deadline is exactly that of a cycle of `timing`."""
    if not (timing.deadline and parse_step_suffix(name)):
        return False
    deadlines = (resolve_deadline(old.deadline, timing) for old in history if old.name == name)
    return any(_resolve_nearest_deadline(timing, old.day).instant == old.instant for old in deadlines)


def is_current_step(name: str, timing: Timing) -> bool:
    """Return whether the step `name` is named after the deadline of a cycle of `timing`."""
    if not timing.deadline:
        return False
    parsed = parse_occurrence(name)
    deadline = _resolve_nearest_deadline(timing, day := parse_day(parsed.date))
    return parsed.instant == format_instant(deadline.instant) if parsed.instant else day == deadline.day
