"""Deactivate a schedule because its notice's `check` returned `Stop`."""

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.history import SCHEDULE_EVENT, HistoryKind, insert_history
from duebook.db.queue import Job, lock_leased_job
from duebook.db.schedules import find_schedules, mark_schedule_stopped
from duebook.scheduling.reschedule import TimingEdit, apply_timing_edits


def stop_schedule(app: AppContext, job: Job, reason: str, tx: Transaction) -> None:
    """Deactivate the schedule of `job` and skip its other jobs. The caller finalizes `job` afterwards.

    It does nothing if the lease was lost or the deadline changed during the check, whose result is then outdated.
    """
    for row in find_schedules(tx, [(job.notice, job.id)], lock=True):
        if row.active and row.deadline == job.deadline and lock_leased_job(tx, job.lease):
            mark_schedule_stopped(tx, row.number)
            insert_history(tx, [((row.number, SCHEDULE_EVENT), HistoryKind.STOPPED, reason)])
            edit = TimingEdit(row, None, row.tenant, deactivation_reason=reason, exempt_occurrence=job.occurrence)
            apply_timing_edits(tx, app.notices[job.notice], [edit], app.get_calendars(tx))
