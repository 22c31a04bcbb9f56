"""Change the timing of schedules, after an edit of the schedule, its notice or its calendar."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from msgspec import Struct

from duebook import recurrence
from duebook.db import Transaction
from duebook.db.deliveries import Cause, DeliveryState, disable_replays, find_states
from duebook.db.plans import mark_plans_invalid, replace_plans
from duebook.db.queue import lock_schedule_jobs, set_cancel_reasons, set_expiries
from duebook.db.schedules import ScheduleRow
from duebook.db.transitions import Create, Finalize, NewDelivery, apply_transitions
from duebook.keys import is_step, strip_resend_suffix
from duebook.notice_config import NoticeConfig
from duebook.scheduling.encoding import decode_cursor, decode_timing, encode_plan
from duebook.scheduling.enqueue import build_delivery, record_deliveries


class TimingEdit(Struct):
    schedule: ScheduleRow
    timing: recurrence.Timing | None
    """None if the schedule is being removed or deactivated, for `deactivation_reason`."""
    tenant: str
    include_past_steps: bool = False
    deactivation_reason: str = "the schedule is inactive"
    exempt_occurrence: str | None = None
    """Its job is not cancelled, because the worker that makes this edit will finalize it."""


class _OldState(Struct, gc=False):
    """A schedule's previous timing, with its cursor advanced to now."""

    timing: recurrence.Timing | None
    cursor: recurrence.Cursor
    due_deliveries: list[NewDelivery]
    recent_names: Sequence[str]


def apply_timing_edits(
    tx: Transaction, config: NoticeConfig, edits: Sequence[TimingEdit], calendars: recurrence.Calendars
) -> Counter[str]:
    """Count the new deliveries by state, the `invalid` schedules, and the others by `classify_cursor`."""
    now = int(tx.now)
    # Schedules that were saved together usually have the same timing and cursor.
    catch_up = cache(partial(_catch_up, config, tx.now, calendars))
    reschedule = cache(partial(recurrence.reschedule_cursor, now=now, calendars=calendars))
    pairs = [(edit, catch_up(edit.schedule.timing, edit.schedule.cursor)) for edit in edits]
    creations = [Create(e.schedule.number, e.schedule.tenant, each) for e, old in pairs for each in old.due_deliveries]
    counts = record_deliveries(tx, config, creations)
    _cancel_obsolete_jobs(tx, pairs, calendars)

    recent = find_states(tx, [(edit.schedule.number, name) for edit, old in pairs for name in old.recent_names])
    unsent_ids = {id for id, state in recent.items() if _is_unsent(state)}
    plans, next_due_times, errors = [], {}, {}
    for edit, old in pairs:
        row, timing, cursor = edit.schedule, edit.timing, old.cursor
        unsent = tuple(name for name in old.recent_names if (row.number, name) in unsent_ids) if unsent_ids else ()
        try:
            cursor = reschedule(
                old.timing, timing, cursor, unsent_names=unsent, include_past_steps=edit.include_past_steps
            )
        except (ValueError, ArithmeticError) as error:
            errors[row.number], timing = error, old.timing
        plan = encode_plan(timing, cursor)
        if plan != (row.next_at, row.timing, row.cursor) or edit.tenant != row.tenant or row.error:
            plans.append((row.number, edit.tenant, plan))
        if cursor.next:
            next_due_times[row.number] = cursor.next.at
        if timing and (labels := classify_cursor(cursor, now)):
            counts.update(labels)
    replace_plans(tx, plans)
    mark_plans_invalid(tx, errors)
    if config.sends_latest_only:
        _update_expiries(tx, config, next_due_times)
    return counts + Counter(invalid=len(errors))


def classify_cursor(cursor: recurrence.Cursor, now: int) -> tuple[str, ...]:
    """Return the counters to increment for an active schedule that has no next occurrence, or one that is due."""
    if not cursor.next:
        return ("never_due",)
    if cursor.next.at > now:
        return ()
    return ("due_at_once", "past_step") if recurrence.is_past_step(cursor, now) else ("due_at_once",)


