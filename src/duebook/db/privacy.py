"""Overwrite personal data, keeping the dates and states that prevent a repeated send."""

from collections.abc import Sequence

from duebook.db.deliveries import DeliveryId
from duebook.db.history import SCHEDULE_EVENT
from duebook.db.messages import delete_messages
from duebook.db.retention import delete_details
from duebook.db.schedules import ScheduleRow
from duebook.db.transaction import Transaction


def erase_schedule(tx: Transaction, row: ScheduleRow, erased_id: str) -> None:
    delete_details(tx, [(row.number, SCHEDULE_EVENT)])
    tx.execute("privacy.delete_former_addresses", schedule=row.number, address_hash=None)
    tx.execute("privacy.erase_schedule", schedule=row.number, erased_id=erased_id)
    tx.execute("privacy.set_has_erased", notice=row.notice)


def erase_former_address(tx: Transaction, schedule: int, address: str, address_hash: str) -> None:
    tx.execute("privacy.erase_address_in_history", schedule=schedule, address=address)
    tx.execute("privacy.delete_former_addresses", schedule=schedule, address_hash=address_hash)


def erase_last_attempts(tx: Transaction, ids: Sequence[DeliveryId]) -> None:
    """Erase what earlier attempts left in the outbox rows of `ids`."""
    tx.execute("privacy.erase_last_attempts", ids)
    delete_messages(tx, ids)


def erase_outcomes(tx: Transaction, ids: Sequence[DeliveryId]) -> None:
    tx.execute("privacy.erase_outcomes", ids)
    delete_details(tx, ids)


def erase_from_errors(tx: Transaction, id_or_address: str) -> None:
    """Overwrite each stored error message that quotes `id_or_address`, as an error about a source's row does."""
    text = id_or_address if "@" in id_or_address else repr(id_or_address)  # an id such as 1 would match any count
    for name in "privacy.erase_run_errors", "privacy.erase_source_errors", "privacy.erase_alert_messages":
        tx.execute(name, text=text)
