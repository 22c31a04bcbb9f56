"""Find and reset the rows that were written while the clock was ahead. `after` is the latest plausible timestamp."""

from collections.abc import Iterator, Mapping

from duebook.db.deliveries import DeliveryRow
from duebook.db.schedules import PAGE_SIZE, ScheduleRow
from duebook.db.transaction import Transaction

_DAY_SECONDS = 86400


def has_future_counts(tx: Transaction, notice: str, after: float) -> bool:
    day = int(after // _DAY_SECONDS)
    return bool(tx.fetch_value(int, "clock_recovery.has_future_counts", notice=notice, after=after, day=day))


def iterate_unattempted_pages(tx: Transaction, notice: str, after: float) -> Iterator[list[DeliveryRow]]:
    """Yield the deliveries with no attempt that were recorded, or that expired, later than `after`."""
    schedule, occurrence = 0, ""
    while page := tx.fetch_all(
        DeliveryRow,
        "clock_recovery.page_unattempted",
        notice=notice,
        after=after,
        day=occurrence[:10],
        schedule=schedule,
        occurrence=occurrence,
        limit=PAGE_SIZE,
    ):
        yield page
        schedule, occurrence = page[-1].delivery_id


def lock_future_schedules(tx: Transaction, notice: str, after: float) -> list[ScheduleRow]:
    return tx.fetch_all(ScheduleRow, "clock_recovery.lock_future_schedules", notice=notice, after=after)


def reset_schedules(tx: Transaction, starts_by_number: Mapping[int, str]) -> None:
    """Set each schedule's start, and its creation time to now."""
    tx.execute("clock_recovery.reset_schedules", list(starts_by_number.items()))


def reset_timestamps(tx: Transaction, notice: str, after: float) -> None:
    tx.execute("clock_recovery.reset_notice", notice=notice, after=after)
    tx.execute("clock_recovery.reset_channels", after=after)
    tx.execute("clock_recovery.reset_counts", notice=notice, after=after, today=int(tx.now // _DAY_SECONDS))
