import pytest

from duebook.errors import NotFound
from duebook.models import Calendar, Deferred, InDoubt, Rejected
from tests.monitoring.conftest import AFTER_DUE


def get_answer(harness, date=None, id="a"):
    (explanation,) = harness.book.explain("report", id, date)
    return explanation.answer


def test_timeline_lists_attempts_edits_and_repairs(harness):
    harness.save_schedules("a")
    harness.send_results["a"] = Deferred("mailbox busy")
    harness.set_time(AFTER_DUE).tick()
    assert "mailbox busy" in get_answer(harness)
    harness.send_results["a"] = Rejected("no such user")
    harness.set_time("05:40").tick()
    assert "failed: no such user" in get_answer(harness, "2026-08-14")
    harness.set_time("06:00")
    harness.save_schedules("a", to="new@example.org")
    harness.send_results.clear()
    harness.set_time("06:01").retry(keys=["report:a:2026-08-14"])
    harness.set_time("06:02").tick()

    (explanation,) = harness.book.explain(None, "NEW@example.org")
    assert "was sent to new@example.org at 2026-08-14 08:02 Europe/Paris" in explanation.answer
    assert [event.kind for event in explanation.timeline] == [
        "saved",
        "recorded",
        "attempt failed",
        "edited",
        "retry",
        "submitted",
    ]
    assert "mailbox busy" in harness.run_cli("explain", "new@example.org", "2026-08-14")
    with pytest.raises(NotFound):
        harness.book.explain("report", "nobody")


def test_explains_dates_without_a_delivery(harness):
    harness.configure({"calendar": "school"}, calendars={"school": Calendar(weekdays="mon-fri")})
    harness.save_schedules("a", end="2026-08-28")
    harness.save_schedules("weekly", when="weekly on mon")
    assert "not due yet" in get_answer(harness, "2026-08-14")
    harness.set_time("06:00")
    assert "has not been scanned" in get_answer(harness, "2026-08-14")
    harness.set_time("2026-08-17T06:00:00Z").tick()
    harness.save_schedules("a", end="2026-08-28", active=False)
    assert "inactive" in get_answer(harness, "2026-08-18")
    harness.set_time("2026-08-19T12:00:00Z")
    harness.save_schedules("a", end="2026-08-28", active=True)
    harness.set_time("2026-08-20T12:00:00Z").remove("report", "a")
    harness.set_time("2026-08-24T12:00:00Z")
    harness.save_schedules("a", end="2026-08-28")
    harness.set_time("2026-09-02T00:00:00Z").tick()

    assert "had not started" in get_answer(harness, "2026-08-13")
    assert "calendar school is closed on 2026-08-15" in get_answer(harness, "2026-08-15")
    assert "inactive from 2026-08-17" in get_answer(harness, "2026-08-19")
    assert "removed from 2026-08-20" in get_answer(harness, "2026-08-24")
    assert "had ended" in get_answer(harness, "2026-08-31")
    assert "a Tuesday: the rule (Every Monday at 07:30)" in get_answer(harness, "2026-08-18", "weekly")


def test_step_is_found_by_its_due_date_or_its_deadline(harness):
    harness.save_schedules("a", when="30d,7d before deadline", deadline="2026-09-13")
    harness.set_time(AFTER_DUE).tick()
    assert get_answer(harness, "2026-08-14") == get_answer(harness, "2026-09-13") == get_answer(harness)
    assert get_answer(harness).startswith("2026-09-13-30d, due 2026-08-14 07:30 Europe/Paris, was sent")
    assert "2026-09-13-7d is not due yet" in get_answer(harness, "2026-09-06")


def test_date_is_interpreted_in_the_schedules_zone(harness):
    harness.save_schedules("a", when="0 */6 * * *", tz="Pacific/Auckland")
    harness.set_time("2026-08-16T00:00:00Z").scan()
    (explanation,) = harness.book.explain("report", "a", "2026-08-15")
    assert [delivery.occurrence[5:13] for delivery in explanation.deliveries] == [
        "08-14T12",
        "08-14T18",
        "08-15T00",
        "08-15T06",
    ]


def test_explains_a_date_within_a_long_outage(harness):
    harness.save_schedules("a", when="every 60s")
    harness.set_time("2026-08-20T00:00:00Z").scan()
    assert "missed in an outage" in get_answer(harness, "2026-08-17")


def test_explains_a_pruned_date(harness):
    harness.configure(retain="2d")
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).tick()
    harness.set_time("2026-08-20T06:00:00Z").tick()
    assert "`retain`" in get_answer(harness, "2026-08-14")


def test_reports_blocking_conditions(harness):
    harness.send_results["a"] = InDoubt("no answer")
    harness.save_schedules("a", "b")
    harness.book.suppress("b@example.org")
    harness.set_time(AFTER_DUE).tick()
    assert "duebook resolve report:a:2026-08-14" in get_answer(harness)
    harness.book.pause()
    harness.set_time("2026-08-15T06:00:00Z").tick()
    assert "because the notice is paused" in get_answer(harness)
    (explanation,) = harness.book.explain("report", "b", "2026-08-14")
    assert "skipped: the address is suppressed" in explanation.answer
    assert [keyword for keyword in ("paused", "suppressed") if keyword in " ".join(explanation.standing)] == [
        "paused",
        "suppressed",
    ]
