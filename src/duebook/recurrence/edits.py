"""Repositions a cursor when its schedule, calendar or time zone data changes, without duplicating or losing a send.

- A new schedule starts at `now`, less a grace period. A reactivated one skips the time that it was inactive.
- A rule named by date fires at most once in each day, month or year, whichever is the finer granularity of the old and
  new rules. If an edit moves the pending occurrence into the past, that occurrence is due immediately.
- A rule named by instant resumes after both `now` and the last recorded instant.
- A deadline step is not repeated unless its deadline moves far enough (see `step_history.py`). Of the steps that are
  already past when a deadline is set, only the newest can become due.
- A recorded date or step that was never sent can be scheduled again.
"""

from collections.abc import Container
from contextlib import suppress
from itertools import takewhile

from msgspec.structs import replace

from duebook.errors import InvalidInput
from duebook.keys import parse_occurrence
from duebook.recurrence.calendars import Calendars
from duebook.recurrence.clock import format_day, parse_day, to_local_day
from duebook.recurrence.cursor import (
    Cursor,
    Edit,
    InactiveState,
    MoveReason,
    convert_interval_cursor,
    get_last_interval_day,
    parse_occurrence_day,
)
from duebook.recurrence.deadlines import DeadlineTimeline
from duebook.recurrence.patterns import Granularity
from duebook.recurrence.step_edits import find_once_position, find_step_position, list_overdue_steps, refresh_step
from duebook.recurrence.timeline import OnceTimeline, RecurringTimeline, Timeline, build_timeline
from duebook.recurrence.types import Occurrence, Timing
from duebook.recurrence.values import resolve_instant

_GRACE_PERIOD_SECONDS = 300
_MAX_ZONE_SHIFT_SECONDS = 3 * 3600


def reschedule_cursor(
    old: Timing | None,
    new: Timing | None,
    cursor: Cursor | None,
    now: int,
    calendars: Calendars,
    *,
    unsent_names: Container[str] = (),
    include_past_steps: bool = True,
) -> Cursor:
    """Return the cursor after a schedule's timing changes from `old` to `new` at the instant `now`.

    `old` is None if the schedule was inactive, and `new` is None if it becomes inactive. `cursor` is None for a new
    schedule; otherwise it must already be advanced to `now`. `unsent_names` has the names in `cursor.recent_names` that
    were never sent. If `include_past_steps` is false, the change makes no step due that was already past.
    """
    old_timeline = None
    if old and cursor:
        with suppress(InvalidInput):  # The edit may be replacing a zone or calendar that no longer loads.
            old_timeline = build_timeline(old, calendars)
    if new is None:
        return _deactivate_cursor(old, old_timeline, cursor or Cursor())
    timeline = build_timeline(new, calendars)
    if cursor is None and isinstance(timeline, RecurringTimeline):
        return Cursor(timeline.find_after(now - _GRACE_PERIOD_SECONDS - 1))
    edit = Edit(old, new, old_timeline, cursor or Cursor(), now, unsent_names)
    steps = edit.cursor.steps
    overdue: tuple[Occurrence, ...] = ()
    if isinstance(timeline, DeadlineTimeline):
        occurrence, moved, steps, overdue = find_step_position(edit, timeline, include_past_steps)
    elif isinstance(timeline, OnceTimeline):
        occurrence, moved = find_once_position(edit, timeline, include_past_steps)
    elif timeline.granularity:
        occurrence, moved = _find_next_by_date(edit, timeline)
    else:
        occurrence, moved = _find_next_by_instant(edit, timeline), MoveReason.NONE
    if cursor is None:
        return Cursor(occurrence, moved=moved, overdue=overdue)
    previous = cursor.previous
    # `previous` needs no mark if the next occurrence, which will overwrite it, has the same kind of name.
    is_same_kind = occurrence and previous and parse_occurrence(occurrence.name).kind == parse_occurrence(previous).kind
    marks = cursor.collect_marks(exclude=previous if is_same_kind else None)
    return Cursor(occurrence, previous, cursor.since, steps, moved, marks, overdue=overdue)


