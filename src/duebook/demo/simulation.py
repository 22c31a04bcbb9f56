"""The steps of the demo. Every reported number is read from the ledger or the SMTP server."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from duebook import recurrence
from duebook.app import Duebook
from duebook.demo.project import END_AT, PAUSE_AT, RESUME_AT
from duebook.util.smtp_server import SmtpServer

_PARIS = "Europe/Paris"


class StepResult(NamedTuple):
    day: str
    event: str
    outcome: str


def run_simulation(book: Duebook, server: SmtpServer) -> Iterator[StepResult]:
    _tick_until(book, END_AT - dt.timedelta(days=2))
    yield StepResult("Sat", "Normal operation", f"{len(server.received)} messages are sent, each at its local time")
    yield _simulate_dst_transition(book)
    yield _simulate_pause(book)
    yield _simulate_throttle(book, server)
    yield _simulate_delivery_failures(book, server)


def _simulate_dst_transition(book: Duebook) -> StepResult:
    _tick_until(book, END_AT - dt.timedelta(days=1))
    schedule = next(schedule for schedule in book.schedules("daily-report") if schedule.tz == _PARIS)
    before, after = (delivery.due_at for delivery in book.deliveries(notice="daily-report", id=schedule.id))
    local = after.astimezone(recurrence.get_zone(_PARIS))
    return StepResult("Sun", "DST transition", f"{local:%H:%M} in Paris moves from {before:%H:%M} to {after:%H:%M} UTC")


def _simulate_pause(book: Duebook) -> StepResult:
    _tick_until(book, PAUSE_AT)
    book.pause()
    _tick_at(book, RESUME_AT)
    paused_keys = [delivery.key for delivery in book.deliveries() if delivery.due_at > PAUSE_AT]
    book.resume()
    _tick_at(book, RESUME_AT)
    state_counts = Counter(delivery.state for delivery in book.deliveries(keys=paused_keys))
    outcome = f"{state_counts['submitted']} catch up; {state_counts['expired']} stale reports expire"
    return StepResult("Mon", f"{(RESUME_AT - PAUSE_AT).seconds // 60}-minute pause", outcome)


def _simulate_throttle(book: Duebook, server: SmtpServer) -> StepResult:
    _tick_until(book, END_AT.replace(hour=11))
    server.plan("throttle", after=10)
    initial_count = len(server.received)
    _tick_until(book, END_AT.replace(hour=12))
    outcome = f"{len(server.refused)} rejected; after backoff, {len(server.received) - initial_count} arrive"
    return StepResult("Mon", "Throttling (421)", outcome)


def _simulate_delivery_failures(book: Duebook, server: SmtpServer) -> StepResult:
    addresses = (s.to for s in book.schedules("renewal") if s.next_due_at and s.next_due_at < END_AT)
    server.plan("no mailbox", to=next(addresses))
    server.plan("hang up", to=next(addresses))
    book.suppress(next(addresses), notice="renewal", reason="unsubscribed")
    _tick_until(book, END_AT)
    unknown_count = sum(1 for _ in book.deliveries(state="unknown"))
    return StepResult("Mon", "Lost SMTP reply", f"{unknown_count} is marked unknown, and is not resent")


def _tick_until(book: Duebook, end_at: dt.datetime) -> None:
    """Tick at each due time before `end_at`, and at `end_at`. Ticks at other times would be idle."""
    while (due_at := min(schedule.next_due_at or end_at for schedule in book.schedules())) < end_at:
        _tick_at(book, due_at)
    _tick_at(book, end_at)


def _tick_at(book: Duebook, instant: dt.datetime) -> None:
    book.clock.move_to(max(instant.timestamp(), book.clock.now()))
    book.tick(woken_by="the demo")
