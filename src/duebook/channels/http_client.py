"""Send HTTP requests with aiohttp, without retries or redirects."""

import asyncio
import io
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Self

from duebook.channels.answers import CANCELLED_BEFORE_SEND, sanitize_answer, sanitize_reason
from duebook.channels.http import HttpChannel, NoResponse, Request, RequestNotSent, Response
from duebook.channels.validation import LONE_SURROGATE_REMEDY
from duebook.errors import InvalidInput, require_extra
from duebook.models import Accepted, Answer, Down, InDoubt, Outgoing, Rejected

with require_extra("http"):
    import aiohttp

_MAX_RESPONSE_BYTES = 1024 * 1024
_STREAM_THRESHOLD_BYTES = 512 * 1024  # aiohttp warns about a large body that is not a stream
_CONNECT_TIMEOUT_SECONDS = 10.0
_KEEPALIVE_SECONDS = 1.5  # below servers' idle timeouts: a request that races with the server's close is in doubt


@dataclass(slots=True)
class _RequestProgress:
    is_started: bool = False
    """Set just before the first byte of the request is written."""


class HttpConnection:
    """The `Connection` of an `HttpChannel`."""

    def __init__(self, channel: HttpChannel) -> None:
        self._channel = channel

    async def __aenter__(self) -> Self:
        self._session = create_session(self._channel.timeout)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._session.close()

    async def send(self, outgoing: Outgoing) -> Answer:
        return sanitize_answer(await self._send_message(outgoing), self._channel.get_secrets())

    async def lookup(self, ref: str, to: str) -> Accepted | None:
        with suppress(RequestNotSent, NoResponse):
            return await self._channel.find_message(self, ref)
        return None

    async def check(self) -> str | None:
        try:
            reason = await self._channel.check_account(self)
        except (RequestNotSent, NoResponse) as error:
            reason = str(error)
        return reason and sanitize_reason(reason, self._channel.get_secrets())

    async def call_api(self, request: Request, progress: _RequestProgress | None = None) -> Response:
        return await send_request(self._session, await self._channel.authenticate_request(request), progress)

    async def _send_message(self, outgoing: Outgoing) -> Answer:
        try:
            request = self._channel.build_request(outgoing)
        except InvalidInput as error:
            return Rejected(str(error))
        except UnicodeEncodeError:
            return Rejected(f"message: {LONE_SURROGATE_REMEDY}")
        progress = _RequestProgress()
        try:
            return self._channel.classify_response(await self.call_api(request, progress), outgoing)
        except RequestNotSent as error:
            return Down(str(error))
        except NoResponse as error:
            return InDoubt(str(error))
        except asyncio.CancelledError:
            if progress.is_started:
                raise
            return CANCELLED_BEFORE_SEND


def create_session(timeout_seconds: float) -> aiohttp.ClientSession:
    connect = min(timeout_seconds, _CONNECT_TIMEOUT_SECONDS)
    trace_config = aiohttp.TraceConfig()
    trace_config.on_request_headers_sent.append(_record_request_start)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=connect + timeout_seconds, connect=connect, sock_read=timeout_seconds),
        headers={"User-Agent": "duebook", "Accept": "application/json", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        trace_configs=[trace_config],
    )


async def _record_request_start(session: aiohttp.ClientSession, context: SimpleNamespace, params: object) -> None:
    context.trace_request_ctx.is_started = True


async def send_request(
    session: aiohttp.ClientSession, request: Request, progress: _RequestProgress | None = None
) -> Response:
    """aiohttp never retries a POST. Its error messages are dropped, because they can contain a secret URL."""
    body = io.BytesIO(request.body) if request.body and len(request.body) > _STREAM_THRESHOLD_BYTES else request.body
    progress = progress or _RequestProgress()
    try:
        async with session.request(
            request.method,
            request.url,
            data=body,
            headers=request.headers,
            allow_redirects=False,
            trace_request_ctx=progress,
        ) as response:
            return Response(response.status, response.headers, await _read_body(response))
    except aiohttp.ClientConnectorError as error:
        raise RequestNotSent(f"cannot connect to {error.host}: {error.os_error}") from None
    except (aiohttp.ClientError, OSError) as error:
        if not progress.is_started:
            raise RequestNotSent(f"cannot connect: {type(error).__name__}") from None
        raise NoResponse(f"the request was sent, but no response was received: {type(error).__name__}") from None


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    with suppress(aiohttp.ClientError, OSError):  # the status is valid even if the body is truncated
        while len(body) < _MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return bytes(body)
