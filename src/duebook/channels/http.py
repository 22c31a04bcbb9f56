"""The base class of HTTP channels, which build requests and classify responses. `http_client` does the I/O."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec

from duebook.channels.base import Channel, Connection
from duebook.channels.validation import is_loopback, parse_url
from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Accepted, Answer, Deferred, Down, InDoubt, Outgoing, Rejected, Throttled
from duebook.util.http_headers import parse_retry_after
lazy from duebook.channels.http_client import HttpConnection


class Request(msgspec.Struct, frozen=True):
    url: str
    body: bytes | None = None
    headers: Mapping[str, str] = frozendict()

    @classmethod
    def from_json(cls, url: str, payload: Mapping[str, Any], headers: Mapping[str, str] = frozendict()) -> Self:
        """Build a POST of `payload`, omitting top-level values that are None, [] or {}."""
        fields = {name: value for name, value in payload.items() if value not in (None, [], {})}
        body = msgspec.json.encode(fields, order="deterministic")
        return cls(url, body, {"Content-Type": "application/json", **headers})

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"


class Response(msgspec.Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def format_reason(self, *details: str) -> str:
        return ": ".join([f"HTTP {self.status}", *filter(None, details)])

    def classify_status(self, reason: str) -> Answer:
        """Classify a response that has neither an acceptance nor a known provider error code."""
        if self.status == 429:
            return Throttled(reason, parse_retry_after(self.headers.get("Retry-After")))
        if self.status in (301, 307, 308, 401, 402, 403, 404, 405, 407, 410, 421, 426):
            return Down(reason)
        if self.status in (408, 409, 423, 425):
            return Deferred(reason)
        # A 5xx, an unparsable 2xx, a 302 and a 303 can each follow a successful send.
        return Rejected(reason) if 400 <= self.status < 500 else InDoubt(reason)


class RequestNotSent(ConnectionError):
    """The request did not reach the server."""


class NoResponse(ConnectionError):
    """The request may have reached the server."""


@dataclass(kw_only=True)
class HttpChannel(Channel, ABC):
    timeout: float = 30
    tls: Literal["auto", "none"] = "auto"

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise InvalidInput("timeout", self.timeout, "must be a positive number of seconds")
        if self.tls not in ("auto", "none"):
            raise InvalidInput("tls", self.tls, "must be auto or none")

    @abstractmethod
    def get_secrets(self) -> tuple[str | None, ...]:
        """Return the strings to redact from the provider's error messages."""

    @abstractmethod
    def build_request(self, outgoing: Outgoing) -> Request:
        """Build a deterministic body, so that a replay matches. Raise `InvalidInput` for an unsupported message."""

    @abstractmethod
    async def authenticate_request(self, request: Request) -> Request:
        """Return `request` with an absolute URL and credentials or a signature, or raise `RequestNotSent`."""

    @abstractmethod
    def classify_response(self, response: Response, outgoing: Outgoing) -> Answer: ...

    async def find_message(self, connection: HttpConnection, ref: str) -> Accepted | None:
        return None

    async def check_account(self, connection: HttpConnection) -> str | None:
        return None

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return HttpConnection(self)

    def validate_url(self, url: str, field: str) -> None:
        parts = parse_url(url, field, ("https", "http"), "https://api.example.org")
        if parts.scheme == "http" and self.tls != "none" and not is_loopback(parts.hostname):
            raise InvalidInput(field, NO_VALUE, 'must use https://; to send unencrypted, set tls = "none"')