def _deactivate_cursor(old: Timing | None, old_timeline: Timeline | None, cursor: Cursor) -> Cursor:
    granularity = old_timeline.granularity if old_timeline else Granularity.DAY
    inactive = InactiveState(_get_completed_period(granularity, cursor), old.deadline) if old else cursor.inactive
    return Cursor(None, cursor.previous, cursor.since, cursor.steps, marks=cursor.collect_marks(), inactive=inactive)


def _get_completed_period(period: Granularity, cursor: Cursor) -> Granularity:
    """Narrow `period` until the one that contains the last recorded date does not also contain `cursor.next`."""
    if period > Granularity.DAY and cursor.next and (last_date := cursor.get_last_name("date")):
        next_day, last_day = parse_occurrence_day(cursor.next.name), parse_day(last_date)
        while period > Granularity.DAY and next_day < period.get_next_period_start(last_day):
            period = Granularity(period - 1)
    return period


def _get_resume_instant(edit: Edit, timeline: RecurringTimeline) -> int:
    """Return the exclusive lower bound for the next due time. A new start within the grace period lowers it."""
    if edit.old is None:
        return edit.now - 1
    if edit.old.start != edit.new.start and edit.now - _GRACE_PERIOD_SECONDS <= timeline.start <= edit.now:
        return max(timeline.start - 1, edit.cursor.since or 0)
    return edit.now


def _find_next_by_date(edit: Edit, timeline: RecurringTimeline) -> tuple[Occurrence | None, MoveReason]:
    """Return the retry of an unsent date, else the pending date if it is now overdue, else the next future date."""
    cursor, now, start = edit.cursor, edit.now, timeline.start
    if cursor.moved and cursor.next and cursor.next.at > now and edit.old == edit.new:
        return cursor.next, cursor.moved  # `convert_interval_cursor` set its due time.
    old_state = cursor.inactive or edit.old_timeline
    period = max(Granularity.DAY, min(timeline.granularity, old_state.granularity if old_state else Granularity.DAY))
    min_day = 0
    if last_date := cursor.get_last_name("date"):
        if last_date in edit.unsent_names and (retry := _find_retry(timeline, parse_day(last_date), period, now)):
            return retry, MoveReason.NONE
        min_day = _get_completed_period(period, cursor).get_next_period_start(parse_day(last_date))
    min_day = max(min_day, get_last_interval_day(edit.new, cursor) + 1)
    if edit.old and cursor.next and (pending_name := parse_occurrence(cursor.next.name)).kind == "date":
        pending = timeline.find_from_day(max(min_day, period.get_period_start(parse_day(pending_name.date))))
        # The old start permitted this date, so only a changed start can exclude it.
        if pending and start <= now and edit.old.start != edit.new.start and pending.at < start:
            pending = _find_first(timeline, start - 1, parse_day(pending.name))
        if pending and pending.at <= now and start <= now:
            return replace(pending, at=now), MoveReason.EDIT
    return _find_first(timeline, _get_resume_instant(edit, timeline), min_day), MoveReason.NONE


def _find_first(timeline: RecurringTimeline, after: int, min_day: int) -> Occurrence | None:
    """Return the first occurrence that is due after the instant `after` and whose date is `min_day` or later."""
    occurrence = timeline.find_after(after)
    return timeline.find_from_day(min_day) if occurrence and parse_day(occurrence.name) < min_day else occurrence


def _find_retry(timeline: RecurringTimeline, unsent_day: int, period: Granularity, now: int) -> Occurrence | None:
    """Return an occurrence in the `period` of `unsent_day` that is due today or later. It keeps its own due time."""
    retry, zone = timeline.find_from_day(unsent_day), timeline.series.zone
    if not retry or parse_day(retry.name) >= period.get_next_period_start(unsent_day):
        return None
    is_active = timeline.start <= max(retry.at, now) and now <= timeline.end
    return retry if is_active and to_local_day(zone, retry.at) >= to_local_day(zone, now) else None


