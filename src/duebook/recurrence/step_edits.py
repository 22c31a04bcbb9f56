"""The part of `edits.py` for deadline rules and `once`, whose occurrences can be due although their time has passed."""

from collections.abc import Iterable
from itertools import chain, islice, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from duebook.recurrence.clock import parse_day, to_local_day
from duebook.recurrence.cursor import Cursor, Edit, MoveReason
from duebook.recurrence.cycles import find_nearest_cycle, find_nearest_deadline, parse_period, resolve_deadline
from duebook.recurrence.deadlines import DeadlineTimeline
from duebook.recurrence.grammar import parse_rule
from duebook.recurrence.step_history import History, filter_covered, is_postponed, iterate_new_steps
from duebook.recurrence.steps import MAX_STEP_COUNT, Steps, parse_step_suffix
from duebook.recurrence.timeline import OnceTimeline
from duebook.recurrence.types import Occurrence, Timing
from duebook.recurrence.zones import get_zone


class StepPosition(NamedTuple):
    """New values for the fields of `Cursor` with the same names."""

    next: Occurrence | None
    moved: MoveReason
    steps: History
    overdue: tuple[Occurrence, ...] = ()


def find_step_position(edit: Edit, timeline: DeadlineTimeline, include_past_steps: bool) -> StepPosition:
    now, history = edit.now, edit.cursor.steps
    # A postponed step keeps its name even if it was not sent, because its delivery may have ended.
    sent = tuple(old for old in history if old.name not in edit.unsent_names or is_postponed(old, edit.new))
    cycles = takewhile(lambda pair: pair[1] <= now, timeline.iterate_cycles(now))
    past_by_cycle = {
        cycle: past
        for cycle, _ in cycles
        if (past := list(takewhile(lambda step: step.at < now, timeline.iterate_cycle(cycle, now))))
    }
    upcoming = next(iterate_new_steps(timeline, sent, now), None)
    overdue, moved = [], MoveReason.NONE
    if timeline.start <= now <= timeline.end:
        is_new_deadline = _is_new_deadline(edit)
        if include_past_steps or edit.old == edit.new:
            overdue += _list_missed_steps(edit, timeline, past_by_cycle, sent, is_new_deadline)
        if not is_new_deadline:
            overdue += _list_pending_steps(edit, timeline, sent)
        moved = MoveReason.PAST_STEP if is_new_deadline else MoveReason.EDIT
    if overdue and upcoming and upcoming.at == now:  # A step that is due now supersedes the past steps of its cycle.
        due_now = takewhile(lambda step: step.at == now, iterate_new_steps(timeline, sent, now))
        cohorts = {step.cohort for step in due_now}
        overdue = [step for step in overdue if step.cohort not in cohorts]
    due = _keep_last_of_each_cycle(overdue, now)
    if len(sent) < len(history):
        # An unsent step that is still in the past stays in the history, because a later edit may make it due.
        past_steps = chain(*past_by_cycle.values())
        past_names = {(filter_covered(step, timeline, sent) or step).name for step in past_steps}
        past_names -= {step.name for step in due}
        history = tuple(old for old in history if old in sent or old.name in past_names)
    return StepPosition(due[0], moved, history, due[1:]) if due else StepPosition(upcoming, MoveReason.NONE, history)


def _keep_last_of_each_cycle(steps: Iterable[Occurrence], due_at: int) -> tuple[Occurrence, ...]:
    return tuple(replace(step, at=due_at) for step in {step.cohort: step for step in steps}.values())


def _list_missed_steps(
    edit: Edit,
    timeline: DeadlineTimeline,
    past_by_cycle: dict[int, list[Occurrence]],
    sent: History,
    is_new_deadline: bool,
) -> list[Occurrence]:
    """Return each cycle's newest past step, if it was recorded but not sent, or if it is a new deadline's newest."""
    newest = {cycle: past[-1] for cycle, past in past_by_cycle.items() if not _has_expired(past[-1], edit)}
    zone, missed = get_zone(edit.new.tz), []
    latest_at = max((step.at for step in newest.values()), default=0)
    for cycle, step in newest.items():
        if not (new_step := filter_covered(step, timeline, sent)):
            continue
        is_latest = step.at == latest_at or to_local_day(zone, step.at) == to_local_day(zone, latest_at)
        if not ((is_new_deadline and is_latest) or new_step.name in edit.unsent_names):
            continue
        # Never go back to an earlier step: after the 1d reminder, a small deadline change must not send the 7d one.
        later = (each for each in timeline.iterate_cycle(cycle, edit.now) if each.at > step.at)
        if not sent or all(filter_covered(each, timeline, sent) for each in islice(later, MAX_STEP_COUNT)):
            missed.append(new_step)
    return missed


