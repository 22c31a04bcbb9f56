"""Record occurrences as deliveries, each exactly once."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from duebook import recurrence
from duebook.db import Transaction
from duebook.db.deliveries import PENDING_STATES, SENT_STATES, Cause, DeliveryId, find_states, lock_deliveries
from duebook.db.history import HistoryKind, insert_history
from duebook.db.queue import set_cancel_reasons
from duebook.db.transitions import Create, NewDelivery, Update, apply_transitions
from duebook.notice_config import NoticeConfig


def build_delivery(
    config: NoticeConfig,
    timing: recurrence.Timing,
    due: recurrence.DueOccurrence,
    now: float,
    calendars: recurrence.Calendars,
) -> NewDelivery:
    """Return a queued delivery, or an expired one if `now` is already past its expiry."""
    occurrence = due.occurrence
    delivery = NewDelivery(
        notice=config.name,
        version=config.version,
        occurrence=occurrence.name,
        cohort=occurrence.cohort,
        due_at=occurrence.at,
        expires_at=config.compute_occurrence_expiry(timing, occurrence, due.next_at, calendars),
        previous=due.previous,
        since=due.since,
        occurrence_count=due.occurrence_count,
    )
    if delivery.expires_at is None or delivery.expires_at > now:
        return delivery
    reason = config.describe_expiry(occurrence.name, occurrence.at, delivery.expires_at)
    if due.occurrence_count > 1:
        reason = f"stands for {due.occurrence_count:,} in a row that were missed"
    return replace(delivery, state="expired", cause=Cause.EXPIRED, reason=reason)


def record_deliveries(tx: Transaction, config: NoticeConfig, creations: Sequence[Create]) -> Counter[str]:
    """Create the deliveries that do not exist, and count them by state. The caller has locked their plans."""
    if config.notice.shadow:
        creations = [_convert_to_shadow(each) if config.is_shadow(each.tenant) else each for each in creations]
    ids = [(each.schedule, each.delivery.occurrence) for each in creations]
    if existing := find_states(tx, ids):
        pairs = list(zip(ids, creations, strict=True))
        _requeue_cancelled(tx, {id: each.delivery for id, each in pairs if id in existing})
        creations = [each for id, each in pairs if id not in existing]
    apply_transitions(tx, creations)
    return Counter(each.delivery.state for each in creations)


def _convert_to_shadow(creation: Create) -> Create:
    """This includes expired deliveries, or a retry of the cohort would repeat what the old sender sent."""
    delivery = creation.delivery
    if delivery.state in SENT_STATES:  # imported from the old sender's log
        return creation
    suffix = f"; it would have expired: {delivery.reason}" if delivery.state == "expired" else ""
    reason = f"the notice was in shadow mode{suffix}"
    return replace(creation, delivery=replace(delivery, state="shadow", cause=Cause.SHADOW_MODE, reason=reason))


def _requeue_cancelled(tx: Transaction, owed: Mapping[DeliveryId, NewDelivery]) -> None:
    """Queue again the existing deliveries that an edit cancelled before they were sent."""
    rows = lock_deliveries(tx, (id for id, delivery in owed.items() if delivery.state == "queued"))
    updates = [
        Update.to_state(row, "queued", due_at=owed[row.delivery_id].due_at, expires_at=owed[row.delivery_id].expires_at)
        for row in rows
        if row.state == "skipped" and row.cause == Cause.CANCELLED
    ]
    apply_transitions(tx, updates)
    detail = "an edit made it owed again"
    insert_history(tx, [(update.before.delivery_id, HistoryKind.REQUEUED, detail) for update in updates])
    set_cancel_reasons(tx, {row.delivery_id: None for row in rows if row.state in PENDING_STATES})
