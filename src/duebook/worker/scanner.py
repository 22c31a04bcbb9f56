"""Sync sources and scan for due occurrences, on behalf of a worker."""

import asyncio
from collections.abc import Iterable
from functools import partial

from duebook.delivery.worker_context import WorkerContext
from duebook.notice_config import NoticeConfig
from duebook.scheduling.scan import Scan
from duebook.util.threads import ThreadPool
lazy from duebook.scheduling.source_sync import sync_if_changed


class Scanner:
    """Each notice has its own task, so a source that blocks delays only its notice."""

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._app = context, context.app
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._synced_notices: set[str] = set()
        self._scan_lock = asyncio.Lock()
        """Scans run one at a time, in the order started, which is by priority."""

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def start(self, notices: Iterable[str] | None = None) -> None:
        """Start a scan of each of `notices` that has none running. If None, sync and scan every notice."""
        for name in self._app.notices if notices is None else notices:
            if name not in self._tasks and not self._context.is_stopping:
                config = self._app.notices[name]
                syncs = notices is None and config.notice.source is not None
                if syncs and name not in self._synced_notices:
                    self._context.unsynced_notices.add(name)
                self._tasks[name] = self._context.start_task(self._sync_and_scan(config, syncs))

    async def wait(self, timeout: float | None = None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=timeout)

    async def scan(self, notices: Iterable[str] | None = None) -> None:
        self.start(notices)
        await self.wait()

    async def _sync_and_scan(self, config: NoticeConfig, syncs: bool) -> None:
        try:
            if syncs:
                await self._sync_source(config)
            async with self._scan_lock:
                await self._scan_notice(config)
        finally:
            del self._tasks[config.name]
            self._context.wake_event.set()

    async def _sync_source(self, config: NoticeConfig) -> None:
        context = self._context
        if error := await context.run_with_retry(
            partial(sync_if_changed, self._app, config), ThreadPool(1, idle_timeout=0)
        ):
            context.statistics.report_error(f"{config.name}: {error}")
        self._synced_notices.add(config.name)
        context.unsynced_notices.discard(config.name)

    async def _scan_notice(self, config: NoticeConfig) -> None:
        context, summary = self._context, self._context.statistics.summary
        scan, is_finished = Scan(self._app, config), False
        while not (is_finished or context.is_stopping):
            counts, is_finished = await context.write(scan.run_batch)
            summary.recorded += counts["queued"] + counts["expired"] + counts["shadow"]
            summary.expired += counts["expired"]
            summary.shadow += counts["shadow"]
            if counts["invalid"]:
                message = f"schedules of {config.name} cannot be evaluated, and are not scanned; see `duebook alerts`"
                context.statistics.report_error(message)
            if counts["queued"] or counts["due_at_once"]:
                context.wake_event.set()
