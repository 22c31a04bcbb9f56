"""A loopback SMTP server with fault injection, for the demo and the drill. It records messages and relays none."""

import email
import socketserver
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from typing import Literal, NamedTuple, Self

Fault = Literal["throttle", "no mailbox", "hang up", "silence"]
"""The last two accept the message and omit the final reply, so the client cannot know the result."""

_ERROR_REPLIES = {"throttle": "421 4.7.0 Too many messages, slow down", "no mailbox": "550 5.1.1 No such mailbox"}


class Received(NamedTuple):
    to: str
    message: Message
    fault: Fault | None


@dataclass
class _FaultRule:
    fault: Fault
    to: str | None
    after: int
    times: int


class SmtpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _SessionHandler)
        self.url = f"smtp://127.0.0.1:{self.server_address[1]}"
        self.received: list[Received] = []
        self.refused: list[Fault] = []
        self._fault_rules: list[_FaultRule] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()

    def plan(self, fault: Fault, *, to: str | None = None, after: int = 0, times: int = 1) -> None:
        """Inject `fault` into `times` messages, skipping the first `after`. If `to` is set, count only its messages."""
        with self._lock:
            self._fault_rules.append(_FaultRule(fault, to, after, times))

    def recover(self) -> None:
        with self._lock:
            self._fault_rules.clear()

    def consume_fault(self, to: str) -> Fault | None:
        with self._lock:
            for rule in self._fault_rules:
                if rule.times and rule.to in (None, to):
                    rule.after -= 1
                    if rule.after < 0:
                        rule.times -= 1
                        return rule.fault
        return None


class _SessionHandler(socketserver.StreamRequestHandler):
    server: SmtpServer
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            self._send_reply("220 localhost")
            self._handle_commands()

    def _handle_commands(self) -> None:
        to, fault = "", None
        for line in self.rfile:
            match line[:4].upper():
                case b"EHLO":
                    self._send_reply("250-localhost\r\n250-8BITMIME\r\n250 SMTPUTF8")
                case b"RCPT":
                    to = line.decode().partition("<")[2].partition(">")[0]
                    if (fault := self.server.consume_fault(to)) and fault in _ERROR_REPLIES:
                        self.server.refused.append(fault)
                    self._send_reply(_ERROR_REPLIES.get(fault or "", "250 OK"))
                case b"DATA":
                    if not self._receive_message(to, fault):
                        return
                case b"QUIT":
                    self._send_reply("221 Goodbye")
                    return
                case _:
                    self._send_reply("250 OK")

    def _receive_message(self, to: str, fault: Fault | None) -> bool:
        """Receive the DATA payload. Return whether the session continues."""
        self._send_reply("354 Start mail input")
        lines = []
        while (line := self.rfile.readline()) != b".\r\n":
            if not line:
                return False
            lines.append(line.removeprefix(b"."))
        self.server.received.append(Received(to, email.message_from_bytes(b"".join(lines)), fault))
        if fault == "silence":
            self.rfile.read()
        elif not fault:
            self._send_reply("250 OK")
        return not fault

    def _send_reply(self, text: str) -> None:
        self.wfile.write(f"{text}\r\n".encode())
