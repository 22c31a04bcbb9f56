"""The cursor: a schedule's position in its timeline.

The scanner calls `advance_cursor` and records the occurrences that it returns as deliveries. The cursor also keeps
enough history for `edits.py` to avoid repeating them: the latest date, the latest instant and recent deadline steps.
"""

from bisect import bisect_right
from collections.abc import Container, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from duebook.keys import OccurrenceKind, parse_occurrence
from duebook.recurrence.calendars import Calendars
from duebook.recurrence.clock import DAY_SECONDS, parse_day
from duebook.recurrence.deadlines import DeadlineTimeline
from duebook.recurrence.grammar import parse_rule
from duebook.recurrence.patterns import DayInterval, Granularity, Interval
from duebook.recurrence.step_history import History, RecordedStep, iterate_new_steps, record_step
from duebook.recurrence.timeline import RecurringTimeline, Timeline, build_timeline
from duebook.recurrence.types import DueOccurrence, Occurrence, Timing
from duebook.recurrence.values import localize_moment

_COALESCE_THRESHOLD_COUNT = 1000


class MoveReason(IntEnum):
    """Why `Cursor.next` is due at the time of a save instead of at the time that its rule specifies."""

    NONE = 0
    EDIT = 1  # An edit moved a pending occurrence into the past.
    PAST_STEP = 2  # The step was already in the past when its deadline was set.


class InactiveState(NamedTuple):
    """The properties of a removed or inactive schedule's last timing that its reactivation depends on."""

    granularity: Granularity
    deadline: str | None


class Cursor(Struct, frozen=True, array_like=True, gc=False):
    """A schedule's next occurrence and recent history. It is stored as an array: do not reorder its fields."""

    next: Occurrence | None = None
    previous: str | None = None
    """The name of the last recorded occurrence."""
    since: int | None = None
    """The due time of `previous`."""
    steps: tuple[RecordedStep, ...] = ()
    moved: MoveReason = MoveReason.NONE
    marks: tuple[str, ...] = ()
    """High-water marks: the latest date and instant recorded under earlier timings, unless `previous` holds them."""
    inactive: InactiveState | None = None
    overdue: tuple[Occurrence, ...] = ()
    """Steps of other cycles that an edit made due together with `next`."""

    def get_last_name(self, kind: OccurrenceKind) -> str | None:
        """Return the latest recorded occurrence name of `kind`, which is `date` or `instant`."""
        last_name = ""
        for name in (*self.marks, self.previous):
            if name and name > last_name and parse_occurrence(name).kind == kind:
                last_name = name
        return last_name or None

    def collect_marks(self, exclude: str | None = None) -> tuple[str, ...]:
        marks = self.get_last_name("date"), self.get_last_name("instant")
        return tuple([mark for mark in marks if mark and mark != exclude])

    @property
    def recent_names(self) -> Sequence[str]:
        """The names of the recorded occurrences that an edit may schedule again if they were not sent."""
        step_names = [step.name for step in self.steps]
        return [last_date, *step_names] if (last_date := self.get_last_name("date")) else step_names


class Edit(Struct, frozen=True, gc=False):
    """The arguments of `edits.reschedule_cursor`."""

    old: Timing | None
    new: Timing
    old_timeline: Timeline | None
    cursor: Cursor
    now: int
    unsent_names: Container[str]


@lru_cache(maxsize=4096)
def parse_occurrence_day(name: str) -> int:
    return parse_day(parse_occurrence(name).date)


def advance_cursor(
    timing: Timing, cursor: Cursor, now: int, calendars: Calendars, *, latest_only: bool, limit: int
) -> tuple[list[DueOccurrence], Cursor]:
    """Return up to `limit` occurrences that are due at or before `now`, oldest first, and the cursor after them.

    Call again while the new cursor's `next` is due. `latest_only` means that only the newest occurrence will be
    sent, so a backlog of more than `_COALESCE_THRESHOLD_COUNT` older ones is coalesced into one result.
    """
    current = cursor.next
    if current is None or current.at > now:
        return [], cursor
    timeline = build_timeline(timing, calendars)
    cursor = convert_interval_cursor(timing, timeline, cursor, now)
    current, previous, steps, moved, overdue = cursor.next, cursor.previous, cursor.steps, cursor.moved, cursor.overdue
    since = timeline.start if cursor.since is None else cursor.since
    due: list[DueOccurrence] = []
    while current and current.at <= now and (not due or len(due) < limit):
        count, last_at = 1, current.at
        if isinstance(timeline, RecurringTimeline):
            successor, moved = _find_successor(timeline, current)
            if latest_only and not due and not moved and successor and successor.at <= now:
                count, last_at, successor = _coalesce_backlog(timeline, current, now) or (count, last_at, successor)
            next_at = successor.at if successor else None
        else:
            steps, successor, next_at = record_step(steps, current, timing), None, None
            if isinstance(timeline, DeadlineTimeline):
                successor, next_at = _find_next_step(timeline, steps, current, overdue, was_moved=bool(moved))
            moved, overdue = MoveReason.EDIT if overdue else MoveReason.NONE, overdue[1:]
        predecessor = None if previous == current.name else previous
        due.append(DueOccurrence(current, next_at, predecessor, min(since, current.at), count))
        previous, since, current = current.name, last_at, successor
    if not due:
        return due, cursor
    return due, Cursor(current, previous, since, steps, moved, _prune_marks(cursor.marks, previous), None, overdue)


