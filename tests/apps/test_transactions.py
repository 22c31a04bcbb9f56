import asyncio
import functools
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import psycopg
import pytest

from duebook import Calendar, Duebook, InvalidInput, Notice, Schedule
from duebook.channels import Function
from duebook.db.external import join_transaction
from duebook.scheduling.save import ScheduleWriter
from tests.apps.connections import CONNECTION_KINDS, connect

parametrize_all_connections = pytest.mark.parametrize(
    ("database", "kind"),
    [(engine, kind) for engine in CONNECTION_KINDS for kind in CONNECTION_KINDS[engine]],
    indirect=["database"],
)
parametrize_async_connections = pytest.mark.parametrize(
    ("database", "kind"),
    [("sqlite", "aiosqlite session"), ("postgres", "async psycopg3"), ("postgres", "asyncpg session")],
    indirect=["database"],
)
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def run_in_event_loop(test):
    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


def make_renewal(id="zoe", deadline="2099-03-01", **fields):
    return Schedule("renewal", id, to="zoe@example.org", deadline=deadline, data={"a": '50% :off "\\\n'}, **fields)


def make_book(database):
    notice = Notice(
        channel="app", when="7d before deadline", at="09:00", tz="UTC", calendar="all", subject="Hi", text="."
    )
    return Duebook(
        database,
        channels={"app": Function(print)},
        notices={"renewal": notice},
        calendars={"all": Calendar(weekdays="mon-sun")},
        environment="test",
    )


@pytest.fixture
def book(database):
    with make_book(database) as book:
        yield book


def list_schedule_ids(book):
    return [schedule.id for schedule in book.schedules()]


