"""Receive keys from a broker, deliver them, and acknowledge their messages."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from duebook.brokers.base import BrokerConnection, BrokerError, Received
from duebook.delivery.dispatcher_pool import SHUTDOWN_TIMEOUT_SECONDS, DispatcherPool
from duebook.delivery.worker_context import WorkerContext
from duebook.errors import InvalidInput
from duebook.keys import parse_key
from duebook.util.tasks import cancel_tasks, wait_for_event

log = logging.getLogger("duebook")

_MAX_MESSAGES_PER_BATCH = 100
_MAX_BATCHES_IN_FLIGHT = 4
_LONG_POLL_SECONDS = 20
_RECONNECT_DELAY_SECONDS = 2


class BrokerConsumer:
    def __init__(
        self,
        context: WorkerContext,
        dispatchers: DispatcherPool,
        connection: BrokerConnection,
        request_scan: Callable[[], None],
    ) -> None:
        self._context, self._dispatchers, self._connection = context, dispatchers, connection
        self._request_scan = request_scan
        self._batches: dict[asyncio.Task[None], Sequence[Received]] = {}
        self._batch_size = 1

    async def run(self) -> None:
        """Consume until the worker stops or, unless it is long-running, until the queue is empty."""
        context = self._context
        while not context.is_stopping:
            try:
                if not await self._poll() and not context.long_running:
                    break
            except BrokerError as error:
                context.statistics.report_error(f"the broker is not answering: {error}")
                if not context.long_running:
                    break
                await wait_for_event(context.stop_event, _RECONNECT_DELAY_SECONDS)
        with suppress(BrokerError):  # an unacknowledged message is redelivered, and the ledger ignores it
            await self._acknowledge_finished(SHUTDOWN_TIMEOUT_SECONDS, asyncio.ALL_COMPLETED)

    async def _poll(self) -> bool:
        """Start a batch if there is capacity, and acknowledge finished ones. Return whether any was in flight."""
        messages = await self._receive() if len(self._batches) < _MAX_BATCHES_IN_FLIGHT else ()
        if messages:
            if any(not message.keys for message in messages):
                self._request_scan()
            self._batches[self._context.start_task(self._deliver(messages))] = messages
        is_busy = bool(self._batches)
        await self._acknowledge_finished(0 if messages and len(self._batches) == 1 else 1, asyncio.FIRST_COMPLETED)
        return is_busy

    async def _receive(self) -> Sequence[Received]:
        if self._batches or not self._context.long_running:
            return await self._connection.receive(self._batch_size, 0.1 if self._batches else 1)
        # Hosted queues charge by the request, so an idle consumer uses a long poll, which a stop interrupts.
        receive_task = asyncio.ensure_future(self._connection.receive(self._batch_size, _LONG_POLL_SECONDS))
        stop_task = asyncio.create_task(self._context.stop_event.wait())
        try:
            done, _ = await asyncio.wait([receive_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
            return receive_task.result() if receive_task in done else ()
        finally:
            await cancel_tasks([receive_task, stop_task])

    async def _deliver(self, messages: Sequence[Received]) -> None:
        started_at = time.monotonic()
        await self._dispatchers.deliver([key for message in messages for key in message.keys if is_valid_key(key)])
        # Take about one second of work at a time, so that a slow channel leaves the rest to other consumers.
        messages_per_second = len(messages) / max(time.monotonic() - started_at, 0.25)
        self._batch_size = min(round(messages_per_second) + 1, _MAX_MESSAGES_PER_BATCH)

    async def _acknowledge_finished(self, timeout: float, return_when: str) -> None:
        if self._batches:
            await asyncio.wait(self._batches, timeout=timeout, return_when=return_when)
        for task in [task for task in self._batches if task.done()]:
            has_failed = task.cancelled() or self._context.error
            await (self._connection.release if has_failed else self._connection.ack)(self._batches.pop(task))


def is_valid_key(key: str) -> bool:
    """Other producers can write to the queue, and one malformed key must not fail its batch."""
    try:
        parse_key(key)
    except InvalidInput:
        log.warning("dropped a malformed key from the broker")
        return False
    return True