def _find_next_step(
    timeline: DeadlineTimeline, history: History, current: Occurrence, overdue: Sequence[Occurrence], *, was_moved: bool
) -> tuple[Occurrence | None, int | None]:
    """Return the step after `current`, and the first later due time, since simultaneous steps supersede nothing."""
    successor = overdue[0] if overdue else None
    for step in iterate_new_steps(timeline, history, current.at):
        if step.at > current.at:
            return successor or step, step.at
        if step.cohort > current.cohort or (was_moved and step.cohort < current.cohort):
            successor = successor or step
    return successor, None


def _prune_marks(marks: tuple[str, ...], previous: str | None) -> tuple[str, ...]:
    """Remove a mark that `previous` supersedes. Names increase under one timing, so it is not needed again."""
    if not marks or previous is None:
        return marks
    kind = parse_occurrence(previous).kind
    return tuple(mark for mark in marks if mark > previous or parse_occurrence(mark).kind != kind)


def _find_successor(timeline: RecurringTimeline, current: Occurrence) -> tuple[Occurrence | None, MoveReason]:
    if not timeline.granularity:
        return timeline.find_after(current.at), MoveReason.NONE
    # Search by date, not by time: a change of zone can move several dates into the past, and each must be recorded.
    successor = timeline.find_from_day(parse_occurrence_day(current.name) + 1)
    if successor and successor.at < current.at:
        return replace(successor, at=current.at), MoveReason.EDIT
    return successor, MoveReason.NONE


def _coalesce_backlog(timeline: RecurringTimeline, first: Occurrence, now: int) -> tuple[int, int, Occurrence] | None:
    """Return the size of the backlog from `first`, its last due time, and the newest due occurrence, which it excludes.

    Return None if the size is within `_COALESCE_THRESHOLD_COUNT`.
    """
    until = min(now, timeline.end)
    if until - first.at <= _COALESCE_THRESHOLD_COUNT:  # A rule fires at most once a second.
        return None
    count, last_two, last_group = 0, [first.at], None
    for group in timeline.series.iterate_groups_after(first.at):
        if not (due_count := bisect_right(group.instants, until)):
            break
        count += due_count
        last_two, last_group = [*last_two, *group.instants[max(0, due_count - 2) : due_count]][-2:], group
    if count <= _COALESCE_THRESHOLD_COUNT or last_group is None:
        return None
    return count, last_two[0], timeline.series.build_occurrence(last_group.nominal_day, last_group.due_day, last_two[1])


def get_last_interval_day(timing: Timing, cursor: Cursor) -> int:
    """Return the last day that counts as sent because `timing`'s `DayInterval` was elapsed time before, or 0."""
    rule = parse_rule(timing.when)
    if not (isinstance(rule, Interval) and rule.day_count and timing.at and (name := cursor.get_last_name("instant"))):
        return 0
    return max(localize_moment(name, timing.tz).day, _get_interval_day(name, timing))


def _get_interval_day(name: str, timing: Timing) -> int:
    """Return the local day of the instant `name`, without the drift of elapsed days across DST transitions."""
    start, instant = localize_moment(timing.start, timing.tz), localize_moment(name, timing.tz)
    day_count, remainder = divmod(instant.instant - start.instant, DAY_SECONDS)
    return instant.day if remainder else start.day + day_count


def convert_interval_cursor(timing: Timing, timeline: Timeline, cursor: Cursor, now: int | None) -> Cursor:
    """Convert a cursor of ledger format 1, in which a `DayInterval` was elapsed time. Return any other unchanged.

    If the pending date's local time precedes both `now` and its stored time, it keeps the stored time.
    """
    if not (isinstance(timeline, RecurringTimeline) and isinstance(timeline.series.pattern, DayInterval)):
        return cursor
    if not (stored := cursor.next) or parse_occurrence(stored.name).kind != "instant":
        return cursor
    first_day = max(_get_interval_day(stored.name, timing), get_last_interval_day(timing, cursor) + 1)
    occurrence, moved = timeline.find_from_day(first_day), MoveReason.NONE
    if occurrence and occurrence.at < stored.at and (now is None or occurrence.at <= now):
        occurrence, moved = replace(occurrence, at=stored.at), MoveReason.EDIT
    return replace(cursor, next=occurrence, moved=moved, marks=cursor.collect_marks())
