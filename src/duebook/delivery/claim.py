"""The claim transaction: lock the next jobs of a channel, check them, and lease those that may be sent."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from duebook.context import AppContext
from duebook.data_types.cell_format import NO_FORMATS
from duebook.db import Transaction
from duebook.db.blocks import find_blocks
from duebook.db.channels import ChannelRow, get_channel
from duebook.db.column_types import load_column_formats
from duebook.db.deliveries import DeliveryId, get_ids, get_since_times
from duebook.db.messages import load_messages
from duebook.db.queue import (
    Job,
    lease_jobs,
    lock_last_untried_job,
    lock_leased_job,
    lock_ready_jobs,
    lock_requested_jobs,
    restore_replay_fields,
)
from duebook.db.suppressions import SuppressionRow, find_suppressions, has_suppressions
from duebook.db.transitions import JobTransition, apply_transitions
from duebook.delivery.checks import check_job, find_applicable_suppression
from duebook.delivery.rate_limiter import get_next_slot
from duebook.notice_config import NoticeConfig

_CHECK_VALIDITY_SECONDS = 5
_CLAIM_AHEAD_SECONDS = 1


class ClaimRequest(Struct, frozen=True):
    channel: str
    notices: Collection[str]
    limit: int
    rate: float | None = None
    requested_ids: Mapping[str, Sequence[DeliveryId]] | None = None
    """If set, only these deliveries are claimed. They are grouped by notice."""
    is_control_probe: bool = False
    """Claim one job from the end of the queue, which is unlikely to share a fault with those at the front."""
    last_claim_indexes: Mapping[str, int] = {}
    """Notices take turns to probe, so that a fault of one notice cannot keep the circuit open for the others."""


class Claim(Struct):
    channel: ChannelRow
    valid_until: float
    """After this time, the pre-send checks are stale and the jobs must be claimed again."""
    jobs: list[Job] = []
    rejected: list[JobTransition] = []
    """The transitions, already applied, of jobs that failed a check."""
    retry_at: float | None = None
    """Set if jobs are ready, but the circuit is open or the rate limit has no slot until this time."""


def claim_jobs(app: AppContext, request: ClaimRequest, tx: Transaction) -> Claim:
    channel = get_channel(tx, request.channel)
    claim = Claim(channel, tx.now + get_validity_seconds(app))
    next_slot = get_next_slot(channel, request.rate, tx.now) - _CLAIM_AHEAD_SECONDS if request.rate else 0
    retry_at = max(channel.retry_at, next_slot)
    # After a failure, one job probes the channel.
    is_probe = channel.failure_count or request.is_control_probe
    remaining = 1 if is_probe or retry_at > tx.now else request.limit
    queue_heads = app.get_queue_heads(tx)
    if is_probe:
        queue_heads = sorted(queue_heads, key=lambda heads: request.last_claim_indexes.get(heads.notice, 0))
    for heads in queue_heads:
        if not remaining or heads.is_blocked or heads.notice not in request.notices:
            continue
        if request.is_control_probe:
            jobs = lock_last_untried_job(tx, heads.notice)
        elif request.requested_ids is None:
            jobs = lock_ready_jobs(tx, heads.notice, remaining) if heads.is_claimable else []
        else:
            jobs = lock_requested_jobs(tx, request.requested_ids.get(heads.notice, ()), remaining)
        if jobs and retry_at > tx.now:
            return replace(claim, retry_at=retry_at)
        if jobs:
            accepted, rejected = _check_jobs(app, tx, app.notices[heads.notice], jobs, heads.has_blocks)
            claim.jobs += _lease_jobs(app, tx, app.notices[heads.notice], accepted)
            claim.rejected += rejected
            remaining -= len(jobs)
    apply_transitions(tx, claim.rejected)
    return claim


def revalidate_claim(app: AppContext, job: Job, tx: Transaction) -> float | None:
    """Repeat the pre-send checks of a claimed job, and return the time until which it may be sent.

    After None, the caller releases the job, and the next claim applies the transition.
    """
    config, current = app.notices[job.notice], lock_leased_job(tx, job.lease)
    heads = next((each for each in app.get_queue_heads(tx) if each.notice == job.notice), None)
    if not current or current.to != job.to or not heads or heads.is_blocked:
        return None
    current = replace(current, attempts=job.attempts)  # a poison suspect's current attempt is charged in advance
    accepted, _ = _check_jobs(app, tx, config, [current], heads.has_blocks)
    valid_until = tx.now + get_validity_seconds(app)
    return min(valid_until, current.expires_at or valid_until) if accepted else None


def get_validity_seconds(app: AppContext) -> float:
    """Return how long the result of the pre-send checks stays valid."""
    return min(_CHECK_VALIDITY_SECONDS, app.lease_seconds / 2)


def _check_jobs(
    app: AppContext, tx: Transaction, config: NoticeConfig, jobs: list[Job], has_blocks: bool
) -> tuple[list[Job], list[JobTransition]]:
    jobs = list(map(restore_replay_fields, jobs))
    calendars = app.get_calendars(tx) if config.defaults.calendar or any(job.calendar for job in jobs) else None
    accepted, rejected = [], []
    suppressions = _find_suppressions(app, tx, config, jobs)
    blocks = find_blocks(tx, config.name, [(j.schedule, j.tenant) for j in jobs], lock=True) if has_blocks else None
    for index, job in enumerate(jobs):
        if transition := check_job(
            job, config, tx.now, suppressions[index], blocks[index] if blocks else (), calendars
        ):
            rejected.append(transition)
        else:
            accepted.append(job)
    return accepted, rejected


def _find_suppressions(
    app: AppContext, tx: Transaction, config: NoticeConfig, jobs: list[Job]
) -> Sequence[SuppressionRow | None]:
    if not has_suppressions(tx):
        return [None] * len(jobs)
    addresses = [job.address if job.in_doubt_count and job.address else job.to for job in jobs]
    rows = find_suppressions(tx, app.database.get_hasher(tx), addresses)
    return [find_applicable_suppression(rows[each], config) if each in rows else None for each in addresses]


def _lease_jobs(app: AppContext, tx: Transaction, config: NoticeConfig, jobs: list[Job]) -> list[Job]:
    """Lease `jobs`, and return them with what rendering needs."""
    # A claim is about half a second of work, so its internal order is free. In primary key order, each group commit
    # writes few pages. Jobs that have failed before go last.
    jobs = sorted(jobs, key=lambda job: (job.reason is not None, job.schedule))
    lease_token = lease_jobs(tx, jobs, route=config.route, until=tx.now + app.lease_seconds)
    column_formats = load_column_formats(tx, config.name) if config.templates else NO_FORMATS
    messages = load_messages(tx, get_ids(job for job in jobs if job.is_message_stored))
    since_times = (
        get_since_times(tx, get_ids(jobs), include_missed=config.sends_latest_only) if config.uses_since else {}
    )
    return [
        replace(
            job,
            status="claimed",
            lease_token=lease_token,
            route=job.route if job.in_doubt_count else config.route,
            message=messages.get(delivery_id := job.delivery_id),
            is_message_stored=delivery_id in messages,
            since=since_times.get(delivery_id, 0),
            column_formats=column_formats,
        )
        for job in jobs
    ]
