"""Routes that scan and send."""

from typing import Annotated

from litestar import Response, get, post
from litestar.exceptions import NotAuthorizedException
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody, QueryParameter
from msgspec.structs import replace

from duebook.notice_config import parse_positive_duration
from duebook.results import Delivery, Summary
from duebook.web.api.schemas import Body
from duebook.web.request import AppRequest

_MAX_BUDGET_SECONDS = 840  # hosted schedulers time out at 900 seconds, and in-flight sends must finish first
_MAX_TICK_BODY_BYTES = 64 * 1024
_TICK_RESPONSES = {202: ResponseSpec(Summary, generate_examples=False, description="A tick is already running.")}

Budget = Annotated[str, QueryParameter(description="The time limit, at most 14m. Unsent deliveries stay queued.")]


class PauseBody(Body):
    notice: str | None = None
    """None selects all notices."""


@post("/tick", status_code=200, responses=_TICK_RESPONSES, request_max_body_size=_MAX_TICK_BODY_BYTES)
async def run_tick(request: AppRequest, budget: Budget = "14m") -> Response[Summary]:
    """Scan, then send for at most `budget`. Call this from an external scheduler."""
    return await _handle_tick(request, budget, await request.body())


@get("/tick", responses=_TICK_RESPONSES)
async def run_tick_by_get(request: AppRequest, budget: Budget = "14m") -> Response[Summary]:
    """Run a tick, for schedulers that cannot send POST requests."""
    return await _handle_tick(request, budget, b"")


async def _handle_tick(request: AppRequest, budget: str, body: bytes) -> Response[Summary]:
    credentials, ticks = request.service.credentials, request.service.ticks
    if not (credentials.verify_token(request.headers) or credentials.verify_tick_secret(request.headers, body)):
        raise NotAuthorizedException("send the tick secret as a bearer token, or sign the request with it")
    status_code, run = (202, ticks.coalesce_tick) if ticks.is_ticking else (200, ticks.run_tick)
    summary = await run(_parse_budget(budget), _get_trigger(request))
    return Response(_truncate_errors(summary), status_code=status_code, headers={"Cache-Control": "no-store"})


@post("/scan", status_code=200)
async def run_scan(request: AppRequest) -> Summary:
    """Record due deliveries without sending them."""
    return _truncate_errors(await request.service.ticks.run_scan(_get_trigger(request)))


@post("/deliveries/{key:str}/deliver", status_code=200)
async def send_delivery(request: AppRequest, key: FromPath[str], budget: Budget = "5m") -> Delivery:
    """Send a recorded delivery if it is ready, and return it. Idempotent."""
    (delivery,) = await request.book.adeliver(key, budget=_parse_budget(budget))
    return delivery


@post("/pause", sync_to_thread=True, status_code=204)
def pause_sending(request: AppRequest, data: JSONBody[PauseBody | None] = None) -> None:
    """Pause sending. Due deliveries are still recorded."""
    request.book.pause(data.notice if data else None)


@post("/resume", sync_to_thread=True, status_code=204)
def resume_sending(request: AppRequest, data: JSONBody[PauseBody | None] = None) -> None:
    """Resume sending, under each notice's catch-up policy."""
    request.book.resume(data.notice if data else None)


def _parse_budget(budget: str) -> float:
    return min(parse_positive_duration(budget, "budget"), _MAX_BUDGET_SECONDS)


def _get_trigger(request: AppRequest) -> str:
    return f"HTTP {request.headers.get('user-agent', '')}".strip()


def _truncate_errors(summary: Summary) -> Summary:
    """Keep the JSON under 4 KB even if every byte is escaped, because hosted schedulers truncate responses."""
    return replace(summary, trouble=[line.encode()[:200].decode(errors="ignore") for line in summary.trouble[:3]])


TICK_ROUTES = (run_tick, run_tick_by_get)
ROUTES = (run_scan, send_delivery, pause_sending, resume_sending)
