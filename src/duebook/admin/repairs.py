"""Operator repairs. Each is one transaction, and adds an event to the history of each delivery that it changes."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from duebook import recurrence
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.deliveries import (
    SENT_STATES,
    Cause,
    DeliveryRow,
    find_deliveries_by_key,
    find_states,
    get_ids,
    lock_deliveries,
)
from duebook.db.history import HistoryKind, insert_history
from duebook.db.listing import iterate_delivery_pages
from duebook.db.messages import delete_messages
from duebook.db.schedules import ScheduleRow, find_schedules
from duebook.db.transitions import Create, NewDelivery, Update, apply_transitions
from duebook.delivery.provider_events import apply_sent_updates
from duebook.errors import NO_VALUE, InvalidInput, NeedsConsent, NotFound
from duebook.keys import is_step, strip_resend_suffix
from duebook.models import Moment, State
from duebook.notice_config import NoticeConfig
from duebook.results import DeliveryFilter
from duebook.scheduling.backfill import backfill_deliveries
from duebook.scheduling.enqueue import record_deliveries
from duebook.scheduling.obsolete_steps import is_obsolete_step
from duebook.scheduling.validation import validate_identifier


def retry_deliveries(app: AppContext, filter: DeliveryFilter, yes: bool, tx: Transaction) -> int:
    """Queue deliveries that were certainly not sent. They no longer expire."""
    is_explicit = filter.keys or filter.state
    states: Sequence[State] = ("failed", "expired", "skipped", "shadow") if is_explicit else ("failed", "expired")
    hint = "`duebook resolve` settles an unknown, and `duebook send-again` repeats a send"
    count = 0
    for page in _lock_pages(app, tx, filter, states, hint):
        rows = page if filter.keys else _partition_obsolete(tx, page)[0]
        apply_transitions(tx, [Update.to_state(row, "queued", attempts=0, expires_at=None) for row in rows])
        insert_history(tx, [(r.delivery_id, HistoryKind.RETRY, f"it had ended as {r.state}: {r.reason}") for r in rows])
        count += len(rows)
    return _require_consent(count, "send", yes or bool(filter.keys))


def resolve_deliveries(app: AppContext, filter: DeliveryFilter, sent: bool, yes: bool, tx: Transaction) -> int:
    count = 0
    for page in _lock_pages(app, tx, filter, ("unknown",), "there is nothing to resolve"):
        if sent:
            reason = "a person said it was sent"
            apply_sent_updates(app, tx, [Update.to_state(row, "submitted", reason=reason) for row in page])
        else:
            current, obsolete = _partition_obsolete(tx, page)
            updates = [Update.to_state(row, "queued", attempts=0) for row in current]
            updates += [
                Update.to_state(r, "skipped", cause=Cause.CANCELLED, reason="the deadline moved") for r in obsolete
            ]
            apply_transitions(tx, updates)
            delete_messages(tx, get_ids(obsolete))
        insert_history(tx, [(id, HistoryKind.RESOLVED, "as sent" if sent else "as not sent") for id in get_ids(page)])
        count += len(page)
    return _require_consent(count, "mark as sent" if sent else "send", yes or bool(filter.keys))


def resend_deliveries(app: AppContext, filter: DeliveryFilter, yes: bool, tx: Transaction) -> int:
    """Create a copy of each delivery. It is rendered again, and its key ends with the notice's version and a count."""
    count = 0
    states: Sequence[State] = (*SENT_STATES, "unknown") if filter.keys or filter.state else ("submitted", "confirmed")
    for page in _lock_pages(app, tx, filter, states, "`duebook retry` sends what has not been sent"):
        rows = [row for row in page if filter.keys or row.occurrence == strip_resend_suffix(row.occurrence)]
        originals = {(row.schedule, strip_resend_suffix(row.occurrence)): row for row in rows}.values()
        for notice in {row.notice for row in originals}:
            count += _create_copies(tx, app.notices[notice], [row for row in originals if row.notice == notice])
    return _require_consent(count, "send", yes or bool(filter.keys))


