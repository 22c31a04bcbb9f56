"""Alerts for provider faults that fail no delivery: bounces, deferrals and account errors."""

import shlex

import pytest

from duebook.channels import Deferred, ProviderEvent
from tests.monitoring.conftest import AFTER_DUE, ConfirmingChannel

RETRY_TIMES = ("05:31", "05:33", "05:37", "05:43", "05:50")


def send_cohort(harness, recipient_count):
    harness.configure(channels={"mail": ConfirmingChannel(lambda outgoing: f"id-{outgoing.id}")})
    harness.generate_schedules(recipient_count)
    harness.set_time(AFTER_DUE).tick()


def record_bounces(harness, indexes, **fields):
    harness.book.record_events(*(ProviderEvent(kind="bounced", provider_id=f"id-u{n}", **fields) for n in indexes))


def run_ticks(harness, times):
    for time in times:
        harness.set_time(time).tick()


@pytest.mark.parametrize(("recipient_count", "tolerated_count"), [(12, 9), (110, 11)])
def test_bounced_fires_above_a_tenth_and_from_ten(harness, recipient_count, tolerated_count):
    send_cohort(harness, recipient_count)
    record_bounces(harness, range(tolerated_count))
    assert harness.get_alerts_at("05:32") == {}
    record_bounces(harness, [tolerated_count])
    alert = harness.get_alerts_at("05:33")["bounced"]
    assert (alert.notice, alert.cohorts, alert.count) == ("report", ["2026-08-14"], tolerated_count + 1)
    assert "bounced" in harness.run_cli(*shlex.split(alert.command)[1:])
    assert "bounced" not in harness.get_alerts_at("2026-08-15T05:34:00Z")


def test_channel_down_fires_when_the_only_sends_are_deferred(harness):
    harness.send_results = dict.fromkeys("ab", Deferred("452 no storage for a@example.org"))
    harness.save_schedules("a", "b")
    run_ticks(harness, RETRY_TIMES[:-1])
    assert harness.get_alerts_at("05:44") == {}
    run_ticks(harness, RETRY_TIMES[-1:])
    alert = harness.get_alerts_at("05:50")["channel-down"]
    assert (alert.subject, alert.count) == ("mail", 2)
    assert "example.org" not in alert.message
    assert "452 no storage" in harness.run_cli(*shlex.split(alert.command)[1:], "--json")
    del harness.send_results["a"]
    run_ticks(harness, ["07:00"])
    assert (harness.sent, harness.get_alerts_at("07:00")) == (["a 2026-08-14"], {})


def test_deferral_of_one_recipient_fires_no_alert(harness):
    harness.send_results["b"] = Deferred("452 mailbox full")
    harness.save_schedules("a", "b")
    run_ticks(harness, [*RETRY_TIMES, "07:00"])
    assert harness.get_alerts_at("07:00") == {}


def test_render_errors_do_not_count_as_deferrals(harness):
    harness.configure({"subject": None, "text": None, "render": lambda due: 1 / 0})
    harness.save_schedules("a")
    run_ticks(harness, RETRY_TIMES)
    assert "channel-down" not in harness.get_alerts_at("05:50")


def test_account_error_event_takes_the_channel_down(harness):
    send_cohort(harness, 1)
    harness.save_schedules("later", at="07:35")
    record_bounces(harness, [0], account_error=True, detail="undelivered 30034")
    run_ticks(harness, ["05:33", "05:40"])
    alert = harness.get_alerts_at("05:41")["channel-down"]
    assert alert.count == 1 and "30034" in alert.message
    run_ticks(harness, ["05:47"])
    record_bounces(harness, [0], account_error=True, detail="undelivered 30034")  # the provider repeats the event
    assert harness.get_alerts_at("05:48") == {}
    assert sorted(delivery.state for delivery in harness.book.deliveries()) == ["bounced", "submitted"]


def test_old_or_unmatched_account_error_is_ignored(harness):
    send_cohort(harness, 1)
    harness.set_time("07:00")
    record_bounces(harness, [0], account_error=True, at=harness.now - 3600)
    record_bounces(harness, [99], account_error=True)
    assert "channel-down" not in harness.get_alerts_at("07:01")
