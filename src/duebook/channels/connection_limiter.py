"""Limit concurrent sends to the number of connections that a server allows."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from duebook.channels.answers import CANCELLED_BEFORE_SEND
from duebook.models import Answer

_MIN_INCREASE_INTERVAL_SECONDS = 0.1
_MAX_INCREASE_INTERVAL_SECONDS = 30.0


class ConnectionFailure(NamedTuple):
    """The server refused a connection or was unreachable. It did not accept the message."""

    answer: Answer


class ConnectionLimiter:
    """A connection failure lowers the limit to the number of other active sends. It then rises by one per interval."""

    def __init__(self) -> None:
        self._limit = math.inf
        self._failed_limit = math.inf  # the limit that the last failure set
        self._increase_at = math.inf
        self._increase_interval = _MIN_INCREASE_INTERVAL_SECONDS
        self._active_count = self._completed_count = 0
        self._waiters: deque[asyncio.Future[Answer | None]] = deque()

    async def run_send(self, send: Callable[[], Awaitable[Answer | ConnectionFailure]]) -> Answer:
        """Call `send` within the limit. Repeat it after a `ConnectionFailure` while other connections work."""
        while (answer := await self._acquire_slot()) is None:
            completed_before = self._completed_count
            try:
                result = await send()
                if not isinstance(result, ConnectionFailure):
                    self._completed_count += 1
                    return result
                if self._active_count == 1 and self._completed_count == completed_before:
                    self._fail_waiters(result.answer)
                    return result.answer
                self._lower_limit(max(self._active_count - 1, 1))
            finally:
                self._release_slot()
        return answer

    async def _acquire_slot(self) -> Answer | None:
        """Return None once the caller has a slot, or the answer for a send that gets none."""
        waiter: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._grant_slots()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and waiter.result() is None:
                self._release_slot()
            return CANCELLED_BEFORE_SEND

    def _release_slot(self) -> None:
        self._active_count -= 1
        self._grant_slots()

    def _grant_slots(self) -> None:
        while self._waiters and (self._active_count < self._limit or self._try_increase_limit()):
            if not (waiter := self._waiters.popleft()).cancelled():
                self._active_count += 1
                waiter.set_result(None)

    def _try_increase_limit(self) -> bool:
        if (now := time.monotonic()) < self._increase_at:
            return False
        self._limit += 1
        self._increase_at = now + self._increase_interval
        return True

    def _lower_limit(self, limit: int) -> None:
        # A drop is retested soon, because the server may still be counting a connection that has just been closed.
        interval = _MIN_INCREASE_INTERVAL_SECONDS if limit < self._failed_limit else 2 * self._increase_interval
        self._increase_interval = min(interval, _MAX_INCREASE_INTERVAL_SECONDS)
        self._increase_at = time.monotonic() + self._increase_interval
        self._limit = self._failed_limit = limit

    def _fail_waiters(self, answer: Answer) -> None:
        """No connection works, so give every waiting send `answer` instead of one connect timeout each."""
        self._limit = self._failed_limit = math.inf
        while self._waiters:
            if not (waiter := self._waiters.popleft()).cancelled():
                waiter.set_result(answer)
