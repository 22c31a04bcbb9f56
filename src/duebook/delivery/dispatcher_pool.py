"""A worker's dispatchers, one for each channel, each opened when it first has work."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import batched

from duebook.db import Transaction
from duebook.db.deliveries import DeliveryId, resolve_keys
from duebook.db.queue import QueueHeads, find_statuses
from duebook.db.runs import NoticeStats, add_hourly_stats
from duebook.delivery.dispatcher import ChannelDispatcher
from duebook.delivery.queue_maintenance import recall_published
from duebook.delivery.worker_context import WorkerContext
from duebook.keys import parse_key

SHUTDOWN_TIMEOUT_SECONDS = 25
_MAX_KEYS_PER_BATCH = 5000


class DispatcherPool:
    def __init__(self, context: WorkerContext) -> None:
        self._context, self._app = context, context.app
        self._dispatchers: dict[str, ChannelDispatcher] = {}
        self._connections = AsyncExitStack()
        self._lock = asyncio.Lock()

    @property
    def is_idle(self) -> bool:
        return all(dispatcher.is_idle for dispatcher in self._dispatchers.values())

    @property
    def claimed_count(self) -> int:
        return sum(dispatcher.claimed_count for dispatcher in self._dispatchers.values())

    async def wake(self, queue_heads: Sequence[QueueHeads]) -> None:
        for heads in queue_heads:
            is_ready = heads.is_claimable and heads.notice not in self._context.unsynced_notices
            if is_ready and (dispatcher := await self._get_dispatcher(heads.notice)):
                dispatcher.wake()

    async def deliver(self, keys: Sequence[str]) -> None:
        """Send those of `keys` that are ready. One that is in progress or has ended is counted as a duplicate."""
        for key in keys:
            parse_key(key)  # reject a malformed key before anything is sent
        for batch in batched(keys, _MAX_KEYS_PER_BATCH, strict=False):
            await self._deliver_batch(batch)

    async def close(self) -> None:
        async with self._connections, self._lock:
            await asyncio.gather(*(each.close(SHUTDOWN_TIMEOUT_SECONDS) for each in self._dispatchers.values()))

    async def _deliver_batch(self, keys: Sequence[str]) -> None:
        rows = await self._context.read(lambda tx: find_statuses(tx, resolve_keys(tx, keys)))
        rows = [row for row in rows if row.notice in self._app.notices]
        ready = [row for row in rows if row.status in ("ready", "published")]
        duplicate_counts = Counter(row.notice for row in rows) - Counter(row.notice for row in ready)

        requests: dict[ChannelDispatcher, dict[str, list[DeliveryId]]] = defaultdict(lambda: defaultdict(list))
        for row in ready:
            if dispatcher := await self._get_dispatcher(row.notice):
                requests[dispatcher][row.notice].append(row.delivery_id)
        were_claimed = await asyncio.gather(*(dispatcher.deliver(ids) for dispatcher, ids in requests.items()))

        def finish_batch(tx: Transaction) -> None:
            recall_published(tx, [row.delivery_id for row in ready])
            add_hourly_stats(tx, {notice: NoticeStats(duplicates=n) for notice, n in duplicate_counts.items()})

        if duplicate_counts or self._context.is_stopping or not all(were_claimed):
            await self._context.write(finish_batch)
        self._context.statistics.summary.duplicates += duplicate_counts.total()

    async def _get_dispatcher(self, notice: str) -> ChannelDispatcher | None:
        """Return the dispatcher of the notice's channel, or None if the worker is stopping."""
        name = self._app.notices[notice].notice.channel
        async with self._lock:
            if name not in self._dispatchers and not self._context.is_stopping:
                hasher = await self._context.read(self._app.database.get_hasher)
                connection = await self._connections.enter_async_context(self._app.settings.channels[name].connect())
                check_functions = {
                    config.name: await self._connections.enter_async_context(config.check.connect())
                    for config in self._app.notices.values()
                    if config.check and config.notice.channel == name
                }
                self._dispatchers[name] = ChannelDispatcher(self._context, name, connection, check_functions, hasher)
        return None if self._context.is_stopping else self._dispatchers[name]
