"""A temporary ledger whose only channel sends to a loopback SMTP server."""

import pickle
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace

from duebook import recurrence
from duebook.app import Duebook
from duebook.channels.base import Channel, Connection
from duebook.channels.smtp import Smtp
from duebook.db import Database
from duebook.drill.model import CHANNEL_NAME, PLACEHOLDER_ADDRESS, NoticeModel
from duebook.models import Answer, Email, Outgoing, Schedule
from duebook.util.clock import Clock
from duebook.util.smtp_server import SmtpServer

CONCURRENCY = 4
LEASE_SECONDS = 10
_KEY_HEADER = "X-Drill-Key"


@dataclass
class _LoopbackChannel(Channel):
    """Sends any message type as email. It does not deduplicate, so every duplicate is observable."""

    url: str
    connection: Connection | None = None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async with Smtp(self.url, sender=PLACEHOLDER_ADDRESS).connect() as connection:
            yield _LoopbackChannel(self.url, connection)

    async def send(self, outgoing: Outgoing) -> Answer:
        assert self.connection
        email = Email("Drill", outgoing.message.text, headers={_KEY_HEADER: outgoing.key})
        return await self.connection.send(replace(outgoing, to=PLACEHOLDER_ADDRESS, message=email))


class SandboxConfig(Struct, frozen=True):
    """The picklable settings from which any process can open the sandbox's `Duebook`."""

    model: NoticeModel
    directory: str
    smtp_url: str

    def open_book(self, now: int) -> Duebook:
        channel = _LoopbackChannel(self.smtp_url, concurrency=CONCURRENCY)
        channel.carries = self.model.carries  # type: ignore[misc]
        return Duebook(
            Database(f"sqlite:///{self.directory}/drill.db", Clock(now), is_temporary=True),
            channels={CHANNEL_NAME: channel},
            notices={self.model.name: self.model.notice},
            calendars=self.model.calendars,
            public_url="https://drill.example.org" if self.model.has_public_url else None,
            lease=f"{LEASE_SECONDS}s",
        )


class Sandbox(Struct, frozen=True):
    config: SandboxConfig
    server: SmtpServer
    book: Duebook
    expected_states: dict[str, str]
    """The predicted final state of each delivery, by key."""

    def set_clock(self, instant: int) -> Duebook:
        self.book.clock.move_to(instant)
        return self.book

    def get_states(self) -> dict[str, str]:
        return {delivery.key: delivery.state for delivery in self.book.deliveries()}

    def count_received(self) -> Counter[str]:
        return Counter(received.message[_KEY_HEADER] for received in self.server.received)


@contextmanager
def open_sandbox(model: NoticeModel, schedule: Schedule, count: int, tick_times: Sequence[int]) -> Iterator[Sandbox]:
    """Import `count` copies of `schedule`. They end at the last of `tick_times`, because the clock keeps running."""
    copies = [replace(schedule, id=str(n), end=recurrence.format_instant(max(tick_times))) for n in range(count)]
    states = model.predict_states(schedule, tick_times)
    expected_states = {f"{model.name}:{copy.id}:{name}": state for copy in copies for name, state in states.items()}
    calendars = {name: c for name, c in model.calendars.items() if name in (schedule.calendar, model.notice.calendar)}
    with TemporaryDirectory(prefix="duebook-drill-") as directory, SmtpServer() as server:
        config = SandboxConfig(replace(model, samples=[], calendars=calendars), directory, server.url)
        with config.open_book(recurrence.parse_instant(str(schedule.start), "start") - 60) as book:
            book.import_(model.name, copies, past="skip")
            yield Sandbox(config, server, book, expected_states)


def run_worker() -> None:
    """Drain the sandbox described on standard input. This is the entry point of the subprocess that is killed."""
    config, now = pickle.load(sys.stdin.buffer)
    config.open_book(now).drain()
