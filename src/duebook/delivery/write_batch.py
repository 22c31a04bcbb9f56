"""The transaction of one group commit."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.channels import set_last_accepted_at
from duebook.db.deliveries import Cause, insert_provider_ids
from duebook.db.queue import Job, Lease, clear_marks, find_valid_leases, mark_sending, renew_leases
from duebook.db.runs import ModelCall, NoticeStats, add_hourly_stats, insert_model_calls
from duebook.db.suppressions import insert_suppressions
from duebook.db.transitions import Finalize, JobTransition, apply_transitions
from duebook.delivery.provider_events import record_late_acceptances


class WriteBatch(Struct):
    channel: str
    transitions: list[JobTransition] = []
    to_mark: list[Job] = []
    to_unmark: list[Lease] = []
    to_renew: list[Lease] = []
    replaced_marks: set[Lease] = set()
    """The marks that this batch removes, which make room for `to_mark`."""
    model_calls: list[ModelCall] = []
    stats: Mapping[str, NoticeStats] = {}
    last_accepted_at: float | None = None


class WriteResult(Struct, frozen=True):
    transitions: list[JobTransition]
    """Those that took effect."""
    refused_marks: Collection[Lease] = ()
    locked_leases: Collection[Lease] = ()
    """Another transaction has locked these rows, so nothing was written to them."""


def write_batch(app: AppContext, batch: WriteBatch, tx: Transaction) -> WriteResult:
    """Raises `LeaseLost` if the fencing token of any job is stale."""
    apply_transitions(tx, batch.transitions)
    clear_marks(tx, batch.to_unmark)
    mark_sending(tx, batch.to_mark)
    renew_leases(tx, batch.to_renew, until=tx.now + app.lease_seconds)
    insert_model_calls(tx, batch.model_calls)
    add_hourly_stats(tx, batch.stats)
    if batch.last_accepted_at:
        set_last_accepted_at(tx, batch.channel, batch.last_accepted_at)
    finalized = [each for each in batch.transitions if isinstance(each, Finalize)]
    if dead_addresses := [each.job.address for each in finalized if each.cause is Cause.DEAD_ADDRESS]:
        hasher, reason = app.database.get_hasher(tx), "the provider said it does not exist"
        insert_suppressions(tx, {hasher.hash_address(address): reason for address in dead_addresses if address})
    if app.settings.channels[batch.channel].confirms:
        insert_provider_ids(tx, {each.provider_id: each.job.delivery_id for each in finalized if each.provider_id})
    return WriteResult(batch.transitions)


def write_available_jobs(app: AppContext, batch: WriteBatch, tx: Transaction) -> WriteResult:
    """Write the part of `batch` whose leases are valid and whose rows no other transaction has locked.

    An acceptance is recorded even if its lease is lost.
    """
    marks = [job.lease for job in batch.to_mark]
    leases = [*(each.job.lease for each in batch.transitions), *marks, *batch.to_unmark, *batch.to_renew]
    valid = find_valid_leases(tx, leases, lock=False)
    late = [
        each
        for each in batch.transitions
        if isinstance(each, Finalize) and each.state == "submitted" and each.job.lease not in valid
    ]
    record_late_acceptances(app, tx, late)  # first, because it may end this worker's own replay of the same delivery
    available = find_valid_leases(tx, leases, lock=True)
    locked = valid - available
    to_mark = [job for job in batch.to_mark if job.lease in available][len(locked & batch.replaced_marks) :]
    remainder = replace(
        batch,
        transitions=[each for each in batch.transitions if each.job.lease in available],
        to_mark=to_mark,
        to_unmark=list(available.intersection(batch.to_unmark)),
        to_renew=list(available.intersection(batch.to_renew)),
    )
    write_batch(app, remainder, tx)
    return WriteResult([*remainder.transitions, *late], set(marks) - {job.lease for job in to_mark}, locked)
