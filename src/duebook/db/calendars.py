"""Calendar definitions, stored as JSON."""

import secrets
from collections.abc import Mapping

from duebook.db.notices import list_notices
from duebook.db.transaction import Transaction


def list_calendar_definitions(tx: Transaction) -> dict[str, str]:
    return {row[0]: row[1] for row in tx.fetch_tuples("calendars.list")}


def increase_calendars_revision(tx: Transaction) -> None:
    """Wait for transactions that plan with the current calendars, then invalidate every cached calendar."""
    list_notices(tx, lock=True)
    # The increment is random so that the revision of a rolled-back change, which may be cached, is not reused.
    tx.execute("calendars.increase_revision", increment=1 + secrets.randbits(24))


def upsert_calendars(tx: Transaction, definitions: Mapping[str, str]) -> None:
    tx.execute("calendars.upsert", list(definitions.items()))


def count_calendar_schedules(tx: Transaction, name: str) -> int:
    return tx.fetch_value(int, "calendars.count_schedules", name=name)


def delete_calendar(tx: Transaction, name: str) -> bool:
    return bool(tx.execute("calendars.delete", name=name))
