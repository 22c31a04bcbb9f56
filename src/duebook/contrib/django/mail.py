"""A channel that sends through one of Django's mailers."""

import asyncio
import smtplib
import threading
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from email.policy import Policy
from functools import partial
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives, mailers
from django.utils.module_loading import import_string

from duebook.channels.answers import CANCELLED_BEFORE_SEND, classify_sender_error, sanitize_answer, sanitize_reason
from duebook.channels.base import Channel, Connection
from duebook.channels.connection_limiter import ConnectionFailure, ConnectionLimiter
from duebook.channels.mail import Mail, build_mail, validate_sender
from duebook.channels.mime import format_message_id
from duebook.channels.smtp.replies import Reply, Stage, classify_reply, is_connection_limit
from duebook.contrib.django.anymail import classify_anymail_error, disable_retries, is_anymail_backend
from duebook.errors import InvalidInput
from duebook.models import Accepted, Answer, Down, InDoubt, Outgoing, Rejected
from duebook.util.threads import run_in_thread

_DEFAULT_TIMEOUT_SECONDS = 120


@dataclass(kw_only=True)
class DjangoMail(Channel):
    """`mailer` is an alias in MAILERS, and `backend` the path of a backend class to use instead.

    `sender` defaults to DEFAULT_FROM_EMAIL.
    """

    sender: str | None = None
    mailer: str = "default"
    backend: str | None = None

    carries = "email"

    def __post_init__(self) -> None:
        validate_sender(self.sender)
        if self.backend and self.mailer != "default":
            raise InvalidInput("backend", self.backend, "cannot be combined with mailer; remove one of them")

    @property
    def default_sender(self) -> str:
        return self.sender or str(settings.DEFAULT_FROM_EMAIL)

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(_DjangoConnection(self))


class _DjangoConnection:
    """Opens a backend for each message, because it raises the same error for a stale connection and a lost reply."""

    def __init__(self, channel: DjangoMail) -> None:
        self._channel, self._limiter = channel, ConnectionLimiter()

    async def send(self, outgoing: Outgoing) -> Answer:
        return await self._limiter.run_send(partial(self._send_in_thread, outgoing))

    async def lookup(self, ref: str, to: str) -> Accepted | None:
        return None

    async def check(self) -> str | None:
        try:
            await run_in_thread(lambda: _close_backend(self._open_backend()))
        except ConnectionError as error:
            return str(error)
        return None

    async def _send_in_thread(self, outgoing: Outgoing) -> Answer | ConnectionFailure:
        send_lock = threading.Lock()  # acquired once: by the thread to send, or by a cancellation to prevent that
        try:
            return await run_in_thread(self._send_blocking, outgoing, send_lock)
        except asyncio.CancelledError:
            if send_lock.acquire(blocking=False):
                return CANCELLED_BEFORE_SEND
            raise

    def _send_blocking(self, outgoing: Outgoing, send_lock: threading.Lock) -> Answer | ConnectionFailure:
        try:
            message = _build_message(build_mail(outgoing, self._channel.default_sender))
            message.message().as_bytes()  # raise encoding errors before the send, so that they are not in doubt
        except Exception as error:
            return Rejected(str(error) if isinstance(error, InvalidInput) else f"Django raised {type(error).__name__}")
        try:
            backend = self._open_backend()
        except ConnectionError as error:
            return ConnectionFailure(Down(str(error)))
        try:
            if not send_lock.acquire(blocking=False):
                return CANCELLED_BEFORE_SEND
            if not backend.send_messages([message]):
                return InDoubt("the backend sent 0 messages")
        except Exception as error:
            return self._classify_error(backend, error, outgoing)
        finally:
            _close_backend(backend)
        provider_id = message.anymail_status.message_id if is_anymail_backend(backend) else None
        return Accepted(str(provider_id or message.extra_headers["Message-ID"]))

    def _open_backend(self) -> Any:
        """Return an open backend, or raise `ConnectionError` with a message that contains no password."""
        backend, channel = None, self._channel
        try:
            backend = import_string(channel.backend)() if channel.backend else mailers[channel.mailer]
            backend.fail_silently = False
            if hasattr(backend, "timeout") and not backend.timeout:
                backend.timeout = _DEFAULT_TIMEOUT_SECONDS
            if is_anymail_backend(backend):
                disable_retries(backend)
            backend.open()
        except Exception as error:
            _close_backend(backend)
            reason = f"cannot open the email backend: {type(error).__name__}: {error}"
            raise ConnectionError(sanitize_reason(reason, _get_secrets(backend))) from None
        return backend

    def _classify_error(self, backend: Any, error: Exception, outgoing: Outgoing) -> Answer | ConnectionFailure:
        """Return `InDoubt` unless `error` proves that the message was not accepted."""
        stage: Stage
        if isinstance(error, smtplib.SMTPRecipientsRefused):
            stage, (code, text) = "RCPT", next(iter(error.recipients.values()))
        elif isinstance(error, smtplib.SMTPSenderRefused | smtplib.SMTPDataError):
            stage = "MAIL" if isinstance(error, smtplib.SMTPSenderRefused) else "message"
            code, text = error.smtp_code, error.smtp_error  # type: ignore[assignment]
        elif is_anymail_backend(backend):
            return sanitize_answer(classify_anymail_error(error), ())
        else:  # omit the error's text, which may quote the message
            return InDoubt(f"the backend raised {type(error).__name__}")
        reply = Reply(code, text.decode(errors="replace") if isinstance(text, bytes) else text)
        on_sender_error = partial(classify_sender_error, outgoing=outgoing, channel_sender=self._channel.default_sender)
        answer = sanitize_answer(classify_reply(stage, reply, on_sender_error), _get_secrets(backend))
        return ConnectionFailure(answer) if is_connection_limit(reply) else answer


class _ListUnsubscribeHeader(str):
    """A header object of the `email` package. Its default folding turns a long URL into RFC 2047 encoded words."""

    name = "List-Unsubscribe"

    def fold(self, *, policy: Policy) -> str:
        return f"{self.name}: {self}{policy.linesep}"


def _build_message(mail: Mail) -> Any:
    headers = {
        name: _ListUnsubscribeHeader(value) if name.lower() == "list-unsubscribe" and value.isascii() else value
        for name, value in mail.headers.items()
    }
    message = EmailMultiAlternatives(
        mail.subject,
        mail.html if mail.text is None else mail.text,
        str(mail.sender),
        [mail.to],
        reply_to=[str(mail.reply_to)] if mail.reply_to else None,
        headers=headers | {"Message-ID": format_message_id(mail)},
    )
    if mail.text is None:
        message.content_subtype = "html"
    elif mail.html:
        message.attach_alternative(mail.html, "text/html")
    for attachment in mail.attachments:
        message.attach(attachment.filename, attachment.content, attachment.content_type)
    return message


def _get_secrets(backend: Any) -> list[str | None]:
    return [getattr(backend, "password", None)]


def _close_backend(backend: Any) -> None:
    with suppress(Exception):  # a failed QUIT does not affect the result of the send
        backend.close()
