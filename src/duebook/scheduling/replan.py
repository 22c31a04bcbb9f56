"""Reschedule a notice's schedules, a page at a time, after the notice, a calendar or the zone database changes."""

from collections import Counter

import msgspec

from duebook import recurrence
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.ledger import get_ledger
from duebook.db.notices import NoticeRow, finish_replan, lock_notice, set_replan_progress
from duebook.db.plans import mark_plans_invalid
from duebook.db.schedules import PAGE_SIZE, ScheduleRow, lock_page_to_replan
from duebook.errors import InvalidInput
from duebook.notice_config import NoticeConfig, TimingDefaults
from duebook.scheduling.encoding import decode_timing
from duebook.scheduling.reschedule import TimingEdit, apply_timing_edits


def needs_replanning(tx: Transaction, notice: NoticeRow) -> bool:
    planned = notice.planned_defaults, notice.planned_calendars, notice.replan_goal
    return planned != (notice.defaults, get_ledger(tx).calendars_revision, None)


def restart_replanning(tx: Transaction, notice: str) -> None:
    """Force a full pass, because schedules may have been saved under settings that were never fully planned."""
    set_replan_progress(tx, notice, goal="superseded", after="")


def block_replanning(tx: Transaction, notice: str) -> None:
    """Call this before locking many schedules in another order than replanning does."""
    if (row := lock_notice(tx, notice, "shared")) and needs_replanning(tx, row):
        lock_notice(tx, notice, "progress")


def replan_page(app: AppContext, tx: Transaction, config: NoticeConfig) -> Counter[str]:
    notice = lock_notice(tx, config.name, "progress")
    if not (notice and needs_replanning(tx, notice)):  # another process finished while this one waited for the lock
        return Counter()
    revision = get_ledger(tx).calendars_revision
    # If a newer change supersedes a pass, the pass restarts and includes every schedule.
    include_all = notice.defaults != notice.planned_defaults
    if notice.replan_goal is not None:
        include_all = notice.replan_goal != _format_goal(notice, revision, include_all=False)
    goal = _format_goal(notice, revision, include_all=include_all)

    page = lock_page_to_replan(
        tx,
        notice.name,
        after=notice.replan_after or "" if notice.replan_goal == goal else "",
        include_all=include_all,
        default_calendar=config.defaults.calendar,
        revision=notice.planned_calendars,
    )
    if len(page) == PAGE_SIZE:
        set_replan_progress(tx, notice.name, goal=goal, after=page[-1].id)
    else:
        finish_replan(tx, notice.name, revision)
    planned_version = msgspec.json.decode(notice.planned_defaults, type=TimingDefaults).data_version
    may_have_new_zones = planned_version != config.defaults.data_version or notice.replan_goal is not None
    return _replan_schedules(app, tx, config, page, may_have_new_zones)


def _format_goal(notice: NoticeRow, revision: int, *, include_all: bool) -> str:
    return f"{include_all} {revision} {notice.defaults}"


def _replan_schedules(
    app: AppContext, tx: Transaction, config: NoticeConfig, rows: list[ScheduleRow], may_have_new_zones: bool
) -> Counter[str]:
    calendars = app.get_calendars(tx)
    edits, errors = [], {}
    for row in rows:
        try:
            timing = config.defaults.build_timing(row)
            if row.error or not row.timing or timing != decode_timing(row.timing):
                recurrence.validate_timing(timing, calendars)
            elif not (may_have_new_zones or timing.calendar):
                continue
            edits.append(TimingEdit(row, timing, row.tenant))
        except InvalidInput as error:
            errors[row.number] = error
    mark_plans_invalid(tx, errors)
    return apply_timing_edits(tx, config, edits, calendars) + Counter(invalid=len(errors))
