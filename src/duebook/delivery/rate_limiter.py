"""A channel's rate limit. Workers reserve evenly spaced send times, called slots, from one shared row."""

import asyncio
import math
import time
from collections import deque

from duebook.db import Transaction
from duebook.db.channels import ChannelRow, get_channel, set_next_slot
from duebook.delivery.worker_context import WorkerContext
from duebook.util.tasks import wait_for_event

HORIZON_SECONDS = 0.25
"""How far ahead a worker may reserve a slot."""

_HEADROOM = 0.02
"""Slots are this much further apart than the rate requires, which absorbs jitter."""
_MIN_TOLERANCE_SECONDS = 0.015
_MAX_RESERVATIONS = 3


class RateLimiter:
    def __init__(self, context: WorkerContext, channel: str, rate: float) -> None:
        self._context, self._channel, self.rate = context, channel, rate
        self._now = context.app.clock.now
        self._tolerance_seconds = max(_MIN_TOLERANCE_SECONDS, _HEADROOM / rate)
        self._slots: deque[float] = deque()
        self._lock = asyncio.Lock()
        self._waiter_count = 0
        self._commit_seconds = 0.0

    async def reserve_slot(self, deadline: float) -> float | None:
        """Return a slot within the horizon, or None if there is none before `deadline` or the worker is stopping."""
        self._waiter_count += 1
        try:
            async with self._lock:
                while not self._slots:
                    if self._context.is_stopping or self._now() >= deadline:
                        return None
                    next_slot = await self._refill_slots()
                    if not self._slots:
                        if next_slot >= deadline:
                            return None
                        await wait_for_event(self._context.stop_event, next_slot - HORIZON_SECONDS / 2 - self._now())
                return self._slots.popleft()
        finally:
            self._waiter_count -= 1

    async def wait_for_slot(self, slot: float, deadline: float) -> bool:
        """Sleep until `slot`. A missed slot is replaced, so that a stall is not followed by a burst."""
        for _ in range(_MAX_RESERVATIONS):
            if (delay := slot - self._now()) > 0:
                await asyncio.sleep(delay)
            if self._now() < slot + self._tolerance_seconds:
                break
            while self._slots and self._slots[0] < self._now():
                self._slots.popleft()
            if (new_slot := await self.reserve_slot(deadline)) is None:
                return False
            slot = new_slot
        return True

    async def _refill_slots(self) -> float:
        started_at = time.monotonic()
        slots, next_slot = await self._context.write(self._reserve_slots)
        self._commit_seconds = time.monotonic() - started_at
        self._slots += slots
        return next_slot

    def _reserve_slots(self, tx: Transaction) -> tuple[list[float], float]:
        """Return a slot for each waiter, as far as the horizon allows, and the slot after them."""
        row = get_channel(tx, self._channel, lock=True)
        # A slot is usable only after this commit and the one that marks its job as sending.
        earliest = self._now() + min(2 * self._commit_seconds, HORIZON_SECONDS / 2)
        first, interval = get_next_slot(row, self.rate, earliest), (1 + _HEADROOM) / self.rate
        count = max(0, min(self._waiter_count, math.floor((earliest + HORIZON_SECONDS - first) / interval) + 1))
        if count:
            set_next_slot(tx, self._channel, first + count * interval)
        return [first + index * interval for index in range(count)], first + count * interval


def get_next_slot(row: ChannelRow, rate: float, now: float) -> float:
    """Ignore a stored slot further ahead than `rate` allows: a lower rate left it, or the clock was set back."""
    return max(now, row.next_slot) if row.next_slot < now + (1 + _HEADROOM) / rate + 10 else now
