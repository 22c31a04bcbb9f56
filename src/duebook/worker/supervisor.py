"""Start the workers of one `Duebook`, and stop them on request or on a signal."""

import asyncio
import logging
import math
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from duebook.context import AppContext
from duebook.results import Summary
lazy from duebook.delivery.worker_context import WorkerContext
lazy from duebook.worker import operations
lazy from duebook.worker.worker import Worker

type ProgressCallback = Callable[[Summary], None]

_PROGRESS_INTERVAL_SECONDS = 0.2


class Supervisor:
    def __init__(self, app: AppContext, *, allows_background_workers: bool = True) -> None:
        self._app, self._allows_background_workers = app, allows_background_workers
        self._stop_callbacks: set[Callable[[], object]] = set()
        self._was_signalled = False

    async def run(
        self,
        operation: Callable[[Worker], Awaitable[object]],
        command: str,
        triggered_by: str,
        *,
        budget_seconds: float = math.inf,
        progress: ProgressCallback | None = None,
    ) -> Summary:
        async def run_with_progress(worker: Worker) -> None:
            if progress:
                worker.context.start_task(_report_progress(worker.context.statistics.summary, progress))
            await operation(worker)

        context = WorkerContext(self._app, budget_seconds=budget_seconds)
        return await self._run_worker(Worker(context, command, triggered_by), run_with_progress)

    async def run_for_result[T](
        self, operation: Callable[[WorkerContext], Awaitable[T]], command: str, default: T
    ) -> T:
        """Return the result of `operation`, or `default` if the worker is stopped first."""
        results = [default]

        async def save_result(worker: Worker) -> None:
            results.append(await operation(worker.context))

        await self.run(save_result, command, "a person")
        return results[-1]

    async def run_forever(self, *, scans: bool, sends: bool, started: asyncio.Event | None = None) -> Summary:
        return await self._run_forever(WorkerContext(self._app, long_running=True), scans, sends, started)

    @asynccontextmanager
    async def run_in_background(self, *, scans: bool, sends: bool) -> AsyncIterator[None]:
        """Enter the block once the worker has started. A start-up error is raised, and a later one is logged."""
        if not self._allows_background_workers:
            yield
            return
        context, started = WorkerContext(self._app, long_running=True), asyncio.Event()

        def handle_exit(task: asyncio.Task[Summary]) -> None:
            if started.is_set() and not task.cancelled() and (error := task.exception()):
                logging.getLogger("duebook").critical("Duebook has stopped sending", exc_info=error)
            started.set()

        task = asyncio.create_task(self._run_forever(context, scans, sends, started))
        task.add_done_callback(handle_exit)
        try:
            await started.wait()
            if not (task.done() and task.exception()):
                yield
        finally:
            context.stop()
            await asyncio.shield(task)

    def stop(self) -> None:
        for callback in list(self._stop_callbacks):
            with suppress(RuntimeError):  # its event loop has just closed
                callback()

    @contextmanager
    def stop_on_signals(self) -> Iterator[None]:
        """In the block, SIGTERM and SIGINT stop every worker, including one that starts after the signal."""

        def handle_signal(*_: object) -> None:
            self._was_signalled = True
            self.stop()

        signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous_handlers = {number: signal.signal(number, handle_signal) for number in signals}
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
                self._was_signalled = False

    async def _run_forever(
        self, context: WorkerContext, scans: bool, sends: bool, started: asyncio.Event | None
    ) -> Summary:
        worker = Worker(context, "run" if scans else "work", "its own clock")
        return await self._run_worker(
            worker, partial(operations.run_forever, scans=scans, sends=sends, started=started)
        )

    async def _run_worker(self, worker: Worker, operation: Callable[[Worker], Awaitable[object]]) -> Summary:
        stop = partial(asyncio.get_running_loop().call_soon_threadsafe, worker.context.stop)
        self._stop_callbacks.add(stop)
        try:
            if self._was_signalled:
                worker.context.stop()
            return await worker.run(operation)
        finally:
            self._stop_callbacks.discard(stop)


async def _report_progress(summary: Summary, progress: ProgressCallback) -> None:
    while True:
        await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)
        progress(summary)
