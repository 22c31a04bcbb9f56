"""The outbox as a work queue: lock, claim, renew and mark its rows."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from duebook.data_types.cell_format import NO_FORMATS, CellFormats
from duebook.db.deliveries import DeliveryId, DeliveryKeyedRow, DeliveryRow, get_ids
from duebook.db.messages import store_messages
from duebook.db.transaction import Row, Transaction

type QueueStatus = Literal["ready", "waiting", "blocked", "published", "claimed"]
type Lease = tuple[int, str, int]
"""A `DeliveryId` followed by a fencing token."""


class LeaseLost(Exception):
    """A write used a fencing token that is no longer valid. The transaction must be rolled back."""


class Job(DeliveryKeyedRow, frozen=True):
    """An outbox row, joined with the fields of its schedule."""

    notice: str
    tenant: str
    cohort: str
    due_at: int
    expires_at: int | None
    status: QueueStatus
    lease_token: int
    sending_at: float | None
    attempts: int
    lease_expiry_count: int
    in_doubt_count: int
    """The number of sends that the provider may have accepted."""
    first_in_doubt_at: float | None
    first_not_ready_at: float | None
    is_message_stored: bool
    cancel_reason: str | None
    reason: str | None
    route: str | None
    address: str | None
    """The address of the last attempt. `to` is the schedule's current address."""
    content_hash: str | None
    replay_fields: str | None
    first_failed_at: float | None
    """When the provider first rejected or deferred it."""

    id: str
    to: str
    tz: str | None
    when: str | None
    at: str | None
    deadline: str | None
    repeat: str | None
    start: str
    end: str | None
    calendar: str | None
    locale: str | None
    data: str
    active: bool

    # Not columns.
    since: int = 0
    column_formats: CellFormats = NO_FORMATS
    message: bytes | None = None
    """The encoded message. It is stored with the next write, unless `is_message_stored` is set."""

    @property
    def key(self) -> str:
        return f"{self.notice}:{self.id}:{self.occurrence}"

    @property
    def lease(self) -> Lease:
        return self.schedule, self.occurrence, self.lease_token

    @property
    def has_message(self) -> bool:
        return self.is_message_stored or self.message is not None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class QueueHeads(Row, frozen=True):
    """The first entry of each of a notice's indexes: all that an idle worker polls."""

    notice: str
    fingerprint: str
    is_blocked: bool
    """Whether the whole notice is paused or blocked."""
    has_blocks: bool
    needs_replanning: bool
    next_due_at: int | None
    first_sort_key: int | None
    next_expiry_at: float | None
    next_blocked_expiry_at: float | None
    next_retry_at: float | None
    next_lease_expiry_at: float | None
    next_republish_at: float | None

    @property
    def is_claimable(self) -> bool:
        return self.first_sort_key is not None and not self.is_blocked

    def needs_scan(self, now: float) -> bool:
        return self.needs_replanning or (self.next_due_at is not None and self.next_due_at <= now)


class StatusRow(DeliveryKeyedRow, frozen=True):
    notice: str
    status: QueueStatus | None
    """None if the delivery has an outcome."""


def get_queue_heads(tx: Transaction) -> dict[str, QueueHeads]:
    return {row.notice: row for row in tx.fetch_all(QueueHeads, "queue.get_heads")}


def find_statuses(tx: Transaction, ids: Sequence[DeliveryId]) -> list[StatusRow]:
    return tx.fetch_all(StatusRow, "queue.find_statuses", ids)


def lock_ready_jobs(tx: Transaction, notice: str, limit: int) -> list[Job]:
    """Lock the first ready jobs by `sort_key`, skipping those that another transaction has locked."""
    return tx.fetch_all(Job, "queue.lock_ready", notice=notice, limit=limit)


def lock_last_untried_job(tx: Transaction, notice: str) -> list[Job]:
    return tx.fetch_all(Job, "queue.lock_last_untried", notice=notice)


def lock_timed_out_jobs(tx: Transaction, notice: str, status: QueueStatus, until: float, limit: int) -> list[Job]:
    """Lock jobs whose `status` ends by `until`, skipping those that another transaction has locked."""
    return tx.fetch_all(Job, "queue.lock_timed_out", notice=notice, status=status, until=until, limit=limit)


def lock_requested_jobs(tx: Transaction, ids: Sequence[DeliveryId], limit: int) -> list[Job]:
    """Lock those of `ids` that are ready or published, skipping those that another transaction has locked."""
    return tx.fetch_all(Job, "queue.lock_requested", ids, limit=limit)


