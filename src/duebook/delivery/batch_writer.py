"""Group commit for one channel: whatever accumulates during one commit goes into the next."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from duebook.db.queue import Job, Lease, LeaseLost
from duebook.db.runs import ModelCall, NoticeStats
from duebook.db.transitions import JobTransition, Release
from duebook.delivery.worker_context import WorkerContext
from duebook.delivery.write_batch import WriteBatch, WriteResult, write_available_jobs, write_batch
from duebook.errors import LockTimeout
from duebook.util.tasks import wait_for_event

_STATS_INTERVAL_SECONDS = 10
_LOCK_RETRY_SECONDS = 0.5


class BatchWriter:
    """Owns a dispatcher's leases: it renews each until the job's transition is committed."""

    def __init__(self, context: WorkerContext, channel: str, max_marked: int) -> None:
        """At most `max_marked` jobs are `sending` at a time, which bounds what a crash can leave in doubt."""
        self._context, self._channel, self._max_marked = context, channel, max_marked
        self.leases: set[Lease] = set()
        self.stats: defaultdict[str, NoticeStats] = defaultdict(NoticeStats)
        self.committed_count = self.released_count = 0
        self._finished_count = 0
        self._marked: set[Lease] = set()
        self._mark_requests: deque[tuple[Job, asyncio.Future[bool]]] = deque()
        self._next_batch = WriteBatch(channel)
        self._locked_transitions: list[JobTransition] = []
        self._last_accepted_at: float | None = None
        self._work_event, self._commit_event = asyncio.Event(), asyncio.Event()
        self._is_closing = self._is_closed = False
        self._renewed_at = self._stats_written_at = time.monotonic()

    @property
    def active_count(self) -> int:
        """The number of leases, not counting those that only wait for another transaction's lock."""
        return len(self.leases) - len(self._locked_transitions)

    def add_leases(self, jobs: Iterable[Job]) -> None:
        if not self.leases:
            self._renewed_at = time.monotonic()
        self.leases.update(job.lease for job in jobs)
        self._work_event.set()

    def mark_sending(self, job: Job) -> asyncio.Future[bool]:
        """Resolves to True once the mark is durable, or to False if the lease was lost."""
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._mark_requests.append((job, future))
        if len(self._marked) < self._max_marked:
            self._work_event.set()
        return future

    def clear_mark(self, job: Job) -> None:
        """Undo the mark of a job that was not accepted, and whose transition is not yet known."""
        self._free_mark(job.lease)
        self._next_batch.to_unmark.append(job.lease)

    def finish(self, transition: JobTransition) -> None:
        """The transition is committed no later than the mark that replaces this job's."""
        self._free_mark(transition.job.lease)
        self._next_batch.transitions.append(transition)
        self._finished_count += 1

    def record_acceptance(self, accepted_at: float) -> None:
        self._last_accepted_at = accepted_at

    def record_model_call(self, call: ModelCall) -> None:
        self._next_batch.model_calls.append(call)

    async def wait_for_commit(self, timeout: float) -> None:
        self._commit_event.clear()
        await wait_for_event(self._commit_event, timeout)

    async def flush(self) -> None:
        """Wait until every transition so far is committed, or is waiting for another transaction's lock."""
        finished_count = self._finished_count
        while self.committed_count < finished_count and not self._is_closed:
            await self.wait_for_commit(1)

    def close(self) -> None:
        """Make `run` return after it has committed the remaining transitions."""
        self._is_closing = True
        self._work_event.set()

    async def run(self) -> None:
        try:
            while not self._is_closing or self._next_batch.transitions or self._locked_transitions or self.stats:
                if not self._work_event.is_set():
                    await wait_for_event(self._work_event, self._get_idle_timeout())
                await asyncio.sleep(0)  # let the tasks that are ready join this batch
                self._work_event.clear()
                await self._commit_next_batch()
        finally:
            self._is_closed = True
            self.leases.clear()
            self._commit_event.set()

    def _free_mark(self, lease: Lease) -> None:
        if lease in self._marked:
            self._marked.remove(lease)
            self._next_batch.replaced_marks.add(lease)
        self._work_event.set()

    def _get_idle_timeout(self) -> float | None:
        if self._locked_transitions:
            return _LOCK_RETRY_SECONDS
        return min(self._context.app.lease_seconds / 6, _STATS_INTERVAL_SECONDS) if self.leases or self.stats else None

    async def _commit_next_batch(self) -> None:
        mark_requests, new_count = self._take_mark_requests(), len(self._next_batch.transitions)
        batch = self._take_batch([job for job, _ in mark_requests])
        if not any((batch.transitions, batch.to_mark, batch.to_unmark, batch.to_renew, batch.stats, batch.model_calls)):
            return
        result = await self._write(batch)
        for job, future in mark_requests:
            if not future.cancelled():
                future.set_result(job.lease not in result.refused_marks)
        self._context.statistics.record_transitions(result.transitions)
        self._locked_transitions = [each for each in batch.transitions if each.job.lease in result.locked_leases]
        ended_leases = {each.job.lease for each in batch.transitions}.difference(result.locked_leases)
        self.leases -= ended_leases
        self._marked -= ended_leases.union(result.refused_marks)
        self._marked |= batch.replaced_marks.intersection(result.locked_leases)
        self.committed_count += new_count
        self.released_count += sum(isinstance(transition, Release) for transition in result.transitions)
        self._commit_event.set()
        if self._mark_requests and len(self._marked) < self._max_marked:
            self._work_event.set()
        if batch.transitions and not self.leases:
            self._context.wake_event.set()

    def _take_mark_requests(self) -> list[tuple[Job, asyncio.Future[bool]]]:
        requests = []
        while self._mark_requests and len(self._marked) < self._max_marked:
            job, future = request = self._mark_requests.popleft()
            if not future.cancelled():
                self._marked.add(job.lease)
                requests.append(request)
        return requests

    def _take_batch(self, to_mark: list[Job]) -> WriteBatch:
        now, batch = time.monotonic(), self._next_batch
        self._next_batch = WriteBatch(self._channel)
        batch.to_mark = to_mark
        batch.transitions += self._locked_transitions
        if now - self._renewed_at > self._context.app.lease_seconds / 3:
            self._renewed_at, batch.to_renew = now, list(self.leases)
        is_last_batch = self._is_closing or len(batch.transitions) == len(self.leases)
        if is_last_batch or now - self._stats_written_at > _STATS_INTERVAL_SECONDS:
            self._stats_written_at, batch.stats, self.stats = now, self.stats, defaultdict(NoticeStats)
            batch.last_accepted_at, self._last_accepted_at = self._last_accepted_at, None
        return batch

    async def _write(self, batch: WriteBatch) -> WriteResult:
        """A lost lease or a locked row is rare, so the first try does not check for them."""
        if not self._locked_transitions:
            with suppress(LeaseLost, LockTimeout):
                return await self._context.write(partial(write_batch, self._context.app, batch), retries_locks=False)
        return await self._context.write(partial(write_available_jobs, self._context.app, batch))
