"""Undo what a scan did while the clock was more than a day ahead. Attempted deliveries stay, so none is repeated."""

import logging
from collections import defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from itertools import batched

from msgspec.structs import replace

from duebook import recurrence
from duebook.context import AppContext
from duebook.db import Transaction, clock_recovery
from duebook.db.deliveries import DeliveryRow, get_ids, lock_deliveries
from duebook.db.history import HistoryKind, insert_history
from duebook.db.notices import NoticeRow, lock_notice
from duebook.db.plans import replace_plans
from duebook.db.retention import delete_details
from duebook.db.schedules import PAGE_SIZE, find_schedules_by_number
from duebook.db.transitions import Delete, Update, apply_transitions
from duebook.keys import is_step
from duebook.recurrence.rewind import rewind_cursor
from duebook.scheduling.encoding import decode_cursor, decode_timing, encode_plan

log = logging.getLogger("duebook")

_MAX_SKEW_SECONDS = 86400


def recover_from_clock_skew(app: AppContext, tx: Transaction, notice: NoticeRow) -> None:
    after = tx.now + _MAX_SKEW_SECONDS
    if notice.created_at > after:  # the clock may be behind now, in which case every row would look future-dated
        return
    if (notice.scanned_at or 0) <= after and not clock_recovery.has_future_counts(tx, notice.name, after):
        return
    lock_notice(tx, notice.name, "exclusive")
    first_rows: dict[int, DeliveryRow] = {}
    deleted_steps, deleted_count = defaultdict[int, set[str]](set), 0
    for page in clock_recovery.iterate_unattempted_pages(tx, notice.name, after):
        rows = [row for row in lock_deliveries(tx, get_ids(page)) if _is_unattempted(row)]
        _requeue_unexpired(tx, [row for row in rows if row.recorded_at <= after])
        rows = [row for row in rows if row.recorded_at > after]
        apply_transitions(tx, map(Delete, rows))
        delete_details(tx, get_ids(rows))
        deleted_count += len(rows)
        for row in rows:
            first_rows[row.schedule] = min(first_rows.get(row.schedule, row), row, key=lambda each: each.due_at)
            if is_step(row.occurrence):
                deleted_steps[row.schedule].add(row.occurrence)
    calendars = app.get_calendars(tx)
    _rewind_plans(tx, first_rows, deleted_steps, calendars)
    _restart_future_schedules(tx, notice.name, after, calendars)
    clock_recovery.reset_timestamps(tx, notice.name, after)
    message = "the clock was more than a day ahead; %d unattempted deliveries of %s were deleted and planned again"
    log.warning(message, deleted_count, notice.name)


def _is_unattempted(row: DeliveryRow) -> bool:
    return not row.attempts and row.state in ("queued", "claimed", "expired", "skipped", "shadow")


def _requeue_unexpired(tx: Transaction, rows: list[DeliveryRow]) -> None:
    rows = [row for row in rows if row.state == "expired" and (row.expires_at or 0) > tx.now]
    apply_transitions(tx, [Update.to_state(row, "queued") for row in rows])
    insert_history(tx, [(id, HistoryKind.REQUEUED, "it expired while the clock was ahead") for id in get_ids(rows)])


def _rewind_plans(
    tx: Transaction,
    first_rows: Mapping[int, DeliveryRow],
    deleted_steps: Mapping[int, Container[str]],
    calendars: recurrence.Calendars,
) -> None:
    for numbers in batched(first_rows, PAGE_SIZE, strict=False):
        plans = []
        for schedule in find_schedules_by_number(tx, numbers):
            row, timing = first_rows[schedule.number], decode_timing(schedule.timing) if schedule.timing else None
            occurrence = recurrence.Occurrence(row.occurrence, row.due_at, row.cohort)
            first = recurrence.DueOccurrence(occurrence, None, row.previous, row.since)
            with suppress(ValueError, ArithmeticError):  # an invalid schedule keeps its error
                steps = deleted_steps.get(schedule.number, ())
                cursor = rewind_cursor(timing, decode_cursor(schedule.cursor), first, steps, calendars)
                plans.append((schedule.number, schedule.tenant, encode_plan(timing, cursor)))
        replace_plans(tx, plans)


def _restart_future_schedules(tx: Transaction, notice: str, after: float, calendars: recurrence.Calendars) -> None:
    """Plan the schedules that were created later than `after` as if they were created now.

    One that still has a delivery is left alone: if the clock is behind now, an earlier start would make more due.
    """
    starts, plans = {}, []
    for row in clock_recovery.lock_future_schedules(tx, notice, after):
        if decode_cursor(row.cursor).previous:
            continue
        is_default_start = row.start == recurrence.format_instant(row.created_at)
        start = starts[row.number] = recurrence.format_instant(tx.now) if is_default_start else row.start
        if row.timing and not row.error:
            timing = replace(decode_timing(row.timing), start=start)
            cursor = recurrence.reschedule_cursor(None, timing, None, int(tx.now), calendars)
            plans.append((row.number, row.tenant, encode_plan(timing, cursor)))
    clock_recovery.reset_schedules(tx, starts)
    replace_plans(tx, plans)
