"""When each schedule is next due. The table is narrow, because every scan rewrites its rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from duebook.db.transaction import Row, Transaction
from duebook.util.text import sanitize_text


class Plan(NamedTuple):
    next_at: int | None
    timing: str | None
    """An encoded `Timing`, or None if the schedule is inactive or removed."""
    cursor: str


class DuePlan(Row, frozen=True):
    schedule: int
    tenant: str
    timing: str
    cursor: str


def lock_due_plans(tx: Transaction, notice: str, *, until: int, limit: int) -> list[DuePlan]:
    """Lock the earliest plans due by `until`, skipping those that another transaction has locked."""
    return tx.fetch_all(DuePlan, "plans.lock_due", notice=notice, until=until, limit=limit)


def advance_plans(tx: Transaction, rows: Sequence[tuple[int, int | None, str]]) -> None:
    """Each row has a schedule number, its next due time and its encoded cursor."""
    tx.execute("plans.advance", rows)


def replace_plans(tx: Transaction, rows: Sequence[tuple[int, str, Plan]]) -> None:
    """Each row has a schedule number, its tenant and its plan."""
    tx.execute("plans.replace", [(number, tenant, *plan) for number, tenant, plan in rows])


def mark_plans_invalid(tx: Transaction, errors_by_number: Mapping[int, Exception]) -> None:
    """Exclude schedules from scans until they or their notice change."""
    tx.execute("plans.mark_invalid", [(number, sanitize_text(str(e))) for number, e in errors_by_number.items()])
