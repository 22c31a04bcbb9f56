"""Each notice's registered settings, and its progress in scanning, replanning and syncing."""

from typing import Literal

from duebook.db.transaction import Row, Transaction


class NoticeRow(Row, frozen=True):
    name: str
    created_at: float
    fingerprint: str
    """A hash of the registered settings. A process with other settings ignores the notice."""
    defaults: str
    owner_started_at: float
    """When the process that registered the settings started."""
    owner_seen_at: float | None
    planned_defaults: str
    planned_calendars: int
    replan_goal: str | None
    replan_after: str | None
    scanned_at: float | None
    paused_at: float | None
    resumed_at: float | None
    source_version: str | None
    source_error: str | None
    pruned_before: float | None
    source_hash: str | None
    renamed_to: str | None
    """If set, this row is a tombstone, and has no schedules."""
    needs_rename_check: bool
    is_trial: bool
    """Whether the notice has only ever written to a `folder` channel."""
    has_erased: bool


def list_notices(tx: Transaction, *, lock: bool = False) -> dict[str, NoticeRow]:
    return {row.name: row for row in tx.fetch_all(NoticeRow, "notices.lock_all" if lock else "notices.list")}


def lock_notice(tx: Transaction, notice: str, mode: Literal["shared", "progress", "exclusive"]) -> NoticeRow | None:
    """`shared` blocks changes to the settings. `progress` also blocks other replanners, but not `shared`."""
    return tx.fetch_first(NoticeRow, f"notices.lock_{mode}", notice=notice)


def insert_notice(tx: Transaction, notice: str, *, fingerprint: str, defaults: str, started_at: float) -> bool:
    """Return False if the notice exists."""
    return bool(
        tx.execute("notices.insert", notice=notice, fingerprint=fingerprint, defaults=defaults, started_at=started_at)
    )


def update_settings(tx: Transaction, notice: str, *, fingerprint: str, defaults: str, started_at: float) -> None:
    tx.execute(
        "notices.update_settings", notice=notice, fingerprint=fingerprint, defaults=defaults, started_at=started_at
    )


def set_source_hash(tx: Transaction, notice: str, source_hash: str | None) -> None:
    tx.execute("notices.set_source_hash", notice=notice, source_hash=source_hash)


def record_heartbeat(tx: Transaction, notice: str, *, fingerprint: str, started_at: float) -> None:
    tx.execute("notices.record_heartbeat", notice=notice, fingerprint=fingerprint, started_at=started_at)


def set_replan_progress(tx: Transaction, notice: str, *, goal: str, after: str) -> None:
    tx.execute("notices.set_replan_progress", notice=notice, goal=goal, after=after)


def finish_replan(tx: Transaction, notice: str, calendars_revision: int) -> None:
    tx.execute("notices.finish_replan", notice=notice, calendars_revision=calendars_revision)


def set_scanned_at(tx: Transaction, notice: str, scanned_at: float) -> None:
    tx.execute("notices.set_scanned_at", notice=notice, scanned_at=scanned_at)


def set_source_state(tx: Transaction, notice: str, *, version: str | None, error: str | None) -> None:
    tx.execute("notices.set_source_state", notice=notice, version=version, error=error)


def pause_sending(tx: Transaction, notice: str | None) -> None:
    """Pause `notice`, or every present and future notice if it is None."""
    tx.execute("notices.pause" if notice else "notices.pause_ledger", notice=notice)


def resume_sending(tx: Transaction, notice: str | None) -> None:
    """Resume `notice`, or every notice if it is None. After a ledger-wide pause, the other notices stay paused."""
    tx.execute("notices.inherit_ledger_pause")
    tx.execute("notices.resume", notice=notice)
    tx.execute("notices.resume_ledger")
