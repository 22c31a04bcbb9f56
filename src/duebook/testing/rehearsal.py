"""Run the real scanner and worker in simulated time."""

import datetime as dt
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from msgspec import Struct

from duebook import recurrence
from duebook.app import Duebook
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.channels import list_channels
from duebook.errors import NO_VALUE, InvalidInput, suggest_name
from duebook.models import Accepted, Answer, Message, Outgoing
from duebook.results import to_datetime
from duebook.send_check.base import CheckFunction
from duebook.testing.fakes import InlineWorkerContext, ManualClock, isolate_settings, open_memory_database
from duebook.util.async_bridge import make_sync
from duebook.worker.operations import drain_queue
from duebook.worker.worker import Worker

type Instant = str | dt.datetime

_MAX_STEPS = 1000
_MAX_INSTANT = dt.datetime(9999, 1, 1, tzinfo=dt.UTC).timestamp()  # an invalid schedule's due time is later


class Attempt(Struct, frozen=True):
    """A message that was passed to a channel, and the channel's answer."""

    at: dt.datetime
    channel: str
    key: str
    notice: str
    id: str
    occurrence: str
    to: str
    message: Message
    data: Mapping[str, Any]
    answer: Answer


class Rehearsal:
    """Redirects `book` itself until the `with` block ends, so code that imports it needs no patching."""

    def __init__(
        self,
        book: Duebook | str | os.PathLike[str] = "duebook.toml",
        *,
        now: Instant,
        checks: Mapping[str, CheckFunction] = frozendict(),
    ) -> None:
        """`checks` replaces the `check` of each notice that it names. A query or HTTP check is otherwise disabled."""
        self.book = book if isinstance(book, Duebook) else Duebook.from_file(book)
        for name in checks.keys() - self.book.settings.notices.keys():
            raise InvalidInput("checks", name, f"is not a notice; {suggest_name(name, self.book.settings.notices)}")
        self.attempts: list[Attempt] = []
        self._scripted_answers: list[tuple[str | None, Answer]] = []
        self._clock = ManualClock(recurrence.parse_instant(now, "now"))
        self._exit_stack = ExitStack()
        settings = isolate_settings(self.book.settings, self._handle_send, checks)
        database = self._exit_stack.enter_context(open_memory_database(self._clock))
        self._app = AppContext(settings, database)
        self._exit_stack.enter_context(self.book.override(settings, database))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()

    @property
    def now(self) -> dt.datetime:
        return to_datetime(self._clock.now())

    @property
    def sent(self) -> list[Attempt]:
        """The attempts that were accepted, in order."""
        return [attempt for attempt in self.attempts if isinstance(attempt.answer, Accepted)]

    def script(self, *answers: Answer, to: str | None = None) -> None:
        """Set the answers to the next attempts, for any recipient or for `to`. Later attempts are accepted."""
        for answer in answers:
            if not isinstance(answer, Answer):
                raise InvalidInput("answer", answer, 'give one from duebook.channels, such as Deferred("mailbox busy")')
        self._scripted_answers += [(to, answer) for answer in answers]

    def move_to(self, instant: Instant) -> None:
        """Move the clock without running anything, as in an outage."""
        self._clock.move_to(self._parse_future_instant(instant))

    async def arun_until(self, instant: Instant) -> list[Attempt]:
        """Tick at each due time and retry time up to `instant`, and at `instant`. Return what was sent."""
        return await self._run(self._parse_future_instant(instant))

    async def arun_for(self, duration: str | dt.timedelta) -> list[Attempt]:
        return await self._run(self._clock.now() + recurrence.parse_duration(duration, "duration"))

    async def arun_until_idle(self) -> list[Attempt]:
        """Tick at each due time and retry time until there is none. For finite rules, such as a deadline's steps."""
        return await self._run(math.inf)

    run_until = make_sync(arun_until)
    run_for = make_sync(arun_for)
    run_until_idle = make_sync(arun_until_idle)

    async def _run(self, end: float) -> list[Attempt]:
        sent_count = len(self.sent)
        await Worker(InlineWorkerContext(self._app), "run", "a rehearsal").run(partial(self._advance_time, end))
        return self.sent[sent_count:]

    async def _advance_time(self, end: float, worker: Worker) -> None:
        worker.context.deadline = -math.inf  # so that the dispatcher does not wait for a throttle in real time
        step_count = 0
        await worker.scanner.scan()
        while not worker.context.is_stopping:
            await drain_queue(worker)
            next_time, due_notices = await worker.context.read(self._find_next_event)
            if self._clock.now() >= end or next_time == end == math.inf:
                break
            if end == math.inf and (step_count := step_count + 1) > _MAX_STEPS:
                remedy = f"is still busy after {_MAX_STEPS:,} ticks; for a rule that recurs, use run_for"
                raise InvalidInput("run_until_idle", NO_VALUE, remedy)
            self._clock.move_to(min(next_time, end))
            await worker.scanner.scan(due_notices)
        await worker.scanner.scan()  # as a live process would, so that `scan-stale` does not fire

    def _find_next_event(self, tx: Transaction) -> tuple[float, list[str]]:
        """Return the next time at which there is work, and the notices to scan then."""
        queue_heads = self._app.get_queue_heads(tx)
        times = [at for heads in queue_heads for at in (heads.next_due_at, heads.next_retry_at) if at is not None]
        if any(heads.is_claimable for heads in queue_heads):
            times += [channel.retry_at for channel in list_channels(tx).values()]
        if any(heads.needs_scan(tx.now) for heads in queue_heads):
            times.append(tx.now + 1)  # a schedule was saved while the last messages were rendered
        next_time = min((math.ceil(at) for at in times if tx.now < at < _MAX_INSTANT), default=math.inf)
        return next_time, [heads.notice for heads in queue_heads if heads.needs_scan(next_time)]

    def _handle_send(self, channel: str, outgoing: Outgoing) -> Answer:
        index = next((i for i, (to, _) in enumerate(self._scripted_answers) if to in (None, outgoing.to)), None)
        answer = Accepted() if index is None else self._scripted_answers.pop(index)[1]
        fields = {
            name: getattr(outgoing, name) for name in ("key", "notice", "id", "occurrence", "to", "message", "data")
        }
        self.attempts.append(Attempt(at=self.now, channel=channel, answer=answer, **fields))
        return answer

    def _parse_future_instant(self, instant: Instant) -> float:
        if (seconds := recurrence.parse_instant(instant, "instant")) < int(self._clock.now()):
            now = recurrence.format_instant(self._clock.now())
            raise InvalidInput("instant", instant, f"is past; the clock is at {now}")
        return max(seconds, self._clock.now())
