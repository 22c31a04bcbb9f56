"""The audit log of everything except a success at the first attempt: retries, edits, repairs and provider events."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from duebook.db.deliveries import DeliveryId, DeliveryKeyedRow
from duebook.db.transaction import Transaction

SCHEDULE_EVENT = ""
"""The `occurrence` of an event that concerns the schedule itself."""


class HistoryKind(StrEnum):
    """The values are stored, and shown by `proof` and `explain`."""

    EDITED = "edited"
    REMOVED = "removed"
    STOPPED = "stopped"
    ADDED_AGAIN = "added again"
    ERASED = "erased"
    DEFERRED = "put off"
    ATTEMPT_FAILED = "attempt failed"
    THROTTLED = "throttled"
    CHANNEL_DOWN = "channel down"
    IN_DOUBT = "in doubt"
    REPLAY = "replay"
    REQUEUED = "queued again"
    RETRY = "retry"
    RESOLVED = "resolved"
    SEND_AGAIN = "send again"
    BACKFILL = "backfill"
    IMPORTED = "imported"
    ACCEPTED = "accepted"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    COMPLAINED = "complained"


class HistoryRow(DeliveryKeyedRow, frozen=True):
    at: float
    kind: str
    detail: str


def insert_history(tx: Transaction, events: Iterable[tuple[DeliveryId, HistoryKind, str]]) -> None:
    tx.execute("history.insert", [(*delivery_id, kind, detail) for delivery_id, kind, detail in events])


def list_history(tx: Transaction, ids: Sequence[DeliveryId]) -> list[HistoryRow]:
    """Return the events of `ids`, oldest first."""
    return tx.fetch_all(HistoryRow, "history.list", ids)
