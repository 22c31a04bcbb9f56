"""Explain the outcome of one person's deliveries."""

import datetime as dt
import shlex
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from duebook import recurrence
from duebook.admin import occurrences
from duebook.admin.occurrences import DAY_SECONDS
from duebook.admin.people import find_person
from duebook.db.blocks import find_blocks
from duebook.db.deliveries import PENDING_STATES, SENT_STATES, DeliveryRow, find_deliveries_on_days, get_ids
from duebook.db.history import SCHEDULE_EVENT, HistoryKind, HistoryRow, list_history
from duebook.db.rejected_rows import find_rejection
from duebook.db.schedules import ScheduleRow
from duebook.db.suppressions import find_suppressions
from duebook.delivery.checks import find_applicable_suppression
from duebook.errors import NotFound
from duebook.keys import parse_occurrence
from duebook.monitoring.formatting import (
    format_delivery_count,
    format_duration,
    format_local_time,
    format_utc_date,
    parse_date,
)
from duebook.monitoring.missing_delivery import explain_missing_delivery
from duebook.monitoring.results import Explanation
from duebook.monitoring.snapshot import Snapshot
from duebook.notice_config import NoticeConfig
from duebook.results import HistoryEvent, to_datetime
from duebook.scheduling.encoding import decode_cursor

_MAX_RECENT_DELIVERIES = 10
_MAX_DESCRIBED_DELIVERIES = 4
_MAX_EDITS = 20
_MARKED_SENT_KINDS = HistoryKind.RESOLVED, HistoryKind.IMPORTED


def explain_person(
    snapshot: Snapshot, person: str, notice: str | None, date: str | dt.date | None
) -> list[Explanation]:
    day = None if date is None else parse_date("date", date)
    try:
        schedules = find_person(snapshot.app, snapshot.tx, person, notice, include_former=False)[0]
    except NotFound:
        if explanations := _explain_rejected_rows(snapshot, person, notice, day, ()):
            return explanations
        raise
    explanations = [_explain_schedule(snapshot, schedule, day) for schedule in schedules]
    return explanations + _explain_rejected_rows(snapshot, person, notice, day, {each.notice for each in schedules})


def _explain_rejected_rows(
    snapshot: Snapshot, person: str, notice: str | None, day: dt.date | None, explained_notices: Container[str]
) -> list[Explanation]:
    """Explain the rows of `person` that never became a schedule."""
    return [
        Explanation(
            notice=config.name, id=str(person), to=str(person), tz=None, date=str(day) if day else None,
            answer=answer, rule="No schedule", standing=[], next_due_at=None, deliveries=[], timeline=[],
        )
        for config in snapshot.app.select_notices(notice)
        if config.name not in explained_notices and (answer := _describe_rejection(snapshot, config, str(person)))
    ]  # fmt: skip


def _describe_rejection(snapshot: Snapshot, config: NoticeConfig, person: str) -> str | None:
    rejection = find_rejection(snapshot.tx, snapshot.app.database.get_hasher(snapshot.tx), config.name, person)
    if rejection is None:
        return None
    return f"The last sync rejected its row, at line {rejection.line}: {rejection.summary.rstrip('.')}."


def _explain_schedule(snapshot: Snapshot, schedule: ScheduleRow, day: dt.date | None) -> Explanation:
    config = snapshot.app.notices[schedule.notice]
    tz, when = schedule.tz or config.defaults.tz or "UTC", schedule.when or config.defaults.when
    edits = list_history(snapshot.tx, [(schedule.number, SCHEDULE_EVENT)])
    standing = list(_list_blockers(snapshot, config, schedule))
    if day:
        deliveries = _list_deliveries_on_date(snapshot, config, schedule, day, tz)
        answer = (
            _describe_deliveries(snapshot, deliveries, tz)
            if deliveries
            else explain_missing_delivery(snapshot, config, schedule, day, edits)
        )
    else:
        deliveries = _list_recent_deliveries(snapshot, schedule)
        answer = (
            _describe_deliveries(snapshot, deliveries[-1:], tz)
            if deliveries
            else "Nothing has been recorded for this schedule yet."
        )
    saved = schedule.to_result()
    calendar = schedule.calendar or config.defaults.calendar
    rule = [
        recurrence.describe_rule(when, schedule.at or config.defaults.at) if when else "No rule",
        tz,
        schedule.deadline
        and recurrence.describe_deadline(schedule.deadline, schedule.repeat or config.defaults.repeat),
        calendar and f"calendar {calendar}",
    ]
    return Explanation(
        notice=schedule.notice, id=schedule.id, to=schedule.to, tz=tz, date=str(day) if day else None, answer=answer,
        rule="; ".join(filter(None, rule)), standing=standing, next_due_at=saved.next_due_at,
        deliveries=[delivery.to_result() for delivery in deliveries],
        timeline=_build_timeline(snapshot, schedule, deliveries, edits),
    )  # fmt: skip


