"""Forecast logic. forecast_accuracy.py measures forecast error against real runs."""

import asyncio

import pytest

from duebook import InvalidInput, Notice, Schedule
from duebook.channels import Function
from duebook.models import Deferred
from tests.monitoring.conftest import AFTER_DUE, REPORT_FIELDS


def test_higher_priority_is_sent_first_and_the_remainder_expires(harness):
    notices = {"report": Notice(**REPORT_FIELDS, expire_after="100m"), "urgent": Notice(**REPORT_FIELDS, priority=1)}
    harness.configure(notices=notices, rate="1.02/m")  # one send a minute, after the 2% headroom
    harness.generate_schedules(100)
    harness.save_schedules(*"abcde", at="15:50")
    harness.book.sync("urgent", [Schedule("urgent", to=f"u{n}@example.org", at="07:40") for n in range(30)])
    first, second = harness.book.forecast().bursts
    assert (first.seconds, first.will_miss) == (100 * 60, 30)
    assert ((second.starts_at - first.starts_at).total_seconds(), second.seconds) == (500 * 60, 5 * 60)
    assert first.rate_needed == pytest.approx(1.3 * 1.02 / 60, rel=0.02)


def test_rate_limited_burst_reports_misses_and_the_required_rate(harness):
    harness.configure({"expire_after": "10m"}, rate="1/s")
    harness.generate_schedules(1000)
    (burst,) = harness.book.forecast().bursts
    assert (f"{burst.starts_at:%H:%M}", burst.count, burst.seconds) == ("05:30", 1000, 600)
    assert (burst.will_miss, burst.limited_by) == (412, "rate")
    harness.configure({"expire_after": "10m"}, rate=f"{burst.rate_needed}/s")
    assert harness.book.forecast().bursts[0].will_miss == 0
    (burst,) = harness.configure(rate="1/s").forecast().bursts
    assert (burst.seconds, burst.fits_in_tick) == (1020, False)


def test_forecast_count_matches_what_scans_record(harness):
    notices = {
        "report": Notice(**REPORT_FIELDS | {"catch_up": "all"}),
        "pilot": Notice(**REPORT_FIELDS | {"shadow": True, "live_tenants": ["north"], "catch_up": "all"}),
    }
    harness.configure(notices=notices)
    harness.save_schedules("a", "b")
    harness.save_schedules("frequent", when="every 20m")
    harness.save_schedules("auckland", tz="Pacific/Auckland", when="0 9,17 * * *")
    harness.save_schedules("steps", when="1d,0d before deadline", deadline="2026-08-15")
    harness.save_schedules("inactive", active=False)
    for tenant in ("north", "south"):
        harness.book.set(Schedule("pilot", tenant, to="p@example.org", tenant=tenant))
    harness.set_time("05:35").scan()
    forecast_count = sum(burst.count for burst in harness.book.forecast("48h").bursts)
    harness.set_time("2026-08-16T05:34:00Z").scan()
    totals = harness.book.status().totals
    assert forecast_count == totals.waiting + totals.expired > 150


def test_quiet_hours_delay_a_burst(harness):
    harness.configure({"quiet": "21:00-09:00"})
    harness.save_schedules("a")
    assert f"{harness.book.forecast().bursts[0].starts_at:%H:%M}" == "07:00"
    harness.configure({"quiet": "21:00-09:00", "expire_after": "30m"})
    assert "quiet hours" in harness.run_cli("forecast")


def test_latency_and_retry_share_are_measured_from_real_sends(harness):
    async def send(outgoing):
        await asyncio.sleep(0.05)
        return Deferred("later") if outgoing.id == "u0" else None

    harness.configure(channels={"mail": Function(send, concurrency=2)})
    harness.generate_schedules(4)
    assert "assumed" in harness.run_cli("forecast")
    harness.set_time(AFTER_DUE).tick()
    (pace,) = harness.book.forecast().paces
    assert (pace.measured_on, pace.retry_share) == (4, 0.25)
    assert pace.send_seconds > 0.04
    one_worker_seconds, two_worker_seconds = (
        harness.book.forecast(workers=workers).bursts[-1].seconds for workers in (1, 2)
    )
    assert (
        one_worker_seconds
        == pytest.approx(4 / 0.75 * pace.send_seconds / 2, abs=0.01)
        == pytest.approx(two_worker_seconds * 2, abs=0.03)
    )
    with pytest.raises(InvalidInput):
        harness.book.forecast("10000d")


def test_load_counts_next_occurrences_exactly_and_samples_later_ones(harness):
    count = 4000  # twice the load chart's sample size
    harness.configure(rate="100000/s")
    harness.generate_schedules(count)
    harness.set_time(AFTER_DUE).tick()
    (load,) = harness.set_time("08:10").load()
    hours = {f"{hour.starts_at:%d %H}": (hour.sent, hour.coming) for hour in load.hours if hour.sent or hour.coming}
    assert hours == {"14 05": (count, 0), "15 05": (0, count)}
    assert (len(load.hours), load.limit_per_hour) == (49, 360_000_000)
    harness.generate_schedules(count, when="0 */6 * * *")
    assert [hour.coming for hour in harness.book.load()[0].hours if hour.coming] == [count] * 4