def list_user_names(database):
    is_sqlite = database.startswith("sqlite")
    with closing(
        sqlite3.connect(database.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(database)
    ) as connection:
        return [name for (name,) in connection.execute("SELECT name FROM users")]


@parametrize_all_connections
@run_in_event_loop
async def test_schedule_commits_and_rolls_back_with_the_callers_transaction(database, kind, book):
    async with connect(kind, database) as adapter:
        await adapter.execute("CREATE TABLE users (name TEXT)")
        await adapter.commit()

        await adapter.call_book(
            book, "set", make_renewal("first")
        )  # creates the ledger, before the caller's first write
        await adapter.execute("INSERT INTO users VALUES ('first')")
        await adapter.rollback()
        with pytest.raises(InvalidInput, match="holds no ledger"):
            list_schedule_ids(book)

        await adapter.execute("INSERT INTO users VALUES ('zoe')")
        assert (await adapter.call_book(book, "set", make_renewal())).data == make_renewal().data
        with pytest.raises(InvalidInput, match="tenant"):
            await adapter.call_book(book, "set", make_renewal(tenant="another"))
        await adapter.commit()
        assert list_schedule_ids(book) == list_user_names(database) == ["zoe"]

        await adapter.execute("INSERT INTO users VALUES ('max')")
        await adapter.call_book(book, "set", make_renewal("max"))
        assert await adapter.call_book(book, "remove", "renewal", "zoe")
        await adapter.rollback()
        assert list_schedule_ids(book) == list_user_names(database) == ["zoe"]


@parametrize_all_connections
@run_in_event_loop
async def test_edit_cancels_queued_deliveries_only_on_commit(database, kind, book):
    book.clock.move_to(4075444800)  # 2099-02-22T12:00Z
    book.import_("renewal", [make_renewal(), make_renewal("max")])
    await book.ascan()
    async with connect(kind, database) as adapter:
        for end_transaction, expected_state in ((adapter.rollback, "queued"), (adapter.commit, "skipped")):
            await adapter.call_book(book, "set", make_renewal(deadline="2099-09-01"))
            await adapter.call_book(book, "remove", "renewal", "max")
            await end_transaction()
            assert [delivery.state for delivery in book.deliveries()] == [expected_state] * 2

        await adapter.call_book(book, "set", make_renewal())  # restores the original occurrence
        await adapter.commit()
        await book.ascan()
        assert [delivery.state for delivery in book.deliveries(notice="renewal", id="zoe")] == ["queued"]


@parametrize_all_connections
@run_in_event_loop
async def test_save_is_atomic_in_autocommit_mode(database, kind, book):
    async with connect(kind, database, autocommit=True) as adapter:
        with pytest.raises(InvalidInput, match="calendar"):
            await adapter.call_book(
                book, "set", make_renewal(calendar="mistyped")
            )  # fails after the tables are created
        with pytest.raises(InvalidInput, match="holds no ledger"):
            list_schedule_ids(book)
        await adapter.call_book(book, "set", make_renewal())
        assert list_schedule_ids(book) == ["zoe"]

        await adapter.execute("BEGIN")
        await adapter.call_book(book, "set", make_renewal("max"))
        await adapter.execute("ROLLBACK")
        assert list_schedule_ids(book) == ["zoe"]


@pytest.mark.parametrize(
    ("database", "kind"), [("sqlite", "sqlite3"), ("postgres", "psycopg session")], indirect=["database"]
)
@run_in_event_loop
async def test_aset_accepts_a_sync_connection(database, kind, book):
    async with connect(kind, database) as adapter:
        await book.aset(make_renewal(), connection=adapter.connection)
        await adapter.commit()
    assert list_schedule_ids(book) == ["zoe"]


@parametrize_async_connections
@run_in_event_loop
async def test_set_rejects_an_async_connection(database, kind, book):
    async with connect(kind, database) as adapter:
        with pytest.raises(InvalidInput, match="aset"):
            book.set(make_renewal(), connection=adapter.connection)


@parametrize_async_connections
@run_in_event_loop
async def test_cancelled_save_rolls_back_before_the_caller_resumes(database, kind, book, monkeypatch):
    book.migrate()
    loop, save = asyncio.get_running_loop(), ScheduleWriter.save

    def save_then_cancel(*args):
        save(*args)
        loop.call_soon_threadsafe(task.cancel)

    async with connect(kind, database) as adapter:
        await adapter.execute("CREATE TABLE users (name TEXT)")
        await adapter.execute("INSERT INTO users VALUES ('zoe')")
        monkeypatch.setattr(ScheduleWriter, "save", save_then_cancel)
        task = asyncio.create_task(adapter.call_book(book, "set", make_renewal()))
        with pytest.raises(asyncio.CancelledError):
            await task
        await adapter.commit()
    assert (list_schedule_ids(book), list_user_names(database)) == ([], ["zoe"])


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("kind", ["async psycopg3", "asyncpg session"])
@run_in_event_loop
async def test_timeout_interrupts_a_save_blocked_on_a_lock(database, kind, book):
    book.set(make_renewal())
    async with connect("psycopg3", database) as lock_holder, connect(kind, database) as adapter:
        await lock_holder.call_book(book, "set", make_renewal())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(adapter.call_book(book, "remove", "renewal", "zoe"), 0.3)
        await adapter.rollback()
    assert list_schedule_ids(book) == ["zoe"]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_callers_planner_settings_are_restored(database, book):
    with psycopg.connect(database) as connection:
        connection.execute("SET LOCAL enable_sort = off")
        book.set(make_renewal(), connection=connection)
        with pytest.raises(InvalidInput):
            book.set(make_renewal(tenant="another"), connection=connection)
        settings = connection.execute("SELECT current_setting('enable_seqscan'), current_setting('enable_sort')")
        assert settings.fetchall() == [("on", "off")]


def test_first_save_rejects_a_connection_to_another_database(database, book, tmp_path):
    if database.startswith("sqlite"):
        other_connection = sqlite3.connect(tmp_path / "other.db")
    else:
        other_connection = psycopg.connect(database, dbname="postgres")
    with closing(other_connection), pytest.raises(InvalidInput, match="another database"):
        book.set(make_renewal(), connection=other_connection)


@sqlite_only
def test_sqlite_deferred_transaction_waits_for_the_write_lock(database, book):
    book.migrate()
    waiter, lock_holder = (
        sqlite3.connect(database.removeprefix("sqlite:///"), check_same_thread=False) for _ in range(2)
    )
    book.set(make_renewal("max"), connection=lock_holder)
    threading.Timer(0.2, lock_holder.commit).start()
    waiter.execute("BEGIN")
    book.set(make_renewal(), connection=waiter)
    waiter.commit()
    assert list_schedule_ids(book) == ["max", "zoe"]


@pytest.mark.parametrize("connection", ["postgresql://user:hunter2@host/name", 7, sqlite3.connect(":memory:").cursor()])
def test_unsupported_connection_type_is_rejected_without_leaking_its_value(connection):
    with pytest.raises(InvalidInput, match="sqlite3, psycopg") as exc_info, join_transaction(connection):
        pass
    assert "hunter2" not in str(exc_info.value)


def test_joining_a_transaction_imports_no_unused_driver():
    code = (
        "import sqlite3, sys; from duebook.db.external import join_transaction\n"
        "with join_transaction(sqlite3.connect(':memory:')):\n"
        "    print(*{'django', 'sqlalchemy', 'psycopg'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
