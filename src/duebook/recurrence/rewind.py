"""Moves a cursor back, so that occurrences whose deliveries were deleted are recorded again."""

from collections.abc import Container
from itertools import takewhile

from msgspec.structs import replace

from duebook.keys import parse_occurrence
from duebook.recurrence.calendars import Calendars
from duebook.recurrence.cursor import Cursor, MoveReason, parse_occurrence_day
from duebook.recurrence.cycles import find_nearest_cycle
from duebook.recurrence.deadlines import DeadlineTimeline
from duebook.recurrence.step_history import iterate_new_steps
from duebook.recurrence.timeline import OnceTimeline, build_timeline
from duebook.recurrence.types import DueOccurrence, Timing


def rewind_cursor(
    timing: Timing | None, cursor: Cursor, first: DueOccurrence, deleted_steps: Container[str], calendars: Calendars
) -> Cursor:
    """Return `cursor` as it was before it recorded `first`, the earliest deleted occurrence."""
    name, due_at = first.occurrence.name, first.occurrence.at
    steps = tuple(step for step in cursor.steps if step.name != name and step.name not in deleted_steps)
    marks = tuple(mark for mark in cursor.marks if mark < name)
    cursor = Cursor(None, first.previous, first.since, steps, marks=marks, inactive=cursor.inactive)
    if timing is None:
        return cursor
    timeline = build_timeline(timing, calendars)
    if isinstance(timeline, DeadlineTimeline):
        # A step that was already past when it was saved is due later than the timeline says.
        cycle_steps = timeline.iterate_cycle(find_nearest_cycle(timing, parse_occurrence_day(name)), due_at)
        past_steps = takewhile(lambda each: each.at < due_at, cycle_steps)
        if step := next((each for each in past_steps if each.name == name), None):
            return replace(cursor, next=replace(step, at=due_at), moved=MoveReason.EDIT)
        return replace(cursor, next=next(iterate_new_steps(timeline, steps, due_at), None))
    if isinstance(timeline, OnceTimeline):
        if (once := timeline.occurrence) and once.name == name and once.at < due_at:
            return replace(cursor, next=replace(once, at=due_at), moved=MoveReason.EDIT)
        return replace(cursor, next=next(timeline.iterate_after(due_at - 1), None))
    if timeline.granularity and parse_occurrence(name).kind == "date":
        return replace(cursor, next=timeline.find_from_day(parse_occurrence_day(name)))
    return replace(cursor, next=timeline.find_after(due_at - 1))
