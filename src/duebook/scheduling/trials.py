"""A trial is a notice that has only ever written to a `folder` channel. It does not use up the real deliveries."""

from duebook.db import Transaction
from duebook.db.blocks import Block, insert_blocks
from duebook.db.deliveries import DeliveryRow, get_ids, lock_deliveries
from duebook.db.history import HistoryKind, insert_history
from duebook.db.listing import iterate_delivery_pages
from duebook.db.messages import delete_messages
from duebook.db.schedules import find_schedules_by_number
from duebook.db.transitions import Update, apply_transitions
from duebook.db.trials import has_real_sends, set_is_trial
from duebook.keys import strip_resend_suffix
from duebook.notice_config import NoticeConfig
from duebook.results import DeliveryFilter
from duebook.scheduling.obsolete_steps import is_obsolete_step

TRIAL_ENDED = "trial ended"

_MAX_UNBLOCKED_DELIVERIES = 100


def update_trial(tx: Transaction, config: NoticeConfig, *, was_trial: bool) -> None:
    """Call this after registering `config`. If it has the first real channel, requeue the trial's deliveries."""
    if config.writes_to_folder == was_trial:
        return
    is_folder_only = not has_real_sends(tx, config.name)
    set_is_trial(tx, config.name, config.writes_to_folder and is_folder_only)
    if was_trial and is_folder_only and (count := _requeue_deliveries(tx, config.name)) > _MAX_UNBLOCKED_DELIVERIES:
        reason = f"{count:,} deliveries that were only written to a folder channel would now go to their recipients"
        insert_blocks(tx, [Block.for_notice(config.name, TRIAL_ENDED, reason, f"resume {config.name}")])


def _requeue_deliveries(tx: Transaction, notice: str) -> int:
    count = 0
    for page in iterate_delivery_pages(tx, DeliveryFilter(notice=notice, state="submitted")):
        rows = lock_deliveries(tx, get_ids(row for row in page if _can_requeue(row, tx.now)))
        schedules = {each.number: each for each in find_schedules_by_number(tx, (row.schedule for row in rows))}
        rows = [
            row
            for row in rows
            if (each := schedules[row.schedule]).timing and not is_obsolete_step(row.occurrence, each)
        ]
        delete_messages(tx, get_ids(rows))  # they are rendered again, with the current sender and templates
        apply_transitions(tx, [Update.to_state(row, "queued") for row in rows])
        insert_history(
            tx, [(id, HistoryKind.REQUEUED, "it was only written to a folder channel") for id in get_ids(rows)]
        )
        count += len(rows)
    return count


def _can_requeue(row: DeliveryRow, now: float) -> bool:
    is_original = row.occurrence == strip_resend_suffix(row.occurrence)
    is_unexpired = row.expires_at is None or row.expires_at > now
    return row.is_written_to_folder and is_original and is_unexpired and not row.is_erased
