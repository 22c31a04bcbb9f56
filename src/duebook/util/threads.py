"""Run blocking functions from an event loop.

The threads are daemons, unlike those of `ThreadPoolExecutor`, so a call that hangs in application code or on a database
lock cannot prevent the process from exiting.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

type _Call = tuple[asyncio.Future[Any], Callable[[], Any]]


class ThreadPool:
    """At most `max_threads` threads, started on demand. Each exits after `idle_timeout` seconds without a call."""

    def __init__(self, max_threads: int, *, idle_timeout: float = 5) -> None:
        self._max_threads, self._idle_timeout = max_threads, idle_timeout
        self._reset()

    @property
    def is_full(self) -> bool:
        """Whether a new call would have to wait for a thread."""
        return self._call_count >= self._max_threads

    def run[T](self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Call `function(*args)` in a thread. Cancelling the future does not interrupt a call that has started."""
        if self._pid != os.getpid():  # a forked child inherits the counters but not the threads
            self._reset()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            self._calls.put((future, partial(contextvars.copy_context().run, function, *args)))
            self._call_count += 1
            if self._thread_count < min(self._call_count, self._max_threads):
                threading.Thread(target=self._serve_calls, name="duebook", daemon=True).start()
                self._thread_count += 1
        return future

    def make_async(self, function: Callable[[Any], Any]) -> Callable[[Any], Awaitable[Any]]:
        """Return `function` if it is async, or else an async function that calls it in this pool."""
        if inspect.iscoroutinefunction(function):
            return function

        async def call_in_pool(argument: Any) -> Any:
            result = await self.run(function, argument)
            return await result if inspect.isawaitable(result) else result

        return call_in_pool

    def _reset(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._calls: SimpleQueue[_Call] = SimpleQueue()
        self._call_count = self._thread_count = 0

    def _serve_calls(self) -> None:
        while True:
            try:
                self._execute_call(*self._calls.get(timeout=self._idle_timeout))
            except Empty:
                with self._lock:
                    if self._thread_count > self._call_count:
                        self._thread_count -= 1
                        return

    def _execute_call(self, future: asyncio.Future[Any], function: Callable[[], Any]) -> None:
        try:
            resolve = partial(future.set_result, None if future.cancelled() else function())
        except (StopIteration, SystemExit) as error:  # a future cannot hold these without stopping its event loop
            resolve = partial(future.set_exception, RuntimeError(repr(error)))
        except BaseException as error:
            resolve = partial(future.set_exception, error)
        with self._lock:
            self._call_count -= 1
        with suppress(RuntimeError):  # the event loop is closed
            future.get_loop().call_soon_threadsafe(lambda: future.cancelled() or resolve())


def run_in_thread[T](function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    """Call `function(*args)` in a new thread that exits afterwards. The caller must bound its own concurrency."""
    return ThreadPool(1, idle_timeout=0).run(function, *args)
