"""A callback, source or lock that blocks delays only its own notice or schedule."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from duebook import Email, Notice, Query, Schedule
from duebook.channels import Function
from tests.support.servers import wait_until

OTHER_NOTICE = Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris", subject="other", text="Hello")
requires_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def run_until(harness, condition):
    async def run():
        async with harness.move_clock("05:31").running():
            await asyncio.to_thread(wait_until, condition)
            unblock.set()

    unblock = harness.unblock
    asyncio.run(run())


def test_render_that_hangs_does_not_delay_another_notice(harness):
    def render(due):
        harness.unblock.wait(60)
        return Email(due.id)

    harness.unblock = threading.Event()
    harness.configure(render=render, priority=1, other_notices={"other": OTHER_NOTICE})
    harness.add_schedules(*map(str, range(100)))
    harness.book.import_("other", [Schedule("other", str(index), "a@example.org") for index in range(50)])
    run_until(harness, lambda: len(harness.received) == 50)
    assert {outgoing.notice for outgoing in harness.received[:50]} == {"other"}


def test_renders_that_time_out_use_a_bounded_number_of_threads(harness):
    def render(due):
        threads.add(threading.current_thread())
        unblock.wait(60)

    threads, unblock = set(), threading.Event()
    harness.configure({"concurrency": 1}, render=render, render_timeout=0.05)
    harness.add_schedules(*map(str, range(40)))
    harness.run_tick("05:31")
    unblock.set()
    assert len(threads) == sum(delivery.attempts for delivery in harness.book.deliveries()) == 8


def test_blocked_source_delays_only_its_notice_and_the_budget_ends_the_tick(harness, tmp_path):
    with closing(sqlite3.connect(tmp_path / "users.db", autocommit=True)) as application:
        application.execute("CREATE TABLE users AS SELECT 'a@example.org' AS email")
        source = Query(f"sqlite:///{tmp_path}/users.db", "SELECT email FROM users")
        harness.configure(source=source, priority=1, other_notices={"other": OTHER_NOTICE})
        harness.book.set(Schedule("other", to="b@example.org"))
        harness.book.sync("report")
        harness.move_clock("05:31").scan()
        application.execute("BEGIN EXCLUSIVE")
        summary = harness.book.tick("1s")
    assert summary.unfinished
    assert [outgoing.notice for outgoing in harness.received] == ["other"]


@requires_postgres
def test_open_transaction_delays_only_the_schedule_that_it_has_locked(harness):
    import psycopg

    async def send(outgoing):
        if not harness.received:
            harness.received.append(outgoing)
            await asyncio.to_thread(harness.book.remove, "report", outgoing.id, connection=application)
        else:
            harness.received.append(outgoing)

    async def tick():
        task = asyncio.create_task(harness.book.atick())
        await asyncio.to_thread(wait_until, lambda: list(harness.get_states().values()).count("submitted") == 39)
        application.commit()
        return await task

    harness.configure(Function(send, concurrency=2))
    harness.enqueue_deliveries(40)
    with psycopg.connect(harness.database_url) as application:
        assert asyncio.run(tick()).submitted == len(harness.received) == 40


@requires_postgres
def test_commits_are_synchronous_even_if_the_database_default_is_off(harness):
    import psycopg

    with psycopg.connect(harness.database_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = off")
    assert list(harness.execute_sql("SHOW synchronous_commit")) == [("on",)]
