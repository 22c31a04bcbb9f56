"""Send email over SMTP."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal
from urllib.parse import unquote

from duebook.channels.base import Channel, Connection
from duebook.channels.mail import validate_sender
from duebook.channels.validation import FilePath, parse_url
from duebook.errors import NO_VALUE, InvalidInput
lazy from duebook.channels.smtp.pool import Pool


@dataclass
class Smtp(Channel):
    """`smtp://` uses STARTTLS and `smtps://` uses implicit TLS. Verified TLS is optional for `smtp://` to loopback."""

    url: str = field(repr=False)
    _: KW_ONLY
    sender: str | None = None
    user: str | None = field(default=None, repr=False)  # some providers use the API key as the user name
    password: str | None = field(default=None, repr=False)
    oauth_token: Callable[[], str | Awaitable[str]] | None = field(default=None, repr=False)
    """Returns a current access token for XOAUTH2. It is called for each new connection."""
    tls: Literal["auto", "required", "none"] = "auto"
    ca_file: FilePath | None = None
    helo: str | None = None
    messages_per_connection: int = 100

    carries = "email"

    def __post_init__(self) -> None:
        self.url_parts = parse_url(self.url, "url", ("smtp", "smtps"), "smtp://user:password@mail.example.org:587")
        if self.url_parts.path.strip("/") or self.url_parts.query or self.url_parts.fragment:
            raise InvalidInput("url", NO_VALUE, "must have no path or query; percent-encode / ? # in the password")
        if self.tls not in ("auto", "required", "none"):
            raise InvalidInput("tls", self.tls, "must be auto, required or none")
        if self.tls == "none" and self.url_parts.scheme == "smtps":
            raise InvalidInput("tls", self.tls, "smtps:// always uses TLS; remove this setting, or use smtp://")
        if self.helo is not None and not (self.helo.isascii() and self.helo.split() == [self.helo]):
            raise InvalidInput("helo", self.helo, "must be a host name, such as app.example.org")
        if self.messages_per_connection < 1:
            raise InvalidInput("messages_per_connection", self.messages_per_connection, "must be at least 1")
        user, password = self.credentials
        if self.oauth_token is not None:
            if not callable(self.oauth_token):
                raise InvalidInput("oauth_token", NO_VALUE, "must be a function that returns an access token")
            if password or not user:
                raise InvalidInput("oauth_token", NO_VALUE, "requires a user and no password")
        elif bool(user) != bool(password):
            raise InvalidInput("password" if user else "user", NO_VALUE, "set both user and password, or neither")
        validate_sender(self.sender)

    @property
    def credentials(self) -> tuple[str, str]:
        url = self.url_parts
        return self.user or unquote(url.username or ""), self.password or unquote(url.password or "")

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return aclosing(Pool(self))
