"""`Duebook` inside an application: subclassing, injection, signals, resource bounds and process-wide state."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
import threading
from datetime import datetime

import pytest
lazy import psycopg

from duebook import Duebook, Notice, Schedule
from duebook.channels import Function
from duebook.db import Database
from duebook.util.clock import Clock

BEFORE_DUE = datetime.fromisoformat("2001-02-03T07:00:00Z").timestamp()
AFTER_DUE = datetime.fromisoformat("2001-02-03T07:31:00Z").timestamp()
SCHEDULE = Schedule("report", "a", to="a@example.org")
MAX_THREADS = MAX_CONNECTIONS = 20

TICK_SCRIPT = """
import json, sys
from duebook import Duebook, Notice, Schedule
from duebook.channels import Function

sys.setswitchinterval(0.0125)
intervals = [sys.getswitchinterval()]
channel = Function(lambda outgoing: intervals.append(sys.getswitchinterval()))
notice = Notice(channel="out", when="every 1h", tz="UTC", subject="Report", text="Hello")
with Duebook(sys.argv[1], channels={"out": channel}, notices={"report": notice}) as book:
    book.set(Schedule("report", "a", to="a@example.org"))
    book.tick()
intervals.append(sys.getswitchinterval())
print(json.dumps({"intervals": intervals, "imports_uvloop": "uvloop" in sys.modules}))
"""


def build_book(database, book_class=Duebook, **options):
    notice = Notice(channel="out", when="daily", at="07:30", tz="UTC", subject="Report", text="Hello")
    return book_class(database, channels={"out": Function(lambda _: None)}, notices={"report": notice}, **options)


def record_calls(monkeypatch, owner, name, calls):
    """Append the positional arguments of each call of `owner.name` to `calls`."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))


def test_aset_calls_the_set_method_of_a_subclass(database):
    class TenantDuebook(Duebook):
        def set(self, schedule, **options):
            return super().set(Schedule(schedule.notice, schedule.id, to=schedule.to, tenant="north"), **options)

    with build_book(database, TenantDuebook) as book:
        asyncio.run(book.aset(SCHEDULE))
        assert book.schedule("report", "a").tenant == "north"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_before_the_worker_starts_stops_run(database, signal_number, request):
    class SignalledDuebook(Duebook):
        async def arun(self, **options):
            signal.raise_signal(signal_number)
            async with asyncio.timeout(10):
                return await super().arun(**options)

    def handle_signal(*_):
        pytest.fail("run() did not install a signal handler")

    previous_handler = signal.signal(signal_number, handle_signal)
    request.addfinalizer(lambda: signal.signal(signal_number, previous_handler))
    with build_book(database, SignalledDuebook) as book:
        book.clock.move_to(BEFORE_DUE)
        book.set(SCHEDULE)
        book.clock.move_to(AFTER_DUE)
        assert book.run().counts() == {}
        assert signal.getsignal(signal_number) is handle_signal
        assert book.tick().submitted == 1  # the signal does not also stop later workers


def test_concurrent_aset_calls_use_bounded_threads_and_connections(database, monkeypatch):
    async def save_concurrently():
        await asyncio.gather(*(book.aset(Schedule("report", to=f"u{n}@example.org")) for n in range(300)))

    thread_starts, connections = [], []
    record_calls(monkeypatch, threading.Thread, "start", thread_starts)
    driver = (sqlite3, "connect") if database.startswith("sqlite") else (psycopg.Connection, "__init__")
    record_calls(monkeypatch, *driver, connections)
    with build_book(database) as book:
        asyncio.run(save_concurrently())
        assert 0 < len(thread_starts) <= MAX_THREADS
        assert 0 < len(connections) <= MAX_CONNECTIONS
        assert len(list(book.schedules())) == 300


def test_tick_keeps_the_switch_interval_and_does_not_import_uvloop(database):
    result = json.loads(subprocess.check_output([sys.executable, "-c", TICK_SCRIPT, database], timeout=60))
    before, during_send, after = result["intervals"]
    assert before == during_send == after
    assert not result["imports_uvloop"]


def test_injected_clock_decides_what_is_due(database):
    clock = Clock(BEFORE_DUE)
    with build_book(database, clock=clock) as book:
        assert book.clock is clock
        assert book.set(SCHEDULE).next_due_at.isoformat() == "2001-02-03T07:30:00+00:00"
        assert book.tick().submitted == 0
        clock.move_to(AFTER_DUE)
        assert book.tick().submitted == 1


def test_injected_database_supplies_the_storage_and_the_clock(database):
    injected = Database(database, Clock(BEFORE_DUE))
    with build_book(injected) as book:
        assert book.database is injected and book.clock is injected.clock
        book.set(SCHEDULE)
        injected.clock.move_to(AFTER_DUE)
        assert book.tick().submitted == 1
    with build_book(database) as reopened:
        assert reopened.delivery("report:a:2001-02-03").state == "submitted"
