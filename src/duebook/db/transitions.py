"""`apply_transitions`, the only writer of delivery states.

Each delivery has either an outbox row or an outcome. This module keeps that invariant, and maintains
`delivery_counts` and `unresolved_deliveries` in the same transaction.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from duebook.db.deliveries import PENDING_STATES, UNRESOLVED_STATES, Cause, DeliveryRow, get_ids
from duebook.db.history import HistoryKind, insert_history
from duebook.db.messages import delete_messages
from duebook.db.queue import Job, LeaseLost, store_new_messages
from duebook.db.transaction import Transaction
from duebook.models import State
from duebook.util.text import sanitize_text


class NewDelivery(Struct, frozen=True, kw_only=True, gc=False):
    """The fields of a new delivery that do not depend on its schedule."""

    notice: str
    version: str
    occurrence: str
    cohort: str
    due_at: int
    expires_at: int | None = None
    previous: str | None = None
    since: int
    occurrence_count: int = 1
    state: State = "queued"
    cause: Cause | None = None
    reason: str | None = None


class Create(Struct, frozen=True, gc=False):
    """Record a delivery. The caller has locked the schedule's plan."""

    schedule: int
    tenant: str
    delivery: NewDelivery


class Release(Struct, frozen=True, gc=False):
    """Return a job to the queue, saving its fields."""

    job: Job
    ready_at: float | None = None
    history_kind: HistoryKind | None = None
    is_last: bool = False
    """Put it behind all other jobs, so that another message probes a failing channel."""
    is_blocked: bool = False


class Finalize(Struct, frozen=True, gc=False):
    """Give a job its outcome."""

    job: Job
    state: State
    cause: Cause | None = None
    reason: str | None = None
    provider_id: str | None = None
    keep_message: bool = False

    @classmethod
    def as_unsent(cls, job: Job, state: State, cause: Cause, reason: str) -> Self:
        """End `job` in `state`, or as `unknown` if an earlier attempt may have been accepted."""
        if job.in_doubt_count and state != "unknown":
            state, cause = "unknown", Cause.REPLAY_DISABLED
            reason = f"it may have been sent, and was not replayed: {reason}"
        return cls(job, state, cause, sanitize_text(reason))


class Update(Struct, frozen=True, gc=False):
    """Change a delivery that `lock_deliveries` returned, regardless of any lease."""

    before: DeliveryRow
    after: DeliveryRow

    @classmethod
    def to_state(cls, row: DeliveryRow, state: State, **changes: Any) -> Self:
        """`cause` and `reason` are cleared unless `changes` has them."""
        return cls(row, replace(row, state=state, **{"cause": None, "reason": None} | changes))


class Delete(Struct, frozen=True, gc=False):
    """Delete a locked delivery that has an outcome."""

    row: DeliveryRow


type JobTransition = Release | Finalize
type Transition = Create | Release | Finalize | Update | Delete


def apply_transitions(tx: Transaction, transitions: Iterable[Transition]) -> None:
    """Apply at most one transition to each delivery. Raises `LeaseLost` if a job's fencing token is stale."""
    batches = defaultdict(list)
    for transition in transitions:
        batches[type(transition)].append(transition)
    for transition_type, batch in batches.items():
        _HANDLERS[transition_type](tx, batch)


class _Outcome(NamedTuple):
    schedule: int
    occurrence: str
    state: State
    cause: str | None
    reason: str | None
    attempts: int = 0
    route: str | None = None
    address: str | None = None
    content_hash: str | None = None
    provider_id: str | None = None
    ended_at: float | None = None


def _create_deliveries(tx: Transaction, transitions: Sequence[Create]) -> None:
    rows, queued, outcomes = [], [], []
    for transition in transitions:
        schedule, tenant, new = transition.schedule, transition.tenant, transition.delivery
        row = schedule, new.occurrence, new.notice, tenant, new.cohort, new.due_at, new.expires_at
        rows.append((*row, new.previous, new.since, new.occurrence_count, new.version))
        if new.state == "queued":
            queued.append(row)
        else:
            outcomes.append(_Outcome(schedule, new.occurrence, new.state, new.cause, new.reason))
        tx.count_changes[new.cohort, new.notice, tenant, new.state] += 1
    tx.execute("transitions.insert_deliveries", rows)
    tx.execute("transitions.enqueue", queued)
    _insert_outcomes(tx, outcomes)


