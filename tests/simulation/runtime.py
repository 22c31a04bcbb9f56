"""A deterministic runtime: virtual time, and simulated processes on one event loop. The seed determines all delays."""

import asyncio
import contextvars
import selectors
from contextlib import contextmanager
from unittest.mock import patch

from duebook.errors import LedgerUnavailable
from duebook.util.threads import ThreadPool

COMMIT_FAULTS = ("crash before commit", "crash after commit", "commit rejected", "commit unacknowledged")
_ROLLBACK_FAULTS = ("crash before commit", "commit rejected")
_MAX_LOOP_ITERATIONS = 5_000_000
current_process = contextvars.ContextVar("current_process")


class ProcessKilled(Exception):
    """Unwinds the transaction in which a simulated process crashed."""


class VirtualRuntime(selectors.SelectSelector):
    """An event loop selector that advances virtual time to the next timer instead of blocking."""

    def __init__(self, random, start_time):
        super().__init__()
        self.random, self.monotonic_time, self.wall_clock_offset = random, 0.0, start_time
        self.database_latency_seconds, self._iteration_count = 0.01, 0

    def now(self):
        return self.monotonic_time + self.wall_clock_offset

    def select(self, timeout=None):
        self._iteration_count += 1
        assert timeout is not None, "deadlock: no task is ready and no timer is scheduled"
        assert self._iteration_count < _MAX_LOOP_ITERATIONS, f"livelock: {_MAX_LOOP_ITERATIONS} event loop iterations"
        self.monotonic_time += timeout and timeout + 1e-6
        return []

    def run(self, coroutine):
        with (
            patch("time.monotonic", lambda: self.monotonic_time),
            patch("time.time", self.now),
            patch.object(ThreadPool, "run", lambda _, *call: asyncio.ensure_future(self._call_inline(*call))),
            asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(self)) as runner,
        ):
            runner.get_loop().set_task_factory(_create_process_task)
            return runner.run(coroutine)

    async def _call_inline(self, function, *args):
        """Replace `ThreadPool.run`. `function` runs atomically; other processes interleave before and after it."""
        process = current_process.get()
        await process.simulate_io(self.random.random() * self.database_latency_seconds)
        try:
            result = function(*args)
        except ProcessKilled:
            raise asyncio.CancelledError from None
        await process.simulate_io(self.random.random() * self.database_latency_seconds)
        return result


def _create_process_task(loop, coroutine, **options):
    """Register each task with the process of its context, so that `Process.kill` cancels it."""
    task = asyncio.Task(coroutine, loop=loop, **options)
    if process := (options.get("context") or contextvars.copy_context()).get(current_process):
        process.tasks[task] = None
        task.add_done_callback(process.tasks.pop)
    return task


class Process:
    """One `Duebook` and its tasks. At each commit, `choose_fault()` returns one of `COMMIT_FAULTS` or None."""

    def __init__(self, book, now, choose_fault):
        self.book, self.is_killed, self.saw_clock_rollback = book, False, False
        self.tasks = {}  # an ordered set, so that the cancellation order is deterministic
        self._runnable = asyncio.Event()
        self.resume()
        book.clock.move_to(now)
        engine = book.database.engine
        engine.open_session = self._inject_commit_faults(engine.open_session, choose_fault)

    def start(self, entry_point):
        context = contextvars.copy_context()
        context.run(current_process.set, self)
        self.main_task = asyncio.create_task(entry_point(self.book), context=context)

    async def simulate_io(self, seconds):
        """Sleep for `seconds`. Then block while the process is suspended, and raise if it was killed."""
        if seconds:
            await asyncio.sleep(seconds)
        await self._runnable.wait()
        if self.is_killed:
            raise asyncio.CancelledError

    def suspend(self):
        self._runnable.clear()

    def resume(self):
        self._runnable.set()

    def kill(self):
        """Cancel all tasks, and repeat until none remain, because cleanup code can await or start tasks."""
        self.is_killed = True
        for task in self.tasks:
            task.cancel()
        if self.tasks:
            asyncio.get_running_loop().call_later(0.01, self.kill)

    def _inject_commit_faults(self, open_session, choose_fault):
        @contextmanager
        def open_faulty_session(options):
            with open_session(options) as session:
                yield session
                if (fault := options.write and choose_fault()) in _ROLLBACK_FAULTS:
                    self._raise_fault(fault)
            if fault:
                self._raise_fault(fault)

        return open_faulty_session

    def _raise_fault(self, fault):
        if fault.startswith("crash"):
            self.kill()
            raise ProcessKilled
        raise LedgerUnavailable(fault)
