"""Resolve unknown deliveries automatically: by a lookup at the provider, or by a replay that it deduplicates."""

import logging
import random
from functools import partial

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.deliveries import Cause, DeliveryRow, get_ids, lock_deliveries
from duebook.db.history import HistoryKind, insert_history
from duebook.db.listing import iterate_delivery_pages
from duebook.db.messages import load_messages
from duebook.db.queue import mark_for_idempotent_replay
from duebook.db.renames import list_notice_names
from duebook.db.transitions import Update, apply_transitions
from duebook.delivery.provider_events import advance_state, apply_sent_updates, build_refs
from duebook.delivery.transitions import is_deduplicated
from duebook.delivery.worker_context import WorkerContext
from duebook.notice_config import NoticeConfig
from duebook.results import DeliveryFilter, Reconciled
from duebook.util.text import sanitize_text

log = logging.getLogger("duebook")

_MAX_PERIODIC_LOOKUPS = 20
_PERIODIC_REPLAY_DELAY_SECONDS = 3600


async def reconcile(context: WorkerContext, *, is_periodic: bool) -> Reconciled:
    """A periodic pass limits the number of lookups, and the frequency and number of replays."""
    result = Reconciled()
    for config in context.app.notices.values():
        if is_periodic and not (config.channel.looks_up or config.channel.replay_window):
            continue
        rows = await context.read(partial(_list_unknown, config))
        sample = random.sample(rows, min(len(rows), _MAX_PERIODIC_LOOKUPS)) if is_periodic else rows
        found_count = await _look_up(context, config, sample)
        replayable = [row for row in rows if _is_replayable(row, config, context.app.clock.now(), is_periodic)]
        replayed_count = await context.write(partial(_requeue_for_replay, replayable)) if replayable else 0
        result.found += found_count
        result.replayed += replayed_count
        result.unknown += len(rows) - found_count - replayed_count
    return result


def _list_unknown(config: NoticeConfig, tx: Transaction) -> list[DeliveryRow]:
    return [*page for page in iterate_delivery_pages(tx, DeliveryFilter(notice=config.name, state="unknown"))]


async def _look_up(context: WorkerContext, config: NoticeConfig, rows: list[DeliveryRow]) -> int:
    if not (rows and config.channel.looks_up):
        return 0
    hasher, found_count = await context.read(context.app.database.get_hasher), 0
    notice_names = await context.read(partial(list_notice_names, notice=config.name))
    async with config.channel.connect() as connection:
        for row in rows:
            if context.is_stopping:
                break
            try:
                accepted = None
                for ref in build_refs(hasher, row, notice_names):
                    accepted = accepted or await connection.lookup(ref, row.address or "")
            except Exception as error:
                log.warning("the lookup of %s failed: %s", row.key, type(error).__name__)
                break
            if accepted:
                await context.write(partial(_record_found, context.app, row, accepted.provider_id))
                found_count += 1
    return found_count


def _record_found(app: AppContext, row: DeliveryRow, provider_id: str | None, tx: Transaction) -> None:
    locked = lock_deliveries(tx, [row.delivery_id])
    provider_id = provider_id and sanitize_text(provider_id)
    apply_sent_updates(app, tx, [advance_state(each, "submitted", provider_id=provider_id) for each in locked])
    insert_history(tx, [(each, HistoryKind.ACCEPTED, "a lookup found it") for each in get_ids(locked)])


def _is_replayable(row: DeliveryRow, config: NoticeConfig, now: float, is_periodic: bool) -> bool:
    if row.cause != Cause.IN_DOUBT or (row.expires_at is not None and row.expires_at <= now):
        return False
    is_too_recent = now - (row.ended_at or 0) <= _PERIODIC_REPLAY_DELAY_SECONDS
    if is_periodic and (is_too_recent or row.attempts >= 2 * config.notice.max_attempts):
        return False
    return is_deduplicated(config, row.route, row.due_at, now)


def _requeue_for_replay(rows: list[DeliveryRow], tx: Transaction) -> int:
    rows = [row for row in lock_deliveries(tx, load_messages(tx, get_ids(rows))) if row.state == "unknown"]
    apply_transitions(tx, [Update.to_state(row, "queued") for row in rows])
    mark_for_idempotent_replay(tx, rows)
    detail = "the provider will drop it if it already has it"
    insert_history(tx, [(each, HistoryKind.REPLAY, detail) for each in get_ids(rows)])
    return len(rows)
