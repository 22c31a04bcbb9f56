"""The pipeline of one channel in one worker: claim jobs, and run a bounded number of them concurrently."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial

from duebook import recurrence
from duebook.channels.base import Connection
from duebook.db.deliveries import DeliveryId
from duebook.db.queue import Job, Lease
from duebook.db.transitions import Release
from duebook.delivery.batch_writer import BatchWriter
from duebook.delivery.check_runner import CheckRunner
from duebook.delivery.checker import Checker
from duebook.delivery.circuit_breaker import CircuitBreaker
from duebook.delivery.claim import Claim, ClaimRequest, claim_jobs
from duebook.delivery.executor import Executor
from duebook.delivery.rate_limiter import HORIZON_SECONDS, RateLimiter
from duebook.delivery.renderer import Renderer
from duebook.delivery.throughput import ThroughputEstimator
from duebook.delivery.worker_context import WorkerContext
from duebook.keys import KeyedHasher
from duebook.send_check.base import CheckFunction
from duebook.util.tasks import cancel_tasks, wait_for_event

_MAX_CLAIM_SIZE = 5000
_MAX_MARKED_IF_IDEMPOTENT = 1000
_MAX_THROTTLE_WAIT_SECONDS = 300
_MAX_SUSPEND_SECONDS = 5
_POLL_SECONDS = 0.25

type RequestedIds = dict[str, dict[DeliveryId, None]]
"""An ordered set of deliveries for each notice."""


class ChannelDispatcher:
    def __init__(
        self,
        context: WorkerContext,
        name: str,
        connection: Connection,
        check_functions: Mapping[str, CheckFunction],
        hasher: KeyedHasher,
    ) -> None:
        app, channel = context.app, context.app.settings.channels[name]
        self._context, self._name = context, name
        configs = [config for config in app.notices.values() if config.notice.channel == name]
        self._notices = {config.name for config in configs}
        # One half of the marked jobs is sent while the next half is being marked. A crash leaves each marked job in
        # doubt, which costs nothing if its replay is deduplicated and needs no stored message.
        self._min_claim_size = max_marked = 2 * channel.concurrency
        if all(config.renders_replays for config in configs) and not channel.rate:
            max_marked = max(max_marked, _MAX_MARKED_IF_IDEMPOTENT)
        # Rendering overlaps with commits, and each notice's callbacks can stall without using another's share.
        self._max_tasks = 2 * max_marked + 2 * channel.concurrency * (len(configs) - 1)
        self._writer = BatchWriter(context, name, max_marked)
        self._breaker = CircuitBreaker(context, name, self._writer)
        self._limiter = RateLimiter(context, name, recurrence.parse_rate(channel.rate)) if channel.rate else None
        self._renderer = Renderer(app, hasher, self._writer.record_model_call)
        self._check_runners = {
            notice: CheckRunner(context, Checker(app.notices[notice], function, self._renderer))
            for notice, function in check_functions.items()
        }
        self._executor = Executor(
            context,
            connection,
            channel.concurrency,
            self._check_runners,
            self._renderer,
            self._writer,
            self._breaker,
            self._limiter,
        )
        self._throughput = ThroughputEstimator()
        self._queue: deque[tuple[Job, float]] = deque()
        self._job_tasks: set[asyncio.Task[None]] = set()
        self._claim_lock = asyncio.Lock()
        self._claim_task: asyncio.Task[None] | None = None
        self._writer_task = context.start_task(self._writer.run())
        self._suspended_until = 0.0
        self._was_woken = False
        self._last_claim_indexes: dict[str, int] = {}
        self.claimed_count = 0

    @property
    def is_idle(self) -> bool:
        return not (self._writer.leases or self._claim_task)

    def wake(self) -> None:
        """Start processing whatever is ready."""
        self._was_woken = True
        if not self._claim_task and time.monotonic() >= self._suspended_until:
            self._claim_task = self._context.start_task(self._claim_until_empty(None))
            self._claim_task.add_done_callback(self._handle_claim_task_done)

    async def deliver(self, ids_by_notice: Mapping[str, Sequence[DeliveryId]]) -> bool:
        """Process only these deliveries. Once their transitions are committed, return whether all were claimed."""
        while True:
            unclaimed = {notice: dict.fromkeys(ids) for notice, ids in ids_by_notice.items()}
            released_count = self._writer.released_count
            leases = await self._claim_until_empty(unclaimed)
            while not self._writer.leases.isdisjoint(leases):
                if not await self._resolve_failures_if_idle():
                    await self._writer.wait_for_commit(_POLL_SECONDS)
            if not leases or self._writer.released_count == released_count:
                return not any(unclaimed.values())

    async def close(self, timeout: float) -> None:
        """After the worker has stopped: release unstarted jobs, and give sends `timeout` seconds to finish."""
        deadline = time.monotonic() + timeout
        while not (self.is_idle or self._writer_task.done()) and time.monotonic() < deadline:
            self._release_unstarted_jobs()
            await self._writer.wait_for_commit(0.05)
        await cancel_tasks(self._job_tasks)
        self._release_unstarted_jobs()
        self._breaker.release_failures()
        for runner in self._check_runners.values():
            runner.report_outage()
        self._writer.close()
        await asyncio.wait([self._writer_task])

    async def _claim_until_empty(self, requested_ids: RequestedIds | None) -> list[Lease]:
        """Claim until nothing can be sent soon. Claimed `requested_ids` are removed, and their leases returned."""
        leases: list[Lease] = []
        while requested_ids is None or any(requested_ids.values()):
            if not (claim := await self._claim(requested_ids)):
                break
            if requested_ids:
                leases += (job.lease for job in claim.jobs)
                for job in (*claim.jobs, *(transition.job for transition in claim.rejected)):
                    del requested_ids[job.notice][job.delivery_id]
            has_more = claim.jobs or claim.rejected or await self._wait_for_channel(claim)
            if not (has_more or await self._resolve_failures_if_idle()):
                break
        return leases

    async def _claim(self, requested_ids: RequestedIds | None) -> Claim | None:
        async with self._claim_lock:
            # A request has few keys, so there is no need to start small and measure the throughput.
            limit = await self._wait_for_capacity(self._min_claim_size * (4 if requested_ids else 1))
            if self._context.is_stopping:
                return None
            if self._breaker.is_at_threshold:
                await self._breaker.resolve_failures(can_probe=requested_ids is None)
                await self._writer.flush()
            notices = self._notices - self._get_stalled_notices() - self._context.unsynced_notices
            ids = {notice: list(each) for notice, each in requested_ids.items()} if requested_ids else None
            rate = self._limiter.rate if self._limiter else None
            request = ClaimRequest(
                self._name, notices, limit, rate, ids, self._breaker.needs_control_probe, self._last_claim_indexes
            )
            was_idle = not self._job_tasks
            claim = await self._context.write_claim(partial(claim_jobs, self._context.app, request))
            self._context.statistics.record_transitions(claim.rejected)
            self.claimed_count += len(claim.jobs) + len(claim.rejected)
            self._last_claim_indexes |= dict.fromkeys({job.notice for job in claim.jobs}, self.claimed_count)
            self._breaker.load_state(claim.channel, was_idle=was_idle)
            self._writer.add_leases(claim.jobs)
            self._queue += ((job, claim.valid_until) for job in claim.jobs)
            self._start_jobs()
            return claim

    async def _wait_for_capacity(self, min_size: int) -> int:
        """Wait until the pipeline needs more jobs, and return how many to claim."""
        size = min(max(self._throughput.estimate_claim_size(self._writer.committed_count), min_size), _MAX_CLAIM_SIZE)
        if self._limiter:
            size = min(size, math.ceil(self._limiter.rate * HORIZON_SECONDS))
        while not self._context.is_stopping:
            # Unless the circuit is closed, the jobs in flight decide what happens next.
            in_flight_count = self._writer.active_count - len(self._breaker.provisional_failures)
            if self._breaker.is_closed:
                if in_flight_count <= size + self._min_claim_size * (1 + len(self._get_stalled_notices())):
                    break
            elif not (in_flight_count or self._job_tasks):
                break
            await self._writer.wait_for_commit(_POLL_SECONDS)
        return size

    async def _resolve_failures_if_idle(self) -> bool:
        """At the end of a drain, no acceptance will come to decide the provisional failures."""
        async with self._claim_lock:
            if self._job_tasks or self._context.is_stopping or not self._has_unresolved_failures():
                return False
            await self._breaker.resolve_failures(can_probe=False)
            await self._writer.flush()
            return True

    def _get_stalled_notices(self) -> set[str]:
        stalled = {notice for notice in self._notices if self._renderer.bulkheads[notice].is_stalled}
        return stalled | {notice for notice, runner in self._check_runners.items() if runner.bulkhead.is_stalled}

    def _has_unresolved_failures(self) -> bool:
        return bool(self._breaker.provisional_failures) or self._breaker.is_at_threshold

    async def _wait_for_channel(self, claim: Claim) -> bool:
        """Wait for the rate limit or a short throttle and return True. Do not wait for a channel that is down."""
        if claim.retry_at is None:
            return False
        context, row, now = self._context, claim.channel, self._context.app.clock.now()
        delay = claim.retry_at - now
        is_long_throttle = claim.retry_at - (row.failing_since or now) > _MAX_THROTTLE_WAIT_SECONDS
        if row.retry_at > now and (row.status == "down" or is_long_throttle):
            context.statistics.report_error(f"channel {self._name} is {row.status}: {row.reason}")
        elif time.monotonic() + delay > context.deadline:
            context.statistics.summary.unfinished = True
        else:
            await wait_for_event(context.stop_event, min(delay, 1))
            return True
        if context.long_running:
            self._suspended_until = time.monotonic() + min(delay, _MAX_SUSPEND_SECONDS)
        return False

    def _start_jobs(self) -> None:
        while self._queue and len(self._job_tasks) < self._max_tasks and not self._context.is_stopping:
            # Outside the worker's task group, which would wait without limit for a callback that ignores cancellation.
            task = asyncio.create_task(self._executor.execute(*self._queue.popleft()))
            self._job_tasks.add(task)
            task.add_done_callback(self._handle_job_done)

    def _release_unstarted_jobs(self) -> None:
        while self._queue:
            self._writer.finish(Release(self._queue.popleft()[0]))
        if not self._job_tasks:
            self._breaker.release_failures()

    def _handle_job_done(self, task: asyncio.Task[None]) -> None:
        self._job_tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._context.fail(error)
        self._start_jobs()
        self._resume_claiming_if_needed()

    def _resume_claiming_if_needed(self) -> None:
        """The queue may be empty, so that no poll would wake the dispatcher to resolve its failures."""
        if (
            not self._job_tasks
            and self._was_woken
            and self._has_unresolved_failures()
            and not self._context.is_stopping
        ):
            self._suspended_until = 0
            self.wake()

    def _handle_claim_task_done(self, task: asyncio.Task[None]) -> None:
        self._claim_task = None
        self._resume_claiming_if_needed()
        if self.is_idle and not self._context.long_running:
            self._context.wake_event.set()
