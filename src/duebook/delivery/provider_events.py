"""Record evidence of a send that arrives without a lease: provider events, lookups and late acceptances."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.channels import suspend_channel
from duebook.db.deliveries import (
    SENT_STATES,
    DeliveryId,
    DeliveryRow,
    find_deliveries_by_provider_id,
    find_deliveries_on_days,
    get_ids,
    lock_deliveries,
)
from duebook.db.history import HistoryKind, insert_history, list_history
from duebook.db.messages import delete_messages
from duebook.db.renames import list_notice_names
from duebook.db.schedules import find_schedule
from duebook.db.suppressions import insert_suppressions
from duebook.db.transitions import Finalize, Update, apply_transitions
from duebook.keys import KeyedHasher, parse_ref
from duebook.models import ProviderEvent, State
from duebook.util.text import sanitize_text

_SUSPENSION_SECONDS = 900
"""A probe cannot detect an account error that is only reported later, so each early one would lose more messages."""

_STATE_BY_EVENT_KIND: frozendict[str, State] = frozendict(
    accepted="submitted", delivered="confirmed", complained="confirmed", bounced="bounced"
)


def record_late_acceptances(app: AppContext, tx: Transaction, acceptances: Sequence[Finalize]) -> None:
    """Record sends that the provider accepted from a worker whose lease had expired."""
    by_id = {acceptance.job.delivery_id: acceptance for acceptance in acceptances}
    updates = []
    for row in lock_deliveries(tx, by_id):
        acceptance = by_id[row.delivery_id]
        job = acceptance.job
        fields = {"address": job.address, "content_hash": job.content_hash, "route": job.route}
        attempts = max(row.attempts, job.attempts)
        updates.append(advance_state(row, "submitted", attempts=attempts, provider_id=acceptance.provider_id, **fields))
    unsent_ids = get_ids(update.before for update in updates if update.before.state not in SENT_STATES)
    insert_history(tx, [(each, HistoryKind.ACCEPTED, "its worker answered late") for each in unsent_ids])
    apply_sent_updates(app, tx, updates)


def advance_state(row: DeliveryRow, state: State, **fields: object) -> Update:
    """Move `row` forward to `state` and fill in its missing `fields`. The order of calls does not matter."""
    if row.is_erased:
        fields = {}
    changes = {name: value for name, value in fields.items() if name == "attempts" or getattr(row, name) is None}
    if row.state in SENT_STATES and SENT_STATES.index(row.state) >= SENT_STATES.index(state):
        return Update.to_state(row, row.state, **changes | {"reason": row.reason})
    return Update.to_state(row, state, **changes | {"reason": fields.get("reason")})


def apply_sent_updates(app: AppContext, tx: Transaction, updates: Sequence[Update]) -> None:
    """Apply updates to sent states, and delete the messages that were stored only for a retry."""
    apply_transitions(tx, [update for update in updates if update.before != update.after])
    keeping_notices = {name for name, config in app.notices.items() if config.keeps_message}
    rows = (update.before for update in updates)
    delete_messages(tx, get_ids(r for r in rows if r.state not in SENT_STATES and r.notice not in keeping_notices))


def apply_provider_events(app: AppContext, tx: Transaction, events: Sequence[ProviderEvent]) -> int:
    """Return how many of `events` matched a delivery. They may repeat, be reordered, or precede the send's reply."""
    ids = _match_deliveries(app, tx, events)
    before = {row.delivery_id: row for row in lock_deliveries(tx, filter(None, ids))}
    after = dict(before)
    recorded = {(row.delivery_id, row.kind, row.detail) for row in list_history(tx, list(before))}
    history, suppressions, account_errors = [], {}, {}
    for event, delivery_id in zip(events, ids, strict=True):
        address = event.address
        if delivery_id and (row := after.get(delivery_id)):
            after[delivery_id] = _apply_event(row, event)
            entry = delivery_id, HistoryKind(event.kind), "" if row.is_erased else sanitize_text(event.detail)
            if entry in recorded:
                continue  # a repeated event must not restore a suppression that has been lifted
            recorded.add(entry)
            history.append(entry)
            if event.account_error and row.notice in app.notices:
                account_errors[app.notices[row.notice].notice.channel] = event
            address = row.address or address or _get_current_address(tx, row)
        if address and (event.kind == "complained" or event.dead_address):
            reason = "the recipient complained" if event.kind == "complained" else "a hard bounce"
            suppressions[app.database.get_hasher(tx).hash_address(address)] = reason
    apply_sent_updates(app, tx, [Update(row, after[delivery_id]) for delivery_id, row in before.items()])
    insert_history(tx, history)
    insert_suppressions(tx, suppressions)
    _suspend_channels(tx, account_errors)
    return sum(delivery_id is not None for delivery_id in ids)


def build_refs(hasher: KeyedHasher, row: DeliveryRow, notice_names: Sequence[str]) -> list[str]:
    """Return the ref of `row` under each name that its notice has had."""
    return [hasher.build_ref(*row.delivery_id, f"{name}:{row.id}:{row.occurrence}") for name in notice_names]


def _suspend_channels(tx: Transaction, account_errors: Mapping[str, ProviderEvent]) -> None:
    for channel, event in sorted(account_errors.items()):
        if (until := min(event.at or tx.now, tx.now) + _SUSPENSION_SECONDS) > tx.now:
            suspend_channel(tx, channel, until, f"an event reported an account error: {sanitize_text(event.detail)}")


def _apply_event(row: DeliveryRow, event: ProviderEvent) -> DeliveryRow:
    reason = sanitize_text(event.detail) or "the provider reported a bounce" if event.kind == "bounced" else None
    provider_id = event.provider_id and sanitize_text(event.provider_id)
    return advance_state(row, _STATE_BY_EVENT_KIND[event.kind], provider_id=provider_id, reason=reason).after


def _match_deliveries(app: AppContext, tx: Transaction, events: Sequence[ProviderEvent]) -> list[DeliveryId | None]:
    """Match each event by its ref, or else by the provider's message id."""
    hasher = app.database.get_hasher(tx)
    days_and_schedules = {parsed for event in events if event.ref and (parsed := parse_ref(event.ref))}
    get_names = cache(partial(list_notice_names, tx))
    by_ref = {
        ref: row
        for row in find_deliveries_on_days(tx, days_and_schedules)
        for ref in build_refs(hasher, row, get_names(row.notice))
    }
    provider_ids = {sanitize_text(each.provider_id) for each in events if each.provider_id and each.ref not in by_ref}
    by_provider_id = {row.provider_id: row for row in find_deliveries_by_provider_id(tx, provider_ids)}
    rows = (by_ref.get(event.ref or "") or by_provider_id.get(event.provider_id or "") for event in events)
    return [row.delivery_id if row else None for row in rows]


def _get_current_address(tx: Transaction, row: DeliveryRow) -> str | None:
    schedule = None if row.is_erased else find_schedule(tx, row.notice, row.id)
    return schedule.to if schedule else None
