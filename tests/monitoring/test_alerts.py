"""Each alert fires on its condition and no other, and suggests a command that works."""

import asyncio
import re
import shlex
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from duebook import Notice
from duebook.brokers.base import Broker, BrokerError
from duebook.channels import Function
from duebook.models import Alerts, Calendar, Deferred, Down, InDoubt, ProviderEvent, Rejected, Throttled
from tests.monitoring.conftest import AFTER_DUE, REPORT_FIELDS, ConfirmingChannel, parse_timestamp

REPOSITORY_ROOT = Path(__file__).parents[2]


@dataclass(kw_only=True)
class FailingBroker(Broker):
    @asynccontextmanager
    async def connect(self):
        yield self

    async def publish(self, tickets):
        raise BrokerError("the queue is full")


def run_suggested_command(harness, alert):
    harness.run_cli(*shlex.split(alert.command)[1:])


def test_scan_stale_fires_before_anything_is_due_and_counts_from_ledger_creation(harness):
    harness.save_schedules("a")
    assert harness.set_time("03:14").alerts() == []
    (alert,) = harness.set_time("03:16").alerts()
    assert (alert.alert, alert.notice, alert.count) == ("scan-stale", "report", 0)
    (alert,) = harness.set_time("06:00").alerts()
    assert alert.count == 1
    assert "duebook tick" in harness.run_cli("alerts", exit_code=1)
    run_suggested_command(harness, alert)
    assert harness.run_cli("alerts") == "No alerts.\n"


def test_scan_stale_fires_for_a_future_scan_time(harness):
    harness.set_time("04:00").scan()
    assert "future" in harness.set_time("03:00").alerts()[0].message


def test_thresholds_are_configurable(harness):
    harness.configure(alerts=Alerts(scan_stale="2h", queue_age="1m"))
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).scan()
    assert [alert.alert for alert in harness.set_time("05:33").alerts()] == ["queue-age"]
    assert [alert.alert for alert in harness.set_time("07:00").alerts()] == ["queue-age"]


def test_queue_age_fires_without_a_worker(harness):
    harness.save_schedules("a", "b", tenant="north")
    assert harness.get_alerts_at(AFTER_DUE) == harness.get_alerts_at("05:45") == {}
    alert = harness.get_alerts_at("05:47")["queue-age"]
    assert (alert.cohorts, alert.count) == (["2026-08-14"], 2)
    assert "tenant north" in alert.message
    run_suggested_command(harness, alert)
    assert harness.book.alerts() == []


@pytest.mark.parametrize("notice", ["report", None])
def test_pause_suppresses_queue_age_and_fires_stuck_after_a_day(harness, notice):
    harness.configure({"catch_up": "all"})
    harness.save_schedules("a")
    harness.book.pause(notice)
    assert harness.get_alerts_at(AFTER_DUE) == harness.get_alerts_at("09:00") == {}
    (alert,) = harness.get_alerts_at("2026-08-15T04:00:00Z").values()
    assert (alert.alert, alert.count) == ("stuck", 1)
    run_suggested_command(harness, alert)
    assert harness.book.alerts() == []
    assert list(harness.get_alerts_at("2026-08-15T04:16:00Z")) == ["queue-age"]


@pytest.mark.parametrize("has_worker", [True, False])
def test_quiet_hours_do_not_count_toward_queue_age(harness, has_worker):
    harness.configure({"quiet": "21:00-09:00"})
    harness.save_schedules("a")
    if has_worker:
        harness.set_time(AFTER_DUE).tick()
    else:
        harness.set_time(AFTER_DUE).scan()
    assert harness.get_alerts_at("06:30") == harness.get_alerts_at("07:10") == {}
    assert "queue-age" in harness.get_alerts_at("07:20")


def test_queue_age_excludes_retry_backoff(harness):
    harness.send_results["a"] = Deferred("later")
    harness.save_schedules("a")
    for instant in ("05:31", "05:32", "05:34", "05:39", "05:53"):
        harness.set_time(instant).tick()
    retry_at = harness.book.delivery("report:a:2026-08-14").next_try_at
    assert retry_at.timestamp() - harness.now > 16 * 60
    assert list(harness.get_alerts_at("06:09")) == ["channel-down"]  # its only send is deferred
    assert "queue-age" in harness.get_alerts_at("07:00")


