"""The lifecycle of one tick, drain or long-running process on one event loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from duebook.brokers.base import BrokerConnection
from duebook.db import Transaction
from duebook.db.notices import list_notices
from duebook.delivery.dispatcher_pool import DispatcherPool
from duebook.delivery.worker_context import WorkerContext
from duebook.errors import LedgerUnavailable
from duebook.results import Summary
from duebook.scheduling.registration import register_settings
from duebook.worker.identity_guard import IdentityGuard
from duebook.worker.run_log import RunLog
from duebook.worker.scanner import Scanner

_STOP_TIMEOUT_SECONDS = 3
_MAX_TIMER_SECONDS = 1e9


class Worker:
    def __init__(self, context: WorkerContext, command: str, triggered_by: str) -> None:
        self.context = context
        self.dispatchers = DispatcherPool(context)
        self.scanner = Scanner(context)
        self.run_log = RunLog(context, command, triggered_by)
        settings = context.app.settings
        self.broker = settings.broker if settings.tick == "queue" else None
        self.has_created_ledger = False
        self._identity_guard = IdentityGuard(context)
        context.write_claim = self._identity_guard.write_claim
        # `deliver` runs once for each broker message, so it verifies only when a claim needs a new lease.
        self._verifies_at_start_and_exit = command != "deliver"
        self._resources = AsyncExitStack()
        self._has_started = self._has_completed = False

    async def run(self, operation: Callable[[Worker], Awaitable[object]]) -> Summary:
        """Register the settings, and run `operation` until it returns, the budget ends or the worker is stopped.

        Then finish the sends in flight, release the other jobs, and write the run log.
        """
        context = self.context
        budget_seconds = min(context.deadline - time.monotonic(), _MAX_TIMER_SECONDS)
        budget_timer = asyncio.get_running_loop().call_later(budget_seconds, context.stop)
        async with self._resources, context.task_group:
            main_task = context.start_task(self._start_and_run(operation))
            main_task.add_done_callback(lambda _: context.stop())
            try:
                await context.stop_event.wait()
            finally:
                budget_timer.cancel()
                context.stop()
                await self.dispatchers.close()
                await asyncio.wait([main_task], timeout=_STOP_TIMEOUT_SECONDS)
                context.task_group.cancel()
        context.statistics.summary.unfinished |= not (self._has_completed or context.long_running)
        if self._has_started and not isinstance(context.error, LedgerUnavailable):
            timeout = None if self._has_completed else _STOP_TIMEOUT_SECONDS
            if self._verifies_at_start_and_exit and self._identity_guard.has_claimed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._identity_guard.verify_ledger(), timeout)
            await self.run_log.write_final(timeout)
        if context.error:
            raise context.error
        return context.statistics.summary

    async def send_heartbeat(self) -> None:
        await self.context.write(partial(register_settings, self.context.app, long_running=True))

    async def connect_broker(self) -> BrokerConnection:
        assert self.broker
        return await self._resources.enter_async_context(self.broker.connect())

    async def _start_and_run(self, operation: Callable[[Worker], Awaitable[object]]) -> None:
        if self.context.is_stopping:
            return
        self.run_log.start(await self.context.write(self._register))
        self._has_started = self.context.app.settings_registered = True
        if self._verifies_at_start_and_exit:
            await self._identity_guard.verify_ledger()
        self.context.start_task(self._identity_guard.verify_periodically())
        await operation(self)
        self._has_completed = not self.context.is_stopping

    def _register(self, tx: Transaction) -> float | None:
        """Return the time up to which all notices had been scanned."""
        app = self.context.app
        self.has_created_ledger |= tx.creates_ledger
        register_settings(app, tx, long_running=self.context.long_running)
        rows = [row for row in list_notices(tx).values() if row.name in app.notices]
        return min((row.scanned_at for row in rows if row.scanned_at), default=None)
