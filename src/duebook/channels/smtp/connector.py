"""Open SMTP connections. This is the only module that uses aiosmtplib."""

import asyncio
import inspect
import re
import ssl
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import cast

import aiosmtplib

from duebook.channels.answers import sanitize_answer
from duebook.channels.smtp import Smtp
from duebook.channels.smtp.protocol import SmtpProtocol
from duebook.channels.smtp.replies import Reply, classify_reply
from duebook.channels.validation import is_loopback, validate_token
from duebook.errors import InvalidInput
from duebook.models import Answer, Down
from duebook.util.threads import run_in_thread

_CONNECT_TIMEOUT_SECONDS = 30.0
_FULLY_QUALIFIED_NAME = re.compile(r"(?!localhost\.)[a-z0-9-]+(\.[a-z0-9-]+)+(?<!\.arpa)", re.IGNORECASE)


class Connector:
    def __init__(self, channel: Smtp) -> None:
        self._channel, self._host = channel, channel.url_parts.hostname
        self._implicit_tls = channel.url_parts.scheme == "smtps"
        is_local = is_loopback(self._host)
        default_port = 465 if self._implicit_tls else 25 if is_local or channel.tls == "none" else 587
        self._port = channel.url_parts.port or default_port
        self._helo = channel.helo
        self._requires_tls = channel.tls == "required" or self._implicit_tls or not is_local

    async def open_connection(self) -> SmtpProtocol | Answer:
        """Return an authenticated connection, or the `Answer` that describes the failure."""
        client = aiosmtplib.SMTP(hostname=self._host, port=self._port, timeout=_CONNECT_TIMEOUT_SECONDS)
        connection, (user, secret) = None, self._channel.credentials
        try:
            if get_token := self._channel.oauth_token:
                secret = await _fetch_token(get_token)
            await self._perform_handshake(client)
            if user:
                await (client.auth_xoauth2 if get_token else client.login)(user, secret)
            return (connection := _take_over_transport(client))
        except aiosmtplib.SMTPResponseException as error:
            failure = classify_reply("connect", Reply(int(error.code), error.message))
        except (aiosmtplib.SMTPException, OSError, ValueError) as error:
            # The message of SMTPConnectError repeats the host and port.
            cause = isinstance(error, aiosmtplib.SMTPConnectError) and str(error.__cause__ or "")
            failure = Down(f"cannot connect to {self._host} port {self._port}: {cause or error}")
        finally:
            if connection is None:
                client.close()
        return sanitize_answer(failure, [secret])

    async def _perform_handshake(self, client: aiosmtplib.SMTP) -> None:
        context = self._tls_context if self._implicit_tls else None
        await client.connect(local_hostname=self._helo, use_tls=bool(context), start_tls=False, tls_context=context)
        self._helo = client.local_hostname = self._helo or _choose_helo(client)  # cached, because it queries DNS
        await _send_greeting(client)
        if not self._implicit_tls and self._channel.tls != "none":
            if client.supports_extension("starttls"):
                await client.starttls(tls_context=self._tls_context)
                await _send_greeting(client)
            elif self._requires_tls:
                raise aiosmtplib.SMTPNotSupported('the server offers no TLS; to send unencrypted, set tls = "none"')

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._channel.ca_file)
        except OSError as error:
            raise InvalidInput("ca_file", str(self._channel.ca_file), "must be a file of PEM certificates") from error
        if not self._requires_tls and not self._channel.ca_file:  # local relays use self-signed certificates
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


async def _fetch_token(get_token: Callable[[], str | Awaitable[str]]) -> str:
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            result = await run_in_thread(get_token)
            token = await result if inspect.isawaitable(result) else result
    except Exception as error:  # omit the error's text, which may quote a client secret
        raise ConnectionError(f"oauth_token raised {type(error).__name__}") from None
    validate_token(token, "the result of oauth_token")
    return token


def _choose_helo(client: aiosmtplib.SMTP) -> str:
    """Return the host's name, or its address literal if the name is not fully qualified (RFC 5321 section 4.1.4)."""
    if client.local_hostname and _FULLY_QUALIFIED_NAME.fullmatch(client.local_hostname):
        return client.local_hostname
    address = client.get_transport_info("sockname")[0].partition("%")[0]
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"


async def _send_greeting(client: aiosmtplib.SMTP) -> None:
    try:
        await client.ehlo()
    except aiosmtplib.SMTPHeloError as error:
        if error.code < 500 or not client.is_connected:
            raise
        await client.helo()


def _take_over_transport(client: aiosmtplib.SMTP) -> SmtpProtocol:
    """Replace aiosmtplib's protocol, which can neither pipeline nor report whether the final dot was written.

    This relies on undocumented behavior: `client` must not use or close the transport when it is garbage collected.
    """
    if not client.is_connected:
        raise aiosmtplib.SMTPServerDisconnected("the server closed the connection")
    transport = cast(asyncio.Transport, client.transport)
    transport.set_protocol(protocol := SmtpProtocol(transport, client.esmtp_extensions))
    return protocol