def test_rate_limited_backlog_fires_nothing_until_the_worker_stops(harness):
    async def send_until_caught_up(outgoing):
        harness.sent.append(outgoing.key)
        if len(harness.sent) >= (harness.now - parse_timestamp("2026-08-14T05:30:00Z")) * 14 / 1.02:
            harness.book.stop()
            await asyncio.sleep(0.05)

    harness.configure({"expire_after": "90m"}, rate="14/s")
    harness.generate_schedules(18_000)
    assert harness.get_alerts_at("05:30") == {}
    for minute in (30, 42, 47, 51):
        # A worker with no rate limit simulates the sends between two alert checks.
        harness.set_time(f"05:{minute}")
        harness.configure(
            {"expire_after": "90m"}, channels={"mail": Function(send_until_caught_up, idempotent=True)}
        ).drain()
        harness.configure({"expire_after": "90m"}, rate="14/s").tick(budget=0.4)
        assert harness.book.status().totals.waiting > 0
        assert harness.book.alerts() == []
    assert "queue-age" in harness.get_alerts_at("06:07")


def test_queue_age_fires_when_the_rate_limit_will_cause_expiry(harness):
    harness.configure({"expire_after": "10m"}, rate="1/m")
    harness.generate_schedules(30)
    alert = harness.get_alerts_at("05:30")["queue-age"]
    assert alert.count == 20
    assert "will expire" in alert.message
    assert "20 from" in harness.run_cli(*alert.command.split()[1:])


def test_queue_age_fires_when_the_delay_exceeds_what_the_rate_limit_causes(harness):
    harness.configure(rate="2/s")
    harness.generate_schedules(20)
    harness.set_time(AFTER_DUE).scan()
    harness.set_time("05:50").tick(budget=0.3)
    assert [alert.alert for alert in harness.book.alerts()] == ["queue-age"]


def test_unknown_fires_until_resolved_while_failed_and_expired_clear_after_a_day(harness):
    harness.configure({"when": "weekly on fri", "expire_after": "1h"})
    harness.send_results = {"lost": InDoubt("no answer"), "bad": Rejected("no such user")}
    harness.save_schedules("lost", "bad", "fine")
    harness.save_schedules("late", at="05:30")
    harness.set_time(AFTER_DUE).tick()
    alerts = harness.get_alerts_at("05:35")
    assert {name: alert.count for name, alert in alerts.items()} == {"unknown": 1, "failed": 1, "expired": 1}
    for name, id in (("unknown", "lost"), ("failed", "bad"), ("expired", "late")):
        assert f"report:{id}:2026-08-14" in harness.run_cli(*alerts[name].command.split()[1:])
    assert list(harness.get_alerts_at("2026-08-20T00:00:00Z")) == ["unknown"]
    harness.book.resolve(sent=True, keys=["report:lost:2026-08-14"])
    assert harness.book.alerts() == []


def test_channel_down_fires_and_clears(harness):
    harness.send_results["a"] = Down("bad key")
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).tick()
    alert = harness.get_alerts_at("05:32")["channel-down"]
    assert (alert.subject, alert.count) == ("mail", 1)
    assert "bad key" in alert.message
    harness.send_results.clear()
    harness.book.tick()
    assert harness.book.alerts() == []


@pytest.mark.parametrize(("retry_after", "should_fire"), [(60, False), (3600, True)])
def test_channel_down_fires_only_for_a_long_throttle(harness, retry_after, should_fire):
    harness.send_results["a"] = Throttled("slow down", retry_after)
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).tick(budget=1)
    assert ("channel-down" in harness.get_alerts_at("05:32")) == should_fire


def test_handoff_fires_until_the_failing_broker_is_removed(harness):
    harness.configure(broker=FailingBroker(), tick="queue")
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).tick()
    alert = harness.get_alerts_at("05:32")["handoff"]
    assert alert.cohorts == ["2026-08-14"]
    assert "the queue is full" in alert.message
    assert harness.configure().alerts() == []


def test_delivery_lag_fires_for_unconfirmed_sends(harness):
    harness.configure(channels={"mail": ConfirmingChannel(lambda outgoing: f"id-{outgoing.id}")})
    harness.save_schedules("a", "b")
    harness.set_time(AFTER_DUE).tick()
    harness.book.record_events(ProviderEvent(kind="delivered", provider_id="id-a"))
    assert harness.get_alerts_at("06:25") == {}
    assert harness.get_alerts_at("06:35")["delivery-lag"].count == 1
    harness.book.record_events(ProviderEvent(kind="delivered", provider_id="id-b"))
    assert harness.book.alerts() == []


