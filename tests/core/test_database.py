"""The database layer on both engines: creation, constraints, pagination and query plans."""

import re
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
lazy import psycopg

from duebook import InvalidInput, LedgerUnavailable
from duebook.channels import InDoubt, Rejected
from duebook.db import Database, statements, transaction
from duebook.db.history import insert_history, list_history
from duebook.db.sqlite import SqliteSession
from duebook.util.clock import Clock
from tests.core.harness import Harness
lazy from duebook.db.postgres import PsycopgSession

UNBOUNDED_TABLES = "outbox|schedules|deliveries|outcomes|plans|former_addresses"
SPECIAL_STRINGS = [
    'a"b',
    "back\\slash",
    "\\n",
    "line\nbreak\ttab\x01",
    "{1,2}",
    "NULL",
    "null",
    "",
    " é😀 ",
    "'; --",
    ":now %s",
    "[1]",
]


def test_concurrent_migrations_create_one_ledger(database):
    ledgers = [Database(database, Clock()) for _ in range(6)]
    with ThreadPoolExecutor(6) as executor:
        assert sorted(previous_format for previous_format, _ in executor.map(Database.migrate, ledgers)) == [
            0,
            2,
            2,
            2,
            2,
            2,
        ]
    for ledger in ledgers:
        ledger.close()


def test_reading_creates_no_ledger(harness, tmp_path):
    with pytest.raises(InvalidInput, match="holds no ledger"):
        list(harness.book.deliveries())
    assert not harness.book.database.exists() and not list(tmp_path.iterdir())


def test_sqlite_files_are_owner_only(tmp_path):
    (ledger := Database(f"sqlite:///{tmp_path}/a b#?.db", Clock())).migrate()
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    ledger.close()


def test_connection_error_names_the_host_and_omits_the_password():
    with pytest.raises(LedgerUnavailable) as error_info:
        Database("postgresql://user:hunter2@127.0.0.1:1/app", Clock()).migrate()
    assert "127.0.0.1" in str(error_info.value) and "hunter2" not in str(error_info.value)


@pytest.mark.parametrize("texts", [SPECIAL_STRINGS, *([text] * 9 for text in SPECIAL_STRINGS[:7])])
def test_special_characters_round_trip_through_a_batch(harness, texts):
    with harness.book.database.write() as tx:
        insert_history(tx, [((2**53 + 1, "x"), "kind", text) for text in texts])
        assert [row.detail for row in list_history(tx, [(2**53 + 1, "x")])] == texts


def test_unique_constraint_rejects_a_duplicate_delivery(harness):
    harness.add_schedules("a")
    harness.run_tick("05:31")
    with pytest.raises(Exception, match=r"(?i)unique"):
        harness.execute_sql("INSERT INTO duebook.deliveries SELECT * FROM duebook.deliveries")


def test_listing_paginates_with_every_filter(harness):
    harness.configure({"idempotent": True})
    harness.add_schedules(*map(str, range(300)), tenant="north")
    harness.add_schedules("s", tenant="south")
    harness.run_tick("2026-08-15T05:31:00Z")
    harness.move_clock("2026-08-16T05:31:00Z").scan()
    for filters, expected_count in (
        ({}, 903), ({"state": "queued"}, 301), ({"state": "expired"}, 301), ({"cohort": "2026-08-15"}, 301),
        ({"tenant": "south"}, 3), ({"notice": "report", "id": "7"}, 3),
        ({"since": "2026-08-15", "tenant": "north"}, 600),
    ):  # fmt: skip
        keys = [delivery.key for delivery in harness.book.deliveries(**filters)]
        assert len(set(keys)) == len(keys) == expected_count
        assert [delivery.key for delivery in harness.book.deliveries(after=keys[1], **filters)] == keys[2:]


def test_statement_count_does_not_grow_with_the_row_count(harness, monkeypatch):
    def count_statements(ids):
        executed.clear()
        harness.move_clock("03:00")
        harness.add_schedules(*map(str, ids))
        assert harness.move_clock("05:31").scan().recorded == len(ids)
        return len(executed)

    executed, get_statement = [], transaction.get_statement
    monkeypatch.setattr(transaction, "get_statement", lambda *args: executed.append(args) or get_statement(*args))
    count_statements(range(1))
    assert count_statements(range(100, 6100)) - count_statements(range(10, 70)) < 30


