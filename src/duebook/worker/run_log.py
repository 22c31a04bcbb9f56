"""Write a worker's run records: one for a tick, or one for each interval of a long-running worker."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

import msgspec

from duebook.db.runs import NewRun, insert_run
from duebook.delivery.worker_context import WorkerContext
from duebook.util.text import redact_addresses, sanitize_text

log = logging.getLogger("duebook")

_IDLE_INTERVAL_SECONDS = 900


class RunLog:
    def __init__(self, context: WorkerContext, command: str, triggered_by: str) -> None:
        self._context, self._command, self._triggered_by = context, command, triggered_by
        self._summary = context.statistics.summary
        self._written_counts: Counter[str] = Counter()
        self._covered_from: float | None = None
        self._started_at = 0.0

    def start(self, covered_from: float | None) -> None:
        self._covered_from, self._started_at = covered_from, self._context.app.clock.now()

    async def write_periodic(self) -> None:
        is_idle = not (self._summary.trouble or Counter(self._summary.counts()) - self._written_counts)
        if not is_idle or self._context.app.clock.now() - self._started_at >= _IDLE_INTERVAL_SECONDS:
            await self._write()
            self._summary.trouble.clear()

    async def write_final(self, timeout: float | None) -> None:
        if self._command != "deliver":  # it is called for each key, and would flood the log
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._write()

    async def _write(self) -> None:
        now, error = self._context.app.clock.now(), self._context.error
        total_counts = Counter(self._summary.counts())
        counts = total_counts - self._written_counts
        errors = [*self._summary.trouble, *([f"{type(error).__name__}: {error}"] if error else [])]
        run = NewRun(
            command=self._command,
            triggered_by=sanitize_text(self._triggered_by)[:100],
            covered_from=self._covered_from,
            started_at=self._started_at,
            seconds=now - self._started_at,
            counts=msgspec.json.encode(counts).decode(),
            error=sanitize_text("; ".join(map(redact_addresses, errors))) or None,
        )
        self._written_counts, self._covered_from, self._started_at = total_counts, self._started_at, now
        await self._context.write(lambda tx: insert_run(tx, run))
        if counts and self._context.long_running:
            log.info("%s", ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items()))