def test_delivery_lag_fires_for_a_growing_cohort(harness):
    harness.configure({"when": "0 * * * *"}, channels={"mail": ConfirmingChannel(harness.send)})
    harness.save_schedules("a")
    for hour in (3, 4, 5, 6):
        harness.set_time(f"0{hour}:01").tick()
    assert harness.get_alerts_at("06:02")["delivery-lag"].count == 2


def test_duplicates_fires_when_repeat_claims_rise(harness):
    harness.generate_schedules(12)
    harness.set_time(AFTER_DUE).tick()
    harness.book.deliver("report:u0:2026-08-14")
    assert harness.get_alerts_at("05:32") == {}
    harness.book.deliver(*(f"report:u{n}:2026-08-14" for n in range(12)))
    assert harness.get_alerts_at("05:33")["duplicates"].count == 13
    assert harness.get_alerts_at("08:00") == {}


def test_stuck_fires_for_a_notice_that_no_process_configures(harness):
    harness.save_schedules("a")
    harness.configure(notices={"other": Notice(**REPORT_FIELDS)})
    assert harness.get_alerts_at("03:05") == {}
    alert = harness.get_alerts_at("03:20")["stuck"]
    assert (alert.notice, alert.count) == ("report", 1)
    run_suggested_command(harness, alert)


def test_stuck_fires_for_a_failing_source(harness, tmp_path):
    harness.configure({"source": str(tmp_path / "people.csv")})
    assert "people.csv" in harness.get_alerts_at("03:01")["stuck"].message
    (tmp_path / "people.csv").write_text("email\na@example.org\n")
    assert harness.get_alerts_at("03:02") == {}


def test_stuck_fires_for_an_unplannable_schedule(harness):
    harness.save_schedules("it's me", to="a@example.org")
    harness.configure({"tz": None})
    alert = harness.get_alerts_at("03:01")["stuck"]
    assert alert.count == 1
    assert "set aside" in harness.run_cli(*shlex.split(alert.command)[1:])


def test_alert_fires_before_a_calendars_last_term_ends(harness):
    terms = Calendar(terms=["2026-01-01/2026-08-31"])
    harness.configure({"calendar": "school", "when": "monthly on 1"}, calendars={"school": terms, "unused": terms})
    harness.save_schedules("a")
    assert harness.get_alerts_at("03:01") == {}
    harness.set_time("2026-08-20T00:00:00Z").scan()
    (alert,) = harness.book.alerts()
    assert "school has no term after 2026-08-31" in alert.message


def test_metrics_are_correct_and_documented(harness):
    harness.configure(rate="100/s")
    harness.send_results["b"] = InDoubt("no answer")
    harness.save_schedules("a", "b")
    harness.set_time(AFTER_DUE).tick()
    families = list(text_string_to_metric_families(harness.book.metrics()))
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["duebook_deliveries", "report", "submitted"] == 1
    assert values["duebook_alerts_firing", "unknown"] == values["duebook_alert", "unknown", "report"] == 1
    assert values["duebook_alerts_firing", "failed"] == values["duebook_queued", "report"] == 0
    assert values["duebook_last_day_sends", "report"] == 2
    assert values["duebook_last_scan_timestamp_seconds", "report"] == pytest.approx(harness.now, abs=5)
    manual = (REPOSITORY_ROOT / "docs/operating.md").read_text()
    assert [family.name for family in families if f"`{family.name}`" not in manual] == []


def test_every_alert_has_a_prometheus_rule_and_a_runbook_entry(harness):
    harness.book.scan()
    alert_names = set(re.findall(r'duebook_alerts_firing\{alert="([\w-]+)"', harness.book.metrics()))
    assert alert_names
    rules, runbook = (
        (REPOSITORY_ROOT / "examples/prometheus/rules.yml").read_text(),
        (REPOSITORY_ROOT / "docs/operating.md").read_text(),
    )
    assert set(re.findall(r'duebook_alert\{alert="([\w-]+)"', rules)) == alert_names
    assert set(re.findall(r"operating\.md#([\w-]+)", rules)) <= set(re.findall(r"^### (.+)$", runbook, re.MULTILINE))
    assert all(f"operating.md#{name}\n" in rules for name in alert_names)
