"""Interactions between deploys, restores, source syncs and repairs."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from duebook import InvalidInput, Schedule
from duebook.models import InDoubt, Query, Rejected

RENEWAL_NOTICE = {"when": "7d,1d before deadline", "at": "09:00"}


def test_schedule_saved_under_settings_reverted_before_a_scan_is_replanned(harness):
    harness.add_schedules("a")
    assert harness.run_tick("03:10") == []
    harness.configure(at="18:00")
    harness.add_schedules("b")
    harness.configure()
    assert harness.run_tick("03:20") == []
    assert harness.run_tick("05:31") == ["a 2026-08-14", "b 2026-08-14"]


@pytest.mark.parametrize(
    ("backup_time", "deployed_time", "restored_at"),
    [("07:30", "08:00", "11:05"), ("18:00", "07:30", "11:05"), ("18:00", "07:30", "17:00")],
)
def test_restoring_a_backup_older_than_a_deploy_resends_nothing(harness, backup_time, deployed_time, restored_at):
    harness.configure(at=backup_time)
    harness.add_schedules("a")
    harness.configure(at=deployed_time)
    assert harness.move_clock(restored_at).restored("2026-08-14T11:00:00Z") == 1
    assert harness.run_tick("17:05") == []
    assert harness.get_states() == {"a 2026-08-14": "unknown"}
    assert harness.run_tick("2026-08-15T06:01:00Z") == ["a 2026-08-15"]


def test_restoring_a_backup_older_than_a_source_row_resends_nothing(harness, tmp_path):
    source = tmp_path / "people.csv"
    source.write_text("id,to,deadline\nold,old@example.org,2026-12-01\n")
    harness.configure(source=str(source), **RENEWAL_NOTICE)
    assert harness.run_tick("03:00") == []
    source.write_text(source.read_text() + "new,new@example.org,2026-08-18\n")
    assert harness.move_clock("11:05").restored("2026-08-14T11:00:00Z") == 1
    assert harness.run_tick("11:10") == []
    assert harness.run_tick("2026-08-17T07:01:00Z") == ["new 2026-08-18-1d"]


def test_unreadable_source_does_not_block_a_restore(harness, tmp_path):
    harness.configure(source=str(tmp_path / "missing.csv"))
    harness.add_schedules("a")
    assert harness.move_clock("11:05").restored("2026-08-14T11:00:00Z") == 1


def test_occurrence_due_after_the_restore_cutoff_is_sent(harness):
    harness.add_schedules("early")
    harness.add_schedules("late", at="14:00")
    assert harness.move_clock("12:30").restored("2026-08-14T11:00:00Z") == 1
    assert harness.run_tick("12:35") == ["late 2026-08-14"]


def test_source_with_all_ids_changed_sends_no_duplicates(harness, tmp_path):
    def write_source(width):
        rows = "".join(f"{n:0{width}},u{n}@example.org\n" for n in range(20))
        (tmp_path / "people.csv").write_text(f"id,to\n{rows}")

    harness.configure(source=str(tmp_path / "people.csv"))
    write_source(5)
    harness.run_tick("03:00")
    write_source(1)  # a spreadsheet strips leading zeros
    harness.run_tick("04:00")
    assert harness.run_tick("05:31") == sorted(f"{n} 2026-08-14" for n in range(20))
    assert harness.summary.trouble == []
    assert harness.run_tick("2026-08-15T05:31:00Z") == sorted(f"{n} 2026-08-15" for n in range(20))


def test_sync_saves_additions_when_removals_are_withheld(harness):
    harness.add_schedules(*(f"old{n}" for n in range(20)))
    with pytest.raises(InvalidInput, match="The rest was saved"):
        harness.book.sync("report", [Schedule("report", to=f"new{n}@example.org") for n in range(20)])
    assert harness.run_tick("05:31") == sorted(f"new{n}@example.org 2026-08-14" for n in range(20))


def test_undefined_template_variable_fails_without_a_retry(harness):
    harness.configure(text="Hello {{ data.name }}")
    harness.add_schedules("a")
    assert harness.run_tick("05:31") == []
    assert harness.get_states() == {"a 2026-08-14": "failed"}
    harness.add_schedules("a", data={"name": "Zoé"})
    harness.book.retry(keys=["report:a:2026-08-14"])
    assert harness.run_tick("05:40") == ["a 2026-08-14"]


def test_backfill_does_not_recreate_a_pruned_occurrence_after_a_time_change(harness):
    harness.configure(settings={"retain": "1d"})
    harness.add_schedules("a")
    assert harness.run_tick("05:31") == ["a 2026-08-14"]
    harness.add_schedules("a", at="18:00")
    assert harness.move_clock("2026-08-15T10:00:00Z").prune() == 1
    assert harness.book.backfill("report", "2026-08-14") == 0


def test_query_is_synced_again_when_an_invalid_value_becomes_null(harness, tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE people AS SELECT 'a' AS id, 'a@example.org' AS email, 'maybe' AS active")
        harness.configure(source=Query(f"sqlite:///{tmp_path}/app.db", "SELECT * FROM people"))
        harness.run_tick("03:00")
        assert "maybe" in harness.summary.trouble[0]
        connection.execute("UPDATE people SET active = NULL")
    harness.run_tick("04:00")
    assert harness.run_tick("05:31") == ["a 2026-08-14"]


@pytest.mark.parametrize(("deadline", "expected_subjects"), [("2026-08-21", ["a 2026-08-21-7d"]), ("2027-08-21", [])])
def test_retry_by_notice_excludes_reminders_of_a_changed_deadline(harness, deadline, expected_subjects):
    harness.configure(**RENEWAL_NOTICE)
    harness.add_schedules("a", deadline="2026-08-21")
    harness.scripted_results["a"] = [Rejected("no")]
    harness.run_tick("07:01")
    harness.add_schedules("a", deadline=deadline, locale="fr")
    assert harness.book.retry(notice="report") == len(expected_subjects)
    assert harness.run_tick("07:20") == expected_subjects


@pytest.mark.parametrize(("deadline", "expected_state"), [("2026-08-20", "submitted"), ("2027-08-21", "skipped")])
def test_resolving_as_unsent_skips_the_reminder_of_a_renewed_deadline(harness, deadline, expected_state):
    harness.configure(**RENEWAL_NOTICE)
    harness.add_schedules("a", deadline="2026-08-21")
    harness.scripted_results["a"] = [InDoubt("no answer")]
    harness.run_tick("07:01")
    harness.add_schedules("a", deadline=deadline)
    harness.book.resolve(sent=False, keys=["report:a:2026-08-21-7d"])
    harness.run_tick("07:20")
    assert harness.get_states() == {"a 2026-08-21-7d": expected_state}


def test_sync_during_a_deploy_does_not_deadlock_with_replanning(harness, caplog):
    schedules = [Schedule("report", f"u{n}", f"u{n}@example.org") for n in range(2001)]
    harness.book.sync("report", schedules)
    harness.configure(at="06:00")
    harness.add_schedules("u0")
    scan_futures = []

    def generate_rows_during_scan(pool):
        yield from schedules  # the first batch is now saved, and locked
        scan_futures.append(pool.submit(harness.book.scan))
        time.sleep(1.5)  # longer than PostgreSQL's deadlock_timeout of 1 s

    with ThreadPoolExecutor() as pool:
        assert harness.book.sync("report", generate_rows_during_scan(pool)).unchanged == len(schedules)
        scan_futures[0].result()
    assert "deadlock" not in caplog.text
    assert {saved.next_due_at.hour for saved in harness.book.schedules("report")} == {4}