def lock_published_jobs(tx: Transaction, ids: Sequence[DeliveryId]) -> list[Job]:
    return tx.fetch_all(Job, "queue.lock_published", ids)


def lock_schedule_jobs(tx: Transaction, schedules: Iterable[int]) -> list[Job]:
    return tx.fetch_all(Job, "queue.lock_by_schedule", [(number,) for number in sorted(schedules)])


def find_valid_leases(tx: Transaction, leases: Sequence[Lease], *, lock: bool) -> set[Lease]:
    """With `lock`, lock their rows, and omit those that another transaction has locked."""
    rows = tx.fetch_tuples("queue.lock_leases" if lock else "queue.find_leases", leases)
    return {(row[0], row[1], row[2]) for row in rows}


def has_ready_job_outside_domains(tx: Transaction, notice: str, domains: Iterable[str]) -> bool:
    return bool(tx.fetch_tuples("queue.find_ready_outside_domains", [(f"@{name}",) for name in domains], notice=notice))


def lock_leased_job(tx: Transaction, lease: Lease) -> Job | None:
    """Lock and return the job as it is now, or None if `lease` was lost."""
    return next(iter(tx.fetch_all(Job, "queue.lock_leased_job", [lease])), None)


def lease_jobs(tx: Transaction, jobs: Sequence[Job], *, route: str, until: float) -> int:
    """Claim locked `jobs`, and return their new fencing token."""
    lease_token = 1 + secrets.randbits(62)
    tx.execute("queue.claim", get_ids(jobs), route=route, until=until, lease_token=lease_token)
    return lease_token


def renew_leases(tx: Transaction, leases: Sequence[Lease], *, until: float) -> None:
    tx.execute("queue.renew_leases", leases, until=until)


def mark_published(tx: Transaction, jobs: Sequence[Job], *, until: float) -> None:
    tx.execute("queue.mark_published", get_ids(jobs), until=until)


def charge_attempt(tx: Transaction, job: Job) -> None:
    tx.execute("queue.charge_attempt", [job.lease])


def mark_sending(tx: Transaction, jobs: Sequence[Job]) -> None:
    """Record that the provider is about to be called, and store each new message. Raises `LeaseLost`."""
    rows = [(j.schedule, j.occurrence, j.lease_token, j.address, j.content_hash, j.has_message) for j in jobs]
    if tx.execute("queue.mark_sending", rows) != len(rows):
        raise LeaseLost
    store_new_messages(tx, jobs)


def clear_marks(tx: Transaction, leases: Sequence[Lease]) -> None:
    """Record that these sends were certainly not accepted. The leases remain."""
    tx.execute("queue.clear_marks", leases)


def store_new_messages(tx: Transaction, jobs: Iterable[Job]) -> None:
    store_messages(tx, [(job.delivery_id, job.message) for job in jobs if job.message and not job.is_message_stored])


def mark_for_idempotent_replay(tx: Transaction, rows: Iterable[DeliveryRow]) -> None:
    """Allow requeued deliveries to be sent only while their provider deduplicates."""
    batch = [(*row.delivery_id, row.attempts, row.route, row.address, row.content_hash) for row in rows]
    tx.execute("queue.mark_for_idempotent_replay", batch)


def set_cancel_reasons(tx: Transaction, reasons: Mapping[DeliveryId, str | None]) -> None:
    """Set or clear the flag that makes the next claim skip a job."""
    tx.execute("queue.set_cancel_reason", [(*delivery_id, reason) for delivery_id, reason in reasons.items()])


def save_replay_fields(tx: Transaction, schedules: Iterable[int]) -> None:
    """Before `schedules` are edited, save what a replay needs in order to render the same message."""
    jobs = [job for job in lock_schedule_jobs(tx, schedules) if job.status == "claimed" or job.in_doubt_count]
    rows = [(*job.delivery_id, msgspec.json.encode([job.to, job.locale, job.data]).decode()) for job in jobs]
    tx.execute("queue.save_replay_fields", rows)


def restore_replay_fields(job: Job) -> Job:
    if not (job.replay_fields and job.in_doubt_count):
        return job
    to, locale, data = msgspec.json.decode(job.replay_fields)
    return msgspec.structs.replace(job, to=to, locale=locale, data=data)


def set_expiries(tx: Transaction, expiries: Sequence[tuple[Job, int]]) -> None:
    tx.execute("queue.set_expiry", [(*job.delivery_id, expires_at) for job, expires_at in expiries])
    tx.execute("deliveries.set_times", [(*job.delivery_id, job.due_at, expires_at) for job, expires_at in expiries])
