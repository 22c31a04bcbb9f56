import datetime as dt
import sqlite3

import pytest

from duebook import InvalidInput, recurrence
from duebook.channels import Smtp
from tests.monitoring.conftest import AFTER_DUE
from tests.support import infrai, providers
from tests.support.mail import MailServer


def get_findings(harness, **cron_options):
    return {each.check: f"{each.result}: {each.message}" for each in harness.book.doctor(**cron_options)}


def test_channels_are_checked_without_sending(harness):
    with MailServer() as mail_server:
        harness.configure(channels={"mail": Smtp(mail_server.url, sender="reports@example.org")})
        harness.save_schedules("a")
        harness.book.scan()
        harness.run_cli("doctor")
        assert mail_server.connections and not mail_server.accepted
        mail_server.stop()
        assert get_findings(harness)["channel mail"].startswith("problem")
        harness.run_cli("doctor", exit_code=1)
        mail_server.start()


def test_twilio_callbacks_require_public_url(harness):
    with providers.StandIn() as twilio:
        channels = {"texts": providers.channel("twilio", twilio.url, status_callbacks=True)}
        assert any("public_url" in each.message for each in harness.configure(channels=channels).doctor())
        harness.configure(channels=channels, public_url="https://duebook.example.org")
        assert not any("public_url" in each.message for each in harness.book.doctor())


@pytest.mark.parametrize(
    ("public_url", "is_reported"),
    [("http://example.org", True), ("https://example.org", False), ("http://127.0.0.1:8000", False)],
)
def test_reports_public_url_without_https(harness, public_url, is_reported):
    findings = harness.configure(public_url=public_url).doctor()
    assert any("one-click" in each.message for each in findings) == is_reported


@pytest.mark.parametrize(
    ("version", "has_bug"), [((3, 45, 1), True), ((3, 50, 7), False), ((3, 51, 2), True), ((3, 51, 3), False)]
)
def test_reports_sqlite_release_with_wal_reset_bug(harness, monkeypatch, version, has_bug):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    assert ("SQLite" in get_findings(harness)) == (has_bug and not str(harness.database).startswith("postgres"))


def test_reports_stale_tzdata_and_an_environment_mismatch(harness):
    harness.configure(environment="production").scan()
    year = int(recurrence.get_tzdata_version()[:4])
    harness.set_time(f"{year}-12-01T00:00:00Z")
    assert get_findings(harness)["tzdata"].startswith("ok")
    harness.set_time(f"{year + 2}-01-01T00:00:00Z")
    harness.configure()
    assert get_findings(harness)["tzdata"].startswith("warning")
    assert get_findings(harness)["environment"].startswith("problem")


@pytest.mark.parametrize(
    ("ticks", "expected_finding"),
    [
        (["14T05:30:04", "15T05:30:09"], "harmless jitter"),
        (["14T07:30:04", "15T07:30:09"], "A zone mistake: 2 of 2 checked were recorded 2 whole hours late"),
        (["14T05:15:00", "14T05:20:00", "14T05:25:00", "14T07:30:00"], "No scan ran from 2026-08-14T05:25:00Z"),
        (["14T05:30:04", "15T09:12:00"], "A missed window: 1 of 2"),
    ],
)
def test_diagnoses_late_deliveries(harness, ticks, expected_finding):
    harness.save_schedules("a")
    for tick in ticks:
        harness.set_time(f"2026-08-{tick}Z").tick()
    assert expected_finding in get_findings(harness)["timing of report"]


def test_backlog_is_not_attributed_to_the_scheduler(harness):
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).scan()
    harness.set_time("07:31").drain()
    assert "A backlog" in get_findings(harness)["timing of report"]


@pytest.mark.parametrize(
    ("cron", "zone", "expected_finding"),
    [
        ("*/5 * * * *", "UTC", "ok"),
        ("30 7 * * *", "Europe/Paris", "ok"),
        ("30 6 * * *", "UTC", "warning: It sends up to 60 minutes late"),
        ("30 5 * * *", "UTC", "the first at 2026-10-25 07:30 Europe/Paris"),
        ("30 7 * * 1-5", "Europe/Paris", "the first at 2026-08-15 07:30 Europe/Paris"),
    ],
)
def test_checks_an_external_cron_schedule(harness, cron, zone, expected_finding):
    harness.configure({"expire_after": "90m"})
    harness.save_schedules("a")
    assert expected_finding in get_findings(harness, cron=cron, zone=zone)["clock for report"]


@pytest.mark.parametrize(
    "cron_options", [{"cron": "* * * * *"}, {"cron": "daily", "zone": "UTC"}, {"cron": "x", "zone": "y"}]
)
def test_invalid_cron_arguments_are_rejected(harness, cron_options):
    with pytest.raises(InvalidInput):
        harness.book.doctor(**cron_options)


def test_checks_an_infrai_job(harness, monkeypatch, tmp_path):
    harness.save_schedules("a", at=dt.time(7, 32))
    harness.book.scan()
    with infrai.StandIn() as service:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("INFRAI_URL", service.url)
        monkeypatch.setenv("INFRAI_API_KEY", infrai.API_KEY)
        monkeypatch.setenv("DUEBOOK_TICK_SECRET", "a-secret")
        job_id = harness.run_cli("infrai", "create", "https://app.example.org").split()[-1]
        assert "at most 3 minutes late" in harness.run_cli("doctor", "--infrai-job", job_id)
        harness.run_cli("infrai", "pause", job_id)
        assert "paused" in harness.run_cli("doctor", "--infrai-job", job_id, exit_code=1)
