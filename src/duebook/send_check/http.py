"""A check that is a signed POST to the application."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct

from duebook.channels.http import Request, Response
from duebook.channels.webhook import Webhook
from duebook.models import CheckResult, HttpCheck, NotReady, Skip, Stop
from duebook.send_check.base import CheckFunction
from duebook.templates import Due
from duebook.util.http_headers import parse_retry_after
lazy from duebook.channels.http_client import HttpConnection


class _ResponseBody(Struct):
    action: Literal["send", "skip", "stop", "retry"]
    data: dict[str, Any] | None = None
    reason: str | None = None
    retry_in: str | float | None = None


class HttpSendCheck:
    """Uses a `Webhook` channel for URL validation, signing and transport."""

    fingerprint = "http"
    max_concurrency: int | None = None

    def __init__(self, check: HttpCheck, timeout_seconds: float) -> None:
        self._webhook = Webhook(check.url, secret=check.secret, tls=check.tls, timeout=timeout_seconds)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[CheckFunction]:
        async with self._webhook.connect() as connection:
            assert isinstance(connection, HttpConnection)
            yield partial(self._post_request, connection)

    async def _post_request(self, connection: HttpConnection, due: Due) -> CheckResult:
        payload = {name: getattr(due, name) for name in ("key", "notice", "id", "occurrence", "tenant")}
        # The id is unique, because a receiver that deduplicates by `webhook-id` would otherwise ignore a retry's check.
        headers = {"Content-Type": "application/json", "webhook-id": f"check-{secrets.token_hex(16)}"}
        request = Request(self._webhook.url, msgspec.json.encode(payload), headers)
        return _parse_response(await connection.call_api(request))


def _parse_response(response: Response) -> CheckResult:
    """Errors omit the body, which may echo the URL or personal data."""
    retry_after_seconds = parse_retry_after(response.headers.get("Retry-After"))
    not_ready = NotReady() if retry_after_seconds is None else NotReady(retry_after_seconds)
    if response.status == 429:
        return not_ready
    if not response.ok:
        raise ConnectionError(response.format_reason())
    try:
        body = msgspec.json.decode(response.body, type=_ResponseBody)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        expected = 'a JSON object under 1 MiB whose "action" is "send", "skip", "stop" or "retry"'
        raise ValueError(f'the response must be {expected}, with any values in the object "data"') from None
    reason = body.reason or f"check returned {body.action}"
    match body.action:
        case "send":
            return body.data
        case "skip":
            return Skip(reason)
        case "stop":
            return Stop(reason)
        case "retry":
            return not_ready if body.retry_in is None else NotReady(body.retry_in)
