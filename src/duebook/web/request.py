"""The request class, and the guards of the API routes."""

from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from litestar import Request
from litestar.exceptions import NotAuthorizedException
from litestar.params import QueryParameter

from duebook.app import Duebook
from duebook.errors import NO_VALUE, InvalidInput, suggest_name
from duebook.web.auth import Credentials
from duebook.web.background import BackgroundWorker, TickCoordinator
from duebook.web.json_body import decode_body


@dataclass(frozen=True)
class Service:
    book: Duebook
    credentials: Credentials
    worker: BackgroundWorker
    ticks: TickCoordinator


class AppRequest(Request[None, None, Any]):
    @property
    def service(self) -> Service:
        return cast(Service, self.app.state.service)

    @property
    def book(self) -> Duebook:
        return self.service.book

    @property
    def mount_prefix(self) -> str:
        return str(self.scope["state"]["root"])

    @property
    def root_url(self) -> str:
        """The URL of the service's root. It is relative, so it is valid behind a proxy that strips a prefix."""
        return "../" * (int(self.scope["state"]["depth"]) - 1) or "./"

    async def json(self) -> Any:
        return decode_body(await self.body(), self.route_handler.parsed_fn_signature.parameters["data"].annotation)


async def require_token(connection: Any, _: object) -> None:
    if not connection.app.state.service.credentials.verify_token(connection.headers):
        raise NotAuthorizedException("send the API token in the header Authorization: Bearer TOKEN")


async def reject_unknown_parameters(connection: Any, handler: Any) -> None:
    """Litestar ignores them, so a mistyped filter would match every row, and a mistyped `dry_run` would save."""
    valid_names = _get_query_parameter_names(handler)
    for name in connection.query_params:
        if name not in valid_names:
            remedy = suggest_name(name, valid_names) if valid_names else "this route has no query parameters"
            raise InvalidInput(name[:80], NO_VALUE, f"is not known; {remedy}")


@cache
def _get_query_parameter_names(handler: Any) -> set[str]:
    functions = (handler, *handler.resolve_dependencies().values())
    return {
        field.kwarg_definition.name or field.name
        for field in (*function.parsed_fn_signature.parameters.values() for function in functions)
        if isinstance(field.kwarg_definition, QueryParameter)
    }
