"""Move everything that is stored under one notice name to another."""

from collections.abc import Iterator, Mapping, Sequence

from duebook.db.history import SCHEDULE_EVENT
from duebook.db.retention import delete_details
from duebook.db.schedules import PAGE_SIZE, ScheduleRow
from duebook.db.transaction import Transaction

_MOVE_STATEMENTS = (
    "renames.move_schedules",
    "renames.move_plans",
    "renames.move_outbox",
    "renames.move_deliveries",
    "renames.move_usage",
    "renames.copy_delivery_counts",
    "renames.delete_delivery_counts",
    "renames.copy_suppressions",
    "renames.delete_suppressions",
    "renames.copy_blocks",
    "renames.delete_blocks",
    "renames.delete_rejected_rows",
    "renames.merge_notice",
    "renames.delete_notice",
    "renames.move_notice",
    "renames.move_tombstones",
    "renames.insert_tombstone",
)


def list_notice_names(tx: Transaction, notice: str) -> list[str]:
    """Return `notice` and its former names. Refs and erased ids are hashes that include the name in use at the time."""
    return [notice, *tx.fetch_column(str, "renames.list_former_names", notice=notice)]


def get_current_name(tx: Transaction, notice: str) -> str:
    return next(iter(tx.fetch_column(str, "renames.find_new_name", notice=notice)), notice)


def has_deliveries(tx: Transaction, notice: str) -> bool:
    return bool(tx.fetch_value(int, "renames.has_deliveries", notice=notice))


def end_rename_check(tx: Transaction, notice: str) -> None:
    tx.execute("renames.end_check", notice=notice)


def lock_schedule_pages(tx: Transaction, notice: str) -> Iterator[list[ScheduleRow]]:
    """Yield all schedules of `notice`, including removed ones."""
    after = ""
    while page := tx.fetch_all(ScheduleRow, "renames.page_schedules", notice=notice, after=after, limit=PAGE_SIZE):
        yield page
        after = page[-1].id


def set_schedule_ids(tx: Transaction, ids_by_number: Mapping[int, str]) -> None:
    tx.execute("renames.set_schedule_ids", list(ids_by_number.items()))


def delete_schedules(tx: Transaction, numbers: Sequence[int]) -> None:
    """The schedules must have no deliveries."""
    delete_details(tx, [(number, SCHEDULE_EVENT) for number in numbers])
    for statement in "renames.delete_former_addresses", "renames.delete_plans", "renames.delete_schedules":
        tx.execute(statement, [(number,) for number in numbers])


def move_notice(tx: Transaction, old: str, new: str) -> None:
    """Rename `old` to `new`, and leave a tombstone. No schedule id may exist under both names."""
    for statement in _MOVE_STATEMENTS:
        tx.execute(statement, old=old, new=new)