def _catch_up(
    config: NoticeConfig, now: float, calendars: recurrence.Calendars, encoded_timing: str | None, encoded_cursor: str
) -> _OldState:
    """What the old timing has already made due stays owed."""
    timing = None if encoded_timing is None else decode_timing(encoded_timing)
    cursor, deliveries = decode_cursor(encoded_cursor), []
    if timing:
        with suppress(ValueError, ArithmeticError):  # the edit may be the fix for an invalid timing
            cursor = recurrence.refresh_cursor(timing, cursor, calendars, int(now))
            while cursor.next and cursor.next.at <= now:
                occurrences, cursor = recurrence.advance_cursor(
                    timing, cursor, int(now), calendars, latest_only=config.sends_latest_only, limit=1000
                )
                deliveries += [build_delivery(config, timing, due, now, calendars) for due in occurrences]
    return _OldState(timing, cursor, deliveries, cursor.recent_names)


def _cancel_obsolete_jobs(
    tx: Transaction, pairs: Sequence[tuple[TimingEdit, _OldState]], calendars: recurrence.Calendars
) -> None:
    affected = {
        edit.schedule.number: (edit.timing, old.cursor, reason)
        for edit, old in pairs
        if (reason := _get_cancel_reason(edit, old.timing)) or not old.timing or (edit.timing and edit.timing.calendar)
    }
    exempt_ids = {(edit.schedule.number, edit.exempt_occurrence) for edit, _ in pairs if edit.exempt_occurrence}
    cancel_reasons, transitions = {}, []
    for job in lock_schedule_jobs(tx, affected):
        if job.delivery_id in exempt_ids:
            continue
        (timing, cursor, edit_reason), name = affected[job.schedule], strip_resend_suffix(job.occurrence)
        if timing and edit_reason and recurrence.is_deadline_unchanged(name, cursor.steps, timing):
            edit_reason = None  # the step's own cycle has not moved
        closure = None
        if timing and timing.calendar and not edit_reason:
            closure = recurrence.get_closure_reason(timing, name, job.due_at, calendars)
        if not (reason := edit_reason or closure or job.cancel_reason):
            continue
        if job.sending_at:
            # The send cannot be stopped. The flag prevents a retry, unless the new plan counts on this delivery.
            is_needed = timing and not closure and recurrence.is_counted_as_sent(name, cursor.steps, timing)
            cancel_reasons[job.delivery_id] = None if is_needed else reason
        elif job.has_expired(tx.now):
            reason = "it had already expired when the schedule was changed"
            transitions.append(Finalize.as_unsent(job, "expired", Cause.EXPIRED, reason))
        else:
            transitions.append(Finalize.as_unsent(job, "skipped", Cause.CANCELLED, reason))
    set_cancel_reasons(tx, cancel_reasons)
    apply_transitions(tx, transitions)
    disable_replays(tx, [number for number, (_, _, reason) in affected.items() if reason])


def _update_expiries(tx: Transaction, config: NoticeConfig, next_due_times: dict[int, int]) -> None:
    """A queued job expires when the next occurrence is due, which the edit may have changed."""
    expiries = []
    for job in lock_schedule_jobs(tx, next_due_times):
        if job.expires_at is not None and job.expires_at > tx.now:
            deadline_at = job.expires_at if is_step(job.occurrence) else None
            expires_at = config.compute_expiry(job.due_at, deadline_at, next_due_times[job.schedule])
            if expires_at is not None and expires_at != job.expires_at:
                expiries.append((job, expires_at))
    set_expiries(tx, expiries)


def _get_cancel_reason(edit: TimingEdit, old_timing: recurrence.Timing | None) -> str | None:
    if edit.timing is None:
        return edit.deactivation_reason
    return "the deadline moved" if recurrence.should_cancel_queued(old_timing, edit.timing) else None


def _is_unsent(delivery: DeliveryState) -> bool:
    is_unsent_step = is_step(delivery.occurrence) and delivery.state in ("skipped", "expired", "failed")
    return is_unsent_step or delivery.cause == Cause.CANCELLED