def _list_pending_steps(edit: Edit, timeline: DeadlineTimeline, sent: History) -> list[Occurrence]:
    """Return the steps that `edit.old` had not yet recorded, and that `edit` moves into the past."""
    if not (edit.old and (first := edit.cursor.next)):
        return []
    pending, shift = [first], timeline.max_shift_seconds
    if isinstance(old_timeline := edit.old_timeline, DeadlineTimeline):
        shift = 0 if edit.old == edit.new else max(shift, old_timeline.max_shift_seconds)
        later = iterate_new_steps(old_timeline, edit.cursor.steps, first.at)
        pending += takewhile(lambda step: step.at <= edit.now + shift, later)

    def identify_step(step: Occurrence) -> tuple[object, ...]:
        return parse_step_suffix(step.name), find_nearest_cycle(edit.new, parse_day(step.cohort))

    pending_ids = set(map(identify_step, pending))
    past = takewhile(lambda step: step.at < edit.now, timeline.iterate_from(min(edit.now, first.at) - shift))
    return [
        new for step in past if identify_step(step) in pending_ids and (new := filter_covered(step, timeline, sent))
    ]


def _has_expired(step: Occurrence, edit: Edit) -> bool:
    """A step before the deadline expires at the deadline. Any other expires at the end of its own local day."""
    if step.cutoff is not None:
        return edit.now >= step.cutoff
    deadline = resolve_deadline(find_nearest_deadline(edit.new, parse_day(step.cohort)), edit.new)
    return edit.now >= deadline.instant and not _is_today(step, edit)


def _is_today(occurrence: Occurrence, edit: Edit) -> bool:
    zone = get_zone(edit.new.tz)
    return to_local_day(zone, occurrence.at) == to_local_day(zone, edit.now)


def _is_new_deadline(edit: Edit) -> bool:
    if edit.old:
        return not isinstance(parse_rule(edit.old.when), Steps) or should_cancel_queued(edit.old, edit.new)
    inactive = edit.cursor.inactive
    return not (inactive and inactive.deadline) or _has_deadline_moved(inactive.deadline, edit.new)


def _has_deadline_moved(old_deadline: str, new: Timing) -> bool:
    if new.deadline is None or old_deadline == new.deadline:
        return new.deadline is None
    return resolve_deadline(old_deadline, new).instant != resolve_deadline(new.deadline, new).instant


def should_cancel_queued(old: Timing | None, new: Timing | None) -> bool:
    """Return whether `new` moves the deadlines of the deadline rule `old`, which cancels their queued steps."""
    if not (old and new and old.deadline):
        return False
    has_moved = _has_deadline_moved(old.deadline, new) or parse_period(old.repeat) != parse_period(new.repeat)
    return has_moved and isinstance(parse_rule(old.when), Steps)


def refresh_step(timeline: DeadlineTimeline, cursor: Cursor, stored: Occurrence) -> Occurrence | None:
    """Return `stored` with its due time under `timeline`, or its successor if `timeline` no longer has it."""
    cycle, shift = find_nearest_cycle(timeline.timing, parse_day(stored.cohort)), timeline.max_shift_seconds
    for step in takewhile(lambda step: step.at <= stored.at + shift, timeline.iterate_cycle(cycle, stored.at - shift)):
        if parse_step_suffix(step.name) == parse_step_suffix(stored.name):
            return replace(step, name=stored.name)
    return next(iterate_new_steps(timeline, cursor.steps, stored.at), None)


def list_overdue_steps(
    timeline: DeadlineTimeline, history: History, first: Occurrence, due_at: int
) -> tuple[Occurrence, ...]:
    """Return the last step of each other cycle that follows `first` and precedes `due_at`, as due at `due_at`."""
    steps = takewhile(lambda step: step.at < due_at, iterate_new_steps(timeline, history, first.at))
    return _keep_last_of_each_cycle((step for step in steps if step.cohort != first.cohort), due_at)


def find_once_position(
    edit: Edit, timeline: OnceTimeline, include_past_steps: bool
) -> tuple[Occurrence | None, MoveReason]:
    """Return the new values of `Cursor.next` and `Cursor.moved`."""
    occurrence, old, new = timeline.occurrence, edit.old, edit.new
    if occurrence is None or edit.now > timeline.end or _is_once_sent(occurrence, edit):
        return None, MoveReason.NONE
    if occurrence.at >= edit.now:
        return occurrence, MoveReason.NONE
    if old and (old.when, old.start) == (new.when, new.start):
        is_due, moved = edit.cursor.next is not None, MoveReason.EDIT
    else:
        is_due, moved = include_past_steps and _is_today(occurrence, edit), MoveReason.PAST_STEP
    return (replace(occurrence, at=edit.now), moved) if is_due else (None, MoveReason.NONE)


def _is_once_sent(occurrence: Occurrence, edit: Edit) -> bool:
    """Only a later start is a new occurrence. Starts are compared under `edit.new`, so `tz` or `at` cannot make one."""
    last_name = edit.cursor.get_last_name("instant")
    if last_name and last_name not in edit.unsent_names and occurrence.name <= last_name:
        return True
    start = resolve_deadline(edit.new.start, edit.new).instant
    return any(
        resolve_deadline(old_start, edit.new).instant >= start
        for name, old_start in edit.cursor.steps
        if not parse_step_suffix(name) and name not in edit.unsent_names
    )