def _fetch_deliveries(snapshot: Snapshot, schedule: ScheduleRow, days: Iterable[str]) -> list[DeliveryRow]:
    return find_deliveries_on_days(snapshot.tx, [(day, schedule.number) for day in sorted(days)])


def _sort_by_due_time(deliveries: Iterable[DeliveryRow]) -> list[DeliveryRow]:
    return sorted(deliveries, key=lambda delivery: (delivery.due_at, delivery.occurrence))


def _list_deliveries_on_date(
    snapshot: Snapshot, config: NoticeConfig, schedule: ScheduleRow, day: dt.date, tz: str
) -> list[DeliveryRow]:
    """Return the deliveries whose cohort or local due date is `day`."""
    days = occurrences.get_candidate_days(schedule.when or config.defaults.when, day) | occurrences.get_cursor_days(
        schedule
    )
    if timing := occurrences.find_timing(config, schedule):  # a rolled occurrence keeps its original date
        days |= {parse_occurrence(each.name).date for each in occurrences.list_on_date(timing, day, snapshot.calendars)}
    deliveries = _fetch_deliveries(snapshot, schedule, days)
    return _sort_by_due_time(
        e for e in deliveries if e.cohort == str(day) or occurrences.to_local_date(e.due_at, tz) == day
    )


def _list_recent_deliveries(snapshot: Snapshot, schedule: ScheduleRow) -> list[DeliveryRow]:
    """Follow the `previous` links, so that days without a delivery are not read."""
    deliveries: list[DeliveryRow] = []
    visited_days: set[str] = set()
    upcoming = decode_cursor(schedule.cursor).next
    days = occurrences.get_cursor_days(schedule) | {
        format_utc_date(snapshot.now),
        format_utc_date(snapshot.now - DAY_SECONDS),
    }
    days |= {parse_occurrence(upcoming.name).date} if upcoming else set()
    while days and len(deliveries) < _MAX_RECENT_DELIVERIES:
        deliveries += _fetch_deliveries(snapshot, schedule, days)
        visited_days |= days
        days = {parse_occurrence(delivery.previous).date for delivery in deliveries if delivery.previous} - visited_days
    return _sort_by_due_time(deliveries)[-_MAX_RECENT_DELIVERIES:]


def _describe_deliveries(snapshot: Snapshot, deliveries: list[DeliveryRow], tz: str) -> str:
    if len(deliveries) <= _MAX_DESCRIBED_DELIVERIES:
        return " ".join(
            f"{e.occurrence}, due {format_local_time(e.due_at, tz)}, {_describe_outcome(snapshot, e, tz)}."
            for e in deliveries
        )
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(e.state for e in deliveries).most_common())
    unsent = [delivery for delivery in deliveries if delivery.state not in SENT_STATES]
    last_unsent = _describe_deliveries(snapshot, unsent[-1:], tz)
    return f"{format_delivery_count(len(deliveries))} were due: {states}. {last_unsent}".rstrip()


def _describe_outcome(snapshot: Snapshot, delivery: DeliveryRow, tz: str) -> str:
    key, reason = shlex.quote(delivery.key), (delivery.reason or "").rstrip(".")
    if delivery.state in PENDING_STATES:
        return _describe_pending(snapshot, delivery, tz)
    if delivery.non_delivery_reason:
        return f"was {delivery.non_delivery_reason}"
    if delivery.state == "submitted" and reason:
        return f"counts as sent: {reason}"
    recipient = f" to {delivery.address}" if delivery.address else ""
    sent = f"was sent{recipient} at {format_local_time(delivery.ended_at or 0, tz)}"
    return {
        "submitted": f"{sent}, and the provider accepted it",
        "confirmed": f"{sent}, and the provider confirmed its delivery",
        "bounced": f"{sent}, but it bounced: {reason}",
        "unknown": f"may or may not have been sent: {reason}. To resolve it: `duebook resolve {key} --sent|--not-sent`",
        "failed": f"failed: {reason}. To retry: `duebook retry {key}`",
        "expired": f"expired unsent: {reason}. To send it anyway: `duebook retry {key}`",
        "skipped": f"was skipped: {reason}",
        "shadow": f"was recorded and not sent: {reason}",
    }[delivery.state]


