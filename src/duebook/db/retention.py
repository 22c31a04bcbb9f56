"""Delete what is older than the retention period."""

from collections.abc import Sequence

from duebook.db.deliveries import DeliveryId, DeliveryKeyedRow, find_deliveries, get_ids
from duebook.db.messages import delete_messages
from duebook.db.schedules import PAGE_SIZE
from duebook.db.transaction import Transaction
from duebook.db.transitions import Delete, apply_transitions
from duebook.results import to_datetime


def prune_page(tx: Transaction, notice: str, before: float, after: DeliveryId) -> list[DeliveryId]:
    """Delete and return a page of the deliveries that ended before `before`. Unknown deliveries are kept.

    The last page is empty, and deletes old runs and statistics instead.
    """
    last_day = str(to_datetime(before).date())
    rows = tx.fetch_all(
        DeliveryKeyedRow,
        "retention.lock_prunable",
        notice=notice,
        before=before,
        last_day=last_day,
        day=after[1][:10],
        schedule=after[0],
        occurrence=after[1],
        limit=PAGE_SIZE,
    )
    ids = get_ids(rows)
    apply_transitions(tx, map(Delete, find_deliveries(tx, ids)))
    delete_details(tx, ids)
    tx.execute("retention.delete_usage", ids)
    tx.execute("retention.set_pruned_before", notice=notice, before=before)
    if not ids:
        tx.execute("retention.delete_zero_counts", last_day=last_day)
        tx.execute("retention.delete_runs", before=before)
        tx.execute("retention.delete_hourly_stats", before=before)
    return ids


def delete_details(tx: Transaction, ids: Sequence[DeliveryId]) -> None:
    """Delete the stored messages, history and provider ids of `ids`."""
    delete_messages(tx, ids)
    tx.execute("retention.delete_history", ids)
    tx.execute("retention.delete_provider_ids", ids)
