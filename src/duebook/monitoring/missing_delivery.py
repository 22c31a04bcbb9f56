"""Explain why a schedule has no delivery on a date."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from duebook import recurrence
from duebook.admin import occurrences
from duebook.admin.occurrences import DAY_SECONDS
from duebook.db import reports
from duebook.db.history import HistoryKind, HistoryRow
from duebook.db.schedules import ScheduleRow
from duebook.monitoring.formatting import format_duration, format_local_time, format_utc_date
from duebook.monitoring.snapshot import Snapshot
from duebook.notice_config import NoticeConfig


def explain_missing_delivery(
    snapshot: Snapshot, config: NoticeConfig, schedule: ScheduleRow, day: dt.date, edits: Sequence[HistoryRow]
) -> str:
    if not (timing := occurrences.find_timing(config, schedule)):
        return f"Nothing was recorded on {day}, and the schedule has no rule or zone."
    midnight = recurrence.resolve_instant(str(day), timing.tz)
    due = occurrences.list_on_date(timing, day, snapshot.calendars)
    if (
        due
        and schedule.next_at
        and not schedule.error
        and (upcoming := [each for each in due if each.at >= schedule.next_at])
    ):
        return _explain_unrecorded(snapshot, schedule, upcoming[0], timing.tz)
    if schedule.error and not any(each >= str(day) for each in occurrences.get_cursor_days(schedule)):
        return f"Nothing is recorded for {day}: the schedule is set aside, as it cannot be evaluated: {schedule.error}."

    prefix = f"Nothing {'is' if midnight > snapshot.now else 'was'} owed on {day}"
    unbounded_timing = recurrence.backdate_start(replace(timing, end=None, calendar=None), midnight)
    rule_occurrences = due or occurrences.list_on_date(unbounded_timing, day, snapshot.calendars)
    instant = rule_occurrences[-1].at if rule_occurrences else midnight + DAY_SECONDS - 1
    if reason := _explain_bounds(schedule, timing, instant, edits) or (
        None if due else _explain_closure(snapshot, timing, day)
    ):
        return f"{prefix}: {reason}."
    if (pruned_before := snapshot.notices[schedule.notice].pruned_before) and midnight < pruned_before:
        return f"Deliveries that ended before {recurrence.format_instant(pruned_before)} were deleted by `retain`."
    if due and (collapsed := reports.find_collapsed_delivery(snapshot.tx, schedule.number, format_utc_date(instant))):
        outcome = f"{collapsed.occurrence} is {collapsed.state}, and {collapsed.reason}"
        return f"{day} was missed in an outage. Delivery {outcome}."

    edit_text = ""
    if edit := next((each for each in edits if each.at >= midnight - DAY_SECONDS), None):
        edit_text = f" The schedule was edited at {format_local_time(edit.at, timing.tz)}: {edit.detail or edit.kind}."
    if due:
        cause = (
            edit_text
            or " Its notice or calendar has changed since, or this step had been sent for an earlier deadline."
        )
        return f"{prefix}, though the current rule matches that date.{cause}"
    rule = recurrence.describe_rule(timing.when, timing.at) + (
        f", {recurrence.describe_deadline(timing.deadline, timing.repeat)}" if timing.deadline else ""
    )
    return f"{prefix}, a {day:%A}: the rule ({rule}) does not match it.{edit_text if midnight < snapshot.now else ''}"


def _explain_unrecorded(snapshot: Snapshot, schedule: ScheduleRow, due: recurrence.Occurrence, tz: str) -> str:
    due_at = format_local_time(due.at, tz)
    if due.at > snapshot.now:
        return f"{due.name} is not due yet: it is due at {due_at}, in {format_duration(due.at - snapshot.now)}."
    scanned_at = snapshot.notices[schedule.notice].scanned_at
    last = f"The last scan was at {format_local_time(scanned_at, tz)}" if scanned_at else "No scan has ever run"
    return f"{due.name} was due at {due_at}, but has not been scanned yet. {last}; run `duebook tick`."


def _explain_bounds(
    schedule: ScheduleRow, timing: recurrence.Timing, instant: int, edits: Sequence[HistoryRow]
) -> str | None:
    tz = timing.tz
    if instant < (start := recurrence.resolve_instant(timing.start, tz)):
        return f"the schedule had not started; it starts at {format_local_time(start, tz)}"
    if instant < schedule.created_at:
        return f"the schedule had not started; it was first saved at {format_local_time(schedule.created_at, tz)}"
    if end := timing.end:
        has_ended = (
            instant > recurrence.resolve_instant(end, tz)
            if "T" in end
            else str(occurrences.to_local_date(instant, tz)) > end
        )
        if has_ended:
            return f"the schedule had ended; its end is {end}"
    return _explain_inactivity(schedule, instant, edits, tz)


def _explain_inactivity(schedule: ScheduleRow, instant: int, edits: Sequence[HistoryRow], tz: str) -> str | None:
    """Infer from `edits` whether the schedule was inactive or removed at `instant`."""
    changes = [(edit.at, status) for edit in edits if (status := _parse_status_change(edit))]
    if before := [(at, status) for at, status in changes if at <= instant]:
        at, status = before[-1]
        return None if status == "active" else f"the schedule was {status} from {format_local_time(at, tz)}"
    was_inactive = changes[0][1] == "active" if changes else not schedule.active
    return "the schedule was inactive" if was_inactive else None


def _parse_status_change(edit: HistoryRow) -> str | None:
    if edit.kind == HistoryKind.STOPPED:
        return "stopped by its check"
    if edit.kind == HistoryKind.ADDED_AGAIN or "active: False to True" in edit.detail:
        return "active"
    if edit.kind == HistoryKind.REMOVED:
        return "removed"
    return "inactive" if "active: True to False" in edit.detail else None


def _explain_closure(snapshot: Snapshot, timing: recurrence.Timing, day: dt.date) -> str | None:
    with suppress(ValueError):
        if timing.calendar and (reason := snapshot.calendars(timing.calendar).get_closure_reason(day)):
            roll_text = f"; what falls on it rolls to the {timing.on_closed} open day"
            return reason + ("" if timing.on_closed == "skip" else roll_text)
    return None
