"""Runs the ASGI application on uvicorn."""

import asyncio
import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

import uvicorn

from duebook.app import Duebook
from duebook.errors import InvalidInput
from duebook.util import async_bridge
from duebook.web.app import App, create_app

logger = logging.getLogger("duebook")

_SHUTDOWN_TIMEOUT_SECONDS = 60
_HANDLER_THREAD_COUNT = 40  # with asyncio's smaller default, writes blocked by a long import would starve reads


def serve(
    book: Duebook,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    token: str | None = None,
    tick_secret: str | None = None,
    work: bool = True,
) -> None:
    """Serve until SIGTERM, SIGINT or `book.stop()`, then shut down gracefully. If the worker fails, raise its error."""
    app = create_app(book, token=token, tick_secret=tick_secret, work=work)
    with _create_listener(host, port) as listener:
        async_bridge.run_sync(_Server(app).serve_with_worker(listener))


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        remedy = f"cannot be bound ({getattr(error, 'strerror', error)}); change --host or --port"
        raise InvalidInput("address", f"{host}:{port}", remedy) from None


class _Server(uvicorn.Server):
    def __init__(self, app: App) -> None:
        # No access log, because paths contain recipient addresses and unsubscribe tokens.
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, access_log=False, server_header=False,
            timeout_keep_alive=75, timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )  # fmt: skip
        super().__init__(config)
        self._app = app

    async def serve_with_worker(self, listener: socket.socket) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_HANDLER_THREAD_COUNT))
        worker = self._app.service.worker
        with self.capture_signals():
            async with self._app.lifespan():
                assert worker.task
                worker.task.add_done_callback(lambda _: self._request_shutdown())
                host, port = listener.getsockname()[:2]
                mode = "" if worker.send else ", sending only on request"
                logger.info("serving on http://%s:%d%s", f"[{host}]" if ":" in host else host, port, mode)
                await self.serve([listener])
        worker.task.result()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike the base method, do not re-raise the signal after shutdown, so that the exit status is 0."""
        self._request_shutdown()

    def _request_shutdown(self) -> None:
        self.should_exit = True
        self._app.service.book.stop()
