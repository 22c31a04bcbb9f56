"""Run SMTP mail transactions, pipelined if possible, on a connection that has completed its handshake."""

import asyncio
import re
from collections.abc import Mapping

from duebook.channels.smtp.replies import Reply, Stage

COMMAND_TIMEOUT_SECONDS = 60.0
UPLOAD_TIMEOUT_SECONDS = 180.0
FINAL_REPLY_TIMEOUT_SECONDS = 600.0
_MAX_SINGLE_WRITE_BYTES = 64 * 1024
_MAX_REPLY_BYTES = 64 * 1024
_LEADING_DOT = re.compile(rb"\n\.")  # dot-stuffs an attachment twice as fast as bytes.replace
_ENVELOPE_STAGES: tuple[Stage, ...] = ("MAIL", "RCPT", "DATA")


class SmtpProtocol(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport, extensions: Mapping[str, str]) -> None:
        self.extensions = extensions
        self.transaction_count = 0
        self.is_awaiting_final_reply = False
        self.is_open = not transport.is_closing()
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._buffer = b""
        self._reply_lines: list[bytes] = []
        self._received_bytes = 0
        self._replies: list[Reply] = []
        self._expected_count = 0
        self._is_write_paused = False
        self._waiter: asyncio.Future[None] | None = None

    async def send_mail(self, sender: str, to: str, content: bytes) -> tuple[Stage, Reply | None]:
        """Return the last stage reached and its reply, which is None after a disconnect or a timeout."""
        self.transaction_count += 1
        options = "" if sender.isascii() and to.isascii() and content.isascii() else " SMTPUTF8 BODY=8BITMIME"
        if "size" in self.extensions:
            options += f" SIZE={len(content)}"
        replies = await self._send_envelope(f"MAIL FROM:<{sender}>{options}\r\n", f"RCPT TO:<{to}>\r\n", "DATA\r\n")
        for stage, reply in zip(_ENVELOPE_STAGES, replies, strict=False):
            if reply.code // 100 != (3 if stage == "DATA" else 2):
                await self._reset_transaction(replies[-1])
                return stage, reply
        if len(replies) < len(_ENVELOPE_STAGES):
            return _ENVELOPE_STAGES[len(replies)], None
        return await self._send_content(_LEADING_DOT.sub(b"\n..", content))

    def quit(self) -> None:
        if self.is_open:
            self.is_open = False
            self._transport.write(b"QUIT\r\n")
            self._transport.close()

    def abort(self) -> None:
        self.is_open = False
        self._transport.abort()
        self._wake_waiter()

    async def _send_envelope(self, *commands: str) -> list[Reply]:
        if "pipelining" in self.extensions:
            return await self._write_and_wait("".join(commands).encode(), len(commands), COMMAND_TIMEOUT_SECONDS)
        replies: list[Reply] = []
        for command in commands:
            replies += await self._write_and_wait(command.encode(), 1, COMMAND_TIMEOUT_SECONDS)
            if not self.is_open or replies[-1].code // 100 != 2:
                break
        return replies

    async def _send_content(self, content: bytes) -> tuple[Stage, Reply | None]:
        self._replies = []
        if len(content) > _MAX_SINGLE_WRITE_BYTES:  # write the dot separately, so a failed upload is not in doubt
            await self._write_and_wait(content, 0, UPLOAD_TIMEOUT_SECONDS)
            content = b""
        if not self.is_open:
            return "DATA", next((reply for reply in self._replies if reply.code >= 400), None)
        self.is_awaiting_final_reply = True
        replies = await self._write_and_wait(content + b".\r\n", 1, FINAL_REPLY_TIMEOUT_SECONDS)
        self.is_awaiting_final_reply = False
        return "message", replies[0] if replies else None

    async def _reset_transaction(self, last_reply: Reply) -> None:
        can_reset = last_reply.code not in (354, 421)  # after a 354, the server would read RSET as message content
        replies = await self._write_and_wait(b"RSET\r\n", 1, COMMAND_TIMEOUT_SECONDS) if can_reset else []
        if not replies or replies[0].code != 250:
            self.abort()

    async def _write_and_wait(self, data: bytes, reply_count: int, timeout_seconds: float) -> list[Reply]:
        """Wait for `reply_count` replies, or for the write to drain if it is 0. Return fewer after a disconnect."""
        self._replies, self._expected_count, self._received_bytes = [], reply_count, 0
        if self.is_open:
            self._transport.write(data)
        if self.is_open and (reply_count or self._is_write_paused):
            self._waiter = self._loop.create_future()
            timer = self._loop.call_later(timeout_seconds, self.abort)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self._replies

    def _wake_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        for line in lines:
            if len(line) < 3 or not line[:3].isdigit():
                return self.abort()
            self._reply_lines.append(line[4:].strip())
            if line[3:4] != b"-":
                self._replies.append(Reply(int(line[:3]), b" ".join(self._reply_lines).decode(errors="replace")))
                self._reply_lines = []
        # An unsolicited reply announces a shutdown, and would be matched to the next command.
        if len(self._replies) > self._expected_count or self._received_bytes > _MAX_REPLY_BYTES:
            self.abort()
        elif self._expected_count and len(self._replies) == self._expected_count:
            self._wake_waiter()
        return None

    def pause_writing(self) -> None:
        self._is_write_paused = True

    def resume_writing(self) -> None:
        self._is_write_paused = False
        if not self._expected_count:
            self._wake_waiter()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._wake_waiter()
