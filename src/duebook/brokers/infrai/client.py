"""The HTTP client for Infrai's API: response envelopes, pagination, retries and rate limits."""

import asyncio
import random
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote, urlsplit

import msgspec

from duebook.brokers.base import BrokerError
from duebook.brokers.error_handling import redact_secrets, translate_errors
from duebook.brokers.infrai import contract
from duebook.brokers.infrai.contract import Json
from duebook.errors import NO_VALUE, InvalidInput, require_extra
from duebook.util.http_headers import parse_retry_after

_MAX_ATTEMPTS = 4
_INITIAL_BACKOFF_SECONDS = 0.25


class InfraiError(BrokerError):
    """Infrai returned an error or a malformed response."""

    def __init__(self, message: str, status: int, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.status, self.retryable = status, retryable


def validate_credentials(url: str, api_key: str) -> None:
    if not all("!" <= character <= "~" for character in api_key):
        raise InvalidInput("api_key", NO_VALUE, "must be the project key, in printable ASCII with no whitespace")
    try:
        parts = urlsplit(url)
        secure = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in ("127.0.0.1", "localhost"))
    except ValueError:
        secure = False
    if not secure or "@" in url:
        raise InvalidInput("url", NO_VALUE, f"must be an HTTPS URL with no credentials, such as {contract.API_URL}")


@contextmanager
def translate_parse_errors(capability: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.DecodeError) as error:
        message = f"infrai: cannot parse the response to {capability} ({error}); run `duebook infrai check`"
        raise InfraiError(message, 200) from None


@contextmanager
def suppress_status(status: int) -> Iterator[None]:
    try:
        yield
    except InfraiError as error:
        if error.status != status:
            raise


class Client:
    """An async context manager. A call honors `Retry-After`, or fails if that exceeds `max_wait_seconds`."""

    def __init__(self, api_key: str, url: str = contract.API_URL, *, max_wait_seconds: float = 60) -> None:
        validate_credentials(url, api_key)
        self._base_url, self._api_key = url.rstrip("/").removesuffix("/v1"), api_key
        self._max_wait_seconds, self._throttled_until = max_wait_seconds, 0.0
        self.secrets = [api_key]
        """Values to redact from errors, because an error response may echo the request."""

    async def __aenter__(self) -> Self:
        with require_extra("http"):
            import aiohttp
        self._session = aiohttp.ClientSession(headers={"User-Agent": "duebook"})
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._session.close()

    async def call_api(
        self, capability: str, body: Json | None = None, *, id: str = "", cursor: str = "", idempotency_key: str = ""
    ) -> Any:
        """Return the response's `data`. All attempts share one `idempotency_key`, which is random by default."""
        method, path = contract.ROUTES[capability]
        headers = {"Authorization": f"Bearer {self._api_key}"}
        if method != "GET":
            headers[contract.IDEMPOTENCY_HEADER] = idempotency_key = idempotency_key or uuid.uuid4().hex
        content = await self._send_with_retry(
            method,
            path.format(id=quote(id, safe="")),
            headers=headers,
            params={contract.CURSOR_PARAMETER: cursor} if cursor else None,
            json=contract.add_idempotency_key(capability, body or {}, idempotency_key) if method == "POST" else None,
        )
        with translate_parse_errors(capability):
            envelope = msgspec.json.decode(content, type=contract.Envelope)
        if not envelope.ok:
            raise self._build_error(200, content)
        return envelope.data

    async def list_entries(self, capability: str, *, id: str = "") -> AsyncIterator[Json]:
        cursor, seen_cursors = "", set()
        while True:
            data = await self.call_api(capability, id=id, cursor=cursor)
            with translate_parse_errors(capability):
                page = msgspec.convert(data, contract.Page)
                if page.next_cursor in seen_cursors:
                    raise ValueError("`next_cursor` repeats an earlier cursor")
            for entry in page.entries:
                yield entry
            if not page.next_cursor:
                return
            seen_cursors.add(cursor := page.next_cursor)

    async def describe_capability(self, capability: str) -> contract.Capability:
        content = await self._send_with_retry("GET", contract.DISCOVERY_PATH.format(id=capability))
        with translate_parse_errors("discovery"):
            return msgspec.json.decode(content, type=contract.Capability)

    async def _send_with_retry(self, method: str, path: str, **options: Any) -> bytes:
        """Retry with exponential backoff and jitter. A timeout is not retried, so an outage costs only one."""
        for attempt in range(_MAX_ATTEMPTS - 1):
            try:
                return await self._send_request(method, path, options)
            except InfraiError as error:
                if not error.retryable or self._throttled_until - time.monotonic() > self._max_wait_seconds:
                    raise
            await asyncio.sleep(_INITIAL_BACKOFF_SECONDS * 2**attempt * random.uniform(1, 2))
        return await self._send_request(method, path, options)

    async def _send_request(self, method: str, path: str, options: Json) -> bytes:
        wait_seconds = self._throttled_until - time.monotonic()
        if wait_seconds > self._max_wait_seconds:
            raise InfraiError(f"infrai: throttled for another {wait_seconds:.0f} s", 429)
        await asyncio.sleep(wait_seconds)
        async with (
            translate_errors("infrai", self.secrets),
            self._session.request(method, self._base_url + path, allow_redirects=False, **options) as response,
        ):
            content = await response.read()
        if 200 <= response.status < 300:
            return content
        retry_after = parse_retry_after(response.headers.get("Retry-After"))
        self._throttled_until = max(self._throttled_until, time.monotonic() + (retry_after or 0))
        raise self._build_error(response.status, content, retry_after)

    def _build_error(self, status: int, content: bytes, retry_after: float | None = None) -> InfraiError:
        try:
            envelope = msgspec.json.decode(content, type=contract.Envelope)
        except ValueError, msgspec.DecodeError:  # such as a proxy's HTML error page
            envelope = contract.Envelope(ok=False)
        error, request_id = envelope.error or contract.ErrorBody(), envelope.metadata and envelope.metadata.request_id
        retry_hint = retry_after and f"retry after {retry_after:.0f} s"
        details = (error.code, error.message, error.hint, retry_hint, request_id and f"request {request_id}")
        message = "; ".join(str(part) for part in (f"infrai: HTTP {status}", *details) if part)
        retryable = status == 429 or (status >= 500 if error.retryable is None else error.retryable)
        return InfraiError(redact_secrets(message, self.secrets), status, retryable=retryable)
