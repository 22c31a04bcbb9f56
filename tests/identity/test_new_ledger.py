"""Commands that would create a ledger, and ledgers that are exempt from identity checks."""

import os
import shutil
from pathlib import Path

import pytest
from litestar.testing import TestClient

from duebook import Duebook
from duebook.testing import Rehearsal
from duebook.web import create_app

NOW = "--now", "2026-08-14T06:00:00Z"


@pytest.fixture
def config_path(tmp_path, mail_server):
    """A project with one reminder, which is due as soon as its source is synced at `NOW`."""
    (tmp_path / "people.csv").write_text("email,deadline\na@example.org,2026-08-20\n")
    (path := tmp_path / "duebook.toml").write_text(f"""
        database = "sqlite:///duebook.db"
        allow_fake_clock = true

        [channels.mail]
        type = "smtp"
        url = "{mail_server.url}"
        sender = "reports@example.org"

        [notices.reminder]
        channel = "mail"
        source = "people.csv"
        when = "7d before deadline"
        at = "07:30"
        tz = "Europe/Paris"
        subject = "Reminder"
        text = "Hello"
    """)
    return path


def test_tick_that_creates_the_ledger_defers_sending(config_path, run_cli, mail_server):
    assert "created a new ledger" in run_cli(*NOW, "tick", "--quiet").stderr
    assert mail_server.subjects() == []
    assert run_cli(*NOW, "tick", "--quiet").stderr == ""
    assert mail_server.subjects() == ["Reminder"]


def test_only_migrate_replaces_a_missing_ledger(config_path, run_cli, tmp_path):
    run_cli(*NOW, "sync")
    config_path.write_text(config_path.read_text().replace("duebook.db", "typo.db"))
    for arguments in ["tick"], ["suppress", "a@example.org"], ["status"]:
        assert "duebook migrate" in " ".join(run_cli(*NOW, *arguments, exit_code=2).stderr.split())
    assert not (tmp_path / "typo.db").exists()
    run_cli("migrate")
    run_cli("suppress", "a@example.org")


def test_init_starts_a_new_project_at_the_path_of_a_deleted_one(run_cli, tmp_path):
    for _ in range(2):
        run_cli("init", "project")
        run_cli("sync", cwd=tmp_path / "project")
        assert (tmp_path / "project" / "duebook.db").exists()
        shutil.rmtree(tmp_path / "project")


def test_health_check_fails_until_a_copy_is_adopted(config_path, tmp_path, tmp_path_factory):
    with Duebook.from_file(config_path) as original:
        original.migrate()
    copy_directory = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    book = Duebook.from_file(copy_directory / "duebook.toml")
    with book, TestClient(create_app(book, token="a" * 32, work=False)) as client:
        assert client.get("/healthz").status_code == 503
        book.adopt()
        assert client.get("/healthz").status_code == 200


def test_rehearsal_and_demo_write_no_state(config_path, run_cli):
    with Rehearsal(config_path, now=NOW[1]) as rehearsal:
        assert rehearsal.book.tick().submitted == 1
    run_cli("demo")
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()
