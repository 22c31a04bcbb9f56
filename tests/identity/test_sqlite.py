"""Restores, copies and moves of a SQLite ledger."""

import io
import shutil
import sqlite3
from contextlib import closing

import pytest

from duebook import Alerts, Email, Notice, Schedule
from duebook.monitoring import alert_notifier
from tests.identity.helpers import assert_is_blocked, assert_sends_normally, get_alerts, run_tick


@pytest.fixture
def ledger_path(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project" / "duebook.db"


@pytest.fixture
def database_url(ledger_path):
    return f"sqlite:///{ledger_path}"


@pytest.fixture
def backup_path(harness, ledger_path, tmp_path):
    """The ledger in a copy of the whole project directory, made after the report of August 14."""
    harness.close()
    return shutil.copytree(ledger_path.parent, tmp_path / "backup") / ledger_path.name


def copy_database(source_path, target_path):
    with closing(sqlite3.connect(source_path)) as source, closing(sqlite3.connect(target_path)) as target:
        source.backup(target)


def replace_file(source_path, target_path):
    target_path.unlink()
    shutil.copy(source_path, target_path)


def replace_directory(source_path, target_path):
    shutil.rmtree(target_path.parent)
    shutil.copytree(source_path.parent, target_path.parent)


def overwrite_directory(source_path, target_path):
    shutil.copytree(source_path.parent, target_path.parent, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("restore_backup", "is_new_host"),
    [
        (copy_database, False), (replace_file, False), (replace_directory, False), (overwrite_directory, False),
        (copy_database, True), (replace_file, True),
    ],
)  # fmt: skip
def test_restore_repeats_nothing(harness, ledger_path, backup_path, switch_host, restore_backup, is_new_host):
    assert_sends_normally(harness, 15)
    restore_backup(backup_path, ledger_path)
    if is_new_host:
        switch_host()
    assert run_tick(harness, 15, "07:00") == []
    assert harness.get_states()["a 2026-08-15"] == "unknown"
    assert harness.summary.trouble == [problem := get_alerts(harness)["restored"].problem]
    assert "from 2026-08-14T06:00:" in problem
    assert "to 2026-08-15T06:00:" in problem
    assert run_tick(harness, 16, "08:00") == ["a 2026-08-16"]
    assert (harness.summary.trouble, list(get_alerts(harness))) == ([], ["unknown"])


def test_restore_sends_what_fell_due_after_the_last_lost_tick(harness, ledger_path, backup_path):
    assert_sends_normally(harness, 15)
    copy_database(backup_path, ledger_path)
    assert run_tick(harness, 16) == ["a 2026-08-16"]


def test_restore_of_a_backup_made_during_a_tick_repeats_nothing(harness, ledger_path, tmp_path):
    def render_after_backup(due):
        copy_database(ledger_path, tmp_path / "backup.db")
        return Email(f"a {due.occurrence}", "Hello")

    assert_sends_normally(harness, 15, render=render_after_backup)
    copy_database(tmp_path / "backup.db", ledger_path)
    assert run_tick(harness, 15, "07:00") == []


def test_claim_detects_a_restore_within_a_valid_lease(harness, ledger_path, tmp_path):
    book = harness.move_clock("2026-08-15T06:00:00Z")
    book.scan()
    copy_database(ledger_path, tmp_path / "backup.db")
    assert book.drain().submitted == 1
    copy_database(tmp_path / "backup.db", ledger_path)
    assert [delivery.state for delivery in book.deliver("report:a:2026-08-15")] == ["unknown"]
    assert len(harness.received) == 2


def test_restore_applies_to_a_notice_that_only_another_process_configures(harness, ledger_path, tmp_path):
    notice = Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris", subject="Digest", text="Hello")
    harness.configure(other_notices={"digest": notice}).set(Schedule("digest", "b", "b@example.org"))
    copy_database(ledger_path, tmp_path / "backup.db")
    assert "Digest" in run_tick(harness, 15, other_notices={"digest": notice})
    copy_database(tmp_path / "backup.db", ledger_path)
    assert run_tick(harness, 15, "07:00") == []
    assert run_tick(harness, 15, "07:01", other_notices={"digest": notice}) == []
    assert harness.get_states()["b 2026-08-15"] == "unknown"


def test_directory_restored_on_a_host_without_watermarks_is_blocked(harness, ledger_path, backup_path, switch_host):
    """The file system may give the new file the inode of the deleted one."""
    assert_sends_normally(harness, 15)
    replace_directory(backup_path, ledger_path)
    switch_host()
    assert_is_blocked(harness, 15, utc_time="07:00")
    assert harness.book.restored("2026-08-15T06:01:00Z") == 1
    harness.book.adopt()
    assert run_tick(harness, 15, "07:01") + run_tick(harness, 16) == ["a 2026-08-16"]


def test_copy_is_blocked_and_does_not_affect_the_original(harness, database_url, backup_path):
    copy_url = f"sqlite:///{backup_path}"
    assert_is_blocked(harness, 15, url=copy_url)
    assert_sends_normally(harness, 15, url=database_url)
    assert_is_blocked(harness, 15, utc_time="06:01", url=copy_url)
    assert harness.book.adopt() == 1  # the report of August 15, which the original has sent
    assert run_tick(harness, 15, "06:02") + run_tick(harness, 16) == ["a 2026-08-16"]
    assert_sends_normally(harness, 16, url=database_url)


def test_copy_stays_blocked_after_the_original_is_deleted(harness, ledger_path, backup_path):
    assert_is_blocked(harness, 15, url=f"sqlite:///{backup_path}")
    shutil.rmtree(ledger_path.parent)
    assert_is_blocked(harness, 15, utc_time="06:01")
    assert harness.book.adopt() == 0
    assert_sends_normally(harness, 15, utc_time="06:02")


def test_copy_of_a_renamed_original_is_blocked(harness, ledger_path, backup_path, tmp_path):
    ledger_path.parent.rename(tmp_path / "renamed")
    assert_sends_normally(harness, 15, url=f"sqlite:///{tmp_path}/renamed/duebook.db")
    assert_is_blocked(harness, 15, url=f"sqlite:///{backup_path}")


def test_copy_of_a_volume_that_holds_the_state_directory_is_blocked(harness, ledger_path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(ledger_path.parent / "state"))
    assert_sends_normally(harness, 15)
    replace_directory(shutil.copytree(ledger_path.parent, tmp_path / "archive") / ledger_path.name, ledger_path)
    assert_is_blocked(harness, 16)


def test_adopted_staging_copy_sends_everything_to_redirect_to(harness, backup_path):
    assert_sends_normally(harness, 15)
    harness.database_url, settings = f"sqlite:///{backup_path}", {"redirect_to": "team@example.org"}
    assert harness.configure(settings=settings).adopt() == 0
    assert_sends_normally(harness, 15, settings=settings)
    assert harness.received[-1].to == "team@example.org"


def test_copy_notifies_once_and_sends_no_heartbeat(harness, backup_path, monkeypatch):
    heartbeats = []
    monkeypatch.setattr(alert_notifier, "urlopen", lambda url, timeout: heartbeats.append(url) or io.BytesIO())
    settings = {"alerts": Alerts(channel="out", to="oncall@example.org", heartbeat_url="http://127.0.0.1:1/")}
    (subject,) = run_tick(harness, 15, url=f"sqlite:///{backup_path}", settings=settings)
    assert "stuck (ledger copy) firing" in subject
    assert (run_tick(harness, 15, "06:01", settings=settings), heartbeats) == ([], [])
    harness.book.adopt()
    assert run_tick(harness, 15, "06:02", settings=settings) == ["Duebook: stuck (ledger copy) cleared", "a 2026-08-15"]
    assert len(heartbeats) == 1


def test_move_across_file_systems_continues(harness, ledger_path, backup_path):
    shutil.rmtree(ledger_path.parent)
    assert_sends_normally(harness, 15, url=f"sqlite:///{backup_path}")


def test_hard_link_in_a_new_container_continues(harness, ledger_path, tmp_path, switch_host):
    """Like a bind mount, it is the same file at a second path."""
    harness.close()
    (tmp_path / "mounted.db").hardlink_to(ledger_path)
    switch_host()
    assert_sends_normally(harness, 15, url=f"sqlite:///{tmp_path}/mounted.db")


def test_vacuum_into_a_new_file_continues(harness, ledger_path, tmp_path, switch_host):
    harness.close()
    with closing(sqlite3.connect(ledger_path)) as connection:
        connection.execute("VACUUM INTO ?", [str(tmp_path / "compact.db")])
    (tmp_path / "compact.db").replace(ledger_path)
    switch_host()
    assert_sends_normally(harness, 15)


def test_unwritable_and_corrupt_watermarks_continue(harness, ledger_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(ledger_path / "not-a-directory"))
    (sidecar_path := ledger_path.with_name(".duebook.db.watermark")).write_bytes(b"\xff{")
    assert_sends_normally(harness, 15)
    sidecar_path.unlink()
    sidecar_path.mkdir()
    assert_sends_normally(harness, 16)
