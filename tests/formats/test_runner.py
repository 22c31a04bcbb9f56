"""The migration runner: atomicity, concurrency, script syntax and format checks."""

import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
lazy import psycopg

from duebook import Schedule
from duebook.db import schema
from duebook.errors import InvalidInput
from tests.formats.generate import open_book, read_contents
from tests.formats.helpers import dump_tables, fetch_rows, is_sqlite, load_sample, select_expected_fields
from tests.support.servers import wait_until

CURRENT_FORMAT = schema.get_current_format()

MIGRATE_UNTIL_SIGKILL = """
import os, signal, sys
from duebook.db import schema
from tests.formats.generate import open_book

def split_until_sigkill(script, dialect, split_script=schema._split_script):
    for sql in split_script(script, dialect):
        yield sql
        if "DROP TABLE duebook.lots" in sql:
            os.kill(os.getpid(), signal.SIGKILL)

schema._split_script = split_until_sigkill
open_book(sys.argv[1]).migrate()
"""


def assert_contents(database, expected):
    with open_book(database) as book:
        assert select_expected_fields(read_contents(book), expected) == expected


@pytest.mark.parametrize("interruption", ["error", "sigkill"])
def test_interrupted_migration_rolls_back_and_can_be_repeated(
    database, interruption, append_migration, monkeypatch, start_python
):
    expected = load_sample(database)
    tables_before = dump_tables(database)
    if interruption == "error":
        append_migration("DELETE FROM duebook.outbox; UPDATE duebook.ledger SET salt = NULL;")
        error_type = sqlite3.IntegrityError if is_sqlite(database) else psycopg.IntegrityError
        with open_book(database) as book, pytest.raises(error_type):
            book.migrate()
        monkeypatch.undo()
    else:
        start_python("-c", MIGRATE_UNTIL_SIGKILL, database).assert_exit_code(-signal.SIGKILL)

    # The drain has committed its revocation of the notices, which expires after one lease.
    assert dump_tables(database) | {"notices": None} == tables_before | {"notices": None}
    with open_book(database) as book:
        assert book.migrate() == (1, CURRENT_FORMAT)
    assert_contents(database, expected)


def test_concurrent_migrators_apply_each_migration_once(database):
    expected = load_sample(database)
    barrier = threading.Barrier(4)

    def migrate_ledger(_):
        with open_book(database) as book:
            barrier.wait()
            return book.migrate()

    with ThreadPoolExecutor(barrier.parties) as pool:
        results = sorted(pool.map(migrate_ledger, range(barrier.parties)))
    assert results == [(1, CURRENT_FORMAT)] + [(CURRENT_FORMAT, CURRENT_FORMAT)] * 3
    assert_contents(database, expected)


@pytest.mark.parametrize(
    ("now", "expected_seconds"), [("14T05:33", 0), ("14T05:31:25", 40), ("14T05:00", schema.DRAIN_TIMEOUT_SECONDS)]
)
def test_drain_waits_for_lease_expiry_or_timeout(database, monkeypatch, now, expected_seconds):
    """The sample's leases expire at 05:32:05. Each poll advances simulated time by 15 seconds."""
    load_sample(database)
    sleeps = []

    def advance_clock(_):
        sleeps.append(15)
        book.clock.move_to(book.clock.now() + 15)

    monkeypatch.setattr(schema, "time", SimpleNamespace(sleep=advance_clock, monotonic=lambda: sum(sleeps)))
    with open_book(database, now=now) as book:
        assert book.migrate() == (1, CURRENT_FORMAT)
    assert expected_seconds <= sum(sleeps) < expected_seconds + 15


def test_postgres_drain_counts_a_claim_that_commits_after_the_revocation(postgres, monkeypatch):
    """PostgreSQL only, because SQLite runs one write transaction at a time."""
    sleep = Mock(side_effect=InterruptedError)
    monkeypatch.setattr(schema, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: 0))
    with postgres.database() as url, open_book(url) as book, ThreadPoolExecutor() as pool:
        load_sample(url)
        with psycopg.connect(url) as claim:
            claim.execute("SELECT n.fingerprint FROM duebook.notices n CROSS JOIN duebook.ledger")
            claim.execute("UPDATE duebook.lots SET rank = rank + 600 WHERE phase = 'claimed'")
            migration = pool.submit(book.migrate)
            wait_until(lambda: fetch_rows(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        with pytest.raises(InterruptedError):  # it polls, instead of migrating under the claim
            migration.result()


def test_script_supports_string_literals_and_engine_prefixes(database, append_migration):
    with open_book(database) as book:
        book.migrate()
    append_migration("""
        -- A comment's apostrophe; and its semicolon.
        CREATE TABLE duebook.examples (name {name} PRIMARY KEY, value TEXT NOT NULL DEFAULT '{}');
        INSERT INTO duebook.examples (name) VALUES ('default');  -- a trailing comment
        INSERT INTO duebook.examples VALUES ('punctuation', 'a; b -- it''s 100%'), ('braces', '{name} {other}');
        [sqlite] INSERT INTO duebook.examples VALUES ('engine', typeof(1));
        -- A comment before a prefix.
        [postgres] INSERT INTO duebook.examples VALUES ('engine', CAST(pg_typeof(TRUE) AS text))
    """)
    with open_book(database) as book:
        assert book.migrate() == (CURRENT_FORMAT, CURRENT_FORMAT + 1)
    assert dict(fetch_rows(database, "SELECT * FROM duebook.examples")) == {
        "default": "{}",
        "punctuation": "a; b -- it's 100%",
        "braces": "{name} {other}",
        "engine": "integer" if is_sqlite(database) else "boolean",
    }


def test_newer_format_is_refused(database, append_migration, monkeypatch):
    schedule = Schedule("report", "a", "a@example.org")
    with open_book(database) as connected_book, open_book(database) as new_book:
        connected_book.set(schedule)
        append_migration("CREATE TABLE duebook.examples (value TEXT)")
        with open_book(database) as migrator:
            migrator.migrate()
        monkeypatch.undo()
        tables_before = dump_tables(database)

        for book in connected_book, new_book:
            for operation in book.tick, book.migrate, book.status, lambda book=book: book.remove("report", "a"):
                with pytest.raises(InvalidInput, match=f"format {CURRENT_FORMAT + 1}, from a newer Duebook; upgrade"):
                    operation()
    assert dump_tables(database) == tables_before
