"""Handle the jobs whose status has timed out: retries, expired leases, lost broker messages and expiries."""

import time
from collections.abc import Sequence
from functools import partial

from duebook.db import Transaction
from duebook.db.deliveries import DeliveryId
from duebook.db.queue import QueueHeads, lock_published_jobs, lock_timed_out_jobs
from duebook.db.transitions import JobTransition, Release, apply_transitions
from duebook.delivery.transitions import expire_job, handle_lease_expiry
from duebook.delivery.worker_context import WorkerContext
from duebook.notice_config import NoticeConfig

_BATCH_SIZE = 2000
_OUTAGE_GRACE_SECONDS = 5
_END_OF_TIME = 1e15


async def maintain_queues(context: WorkerContext, *, sends_directly: bool) -> list[QueueHeads]:
    """Run any maintenance that is due, and return each notice's queue heads afterwards.

    A worker that `sends_directly` also recalls everything that was published to a broker.
    """
    queue_heads = await context.read(context.app.get_queue_heads)
    # After a database outage every lease has expired, so live workers get time to renew theirs.
    reclaims_leases = time.monotonic() - context.last_outage_at > _OUTAGE_GRACE_SECONDS
    overdue = [heads for heads in queue_heads if _is_overdue(heads, context.app.clock.now(), sends_directly)]
    for heads in overdue:
        maintain = partial(_maintain_batch, context.app.notices[heads.notice], sends_directly, reclaims_leases)
        has_more = True
        while has_more and not context.is_stopping:
            transitions, has_more = await context.write(maintain)
            context.statistics.record_transitions(transitions)
    return await context.read(context.app.get_queue_heads) if overdue else queue_heads


def recall_published(tx: Transaction, ids: Sequence[DeliveryId]) -> None:
    """Make those of `ids` that are published ready again."""
    apply_transitions(tx, map(Release, lock_published_jobs(tx, ids)))


def _is_overdue(heads: QueueHeads, now: float, sends_directly: bool) -> bool:
    expiries = heads.next_expiry_at, heads.next_blocked_expiry_at
    timeouts = *expiries, heads.next_retry_at, heads.next_lease_expiry_at, heads.next_republish_at
    return any(at is not None and at <= now for at in timeouts) or (
        sends_directly and heads.next_republish_at is not None
    )


def _maintain_batch(
    config: NoticeConfig, sends_directly: bool, reclaims_leases: bool, tx: Transaction
) -> tuple[list[JobTransition], bool]:
    """Return the transitions applied, and whether there may be more jobs."""
    lock_jobs = partial(lock_timed_out_jobs, tx, config.name, limit=_BATCH_SIZE)
    retries = lock_jobs("waiting", tx.now)
    published = lock_jobs("published", _END_OF_TIME if sends_directly else tx.now)
    abandoned = lock_jobs("claimed", tx.now) if reclaims_leases else []
    transitions = [*map(Release, retries + published), *(handle_lease_expiry(job, config, tx.now) for job in abandoned)]
    apply_transitions(tx, transitions)
    expiries = [expire_job(job, config) for job in lock_jobs("ready", tx.now) + lock_jobs("blocked", tx.now)]
    apply_transitions(tx, expiries)
    return [*transitions, *expiries], max(len(retries), len(published), len(abandoned), len(expiries)) >= _BATCH_SIZE
