"""Process one claimed job from top to bottom: check, render, mark as sending, send, and finish."""

import asyncio
from collections.abc import Mapping
from functools import partial
from time import perf_counter

from msgspec.structs import replace

from duebook import templates
from duebook.channels.base import Connection, send_once
from duebook.db.queue import Job, charge_attempt
from duebook.db.transitions import JobTransition, Release
from duebook.delivery.batch_writer import BatchWriter
from duebook.delivery.check_runner import CheckRunner
from duebook.delivery.checks import is_poison_suspect
from duebook.delivery.circuit_breaker import CircuitBreaker
from duebook.delivery.claim import get_validity_seconds, revalidate_claim
from duebook.delivery.failure_scope import Attempt
from duebook.delivery.rate_limiter import RateLimiter
from duebook.delivery.renderer import PreparedMessage, Renderer
from duebook.delivery.worker_context import WorkerContext
from duebook.models import Accepted, Deferred, Down, InDoubt, Rejected, Throttled

_SEND_TIMEOUT_SECONDS = 600
"""What SMTP allows a server after the end of the message."""


class Executor:
    def __init__(
        self,
        context: WorkerContext,
        connection: Connection,
        concurrency: int,
        check_runners: Mapping[str, CheckRunner],
        renderer: Renderer,
        writer: BatchWriter,
        breaker: CircuitBreaker,
        limiter: RateLimiter | None,
    ) -> None:
        self._context, self._connection, self._renderer = context, connection, renderer
        self._writer, self._breaker, self._limiter = writer, breaker, limiter
        self._check_runners = check_runners
        self._notices, self._now = context.app.notices, context.app.clock.now
        self._send_slots = asyncio.Semaphore(concurrency)
        self._poison_lock = asyncio.Lock()

    async def execute(self, job: Job, valid_until: float) -> None:
        """Pass exactly one transition of `job` to the writer, even if this task is cancelled."""
        deadline = min(valid_until, job.expires_at or valid_until)
        if is_poison_suspect(job):
            await self._execute_in_isolation(job, deadline)
        else:
            await self._execute(job, deadline)

    async def _execute(self, job: Job, deadline: float) -> None:
        result: JobTransition | Attempt | None = None
        try:
            prepared = self._breaker.check_domain(job, self._now()) or await self._prepare_message(job, deadline)
            if not isinstance(prepared, PreparedMessage):
                result = prepared
                return
            job = prepared.job
            if job.notice in self._check_runners:
                deadline = await self._renew_deadline(job, deadline)
            if (slot := await self._limiter.reserve_slot(deadline) if self._limiter else 0) is None:
                return
            marked_job = replace(job, address=prepared.outgoing.to, content_hash=prepared.content_hash)
            if not (self._can_proceed(deadline) and await self._writer.mark_sending(marked_job)):
                return
            async with self._send_slots:
                if self._limiter and not await self._limiter.wait_for_slot(slot, deadline):
                    return
                if self._can_proceed(deadline):
                    result = await self._send(marked_job, prepared)
        finally:
            if isinstance(result, Attempt):
                await self._breaker.record_attempt(result)
            else:
                self._writer.finish(result or Release(job))

    async def _execute_in_isolation(self, job: Job, deadline: float) -> None:
        """Process suspects serially and charge each attempt in advance, so that only a poison message runs out."""
        is_started = False
        try:
            async with self._poison_lock:
                await self._writer.flush()
                if self._can_proceed(deadline):
                    await self._context.write(lambda tx: charge_attempt(tx, job))
                is_started = True
                await self._execute(job, deadline)
        finally:
            if not is_started:
                self._writer.finish(Release(job))

    def _can_proceed(self, deadline: float) -> bool:
        return self._breaker.allows_send and self._now() < deadline and not self._context.is_stopping

    async def _prepare_message(self, job: Job, deadline: float) -> PreparedMessage | JobTransition:
        if not self._can_proceed(deadline):
            return Release(job)
        # Without a stored message, as after a restore, even a replay needs the check's values.
        is_identical_replay = job.in_doubt_count and job.message is not None
        if (check_runner := self._check_runners.get(job.notice)) and not is_identical_replay:
            checked = await check_runner.run_check(job)
            if not isinstance(checked, Job):
                return checked
            job = checked
        started_at = perf_counter()
        result = await self._renderer.render(job, self._notices[job.notice], self._now())
        stats = self._writer.stats[job.notice]
        stats.renders += 1
        stats.render_seconds += perf_counter() - started_at
        return result

    async def _renew_deadline(self, job: Job, deadline: float) -> float:
        """Revalidate a claim that is about to be stale. A release would repeat a slow `check`, and never send."""
        app = self._context.app
        if deadline - self._now() > get_validity_seconds(app) / 2:
            return deadline
        return await self._context.write(partial(revalidate_claim, app, job)) or 0

    async def _send(self, job: Job, prepared: PreparedMessage) -> Attempt:
        sent_at, started_at = self._now(), perf_counter()
        task = asyncio.current_task()
        assert task
        timer = task.get_loop().call_later(_SEND_TIMEOUT_SECONDS, task.cancel)
        try:
            answer = await send_once(self._connection, prepared.outgoing)
        except asyncio.CancelledError:  # by the timer or by a shutdown; the task ends after recording the result
            answer = InDoubt("the provider did not answer in time")
        timer.cancel()
        seconds = perf_counter() - started_at

        if job.message is not None:
            job = replace(job, is_message_stored=True)
        elif not isinstance(answer, Accepted | Rejected) and (job.attempts or not isinstance(answer, Down | Throttled)):
            job = replace(job, message=templates.encode_outgoing(prepared.outgoing))  # a retry sends the same content
        stats = self._writer.stats[job.notice]
        stats.sends += 1
        stats.send_seconds += seconds
        stats.retries += isinstance(answer, Deferred | Throttled)
        return Attempt(job, answer, sent_at, max(self._now(), sent_at))
