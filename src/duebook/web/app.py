"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

from litestar import Litestar
from litestar.datastructures import State

from duebook import limits
from duebook.app import Duebook
from duebook.web import api, dashboard, openapi, pages, paths, problems, public
from duebook.web.auth import Credentials
from duebook.web.background import BackgroundWorker, TickCoordinator
from duebook.web.request import AppRequest, Service


class App:
    """An application that any ASGI server can run, or another application can mount."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self._litestar = Litestar(
            [
                api.create_router(),
                public.create_router(),
                dashboard.create_router(),
                openapi.get_openapi,
                *pages.ROUTES,
            ],
            request_class=AppRequest,
            guards=[paths.decode_path_parameters],
            state=State({"service": service}),
            exception_handlers={Exception: problems.create_response},
            request_max_body_size=limits.REQUEST_BYTES,
            lifespan=[self.lifespan],
            logging_config=None,
            debug=False,
            openapi_config=None,  # Litestar's OpenAPI pages are unauthenticated and load third-party scripts
        )

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Run the background worker. An application that mounts this one must use it as its own lifespan."""
        try:
            await self.service.worker.start()
            yield
        finally:
            await self.service.worker.stop()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            worker = self.service.worker
            if worker.send and not worker.task:  # mounted without its lifespan
                await worker.start()
            root, path = scope.get("root_path", ""), scope["path"]
            path = paths.encode_path(path.removeprefix(root) if f"{path}/".startswith(f"{root}/") else path)
            scope = scope | {"path": path, "root_path": "", "state": {"root": quote(root), "depth": path.count("/")}}
        await self._litestar(scope, receive, send)


def create_app(book: Duebook, *, token: str | None = None, tick_secret: str | None = None, work: bool = True) -> App:
    """`token` and `tick_secret` default to DUEBOOK_API_TOKEN and DUEBOOK_TICK_SECRET.

    If `work` is false, the background worker only scans, and messages are sent only on request.
    """
    return App(Service(book, Credentials(token, tick_secret), BackgroundWorker(book, send=work), TickCoordinator(book)))