def backfill(
    app: AppContext, notice: str, since: Moment, until: Moment | None, id: str | None, tenant: str | None, yes: bool
) -> int:
    config, id = app.get_notice(notice), id and validate_identifier("id", id)
    first = recurrence.normalize_moment(since, "since")
    last = None if until is None else recurrence.normalize_moment(until, "until")
    return app.database.write_with_retry(
        lambda tx: _require_consent(backfill_deliveries(app, tx, config, first, last, id, tenant), "send", yes)
    )


def build_key_error(key: str) -> NotFound:
    return NotFound("key", key, "is not in the ledger; `duebook ledger` lists the keys")


def _require_consent(count: int, verb: str, yes: bool) -> int:
    """Raising rolls the repair back."""
    if count > 1 and not yes:
        raise NeedsConsent("repair", NO_VALUE, f"would {verb} {count:,} deliveries; pass --yes (yes=True) to go ahead")
    return count


def _lock_pages(
    app: AppContext, tx: Transaction, filter: DeliveryFilter, states: Sequence[State], wrong_state_hint: str
) -> Iterator[list[DeliveryRow]]:
    if filter == DeliveryFilter():
        raise InvalidInput("deliveries", NO_VALUE, "name some, by key, notice, cohort or state")
    app.select_notices(filter.notice)
    if filter.state not in (None, *states):
        raise InvalidInput("state", filter.state, f"use one of {', '.join(states)}")
    rows_by_key = {row.key: row for row in find_deliveries_by_key(tx, filter.keys or ())}
    for key in filter.keys or ():
        if not (row := rows_by_key.get(key)):
            raise build_key_error(key)
        app.get_notice(row.notice)
        if row.state not in states:
            raise InvalidInput("key", key, f"is {row.state}; {wrong_state_hint}")
    for state in [filter.state] if filter.state else states:
        for page in iterate_delivery_pages(tx, replace(filter, state=state)):
            _lock_schedules(tx, page)  # first, in the same order as an edit
            yield [
                row for row in lock_deliveries(tx, get_ids(page)) if row.state == state and row.notice in app.notices
            ]


def _lock_schedules(tx: Transaction, rows: Sequence[DeliveryRow]) -> dict[int, ScheduleRow]:
    return {each.number: each for each in find_schedules(tx, sorted({(r.notice, r.id) for r in rows}), lock=True)}


def _partition_obsolete(tx: Transaction, rows: list[DeliveryRow]) -> tuple[list[DeliveryRow], list[DeliveryRow]]:
    """Split `rows` into current deliveries, and reminders of a deadline that has since moved."""
    schedules = _lock_schedules(tx, [row for row in rows if is_step(row.occurrence)])
    current: list[DeliveryRow] = []
    obsolete: list[DeliveryRow] = []
    for row in rows:
        schedule = schedules.get(row.schedule)
        is_obsolete = schedule and is_obsolete_step(strip_resend_suffix(row.occurrence), schedule)
        (obsolete if is_obsolete else current).append(row)
    return current, obsolete


def _create_copies(tx: Transaction, config: NoticeConfig, rows: list[DeliveryRow]) -> int:
    insert_history(tx, [(id, HistoryKind.SEND_AGAIN, f"with version {config.version}") for id in get_ids(rows)])
    created_count = copy_number = 0
    while rows:
        copy_number += 1
        by_id = {(r.schedule, f"{strip_resend_suffix(r.occurrence)}~v{config.version}.{copy_number}"): r for r in rows}
        existing = find_states(tx, list(by_id))
        creations = [_build_copy(config, row, id[1]) for id, row in by_id.items() if id not in existing]
        created_count += record_deliveries(tx, config, creations).total()
        # A repeated request creates no second copy while the first is still queued.
        rows = [by_id[id] for id, copy in existing.items() if copy.state != "queued"]
    return created_count


def _build_copy(config: NoticeConfig, row: DeliveryRow, occurrence: str) -> Create:
    delivery = NewDelivery(
        notice=config.name,
        version=config.version,
        occurrence=occurrence,
        cohort=row.cohort,
        due_at=row.due_at,
        previous=row.previous,
        since=row.since,
    )
    return Create(row.schedule, row.tenant, delivery)
