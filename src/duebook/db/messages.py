"""Encoded messages, stored for a retry or as proof."""

from collections.abc import Iterable, Sequence

from duebook.db.deliveries import DeliveryId
from duebook.db.transaction import Transaction

_MAX_BUFFER_BYTES = 16 << 20


def load_messages(tx: Transaction, ids: Sequence[DeliveryId]) -> dict[DeliveryId, bytes]:
    return {(schedule, occurrence): message for schedule, occurrence, message in tx.fetch_tuples("messages.load", ids)}


def store_messages(tx: Transaction, messages: Iterable[tuple[DeliveryId, bytes]]) -> None:
    """A batch cannot hold bytes, so the messages are concatenated in one parameter and the batch has their offsets."""
    rows, buffer = [], bytearray()
    for delivery_id, message in messages:
        rows.append((*delivery_id, len(buffer) + 1, len(message)))
        buffer += message
        if len(buffer) > _MAX_BUFFER_BYTES:
            tx.execute("messages.store", rows, buffer=buffer)
            rows, buffer = [], bytearray()
    tx.execute("messages.store", rows, buffer=buffer)


def delete_messages(tx: Transaction, ids: Sequence[DeliveryId]) -> None:
    tx.execute("messages.delete", ids)
