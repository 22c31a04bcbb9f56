"""A row that returns to its source within an hour was probably never meant to leave, so its schedule loses nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from duebook import recurrence
from duebook.db import Transaction
from duebook.db.deliveries import Cause, lock_deliveries
from duebook.db.history import HistoryKind, insert_history
from duebook.db.schedules import ScheduleRow
from duebook.db.transitions import Update, apply_transitions
from duebook.notice_config import NoticeConfig
from duebook.scheduling.encoding import decode_cursor
from duebook.scheduling.reschedule import TimingEdit, apply_timing_edits

_GRACE_PERIOD_SECONDS = 3600


def is_returning(row: ScheduleRow, now: float) -> bool:
    """Return whether a sync removed `row` recently enough to undo that. An erased row has no address."""
    return bool(row.has_left_source and row.to and row.removed_at and now - row.removed_at <= _GRACE_PERIOD_SECONDS)


def apply_returning_edits(
    tx: Transaction, config: NoticeConfig, edits: Sequence[TimingEdit], calendars: recurrence.Calendars
) -> Counter[str]:
    """Reactivate each schedule as of its removal, so that the next scan records what has fallen due since."""
    _requeue_cancelled(tx, [e.schedule for e in edits if e.timing and e.timing.deadline == e.schedule.deadline])
    edits_by_removal_time, counts = defaultdict(list), Counter[str]()
    for edit in edits:
        edits_by_removal_time[edit.schedule.removed_at or tx.now].append(edit)
    for removed_at, group in edits_by_removal_time.items():
        counts.update(apply_timing_edits(tx.with_time(removed_at), config, group, calendars))
    return counts


def _requeue_cancelled(tx: Transaction, schedules: Sequence[ScheduleRow]) -> None:
    """Queue each schedule's last delivery again, if the removal cancelled it."""
    removal_times = {row.number: row.removed_at or 0 for row in schedules}
    ids = [(row.number, name) for row in schedules if (name := decode_cursor(row.cursor).previous)]
    updates = [
        Update.to_state(row, "queued")
        for row in lock_deliveries(tx, ids)
        if (row.state, row.cause) == ("skipped", Cause.CANCELLED)
        and (row.ended_at or 0) >= int(removal_times[row.schedule])
    ]
    apply_transitions(tx, updates)
    detail = "its row returned to the source"
    insert_history(tx, [(update.before.delivery_id, HistoryKind.REQUEUED, detail) for update in updates])
