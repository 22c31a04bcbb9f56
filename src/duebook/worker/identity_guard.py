"""Verify that the ledger is not a restored backup or a copy, before and while a worker claims jobs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from duebook.admin.restore import find_copy_block, verify_ledger
from duebook.db import Transaction
from duebook.delivery.worker_context import WorkerContext
from duebook.util.tasks import wait_for_event

_BUSY_INTERVAL_SECONDS = 2
_IDLE_INTERVAL_SECONDS = 60
_CLAIM_DURATION_SECONDS = 6
"""By then, each job of a claim has been marked as `sending` or released."""


class _LeaseInvalid(Exception):
    """The ledger must be verified before the claim is retried."""


class IdentityGuard:
    """Each verification also renews the lease, so it reveals the restore of any earlier backup."""

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._app = context, context.app
        self._lock = asyncio.Lock()
        self._claim_event = asyncio.Event()
        self.has_claimed = False

    async def verify_ledger(self) -> None:
        if not (tracker := self._app.database.identity_tracker):
            return
        statistics = self._context.statistics
        block, restore, unknown_count = await self._context.run_with_retry(partial(verify_ledger, self._app, tracker))
        statistics.summary.unknown += unknown_count
        if restore:
            statistics.report_error(restore.format_problem())
        if block:
            statistics.report_error(f"sending is blocked until `duebook {block.command}`, because {block.reason}")

    async def verify_periodically(self) -> None:
        while True:
            await wait_for_event(self._claim_event, _IDLE_INTERVAL_SECONDS)
            self._claim_event.clear()
            await asyncio.sleep(_CLAIM_DURATION_SECONDS)
            if not self._context.is_stopping:
                await self.verify_ledger()

    async def write_claim[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` in a transaction in which this process holds a valid lease."""
        self.has_claimed = True
        self._claim_event.set()
        async with self._lock:  # so that all channels share one renewal
            if self._is_renewal_due():
                await self.verify_ledger()
        while True:
            with suppress(_LeaseInvalid):
                return await self._context.write(partial(self._run_with_lease, operation))
            await self.verify_ledger()

    def _is_renewal_due(self) -> bool:
        lease = tracker.lease if (tracker := self._app.database.identity_tracker) else None
        return not (lease and 0 <= self._app.clock.now() - lease.renewed_at < _BUSY_INTERVAL_SECONDS)

    def _run_with_lease[T](self, operation: Callable[[Transaction], T], tx: Transaction) -> T:
        """A blocked copy needs no lease, because it yields no jobs."""
        tracker = self._app.database.identity_tracker
        if tracker and not tracker.has_valid_lease(tx) and not find_copy_block(tx):
            raise _LeaseInvalid
        return operation(tx)
