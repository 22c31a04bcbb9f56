"""The `Connection` of the SMTP channel: a pool of connections to one server."""

import asyncio
import time
from functools import partial

from duebook.channels.answers import CANCELLED_BEFORE_SEND, classify_sender_error, sanitize_answer
from duebook.channels.connection_limiter import ConnectionFailure, ConnectionLimiter
from duebook.channels.mail import Mail, build_mail
from duebook.channels.mime import encode_mail, format_message_id
from duebook.channels.smtp import Smtp
from duebook.channels.smtp.connector import Connector
from duebook.channels.smtp.protocol import SmtpProtocol
from duebook.channels.smtp.replies import Reply, Stage, classify_reply, is_connection_limit, parse_queue_id
from duebook.errors import InvalidInput
from duebook.models import Accepted, Answer, Deferred, Down, InDoubt, Outgoing, Rejected

_IDLE_TIMEOUT_SECONDS = 30.0  # after this, a firewall may have silently dropped the connection
_RECONNECT_CODES = (421, 451, 452)  # replies to MAIL after the server's idle timeout or message limit


class Pool:
    def __init__(self, channel: Smtp) -> None:
        self._channel, self._connector = channel, Connector(channel)
        self._limiter = ConnectionLimiter()
        self._idle: list[tuple[SmtpProtocol, float]] = []  # with the time of its release

    async def send(self, outgoing: Outgoing) -> Answer:
        try:
            mail = build_mail(outgoing, self._channel.sender)
            content = encode_mail(mail, time.time())
        except InvalidInput as error:
            return Rejected(str(error))
        return await self._limiter.run_send(partial(self._send_mail, outgoing, mail, content))

    async def lookup(self, ref: str, to: str) -> Accepted | None:
        return None

    async def check(self) -> str | None:
        connection = await self._connector.open_connection()
        if isinstance(connection, SmtpProtocol):
            connection.quit()
        return getattr(connection, "reason", None)

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop()[0].quit()

    async def _send_mail(self, outgoing: Outgoing, mail: Mail, content: bytes) -> Answer | ConnectionFailure:
        connection = None
        try:
            connection = self._pop_idle_connection() or await self._connector.open_connection()
            while isinstance(connection, SmtpProtocol):
                if result := await self._run_transaction(connection, outgoing, mail, content):
                    return result
                connection = await self._connector.open_connection()
        except asyncio.CancelledError:
            if isinstance(connection, SmtpProtocol) and connection.is_awaiting_final_reply:
                raise
            return CANCELLED_BEFORE_SEND
        return ConnectionFailure(connection)

    async def _run_transaction(
        self, connection: SmtpProtocol, outgoing: Outgoing, mail: Mail, content: bytes
    ) -> Answer | ConnectionFailure | None:
        """Send on `connection` and release it. Return None if it was stale, in which case nothing was sent."""
        if "smtputf8" not in connection.extensions and not content.isascii():
            self._release_connection(connection)
            return Rejected("the SMTP server does not support non-ASCII addresses (SMTPUTF8)")
        try:
            stage, reply = await connection.send_mail(mail.sender.address, mail.to, content)
        except BaseException:  # after a cancellation, a late reply must not be matched to the next message
            connection.abort()
            raise
        if reply and reply.code >= 400 and is_connection_limit(reply):
            connection.quit()
            return ConnectionFailure(self._classify_result(outgoing, mail, stage, reply))
        if reply is None or reply.code in _RECONNECT_CODES:
            connection.quit()
        self._release_connection(connection)
        is_stale = stage != "message" if reply is None else stage == "MAIL" and reply.code in _RECONNECT_CODES
        if is_stale and connection.transaction_count > 1:
            return None
        return self._classify_result(outgoing, mail, stage, reply)

    def _classify_result(self, outgoing: Outgoing, mail: Mail, stage: Stage, reply: Reply | None) -> Answer:
        if reply is None:
            if stage == "message":
                return InDoubt("the message was sent, but the SMTP server did not reply")
            return (Down if stage == "MAIL" else Deferred)(f"{stage}: the SMTP server disconnected or timed out")
        if stage == "message" and reply.code // 100 == 2:
            return Accepted(parse_queue_id(reply) or format_message_id(mail))
        answer = classify_reply(stage, reply, lambda text: classify_sender_error(text, outgoing, self._channel.sender))
        return sanitize_answer(answer, self._channel.credentials[1:])

    def _pop_idle_connection(self) -> SmtpProtocol | None:
        while self._idle:
            connection, released_at = self._idle.pop()
            if connection.is_open and time.monotonic() - released_at < _IDLE_TIMEOUT_SECONDS:
                return connection
            connection.quit()
        return None

    def _release_connection(self, connection: SmtpProtocol) -> None:
        if connection.is_open and connection.transaction_count < self._channel.messages_per_connection:
            self._idle.append((connection, time.monotonic()))
        else:
            connection.quit()