def _find_next_by_instant(edit: Edit, timeline: RecurringTimeline) -> Occurrence | None:
    pending, last_name = edit.cursor.next, edit.cursor.get_last_name("instant")
    if edit.old == edit.new and pending and pending.at <= edit.now:
        return pending
    after = _get_resume_instant(edit, timeline)
    if not last_name:
        return timeline.find_after(after)
    last_at = resolve_instant(last_name, "UTC")
    occurrence = timeline.find_after(after if timeline.series.roll else max(after, last_at))
    while occurrence and occurrence.name <= last_name:
        occurrence = timeline.find_after(occurrence.at)
    if edit.old == edit.new and occurrence and pending and occurrence.at < pending.at:
        # New time zone data can map the wall-clock time that was just recorded to a future instant. Skip it.
        cohort = format_day(to_local_day(timeline.series.zone, last_at))
        if occurrence == _find_nearest(timeline, last_at, cohort, 0):
            return timeline.find_after(occurrence.at)
    return occurrence


def _find_nearest(timeline: RecurringTimeline, instant: int, cohort: str, after: int) -> Occurrence | None:
    """Return the occurrence at `instant`, else the nearest in `cohort` that a zone change could have moved it to."""
    exact = timeline.find_after(instant - 1)
    if exact and exact.at == instant:
        return exact
    occurrences = timeline.iterate_after(max(instant - _MAX_ZONE_SHIFT_SECONDS, after))
    nearby = takewhile(lambda candidate: candidate.at <= instant + _MAX_ZONE_SHIFT_SECONDS, occurrences)
    candidates = (candidate for candidate in nearby if candidate.cohort == cohort)
    return min(candidates, key=lambda candidate: (abs(candidate.at - instant), -candidate.at), default=None)


def is_past_step(cursor: Cursor, now: int) -> bool:
    """Return whether `cursor.next` is a step that was already past when the save at `now` set its deadline."""
    return cursor.moved is MoveReason.PAST_STEP and cursor.next is not None and cursor.next.at >= now


def refresh_cursor(timing: Timing, cursor: Cursor, calendars: Calendars, now: int | None = None) -> Cursor:
    """Recompute `cursor.next` with the current time zone data and calendar, unless an edit set its due time.

    If `now` is given, a date or step that this moves from the future into the past is due at `now`, as after an edit.
    """
    stored = cursor.next
    if stored is None or cursor.moved:
        return cursor
    timeline = build_timeline(timing, calendars)
    if (converted := convert_interval_cursor(timing, timeline, cursor, now)) is not cursor:
        return converted
    if isinstance(timeline, DeadlineTimeline):
        updated = refresh_step(timeline, cursor, stored)
    elif isinstance(timeline, OnceTimeline):
        updated = timeline.occurrence
    elif timeline.granularity:
        updated = _refresh_date(timeline, cursor, stored)
    else:
        updated = _find_nearest(timeline, stored.at, stored.cohort, cursor.since or 0) or timeline.find_after(stored.at)
    min_at = None if now is None else min(now, stored.at)
    is_named_by_instant = isinstance(timeline, RecurringTimeline) and not timeline.granularity
    if not updated or min_at is None or updated.at >= min_at or is_named_by_instant:
        return replace(cursor, next=updated)
    overdue = (
        list_overdue_steps(timeline, cursor.steps, updated, min_at) if isinstance(timeline, DeadlineTimeline) else ()
    )
    return replace(cursor, next=replace(updated, at=min_at), moved=MoveReason.EDIT, overdue=overdue)


def _refresh_date(timeline: RecurringTimeline, cursor: Cursor, stored: Occurrence) -> Occurrence | None:
    day, last_date = parse_occurrence_day(stored.name), cursor.get_last_name("date")
    # Search the whole period, because a calendar change can make the last open day of a month earlier.
    min_day = max(timeline.granularity.get_period_start(day), parse_day(last_date) + 1 if last_date else 0)
    occurrence = timeline.find_from_day(min(day, min_day))
    return timeline.find_from_day(day) if occurrence and occurrence.at < timeline.start else occurrence
