"""Run one notice's `check` in a worker, and record a `Stop` and the check's health in the ledger."""

import asyncio
import logging
import math
from functools import partial

from duebook.db import Transaction
from duebook.db.deliveries import Cause
from duebook.db.queue import Job
from duebook.db.send_checks import (
    FAILURE_PREFIX,
    CheckHealth,
    find_check_health,
    record_check_failure,
    record_check_success,
)
from duebook.db.transitions import Finalize, JobTransition, Release
from duebook.delivery.bulkhead import BulkheadFull
from duebook.delivery.checker import Checker, format_check_failure
from duebook.delivery.transitions import defer_failed_check, handle_transient_error
from duebook.delivery.worker_context import WorkerContext
from duebook.scheduling.stop import stop_schedule
from duebook.util.text import sanitize_text

log = logging.getLogger("duebook")

_HEALTH_CACHE_SECONDS = 5


class CheckRunner:
    def __init__(self, context: WorkerContext, checker: Checker) -> None:
        self._context, self._checker, self._config = context, checker, checker.config
        self._now = context.app.clock.now
        self.bulkhead = checker.bulkhead
        self._health_lock = asyncio.Lock()
        self._outage: CheckHealth | None = None
        self._outage_read_at = self._success_recorded_at = -math.inf

    async def run_check(self, job: Job) -> Job | JobTransition:
        """Return `job` with the check's values if it may be sent, or else its transition."""
        started_at = self._now()
        try:
            result = await self._checker.call_check(job, started_at)
        except BulkheadFull:
            return Release(job)
        except Exception as error:
            log.debug("the check of %s failed", job.key, exc_info=True)
            return await self._handle_failure(job, format_check_failure(error), started_at)
        if started_at - self._success_recorded_at > _HEALTH_CACHE_SECONDS:
            await self._record_success()
        if isinstance(result, Finalize) and result.cause is Cause.CHECK_STOPPED:
            # Not in the group commit, where an application's lock on this schedule would delay the whole channel.
            await self._context.write(partial(stop_schedule, self._context.app, job, result.reason or ""))
        return result

    def report_outage(self) -> None:
        """Make a tick exit with an error if it ends while the check fails for everyone."""
        if self._outage:
            message = f"the check of {self._config.name} fails for every delivery; see `duebook alerts`"
            self._context.statistics.report_error(message)

    async def _record_success(self) -> None:
        self._success_recorded_at = self._now()
        async with self._health_lock:
            await self._context.write(lambda tx: record_check_success(tx, self._config.name))
            self._outage = None

    async def _handle_failure(self, job: Job, reason: str, started_at: float) -> JobTransition:
        """A job's first failure uses no attempt, because later checks may show that it was the start of an outage."""
        is_first_failure = not (job.reason or "").startswith(FAILURE_PREFIX)

        def update_health(tx: Transaction) -> CheckHealth | None:
            if is_first_failure:
                record_check_failure(tx, job.notice, started_at=started_at)
            return find_check_health(tx, job.notice)

        self._success_recorded_at = -math.inf  # so that the next success ends the run of failures
        async with self._health_lock:
            if not self._outage or self._now() - self._outage_read_at > _HEALTH_CACHE_SECONDS:
                health = await self._context.write(update_health)
                outage = health if health and health.is_outage else None
                if outage and not self._outage:
                    log.warning("%s: %s", job.notice, sanitize_text(reason))
                self._outage, self._outage_read_at = outage, self._now()
        if self._outage or is_first_failure:
            failing_since = (self._outage and self._outage.failing_since) or started_at
            return defer_failed_check(job, reason, failing_since, self._now(), is_first_failure=is_first_failure)
        return handle_transient_error(job, self._config, reason, self._now())
