"""The dashboard's form handlers. Each redirects to the originating page, with a flash message."""

import asyncio
from urllib.parse import parse_qsl, urlencode

from litestar import Response, post

from duebook.errors import NO_VALUE, InvalidInput
from duebook.web.dashboard.session import get_form_value, get_form_values
from duebook.web.pages import redirect_to
from duebook.web.request import AppRequest

FLASH_MESSAGES = frozendict(
    retried="Requeued.",
    sent="Marked as sent.",
    paused="Paused. Due deliveries are still recorded, and catch up when you resume.",
    resumed="Resumed.",
)
_REDIRECT_ALLOWLIST = ("deliveries", "search")


@post("/retry")
async def retry_deliveries(request: AppRequest) -> Response[str]:
    await asyncio.to_thread(request.book.retry, keys=await _get_keys(request))
    return await _redirect_back(request, "retried")


@post("/resolve")
async def resolve_deliveries(request: AppRequest) -> Response[str]:
    keys, outcome = await _get_keys(request), await get_form_value(request, "outcome")
    if outcome not in ("sent", "not-sent"):
        raise InvalidInput("outcome", outcome, "must be 'sent' or 'not-sent'")
    await asyncio.to_thread(request.book.resolve, keys=keys, sent=outcome == "sent")
    return await _redirect_back(request, "sent" if outcome == "sent" else "retried")


@post("/pause")
async def pause_sending(request: AppRequest) -> Response[str]:
    await request.book.apause(await get_form_value(request, "notice") or None)
    return await _redirect_back(request, "paused")


@post("/resume")
async def resume_sending(request: AppRequest) -> Response[str]:
    await request.book.aresume(await get_form_value(request, "notice") or None)
    return await _redirect_back(request, "resumed")


async def _get_keys(request: AppRequest) -> list[str]:
    if not (keys := await get_form_values(request, "key")):
        raise InvalidInput("key", NO_VALUE, "is missing; select a delivery")
    return keys


async def _redirect_back(request: AppRequest, flash_key: str) -> Response[str]:
    path, _, query = (await get_form_value(request, "back")).partition("?")
    query = urlencode(dict(parse_qsl(query), done=flash_key))
    return redirect_to(request, f"{path if path in _REDIRECT_ALLOWLIST else ''}?{query}")


ROUTES = (retry_deliveries, resolve_deliveries, pause_sending, resume_sending)
