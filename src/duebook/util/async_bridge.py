"""Derive the async form of a sync method, and the reverse, so that each is written once."""

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple
lazy from concurrent.futures import ThreadPoolExecutor

from duebook.util.threads import ThreadPool, run_in_thread

loop_factory: ContextVar[Callable[[], asyncio.AbstractEventLoop] | None] = ContextVar("loop_factory", default=None)
"""Creates the event loops of `run_sync`. Only the command line sets it."""

_caller: ContextVar[_CallerProxy | None] = ContextVar("caller", default=None)


def make_async[**P, T](
    method: Callable[P, T], get_pool: Callable[[Any], ThreadPool]
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Return an async method that runs `method`, or a subclass's override of it, in the pool `get_pool(self)`."""

    @functools.wraps(method)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        call: Callable[[], T] = functools.partial(getattr(args[0], method.__name__), *args[1:], **kwargs)
        if kwargs.get("connection") is None:
            return await get_pool(args[0]).run(call)
        return await _CallerProxy().run(call)

    return wrapper


def make_sync[**P, T](method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Return a sync method that runs `method`, or a subclass's override of it, on a new event loop."""

    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        result: T = run_sync(getattr(args[0], method.__name__)(*args[1:], **kwargs))
        return result

    return wrapper


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on a new event loop, in another thread if this one has a running loop, as a notebook does."""
    run = functools.partial(asyncio.run, coroutine, loop_factory=loop_factory.get())
    if not _has_running_loop():
        return run()
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(copy_context().run, run).result()


def has_async_caller() -> bool:
    """Whether this thread runs a method for a task that passed `connection=`."""
    return _caller.get() is not None


def call_in_caller(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`, sync or async, in the task that awaits the current method. Without one, call it directly."""
    caller = _caller.get()
    return caller.submit(functools.partial(function, *args)) if caller else function(*args)


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class _Request(NamedTuple):
    function: Callable[[], Any]
    result: Future[Any]
    is_rollback: bool


class _CallerProxy:
    """Runs a sync method in a thread, and its statements in the calling task, which owns the connection.

    The thread is not pooled: a pool could fill with calls that wait for a row lock whose holder needs another thread.
    The application's own connection limit bounds the number of threads.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._requests: asyncio.Queue[_Request | None] = asyncio.Queue()
        self._cancellation: asyncio.CancelledError | None = None

    def submit(self, function: Callable[[], Any]) -> Any:
        request = _Request(function, Future(), is_rollback=sys.exception() is not None)
        self._loop.call_soon_threadsafe(self._requests.put_nowait, request)
        return request.result.result()

    async def run[T](self, method: Callable[[], T]) -> T:
        """A cancellation fails the next statement, and is re-raised after `method` has rolled back."""

        def call_method() -> T:
            _caller.set(self)
            return method()

        future = run_in_thread(call_method)
        future.add_done_callback(lambda _: self._requests.put_nowait(None))
        while not future.done():
            try:
                if request := await self._requests.get():
                    await self._handle_request(request)
            except asyncio.CancelledError as error:
                self._cancellation = error
        if self._cancellation:
            future.exception()  # mark it as retrieved, or asyncio logs it
            raise self._cancellation
        return future.result()

    async def _handle_request(self, request: _Request) -> None:
        try:
            if self._cancellation and not request.is_rollback:
                raise self._cancellation
            result = request.function()
            request.result.set_result(await result if inspect.isawaitable(result) else result)
        except BaseException as error:
            request.result.set_exception(error)
            if not isinstance(error, Exception):
                raise
