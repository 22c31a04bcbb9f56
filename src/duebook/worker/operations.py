"""What a worker can be asked to do. Each function is an `operation` for `Worker.run`."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from duebook.db import Transaction
from duebook.db.channels import allow_probe
from duebook.delivery.health_check import clear_recovered_channels
from duebook.delivery.queue_maintenance import maintain_queues
from duebook.util.tasks import wait_for_event
from duebook.worker.worker import Worker
lazy from duebook.delivery.broker_consumer import BrokerConsumer
lazy from duebook.delivery.broker_relay import relay_jobs
lazy from duebook.delivery.reconciler import reconcile
lazy from duebook.monitoring.alert_notifier import after_scan
lazy from duebook.worker.pruner import prune_deliveries

log = logging.getLogger("duebook")

_POLL_SECONDS = 0.4
_MIN_POLL_SECONDS = 0.01
"""Bounds the poll rate when the wake event is set continuously."""
_SCAN_HEAD_START_SECONDS = 0.1
"""A small scan finishes before sending starts, so all of its deliveries are sent in claim order."""
_FULL_SCAN_INTERVAL_SECONDS = 30
_RELAY_BACKOFF_SECONDS = 5


async def tick(worker: Worker) -> None:
    context = worker.context
    if worker.has_created_ledger and context.app.database.identity_tracker:
        await _run_first_tick(worker)
        return
    if context.app.settings.tick == "direct":
        await drain_queue(worker, scans=True)
    else:
        await worker.scanner.scan()
        queue_heads = await maintain_queues(context, sends_directly=not worker.broker)
        if worker.broker:
            await relay_jobs(context, await worker.connect_broker(), queue_heads)
    if not context.is_stopping:
        await _run_housekeeping(worker)
    await after_scan(worker.context)


async def scan(worker: Worker) -> None:
    await worker.scanner.scan()
    await after_scan(worker.context)


async def deliver(keys: Sequence[str], worker: Worker) -> None:
    await maintain_queues(worker.context, sends_directly=False)
    await worker.dispatchers.deliver(keys)


async def drain(worker: Worker) -> None:
    await (_drain_through_broker(worker) if worker.broker else drain_queue(worker))


async def drain_queue(worker: Worker, *, scans: bool = False) -> None:
    """Send until a poll, made while nothing else is running, leads to no claim."""
    context, dispatchers = worker.context, worker.dispatchers
    await _allow_probes(worker)
    if scans:
        worker.scanner.start()
        await worker.scanner.wait(_SCAN_HEAD_START_SECONDS)
    claimed_count_when_idle = None
    while not context.is_stopping:
        context.wake_event.clear()
        if dispatchers.is_idle and not worker.scanner.is_busy:
            if claimed_count_when_idle == dispatchers.claimed_count:
                return
            claimed_count_when_idle = dispatchers.claimed_count
        await dispatchers.wake(await maintain_queues(context, sends_directly=True))
        if not dispatchers.is_idle or worker.scanner.is_busy:
            await wait_for_event(context.wake_event, _POLL_SECONDS)
        if not dispatchers.is_idle or worker.scanner.is_busy:
            await asyncio.sleep(_MIN_POLL_SECONDS)


async def run_forever(worker: Worker, *, scans: bool, sends: bool, started: asyncio.Event | None = None) -> None:
    """Poll the queue heads, and start the scans, sends and relays that they call for."""
    context = worker.context
    if started:
        started.set()
    _start_periodic_task(worker, context.app.lease_seconds / 3, worker.send_heartbeat)
    _start_periodic_task(worker, 60, worker.run_log.write_periodic)
    _start_periodic_task(worker, 300, lambda: _run_housekeeping(worker))
    scan_request = _ScanRequest(worker)
    relay_connection = await worker.connect_broker() if worker.broker else None
    consumer_task = None
    if worker.broker and sends and not worker.broker.has_own_workers:
        consumer = BrokerConsumer(context, worker.dispatchers, await worker.connect_broker(), scan_request.set)
        consumer_task = context.start_task(consumer.run())

    next_full_scan_at = next_relay_at = 0.0
    while not context.is_stopping:
        context.wake_event.clear()
        queue_heads = await maintain_queues(context, sends_directly=sends and not relay_connection)
        if scan_request.take() or (scans and time.monotonic() >= next_full_scan_at):
            next_full_scan_at = time.monotonic() + _FULL_SCAN_INTERVAL_SECONDS
            _start_full_scan(worker)
        elif scans:
            worker.scanner.start([heads.notice for heads in queue_heads if heads.needs_scan(context.app.clock.now())])
        if relay_connection:
            if time.monotonic() >= next_relay_at and not await relay_jobs(context, relay_connection, queue_heads):
                next_relay_at = time.monotonic() + _RELAY_BACKOFF_SECONDS
        elif sends:
            await worker.dispatchers.wake(queue_heads)
        await asyncio.sleep(_MIN_POLL_SECONDS)
        await wait_for_event(context.wake_event, _POLL_SECONDS)
    if consumer_task:
        await asyncio.wait([consumer_task])


def _start_full_scan(worker: Worker) -> None:
    async def notify_after_scan() -> None:
        await worker.scanner.wait(_FULL_SCAN_INTERVAL_SECONDS / 2)
        await after_scan(worker.context)

    if not worker.context.is_stopping:
        worker.scanner.start()
        worker.context.start_task(notify_after_scan())


class _ScanRequest:
    """Set by a broker message that has no keys."""

    def __init__(self, worker: Worker) -> None:
        self._wake_event, self._is_set = worker.context.wake_event, False

    def set(self) -> None:
        self._is_set = True
        self._wake_event.set()

    def take(self) -> bool:
        was_set, self._is_set = self._is_set, False
        return was_set


async def _run_first_tick(worker: Worker) -> None:
    """Send nothing, not even the heartbeat: if the ledger does not persist, each tick would repeat the same sends."""
    log.warning(
        "created a new ledger at %s; sending starts with the next tick. If this message repeats, "
        "`database` is not on persistent storage",
        worker.context.app.database.label,
    )
    await worker.scanner.scan()


async def _drain_through_broker(worker: Worker) -> None:
    assert worker.broker
    context, scan_request = worker.context, _ScanRequest(worker)
    await _allow_probes(worker)
    connection = await worker.connect_broker()
    consumer = BrokerConsumer(context, worker.dispatchers, connection, scan_request.set)
    while not context.is_stopping:
        claimed_count = worker.dispatchers.claimed_count
        is_relayed = await relay_jobs(context, connection, await maintain_queues(context, sends_directly=False))
        if not worker.broker.has_own_workers:
            await consumer.run()
        if scan_request.take():
            await worker.scanner.scan()
            continue
        has_progress = is_relayed and worker.dispatchers.claimed_count > claimed_count
        if not (has_progress and any(heads.is_claimable for heads in await context.read(context.app.get_queue_heads))):
            return


async def _allow_probes(worker: Worker) -> None:
    """Skip the backoff of channels that are down: after fixing a password, users expect the next tick to try it."""

    def allow_all(tx: Transaction) -> None:
        for channel in sorted(worker.context.app.settings.channels):
            allow_probe(tx, channel)

    await worker.context.write(allow_all)


async def _run_housekeeping(worker: Worker) -> None:
    await clear_recovered_channels(worker.context)
    await reconcile(worker.context, is_periodic=True)
    if worker.context.app.retain_seconds:
        await prune_deliveries(worker.context, is_periodic=True)


def _start_periodic_task(worker: Worker, interval_seconds: float, function: Callable[[], Awaitable[object]]) -> None:
    async def repeat() -> None:
        while True:
            await asyncio.sleep(interval_seconds)
            if not worker.context.is_stopping:
                await function()

    worker.context.start_task(repeat())
