"""Export or erase everything that is stored about a person."""

from collections.abc import Sequence

from duebook.admin.listings import build_proofs
from duebook.admin.people import find_person, iterate_deliveries
from duebook.admin.suppressions import list_address_suppressions
from duebook.context import AppContext
from duebook.db import Transaction, privacy
from duebook.db.deliveries import PENDING_STATES, Cause, DeliveryRow, get_ids, lock_deliveries
from duebook.db.history import SCHEDULE_EVENT, HistoryKind, insert_history
from duebook.db.queue import lock_schedule_jobs
from duebook.db.schedules import ScheduleRow
from duebook.db.transitions import Update, apply_transitions
from duebook.errors import InvalidInput
from duebook.results import Export
from duebook.scheduling.removal import force_remove_schedules
from duebook.scheduling.save import ScheduleWriter
from duebook.util.addresses import canonicalize_address, list_spellings


def export_person(app: AppContext, tx: Transaction, person: str, notice: str | None) -> Export:
    current, former = find_person(app, tx, person, notice, include_former=True)
    pages = [*iterate_deliveries(tx, row) for row in current] + [*iterate_deliveries(tx, row, person) for row in former]
    return Export(
        schedules=[row.to_result() for row in current],
        deliveries=[*build_proofs(tx, page, include_unsent=True) for page in pages],
        suppressions=list_address_suppressions(app, tx, {row.to for row in current} or {person}),
    )


def erase_person(app: AppContext, person: str, notice: str | None, tx: Transaction) -> int:
    """Return the number of schedules affected. Dates and states remain, to keep totals and prevent repeats."""
    current, former = find_person(app, tx, person, notice, include_former=True)
    if len({canonicalize_address(row.to) for row in current}) > 1:
        raise InvalidInput("id", person, "has different addresses in different notices; name the notice")
    for row in current:
        _erase_schedule(app, tx, row)
    for row in former:
        _erase_former_address(app, tx, row, person)
    for text in {person, *(row.to for row in current if row.to)}:
        privacy.erase_from_errors(tx, text)
    return len(current) + len(former)


def _erase_schedule(app: AppContext, tx: Transaction, row: ScheduleRow) -> None:
    if config := app.notices.get(row.notice):
        ScheduleWriter(app, tx, config).remove([row.id])
    else:
        force_remove_schedules(tx, [row], app.get_calendars(tx))
    for page in iterate_deliveries(tx, row):
        _erase_deliveries(tx, page)
    privacy.erase_schedule(tx, row, app.database.get_hasher(tx).build_erased_id(row.notice, row.id))
    insert_history(tx, [((row.number, SCHEDULE_EVENT), HistoryKind.ERASED, "")])


def _erase_former_address(app: AppContext, tx: Transaction, row: ScheduleRow, address: str) -> None:
    """The schedule and its queued jobs remain, because it may now belong to someone else."""
    jobs = lock_schedule_jobs(tx, [row.number])
    for job in jobs:
        if job.status == "claimed" or job.in_doubt_count:
            remedy = f"may be in use by {job.key}, which is being sent; erase it again when that has ended"
            raise InvalidInput("address", address, remedy)
    privacy.erase_last_attempts(tx, get_ids(jobs))
    for page in iterate_deliveries(tx, row, address):
        _erase_deliveries(tx, page)
    for spelling in list_spellings(address):
        privacy.erase_former_address(tx, row.number, spelling, app.database.get_hasher(tx).hash_address(spelling))


def _erase_deliveries(tx: Transaction, page: Sequence[DeliveryRow]) -> None:
    rows = lock_deliveries(tx, get_ids(page))
    in_flight = [row for row in rows if row.state in PENDING_STATES]
    apply_transitions(
        tx, [Update.to_state(r, "unknown", cause=Cause.REPLAY_DISABLED, reason="erased") for r in in_flight]
    )
    privacy.erase_outcomes(tx, get_ids(rows))
