"""What the tasks of one worker share: its lifecycle events, its statistics and its access to the database."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.delivery.statistics import WorkerStatistics
from duebook.errors import LedgerUnavailable, LockTimeout
from duebook.util.threads import ThreadPool

log = logging.getLogger("duebook")

OUTAGE_TIMEOUT_SECONDS = 30
_MAX_BACKOFF_SECONDS = 2
_MAX_DATABASE_THREADS = 10


class TransactionRunner(Protocol):
    async def __call__[T](self, operation: Callable[[Transaction], T]) -> T: ...


class WorkerContext:
    def __init__(self, app: AppContext, *, budget_seconds: float = math.inf, long_running: bool = False) -> None:
        self.app, self.long_running = app, long_running
        self.deadline = time.monotonic() + budget_seconds
        self.statistics = WorkerStatistics()
        self.task_group = asyncio.TaskGroup()
        self.stop_event = asyncio.Event()
        self.wake_event = asyncio.Event()
        """Set when the poll loop may have new work."""
        self.unsynced_notices: set[str] = set()
        """Notices that are not claimed yet, because the first sync of their source may remove schedules."""
        self.last_outage_at = -math.inf
        self.error: Exception | None = None
        """The first exception that a task raised."""
        self.write_claim: TransactionRunner = self.write
        """Runs each claim. A `Worker` replaces it with one that first verifies the ledger's identity."""
        self._thread_pool = ThreadPool(_MAX_DATABASE_THREADS, idle_timeout=1)
        self._has_connected = False

    @property
    def is_stopping(self) -> bool:
        return self.stop_event.is_set()

    def stop(self) -> None:
        self.stop_event.set()
        self.wake_event.set()

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.stop()

    def start_task(self, coroutine: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        """An exception stops the worker gracefully, where a plain `TaskGroup` would cancel the sends in flight."""

        async def supervise() -> None:
            try:
                await coroutine
            except Exception as error:
                self.fail(error)

        task = self.task_group.create_task(supervise())
        task.add_done_callback(lambda _: coroutine.close())  # it never started if the task was cancelled at once
        return task

    async def read[T](self, operation: Callable[[Transaction], T]) -> T:
        return await self.run_with_retry(partial(_run_transaction, self.app.database.read, operation))

    async def write[T](self, operation: Callable[[Transaction], T], *, retries_locks: bool = True) -> T:
        """`operation` may run again after it has committed, if the acknowledgement of the commit is lost."""
        begin = partial(self.app.database.write, lock_timeout=True)
        return await self.run_with_retry(partial(_run_transaction, begin, operation), retries_locks=retries_locks)

    async def run_with_retry[T](
        self, operation: Callable[[], T], pool: ThreadPool | None = None, *, retries_locks: bool = True
    ) -> T:
        """Run `operation` in a thread, retrying `LedgerUnavailable` with exponential backoff.

        Re-raise after `OUTAGE_TIMEOUT_SECONDS`, unless `long_running` is set, and at once if the database has never
        responded. `LockTimeout` is retried without limit if `retries_locks` is set.
        """
        deadline, backoff_seconds = time.monotonic() + OUTAGE_TIMEOUT_SECONDS, 0.05
        while True:
            try:
                result = await (pool or self._thread_pool).run(operation)
            except LedgerUnavailable as error:
                is_lock_timeout = isinstance(error, LockTimeout)
                if not (retries_locks if is_lock_timeout else self._has_connected):
                    raise
                if is_lock_timeout or (self.long_running and not self.is_stopping):
                    deadline = time.monotonic() + OUTAGE_TIMEOUT_SECONDS / 3
                elif time.monotonic() > deadline:
                    raise
                self.last_outage_at = time.monotonic()
                level = logging.DEBUG if is_lock_timeout else logging.WARNING
                log.log(level, "the ledger is unavailable; retrying: %s", error)
                await asyncio.sleep(backoff_seconds)
                backoff_seconds = min(backoff_seconds * 2, _MAX_BACKOFF_SECONDS)
            else:
                self._has_connected = True
                return result


def _run_transaction[T](
    begin: Callable[[], AbstractContextManager[Transaction]], operation: Callable[[Transaction], T]
) -> T:
    with begin() as tx:
        return operation(tx)
