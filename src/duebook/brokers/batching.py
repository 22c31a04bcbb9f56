"""Broker requests in batches, with bounded concurrency."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import batched

from duebook.brokers.base import BrokerError, BrokerMessage


async def run_concurrently[T](call: Callable[[T], Awaitable[object]], items: Iterable[T], concurrency: int) -> None:
    """Await `call` for each item. No call starts after the first `BrokerError`, so an outage costs one timeout."""
    pending, errors = iter(items), list[BrokerError]()

    async def run_pending() -> None:
        for item in pending:
            try:
                await call(item)
            except BrokerError as error:
                errors.append(error)
            if errors:
                return

    await asyncio.gather(*(run_pending() for _ in range(concurrency)))
    if errors:
        raise errors[0]


async def publish_in_batches(
    publish_batch: Callable[[Sequence[BrokerMessage]], Awaitable[Iterable[BrokerMessage]]],
    messages: Sequence[BrokerMessage],
    batch_size: int,
    concurrency: int = 1,
) -> list[BrokerMessage]:
    """Return the unconfirmed messages, where `publish_batch` returns the confirmed messages of one batch.

    A `BrokerError` propagates only if no message was confirmed.
    """
    confirmed: set[BrokerMessage] = set()

    async def publish_and_record(batch: Sequence[BrokerMessage]) -> None:
        confirmed.update(await publish_batch(batch))

    try:
        await run_concurrently(publish_and_record, batched(messages, batch_size, strict=False), concurrency)
    except BrokerError:
        if not confirmed:
            raise
    return [message for message in messages if message not in confirmed]
