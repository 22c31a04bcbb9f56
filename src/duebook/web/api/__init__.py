"""The authenticated API. Each handler validates a request and delegates to `Duebook`."""

from collections.abc import Sequence
from typing import Any

from litestar import Router

from duebook.web.api import deliveries, monitoring, privacy, repairs, schedules, sending
from duebook.web.request import reject_unknown_parameters, require_token


def create_router() -> Router:
    routers = [
        _create_token_router("Schedules", schedules.ROUTES),
        Router("/v1", route_handlers=sending.TICK_ROUTES, tags=["Sending"], security=[{"token": []}, {"tick": []}]),
        _create_token_router("Sending", sending.ROUTES),
        _create_token_router("Ledger", deliveries.ROUTES),
        _create_token_router("Repairs", repairs.ROUTES),
        _create_token_router("People", privacy.ROUTES),
        _create_token_router("Operations", monitoring.ROUTES),
        _create_token_router("Operations", [monitoring.get_metrics], prefix="/"),
    ]
    return Router("/", route_handlers=routers)


def _create_token_router(tag: str, routes: Sequence[Any], prefix: str = "/v1") -> Router:
    guards = [require_token, reject_unknown_parameters]
    return Router(prefix, route_handlers=routes, tags=[tag], guards=guards, security=[{"token": []}])