def run_workload(harness):
    """Execute each statement that uses `UNBOUNDED_TABLES`, with both uniform and mixed batches."""
    harness.configure(settings={"retain": "1d"})
    harness.scripted_results |= {"0": [InDoubt("no answer")]} | {str(n): [Rejected("no")] for n in range(10, 30)}
    harness.add_schedules(*map(str, range(1000)), at="08:00")
    assert len(harness.run_tick("2026-08-15T06:01:00Z")) == 979
    assert harness.book.retry(state="failed", yes=True) == 20
    harness.move_clock("2026-08-16T06:01:00Z").scan()
    harness.add_schedules(*map(str, range(20)), at="09:00")
    harness.book.remove("report", "0")
    harness.book.erase("1")
    harness.add_schedules(*map(str, range(30, 50)), at="08:00", to="new@example.org")
    harness.book.erase("30@example.org")
    harness.book.deliver("report:50:2026-08-16")
    for state in ("queued", "unknown", "submitted", None):
        assert list(harness.book.deliveries(state=state))
    harness.run_tick("2026-08-19T06:01:00Z")
    harness.book.close()


def test_postgres_uses_indexes_when_statistics_report_empty_tables(postgres, monkeypatch):
    def explain_and_execute(session, sql, parameters):
        if re.search(rf"duebook\.({UNBOUNDED_TABLES})", sql):
            plans[sql] = "\n".join(line for (line,) in execute(session, f"EXPLAIN {sql}", parameters)[1])
        return execute(session, sql, parameters)

    with postgres.database() as url, psycopg.connect(url, autocommit=True) as admin:
        harness, plans, execute = Harness(url), {}, PsycopgSession.execute
        harness.add_schedules(*map(str, range(500)))
        harness.run_tick("05:31")
        harness.book.close()
        admin.execute("VACUUM (ANALYZE, TRUNCATE false) duebook.outbox")
        monkeypatch.setattr(PsycopgSession, "execute", explain_and_execute)
        run_workload(harness)
    assert len(plans) > 40
    for plan in plans.values():
        for scan in re.finditer(rf"Scan (?:Backward )?(?:using \w+ )?on (?:{UNBOUNDED_TABLES})\b.*\n?(.*)", plan):
            assert "Index Cond" in scan[1], plan
        assert not re.search(r"Join Filter: .*\bbatch\.(?!occurrence)|Filter: .*= ANY \((\$|\(InitPlan|ARRAY)", plan), (
            plan
        )


def test_sqlite_never_scans_an_unbounded_table(tmp_path, monkeypatch):
    def explain_and_execute(session, sql, parameters):
        if re.search(rf"duebook_({UNBOUNDED_TABLES})", sql) and not re.search("CREATE|ALTER|old_outbox", sql):
            steps = [step[-1] for step in execute(session, f"EXPLAIN QUERY PLAN {sql}", parameters)[1]]
            scanned_tables[sql] = {step.split()[1] for step in steps if re.match(r"SCAN \w|.*\(day=\?\)", step)}
        return execute(session, sql, parameters)

    scanned_tables, execute = {}, SqliteSession.execute
    monkeypatch.setattr(SqliteSession, "execute", explain_and_execute)
    run_workload(Harness(f"sqlite:///{tmp_path}/ledger.db"))
    assert len(scanned_tables) > 40
    for sql, names in scanned_tables.items():
        # The single-row ledger table and subqueries with a LIMIT use the same aliases as unbounded tables.
        aliases = re.findall(r"(?:duebook_ledger|LIMIT (?::limit|1)\s*\)) (?:AS )?(\w+)", sql)
        assert names <= {"json_each", "result", "n", "days", "chain", *aliases}, sql


def test_every_statement_is_used_and_only_inside_the_db_package():
    db_directory = Path(statements.__file__).parent
    db_source = "".join(path.read_text() for path in db_directory.rglob("*.py"))
    other_source = "".join(
        path.read_text() for path in db_directory.parent.rglob("*.py") if db_directory not in path.parents
    )
    sql = "".join(path.read_text() for path in db_directory.rglob("*.sql"))
    for file in (db_directory / "sql").iterdir():
        for name in statements.load_blocks(file.stem):
            is_executed = (
                f'"{file.stem}.{name}"' in db_source or f'"{file.stem}.{name.rpartition("_")[0]}_{{' in db_source
            )
            assert is_executed or re.search(rf"@(?:{file.stem}\.)?{name}\b", sql), name
            assert f'"{file.stem}.{name}"' not in other_source
