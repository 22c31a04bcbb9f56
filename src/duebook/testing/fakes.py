"""Replacements for the clock, the database and the channels."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from msgspec.structs import replace

from duebook.channels.base import Channel
from duebook.channels.mail import build_mail
from duebook.db import Database, Transaction
from duebook.db.external import SingleConnectionEngine
from duebook.delivery.worker_context import WorkerContext
from duebook.errors import InvalidInput
from duebook.models import Answer, Notice, Outgoing, Query, Rejected
from duebook.send_check.base import CheckFunction
from duebook.settings import Settings
from duebook.util.clock import Clock
from duebook.util.threads import ThreadPool

type SendHandler = Callable[[str, Outgoing], Answer]


class ManualClock(Clock):
    def __init__(self, instant: float) -> None:
        super().__init__(instant)
        self._instant = instant

    def now(self) -> float:
        return self._instant

    def move_to(self, instant: float) -> None:
        self._instant = instant


class InlineWorkerContext(WorkerContext):
    """Runs transactions on the event loop. An in-memory database never blocks, so a thread would only add cost."""

    async def run_with_retry[T](
        self, operation: Callable[[], T], pool: ThreadPool | None = None, *, retries_locks: bool = True
    ) -> T:
        await asyncio.sleep(0)
        return operation()


class _MemoryDatabase(Database):
    def write(self, connection: object = None, **options: Any) -> AbstractContextManager[Transaction]:  # type: ignore[override]
        """Ignore `connection`, because it may lead to a real ledger."""
        return super().write(**options)


@contextmanager
def open_memory_database(clock: Clock) -> Iterator[Database]:
    with closing(sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)) as connection:
        database = _MemoryDatabase(SingleConnectionEngine(connection, "the rehearsal's ledger"), clock)
        database.migrate()
        yield database


def isolate_settings(settings: Settings, handle_send: SendHandler, checks: Mapping[str, CheckFunction]) -> Settings:
    """Keep the notices and calendars, and replace everything that communicates with another process."""
    return replace(
        settings,
        database=Settings().database,
        channels={name: _build_fake_channel(name, channel, handle_send) for name, channel in settings.channels.items()},
        notices={name: _isolate_notice(notice, checks.get(name)) for name, notice in settings.notices.items()},
        alerts=replace(settings.alerts, channel=None, to=None, heartbeat_url=None),
        broker=None,
        tick="direct",
        redirect_to=None,
    )


def _isolate_notice(notice: Notice, check: CheckFunction | None) -> Notice:
    return replace(
        notice,
        source=None if isinstance(notice.source, Query) else notice.source,
        check=check or (notice.check if callable(notice.check) else None),
    )


def _build_fake_channel(name: str, channel: Channel, handle_send: SendHandler) -> Channel:
    """The fake validates and deduplicates as `channel` does, and has no rate limit."""

    class Recorder(Channel):
        carries = channel.carries
        replays_by_key_alone = channel.replays_by_key_alone
        replay_window = channel.replay_window
        default_sender = channel.default_sender

        async def send(self, outgoing: Outgoing) -> Answer:
            try:
                if self.carries == "email":
                    build_mail(outgoing, self.default_sender)
            except InvalidInput as error:
                return Rejected(str(error))
            return handle_send(name, outgoing)

    return Recorder(concurrency=channel.concurrency)
