"""Publish the keys of ready jobs to a broker."""

import math
import secrets
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import batched

from duebook import recurrence
from duebook.brokers.base import Broker, BrokerConnection, BrokerError, BrokerMessage
from duebook.db import Transaction
from duebook.db.channels import get_channel
from duebook.db.deliveries import get_ids
from duebook.db.ledger import set_broker_error
from duebook.db.queue import Job, QueueHeads, lock_ready_jobs, mark_published
from duebook.delivery.queue_maintenance import recall_published
from duebook.delivery.worker_context import WorkerContext
from duebook.keys import build_opaque_key
from duebook.notice_config import NoticeConfig
from duebook.util.text import sanitize_text

MAX_KEYS_PER_MESSAGE = 64

_BATCH_SIZE = 2000
_REPUBLISH_AFTER_SECONDS = 25 * 60


async def relay_jobs(context: WorkerContext, connection: BrokerConnection, queue_heads: Sequence[QueueHeads]) -> bool:
    """Publish everything that is ready, in claim order. Return whether the broker confirmed all of it."""
    broker = context.app.settings.broker
    assert broker
    for config in [
        context.app.notices[heads.notice]
        for heads in queue_heads
        if heads.is_claimable and heads.notice not in context.unsynced_notices
    ]:
        while not context.is_stopping and (jobs := await context.write(partial(_take_jobs, config))):
            jobs_by_key = {build_opaque_key(job.notice, *job.delivery_id): job for job in jobs}
            try:
                unconfirmed = await connection.publish(_build_messages(broker, config, jobs_by_key))
                failed_keys = {*message.keys for message in unconfirmed}
                error = f"{len(failed_keys)} of {len(jobs)} keys were not confirmed" if failed_keys else None
            except BrokerError as broker_error:
                failed_keys, error = set(jobs_by_key), sanitize_text(str(broker_error))
            await context.write(partial(_record_result, [jobs_by_key[key] for key in failed_keys], error))
            context.statistics.summary.published += len(jobs) - len(failed_keys)
            if error:
                message = f"handoff to the broker failed, and the work stays in the ledger: {error}"
                context.statistics.report_error(message)
                return False
    return True


def _take_jobs(config: NoticeConfig, tx: Transaction) -> list[Job]:
    """Jobs are marked before they are published, so a crash in between is equivalent to a lost message."""
    if get_channel(tx, config.notice.channel).retry_at > tx.now:
        return []
    jobs = lock_ready_jobs(tx, config.name, _BATCH_SIZE)
    mark_published(tx, jobs, until=tx.now + _REPUBLISH_AFTER_SECONDS)
    return jobs


def _build_messages(broker: Broker, config: NoticeConfig, keys: Iterable[str]) -> list[BrokerMessage]:
    """Brokers charge by the message, so keys share one; but only a few, because one consumer gets all of them."""
    size = min(config.channel.concurrency * broker.keys_per_message_factor, MAX_KEYS_PER_MESSAGE)
    if config.channel.rate:
        size = min(size, math.ceil(recurrence.parse_rate(config.channel.rate)))
    batches = batched(keys, size, strict=False)
    return [BrokerMessage(batch, config.notice.priority, secrets.token_hex(16)) for batch in batches]


def _record_result(failed_jobs: Sequence[Job], error: str | None, tx: Transaction) -> None:
    recall_published(tx, get_ids(failed_jobs))
    set_broker_error(tx, error)
