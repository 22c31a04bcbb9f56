"""Upgrades through the command line, with real processes and a real SMTP server."""

import re
from collections import Counter

import pytest

from duebook import Duebook
from duebook.db import schema
from tests.formats.helpers import dump_tables, fetch_rows, is_sqlite
from tests.support.servers import wait_until

CURRENT_FORMAT = schema.get_current_format()

SAVE_DUE_SCHEDULES = """
import sys, time
from datetime import UTC, datetime
from duebook import Duebook, Schedule

due_at = int(time.time()) - 60
start = datetime.fromtimestamp(due_at, UTC).isoformat()
with Duebook.from_file() as book:
    (book.clock if hasattr(book, "clock") else book._ctx.clock).move_to(due_at - 60)
    for address in sys.argv[1:]:
        book.set(Schedule("report", address, address, when="every 24h", start=start))
"""


@pytest.fixture
def save_due_schedules(start_python):
    def save_schedules(count, **options):
        addresses = [f"person-{index:03}@example.org" for index in range(count)]
        start_python("-c", SAVE_DUE_SCHEDULES, *addresses, **options).assert_exit_code(0)
        return addresses

    return save_schedules


def count_states(database):
    return Counter(state for (state,) in fetch_rows(database, "SELECT state FROM duebook.outcomes"))


def test_tick_migrates_sqlite_and_gives_one_instruction_on_postgres(
    database, mail_server, start_python, save_due_schedules, format_1_source
):
    addresses = save_due_schedules(2, source=format_1_source)
    if not is_sqlite(database):
        tables_before = dump_tables(database)
        (tick := start_python("-m", "duebook", "tick")).assert_exit_code(2)
        (line,) = tick.read_output().splitlines()
        assert line.endswith("has the older format 1; run `duebook migrate`")
        assert dump_tables(database) == tables_before
        start_python("-m", "duebook", "migrate").assert_exit_code(0)
    start_python("-m", "duebook", "tick").assert_exit_code(0)
    assert sorted(mail_server.recipients()) == addresses


def test_documented_deploy_order_sends_each_message_once(
    database, mail_server, start_python, save_due_schedules, format_1_source
):
    addresses = save_due_schedules(150, source=format_1_source)
    mail_server.delay = 0.25
    old_process = start_python("-m", "duebook", "run", source=format_1_source)
    wait_until(lambda: mail_server.accepted)

    start_python("-m", "duebook", "migrate").assert_exit_code(0)
    assert count_states(database) == {"submitted": len(mail_server.accepted)}
    assert len(mail_server.accepted) < len(addresses)
    tables_after_migration = dump_tables(database)
    wait_until(lambda: re.search("no such (table|column)|does not exist", old_process.read_output()))  # its next poll
    assert dump_tables(database) == tables_after_migration

    mail_server.delay = 0
    new_process = start_python("-m", "duebook", "run")
    wait_until(lambda: count_states(database).total() == len(addresses))
    new_process.terminate()
    new_process.assert_exit_code(0)

    # The new process has exited, so any further write would come from the old one's shutdown.
    tables_before_shutdown = dump_tables(database)
    old_process.terminate()
    old_process.assert_exit_code(1)
    assert dump_tables(database) == tables_before_shutdown
    assert sorted(mail_server.recipients()) == addresses
    assert count_states(database) == {"submitted": len(addresses)}


def test_next_migration_drains_and_locks_out_a_running_worker(
    database, mail_server, start_python, save_due_schedules, append_migration, tmp_path
):
    addresses = save_due_schedules(60)
    mail_server.delay = 0.2
    worker = start_python("-m", "duebook", "run")
    wait_until(lambda: mail_server.accepted)

    append_migration("CREATE TABLE duebook.examples (value TEXT)")
    with Duebook.from_file(tmp_path / "duebook.toml") as book:
        assert book.migrate() == (CURRENT_FORMAT, CURRENT_FORMAT + 1)
        assert len(mail_server.accepted) < len(addresses)
        tables_after_migration = dump_tables(database)
        worker.assert_exit_code(2)
        assert "from a newer Duebook; upgrade this installation" in worker.read_output()
        assert "Traceback" not in worker.read_output()
        assert dump_tables(database) == tables_after_migration

        mail_server.delay = 0
        book.tick()
    assert sorted(mail_server.recipients()) == addresses
    assert count_states(database) == {"submitted": len(addresses)}