def _release_jobs(tx: Transaction, transitions: Sequence[Release]) -> None:
    rows = [
        (
            *job.lease, each.ready_at, each.is_last, each.is_blocked, job.attempts, job.lease_expiry_count,
            job.in_doubt_count, job.first_in_doubt_at, job.first_not_ready_at, job.first_failed_at, job.has_message,
            job.reason, job.route, job.address, job.content_hash,
        )
        for each in transitions
        for job in [each.job]
    ]  # fmt: skip
    _execute_fenced(tx, "transitions.release", rows)
    store_new_messages(tx, (each.job for each in transitions))
    insert_history(tx, ((t.job.delivery_id, t.history_kind, t.job.reason or "") for t in transitions if t.history_kind))


def _finalize_jobs(tx: Transaction, transitions: Sequence[Finalize]) -> None:
    _execute_fenced(tx, "transitions.delete_leased", [each.job.lease for each in transitions])
    outcomes, to_keep, to_delete = [], list[Job](), list[Job]()
    for each in transitions:
        job = each.job
        outcomes.append(
            _Outcome(
                job.schedule, job.occurrence, each.state, each.cause, each.reason, job.attempts, job.route, job.address,
                job.content_hash, each.provider_id,
            )
        )  # fmt: skip
        tx.count_changes[job.cohort, job.notice, job.tenant, "queued"] -= 1
        tx.count_changes[job.cohort, job.notice, job.tenant, each.state] += 1
        if job.has_message:
            (to_keep if each.keep_message or each.state == "unknown" else to_delete).append(job)
    _insert_outcomes(tx, outcomes)
    store_new_messages(tx, to_keep)
    delete_messages(tx, get_ids(to_delete))


def _update_deliveries(tx: Transaction, transitions: Sequence[Update]) -> None:
    _remove_states(tx, [each.before for each in transitions])
    rows = [each.after for each in transitions]
    for row in rows:
        tx.count_changes[row.cohort, row.notice, row.tenant, row.state] += 1
    queued = [row for row in rows if row.state == "queued"]
    tx.execute("deliveries.set_times", [(*row.delivery_id, row.due_at, row.expires_at) for row in queued])
    tx.execute(
        "transitions.enqueue", [(*r.delivery_id, r.notice, r.tenant, r.cohort, r.due_at, r.expires_at) for r in queued]
    )
    tx.execute("transitions.link_stored_messages", get_ids(queued))
    ended = [row for row in rows if row.state != "queued"]
    _insert_outcomes(tx, [_Outcome(*(getattr(row, field) for field in _Outcome._fields)) for row in ended])


def _delete_deliveries(tx: Transaction, transitions: Sequence[Delete]) -> None:
    rows = [each.row for each in transitions]
    _remove_states(tx, rows)
    tx.execute("transitions.delete_deliveries", _get_primary_keys(rows))


def _insert_outcomes(tx: Transaction, outcomes: Sequence[_Outcome]) -> None:
    tx.execute("transitions.insert_outcomes", outcomes)
    unresolved = [(each.schedule, each.occurrence, each.state) for each in outcomes if each.state in UNRESOLVED_STATES]
    tx.execute("transitions.insert_unresolved", unresolved)


def _remove_states(tx: Transaction, rows: Sequence[DeliveryRow]) -> None:
    """Delete each row's outbox row or outcome."""
    ended = [row for row in rows if row.state not in PENDING_STATES]
    tx.execute("transitions.delete_queued", get_ids(row for row in rows if row.state in PENDING_STATES))
    tx.execute("transitions.delete_outcomes", _get_primary_keys(ended))
    tx.execute(
        "transitions.delete_unresolved", [(r.state, *r.delivery_id) for r in ended if r.state in UNRESOLVED_STATES]
    )
    for row in rows:
        tx.count_changes[
            row.cohort, row.notice, row.tenant, "queued" if row.state in PENDING_STATES else row.state
        ] -= 1


def _get_primary_keys(rows: Sequence[DeliveryRow]) -> list[tuple[str, int, str]]:
    return [(row.occurrence[:10], *row.delivery_id) for row in rows]


def _execute_fenced(tx: Transaction, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    if tx.execute(statement, rows) != len(rows):
        raise LeaseLost


_HANDLERS: dict[type, Callable[[Transaction, Any], None]] = {
    Create: _create_deliveries,
    Release: _release_jobs,
    Finalize: _finalize_jobs,
    Update: _update_deliveries,
    Delete: _delete_deliveries,
}
