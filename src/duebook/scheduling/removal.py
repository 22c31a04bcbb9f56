"""Remove schedules without their notice's settings, which this process may not have."""

from collections.abc import Sequence

from duebook import recurrence
from duebook.db import Transaction
from duebook.db.blocks import delete_blocks, list_blocks, summarize_blocks
from duebook.db.deliveries import Cause, disable_replays
from duebook.db.plans import replace_plans
from duebook.db.queue import lock_schedule_jobs, set_cancel_reasons
from duebook.db.schedules import ScheduleRow, mark_schedules_removed
from duebook.db.transitions import Finalize, apply_transitions
from duebook.scheduling.encoding import decode_cursor, decode_timing, encode_plan

_REASON = "the schedule was removed"


def force_remove_schedules(tx: Transaction, rows: Sequence[ScheduleRow], calendars: recurrence.Calendars) -> None:
    """Unlike `ScheduleWriter.remove`, this does not first record the occurrences that are overdue."""
    rows, plans = [row for row in rows if not row.removed_at], []
    for row in rows:
        timing = decode_timing(row.timing) if row.timing else None
        cursor = recurrence.reschedule_cursor(timing, None, decode_cursor(row.cursor), int(tx.now), calendars)
        plans.append((row.number, row.tenant, encode_plan(None, cursor)))
    numbers = [row.number for row in rows]
    mark_schedules_removed(tx, numbers)
    replace_plans(tx, plans)
    jobs = lock_schedule_jobs(tx, numbers)
    set_cancel_reasons(tx, {job.delivery_id: _REASON for job in jobs if job.sending_at})
    apply_transitions(
        tx, [Finalize.as_unsent(j, "skipped", Cause.CANCELLED, _REASON) for j in jobs if not j.sending_at]
    )
    disable_replays(tx, numbers)
    delete_schedule_blocks(tx, rows)


def delete_schedule_blocks(tx: Transaction, rows: Sequence[ScheduleRow]) -> None:
    """A block that outlived its schedule would fire the `stuck` alert forever."""
    numbers = {str(row.number) for row in rows}
    blocks = [
        *list_blocks(tx, group.notice, group.cause) for group in summarize_blocks(tx) if group.scope == "schedule"
    ]
    delete_blocks(tx, [block for block in set(blocks) if block.scope == "schedule" and block.subject in numbers])
