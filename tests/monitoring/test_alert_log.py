"""Without an alert channel, ticks log each alert when it starts, and daily after that."""

from duebook.channels import Function
from duebook.models import Alerts


def count_logged_alerts(harness, caplog, instant):
    caplog.clear()
    harness.set_time(instant).tick()
    return caplog.text.count("alert stuck: report has been paused")


def test_alert_is_logged_when_it_starts_and_daily(harness, caplog):
    harness.save_schedules("a")
    harness.book.pause()
    instants = "14T12:00", "15T12:00", "15T12:01", "16T11:00", "16T12:00"
    assert [count_logged_alerts(harness, caplog, f"2026-08-{each}:00Z") for each in instants] == [0, 1, 0, 0, 1]


def test_alert_that_starts_again_is_logged_again(harness, caplog):
    harness.configure(alerts=Alerts(paused="1m")).pause()
    assert count_logged_alerts(harness, caplog, "12:00:00") == 1
    harness.book.resume()
    assert count_logged_alerts(harness, caplog, "12:10:00") == 0
    harness.book.pause()
    assert count_logged_alerts(harness, caplog, "12:20:00") == 1


def test_new_alert_channel_is_notified_of_a_logged_alert(harness, caplog):
    harness.configure(alerts=Alerts(paused="1m")).pause()
    assert count_logged_alerts(harness, caplog, "12:00:00") == 1
    notifications = []
    alerts = Alerts(paused="1m", channel="pager", to="oncall@example.org")
    harness.configure(channels={"pager": Function(notifications.append)}, alerts=alerts)
    assert count_logged_alerts(harness, caplog, "2026-08-16T12:00:00Z") == 0
    assert "stuck (report pause)" in notifications[0].message.subject
