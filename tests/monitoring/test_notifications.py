"""Alert notifications and the heartbeat."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from duebook import Notice
from duebook.channels import Function, Smtp
from duebook.models import Alerts, InDoubt
from tests.monitoring.conftest import AFTER_DUE, REPORT_FIELDS
from tests.support.mail import MailServer
from tests.support.providers import Reply, StandIn

PAGER_ALERTS = Alerts(channel="pager", to="oncall@example.org")


@pytest.fixture
def mail_server():
    with MailServer() as server:
        yield server


@pytest.fixture
def configure_pager(harness, mail_server):
    def configure(**settings):
        pager = Smtp(mail_server.url, sender="duebook@example.org")
        return harness.configure(channels={"pager": pager}, alerts=PAGER_ALERTS, **settings)

    return configure


def test_notifies_once_on_firing_and_once_on_clearing(harness, mail_server, configure_pager):
    configure_pager()
    harness.send_results["a"] = InDoubt("no answer")
    harness.save_schedules("a")
    for instant in (AFTER_DUE, "05:35", "06:00"):
        harness.set_time(instant).tick()
    assert mail_server.recipients() == ["oncall@example.org"]
    assert "duebook ledger report --state unknown" in mail_server.messages()[0].get_content()
    harness.book.resolve(sent=True, keys=["report:a:2026-08-14"])
    for instant in ("06:05", "06:10"):
        harness.set_time(instant).tick()
    assert mail_server.subjects() == ["Duebook: unknown (report) cleared", "Duebook: unknown (report) firing"]


def test_notifies_once_across_processes_without_a_worker(harness, mail_server, configure_pager):
    harness.save_schedules("a")
    harness.set_time("04:00")
    books = [configure_pager() for _ in range(4)]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(lambda book: book.announce(), books)) == [None] * 4
    harness.run_cli("alerts", "--notify", exit_code=1)
    assert mail_server.subjects() == ["Duebook: scan-stale (report) firing"]


def test_process_without_the_notice_does_not_clear_its_alert(harness, mail_server, configure_pager):
    configure_pager()
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).scan()
    harness.set_time("05:50").scan()
    configure_pager(notices={"other": Notice(**REPORT_FIELDS)}).tick()
    assert mail_server.subjects() == ["Duebook: queue-age (report) firing"]


def test_failed_notification_is_retried(harness, mail_server, configure_pager):
    configure_pager()
    harness.save_schedules("a")
    harness.set_time("04:00")
    mail_server.script("RCPT", "451 not now")
    assert "not now" in harness.run_cli("alerts", "--notify", exit_code=1)
    harness.run_cli("alerts", "--notify", exit_code=1)
    mail_server.script("RCPT", "451 not now")
    harness.book.scan()
    assert len(mail_server.accepted) == 1
    harness.book.scan()
    assert mail_server.subjects() == ["Duebook: scan-stale (report) cleared", "Duebook: scan-stale (report) firing"]


def test_notifications_respect_environment_and_redirect_to(harness, mail_server, configure_pager):
    configure_pager(environment="production").scan()
    harness.set_time("04:00")
    configure_pager(environment="staging")
    assert "production" in harness.run_cli("alerts", "--notify", exit_code=2)
    assert mail_server.recipients() == []
    configure_pager(environment="production", redirect_to="me@example.org").announce()
    assert mail_server.recipients() == ["me@example.org"]


def test_notification_timeout_does_not_fail_the_tick_and_is_retried(harness, monkeypatch):
    calls, innermost_timeouts, create_timeout = [], {}, asyncio.timeout

    def record_timeout(seconds):
        timeout = innermost_timeouts[asyncio.current_task()] = create_timeout(seconds)
        return timeout

    async def hang_on_first_call(outgoing):
        calls.append(outgoing)
        if len(calls) == 1:
            innermost_timeouts[asyncio.current_task()].reschedule(0)  # expire it now, to keep the test fast
            await asyncio.Event().wait()

    monkeypatch.setattr(asyncio, "timeout", record_timeout)
    harness.configure(channels={"pager": Function(hang_on_first_call)}, alerts=PAGER_ALERTS)
    harness.send_results["a"] = InDoubt("no answer")
    harness.save_schedules("a", "b")
    assert harness.set_time(AFTER_DUE).tick().submitted == 1
    for instant, expected_count in (("05:35", 1), ("05:45", 2), ("06:00", 2)):
        harness.set_time(instant).tick()
        assert len(calls) == expected_count
    assert calls[1].data["started"][0]["alert"] == "unknown"


def test_heartbeat_is_sent_after_each_successful_scan(harness, caplog):
    with StandIn() as monitor:
        alerts = Alerts(heartbeat_url=f"{monitor.url}/secret-check")
        harness.configure(alerts=alerts)
        harness.save_schedules("a")
        harness.book.scan()
        harness.book.drain()
        assert [call.path for call in monitor.calls] == ["/secret-check"]
        monitor.replies.append(Reply(500))
        assert harness.set_time(AFTER_DUE).tick().submitted == 1
        harness.configure(alerts=alerts, redirect_to="me@example.org").tick()
        assert len(monitor.calls) == 2
    assert "heartbeat failed" in caplog.text
    assert "secret-check" not in caplog.text
