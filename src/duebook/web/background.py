"""Tasks that outlive a request: the long-running worker, and ticks and scans started over HTTP."""

import asyncio
import logging
import time

from duebook.app import Duebook
from duebook.results import Summary

logger = logging.getLogger("duebook")


class BackgroundWorker:
    """Scans for the lifetime of the service, and also sends if `send` is true."""

    def __init__(self, book: Duebook, *, send: bool) -> None:
        self._book, self.send = book, send
        self.task: asyncio.Task[Summary] | None = None

    async def start(self) -> None:
        """Wait until the worker has started, or raise its start-up error."""
        started = asyncio.Event()
        self.task = task = asyncio.create_task(self._book.arun(send=self.send, started=started))
        task.add_done_callback(lambda _: started.set())
        await started.wait()
        if task.done():
            task.result()
        task.add_done_callback(_log_failure)

    async def stop(self) -> None:
        self._book.stop()
        if self.task:
            await asyncio.wait([self.task])


def _log_failure(task: asyncio.Task[Summary]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("the worker has stopped: %s", type(error).__name__)


class TickCoordinator:
    """Runs at most one tick and one scan at a time. Both are shielded, so a client disconnect cancels neither."""

    def __init__(self, book: Duebook) -> None:
        self._book = book
        self._tick_task: asyncio.Task[Summary] | None = None
        self._scan_task: asyncio.Task[Summary] | None = None
        self._tick_requested = False

    @property
    def is_ticking(self) -> bool:
        return self._tick_task is not None and not self._tick_task.done()

    async def run_tick(self, budget_seconds: float, trigger: str) -> Summary:
        self._tick_task = asyncio.create_task(self._tick_while_requested(time.monotonic() + budget_seconds, trigger))
        return await asyncio.shield(self._tick_task)

    async def run_scan(self, trigger: str) -> Summary:
        if not self._scan_task or self._scan_task.done():
            self._scan_task = asyncio.create_task(self._book.ascan(woken_by=trigger))
        return await asyncio.shield(self._scan_task)

    async def coalesce_tick(self, budget_seconds: float, trigger: str) -> Summary:
        """Scan, and make the running tick repeat, so that it sends the new deliveries."""
        self._tick_requested = True
        try:
            return await asyncio.wait_for(self.run_scan(trigger), budget_seconds)
        except TimeoutError:
            return Summary(unfinished=True)

    async def _tick_while_requested(self, deadline: float, trigger: str) -> Summary:
        total = Summary()
        self._tick_requested = True
        while self._tick_requested and not total.unfinished and (remaining_seconds := deadline - time.monotonic()) > 0:
            self._tick_requested = False
            summary = await self._book.atick(remaining_seconds, woken_by=trigger)
            for name, count in summary.counts().items():
                total.count(name, count)
            total.unfinished, total.trouble = summary.unfinished, summary.trouble
        return total
