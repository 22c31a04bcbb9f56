"""Syncing schedules from a source, and the guards against mass removal."""

import sqlite3

import pytest

from duebook import InvalidInput, NeedsConsent, Query, Schedule, sources


def build_schedules(numbers):
    return [Schedule("report", f"u{n}", to=f"u{n}@example.org") for n in numbers]


def list_schedule_ids(harness):
    return [schedule.id for schedule in harness.book.schedules()]


@pytest.mark.parametrize(
    ("initial_count", "source_count", "needs_consent"),
    [(100, 80, False), (100, 79, True), (12, 2, False), (3, 0, True)],
)
def test_sync_over_the_removal_limit_removes_nothing(harness, initial_count, source_count, needs_consent):
    harness.book.sync("report", build_schedules(range(initial_count)))
    if needs_consent:
        with pytest.raises(NeedsConsent, match="--yes"):
            harness.book.sync("report", build_schedules(range(source_count)))
        assert len(list_schedule_ids(harness)) == initial_count
    assert (
        harness.book.sync("report", build_schedules(range(source_count)), yes=needs_consent).removed
        == initial_count - source_count
    )
    assert len(list_schedule_ids(harness)) == source_count


def test_invalid_row_keeps_its_old_schedule_and_other_rows_are_saved(harness):
    harness.book.sync("report", build_schedules([1, 2]))
    changes = harness.book.sync(
        "report", [Schedule("report", "u1", to="u1@example.org", tz="CST"), *build_schedules([3])]
    )
    assert (changes.invalid, changes.added, changes.removed) == (1, 1, 1)
    assert list_schedule_ids(harness) == ["u1", "u3"]


def test_invalid_row_without_an_id_withholds_removals(harness):
    harness.book.sync("report", build_schedules([1, 2]))
    assert harness.book.sync("report", [Schedule("report"), *build_schedules([2])]).withheld == 1
    assert list_schedule_ids(harness) == ["u1", "u2"]


def test_duplicate_id_is_detected_across_batches(harness):
    with pytest.raises(InvalidInput, match=r"line 2501: id 'u7': is repeated"):
        harness.book.import_("report", build_schedules([*range(2500), 7]))


def test_unchanged_file_is_not_reread_and_missing_file_removes_nothing(harness, tmp_path, monkeypatch):
    path = tmp_path / "people.csv"
    path.write_text("id,email\na,a@example.org\n")
    harness.configure(source=str(path))
    harness.run_tick("03:00")
    with monkeypatch.context() as patch:
        patch.setattr(sources, "read_rows", None)
        assert harness.run_tick("05:31") == ["a 2026-08-14"]
    path.unlink()
    assert harness.run_tick("2026-08-15T05:31:00Z") == ["a 2026-08-15"]
    assert "people.csv" in harness.summary.trouble[0]


def test_tick_syncs_a_query_source(harness, tmp_path):
    connection = sqlite3.connect(tmp_path / "app.db", isolation_level=None)
    connection.executescript("CREATE TABLE users (id, email); INSERT INTO users VALUES (1, 'a@example.org')")
    harness.configure(source=Query(f"sqlite:///{tmp_path}/app.db", "SELECT * FROM users"))
    harness.run_tick("03:00")
    connection.execute("UPDATE users SET id = 2")
    connection.close()
    assert harness.run_tick("04:00") + harness.run_tick("05:31") == ["2 2026-08-14"]


def test_tick_syncs_the_source_before_sending_queued_jobs(harness, tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("id,email\ngone,gone@example.org\nmoved,old@example.org\n")
    harness.configure(source=str(path))
    harness.run_tick("03:00")
    harness.move_clock("05:31").scan()
    path.write_text("id,email\nmoved,new@example.org\n" + "".join(f"u{n},u{n}@example.org\n" for n in range(5000)))
    harness.run_tick("05:32")
    assert [outgoing.to for outgoing in harness.received] == ["new@example.org"]


def test_needs_consent_reports_what_the_sync_saved(harness):
    harness.book.sync("report", build_schedules(range(100)))
    edited = Schedule("report", "u0", to="edited@example.org")
    with pytest.raises(NeedsConsent, match="The rest was saved and none was removed") as error_info:
        harness.book.sync("report", [edited, *build_schedules([100, 101])])
    changes = error_info.value.changes
    assert (changes.added, changes.changed, changes.removed, changes.withheld) == (2, 1, 0, 99)
    assert len(list_schedule_ids(harness)) == 102
    assert harness.book.schedule("report", "u0").to == "edited@example.org"
