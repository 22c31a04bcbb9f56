"""Act on a restored or copied ledger: make `unknown` whatever the lost ledger may have sent, and block a copy."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.blocks import ALL_NOTICES, Block, delete_blocks, insert_blocks, list_blocks
from duebook.db.deliveries import PENDING_STATES, Cause, get_ids, lock_deliveries
from duebook.db.identity.detection import LedgerKind
from duebook.db.identity.records import Restore
from duebook.db.identity.tracker import IdentityTracker, Inspection, Lease
from duebook.db.ledger import set_environment
from duebook.db.listing import iterate_delivery_pages
from duebook.db.notices import list_notices, lock_notice
from duebook.db.transitions import Update, apply_transitions
from duebook.errors import InvalidInput, LockTimeout
from duebook.notice_config import NoticeConfig
from duebook.results import DeliveryFilter
from duebook.scheduling.bulk_import import ImportOptions, import_rows_in_transaction
from duebook.scheduling.registration import register_settings
from duebook.scheduling.scan import RESTORED_REASON, Scan, ScanResult
from duebook.scheduling.source_sync import read_stable_rows

_COPY_CAUSE = "copy"


class Verification(NamedTuple):
    block: Block | None = None
    restore: Restore | None = None
    """Set if this verification detected it."""
    unknown_count: int = 0


def verify_ledger(app: AppContext, tracker: IdentityTracker, restored_until: float | None = None) -> Verification:
    """Handle a restore or a copy, and otherwise only renew the lease.

    If no watermark bounds a restore's lost sends, they are assumed to end at `restored_until`, by default now.
    """
    with app.database.write(lock_timeout=True) as tx:
        inspection = tracker.inspect_ledger(tx)
        if block := find_copy_block(tx):
            return Verification(block=block)
        if inspection.kind is LedgerKind.COPY:
            return Verification(block=_block_copy(tx, inspection))
        is_restored = inspection.kind is LedgerKind.RESTORED
        lost_until = inspection.find_last_lost_send(restored_until or tx.now) if is_restored else None
        lease, verification = _accept_ledger(app, tx, tracker, inspection, lost_until)
    tracker.activate_lease(lease)
    return verification


def adopt_ledger(app: AppContext) -> int:
    """Let this process send from the ledger. Return how many deliveries are `unknown` because the original has run."""
    with app.database.write() as tx:
        tracker = app.database.identity_tracker
        inspection = tracker.inspect_ledger(tx) if tracker else None
        set_environment(tx, app.settings.environment, overwrite=True)
        was_blocked = delete_blocks(tx, [Block.for_notice(ALL_NOTICES, _COPY_CAUSE)])
        if not (tracker and inspection and (was_blocked or inspection.kind is LedgerKind.COPY)):
            return 0
        # With `redirect_to`, no recipient can get a duplicate.
        lost_until = None if app.settings.redirect_to else inspection.find_last_lost_send(0)
        lease, verification = _accept_ledger(app, tx, tracker, inspection._replace(kind=LedgerKind.COPY), lost_until)
    tracker.activate_lease(lease)
    return verification.unknown_count


def mark_restored(app: AppContext, until: int) -> int:
    """Make every delivery `unknown` that was due by `until` and has no outcome. Return their number."""
    with app.database.write() as tx:
        count = _mark_notices_restored(app, tx, app.notices, until)
    tracker = app.database.identity_tracker
    while tracker:
        with suppress(LockTimeout):
            return count + verify_ledger(app, tracker, until).unknown_count
    return count


def find_copy_block(tx: Transaction) -> Block | None:
    return next(iter(list_blocks(tx, ALL_NOTICES, _COPY_CAUSE)), None)


def _block_copy(tx: Transaction, inspection: Inspection) -> Block:
    reason = (
        "this ledger is a copy or comes from another host. Adopt it only with `redirect_to`, or once the original has "
        "stopped; if that has sent since the copy, first run `duebook restored --until INSTANT`. "
        f"The original was at {inspection.identity.storage.location}"
    )
    block = Block.for_notice(ALL_NOTICES, _COPY_CAUSE, reason, "adopt --yes")
    insert_blocks(tx, [block])
    return block


def _accept_ledger(
    app: AppContext, tx: Transaction, tracker: IdentityTracker, inspection: Inspection, lost_until: float | None
) -> tuple[Lease, Verification]:
    """Start a restore if `lost_until` is set, apply any restore to this process's notices, and renew the lease."""
    restore, unknown_count = inspection.identity.restore, 0
    if lost_until:
        lost_until = min(lost_until, tx.now)
        lost_since = min(inspection.identity.renewed_at, lost_until)
        restore = Restore(tx.now, lost_since, lost_until, frozenset([*list_notices(tx), *app.notices]))
    if restore and (notices := restore.pending_notices.intersection(app.notices)):
        unknown_count = _mark_notices_restored(app, tx, notices, int(restore.lost_until))
        restore = replace(restore, pending_notices=restore.pending_notices - notices)
    lease = tracker.renew_lease(tx, inspection, restore)
    return lease, Verification(restore=restore if lost_until else None, unknown_count=unknown_count)


def _mark_notices_restored(app: AppContext, tx: Transaction, notices: Collection[str], until: int) -> int:
    register_settings(app, tx)
    count, until = 0, min(until, int(tx.now))
    for config in (config for config in app.notices.values() if config.name in notices):
        lock_notice(tx, config.name, "exclusive")  # a concurrent scan would queue deliveries that this one skips
        scan = Scan(app, config, restored_until=until)
        count += _mark_pending_unknown(tx, config, until) + _finish_scan(scan.run_batch_without_replanning, tx)
        # The lost ledger may already have had today's source and settings, and sent what they made due.
        _import_source(app, tx.with_time(until), config)
        count += _finish_scan(scan.run_batch, tx.with_time(until))
    return count


def _mark_pending_unknown(tx: Transaction, config: NoticeConfig, until: int) -> int:
    count = 0
    # Other workers cannot claim meanwhile, but can mark and release jobs. In this order, none of those is missed.
    for state in ("claimed", "sending", "queued"):
        for page in iterate_delivery_pages(tx, DeliveryFilter(notice=config.name, state=state)):
            updates = [
                Update.to_state(row, "unknown", cause=Cause.RESTORED, reason=RESTORED_REASON)
                for row in lock_deliveries(tx, get_ids(page))
                if row.state in PENDING_STATES and row.due_at <= until
            ]
            apply_transitions(tx, updates)
            count += len(updates)
    return count


def _finish_scan(run_batch: Callable[[Transaction], ScanResult], tx: Transaction) -> int:
    unknown_count, is_finished = 0, False
    while not is_finished:
        counts, is_finished = run_batch(tx)
        unknown_count += counts["unknown"]
    return unknown_count


def _import_source(app: AppContext, tx: Transaction, config: NoticeConfig) -> None:
    """The next tick handles removals, and reports a source that cannot be read."""
    if source := config.notice.source:
        options = ImportOptions(is_sync=True, skip_invalid=True, past="send")
        with suppress(InvalidInput):
            import_rows_in_transaction(app, tx, config, read_stable_rows(config, source), options)
