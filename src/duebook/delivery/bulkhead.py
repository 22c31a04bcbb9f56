"""Limit one notice's concurrent callbacks, so that a callback that hangs delays only that notice."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from duebook.util.tasks import is_current_task_cancelled
from duebook.util.threads import ThreadPool

_STALL_SECONDS = 1


class BulkheadFull(Exception):
    """The callback was not called, because all slots are stalled. The job should be released."""


class Bulkhead:
    def __init__(self, thread_pool: ThreadPool, slot_count: int) -> None:
        self._thread_pool = thread_pool
        self._slots = asyncio.Semaphore(slot_count)
        self._progressed_at = 0.0

    @property
    def is_stalled(self) -> bool:
        """Whether a new call would wait indefinitely. The dispatcher does not claim jobs of a stalled notice."""
        has_progress = time.monotonic() - self._progressed_at < _STALL_SECONDS
        return self._thread_pool.is_full or (self._slots.locked() and not has_progress)

    async def call(self, function: Callable[[Any], Any], argument: object, timeout: float, timeout_text: str) -> Any:
        """Call `function`, sync or async. Raises `BulkheadFull`, `TimeoutError` or whatever `function` raises."""
        await self._acquire_slot()
        self._progressed_at = time.monotonic()
        try:
            if self._thread_pool.is_full:  # of calls that timed out and still run
                raise BulkheadFull
            async with asyncio.timeout(timeout) as timer:
                return await self._thread_pool.make_async(function)(argument)
        except TimeoutError:
            if timer.expired():
                raise TimeoutError(f"it took longer than {timeout_text}") from None
            raise
        except asyncio.CancelledError:
            if is_current_task_cancelled():
                raise
            raise RuntimeError("a future that it awaited was cancelled") from None
        finally:
            self._progressed_at = time.monotonic()
            self._slots.release()

    async def _acquire_slot(self) -> None:
        if not self._slots.locked():
            await self._slots.acquire()
            return
        if self.is_stalled:
            raise BulkheadFull
        try:
            async with asyncio.timeout(_STALL_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise BulkheadFull from None