def _describe_pending(snapshot: Snapshot, delivery: DeliveryRow, tz: str) -> str:
    name = snapshot.app.notices[delivery.notice].notice.channel
    channel = snapshot.channels.get(name)
    if delivery.state != "queued":
        return "is claimed by a worker"
    if delivery.expires_at and delivery.expires_at <= snapshot.now:
        return f"expired unsent at {format_local_time(delivery.expires_at, tz)}, which is not recorded yet"
    if snapshot.get_paused_at(delivery.notice):
        return "is queued, and waits because the notice is paused"
    for block in find_blocks(snapshot.tx, delivery.notice, [(delivery.schedule, delivery.tenant)])[0]:
        return f"is queued, and is blocked because {block.reason.rstrip('.')}"
    if delivery.ready_at and delivery.ready_at > snapshot.now:
        return f"is queued, and waits until {format_local_time(delivery.ready_at, tz)}: {delivery.reason}"
    if channel and channel.status:
        return f"is queued, and waits because channel {name} is {channel.status}: {channel.reason}"
    return (
        f"is queued, and has waited {format_duration(snapshot.now - (delivery.ready_at or snapshot.now))} for a worker"
    )


def _list_blockers(snapshot: Snapshot, config: NoticeConfig, schedule: ScheduleRow) -> Iterator[str]:
    if schedule.removed_at:
        yield f"The schedule was removed at {recurrence.format_instant(schedule.removed_at)}."
    elif schedule.stopped_at:
        stopped_at = recurrence.format_instant(schedule.stopped_at)
        yield f"The check stopped the schedule at {stopped_at}. To restart it, save it with active = true."
    elif not schedule.active:
        yield "The schedule is inactive."
    if schedule.error:
        yield f"The schedule is set aside, because it cannot be evaluated: {schedule.error}."
    if rejection := _describe_rejection(snapshot, config, schedule.id):
        yield rejection
    if paused_at := snapshot.get_paused_at(schedule.notice):
        yield f"The notice has been paused since {recurrence.format_instant(paused_at)}."
    for block in find_blocks(snapshot.tx, schedule.notice, [(schedule.number, schedule.tenant)])[0]:
        yield f"Sending is blocked, because {block.reason.rstrip('.')}. To resolve it: `duebook {block.command}`."
    if config.is_shadow(schedule.tenant):
        yield "The notice is in shadow mode for this schedule, so nothing is sent."
    hasher = snapshot.app.database.get_hasher(snapshot.tx)
    suppressions = find_suppressions(snapshot.tx, hasher, [schedule.to]).get(schedule.to, ())
    if suppression := find_applicable_suppression(suppressions, config):
        since = format_utc_date(suppression.at)
        if suppression.notice:
            yield f"The recipient unsubscribed on {since}."
        else:
            yield f"The address has been suppressed since {since}: {suppression.reason or 'no reason given'}."


def _build_timeline(
    snapshot: Snapshot, schedule: ScheduleRow, deliveries: list[DeliveryRow], edits: list[HistoryRow]
) -> list[HistoryEvent]:
    events = [(schedule.created_at, "saved", "the schedule was first saved")]
    events += [(edit.at, edit.kind, edit.detail) for edit in edits[-_MAX_EDITS:]]
    events += [
        (e.recorded_at, "recorded", f"{e.occurrence}: due {recurrence.format_instant(e.due_at)}") for e in deliveries
    ]
    history = list_history(snapshot.tx, get_ids(deliveries))
    events += [(event.at, event.kind, f"{event.occurrence}: {event.detail}".removesuffix(": ")) for event in history]
    for delivery in deliveries:
        if delivery.ended_at:  # later provider events change `state`, but not `ended_at`
            kind = "submitted" if delivery.state in SENT_STATES else delivery.state
            detail = f"to {delivery.address}" if delivery.state in SENT_STATES and delivery.address else delivery.reason
            detail = delivery.non_delivery_reason or detail
            repair_times = [
                event.at
                for event in history
                if event.occurrence == delivery.occurrence and event.kind in _MARKED_SENT_KINDS
            ]
            events.append((max([delivery.ended_at, *repair_times]), kind, f"{delivery.occurrence}: {detail}"))
    return [
        HistoryEvent(to_datetime(at), kind, detail) for at, kind, detail in sorted(events, key=lambda event: event[0])
    ]
