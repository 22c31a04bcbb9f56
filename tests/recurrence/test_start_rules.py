"""The rules that count from `start`: `once`, and intervals in days with `at`."""

import pytest
from msgspec.structs import replace

from duebook import recurrence
from duebook.errors import InvalidInput
from tests.recurrence.driver import Driver, list_due_times, parse_timestamp


@pytest.mark.parametrize(
    ("now", "expected", "is_past"),
    [
        ("2027-02-01T00:00Z", "2027-03-01T06:30:00Z at 2027-03-01T06:30Z", False),
        ("2027-03-01T22:59Z", "2027-03-01T06:30:00Z at 2027-03-01T22:59Z", True),
        ("2027-03-01T23:00Z", None, False),
    ],
)
def test_past_once_is_due_only_on_its_own_date(now, expected, is_past):
    schedule = Driver(now, "once", start="2027-03-01")
    assert schedule.next == expected
    assert recurrence.is_past_step(schedule.cursor, parse_timestamp(now)) == is_past
    assert bool(Driver(now, "once", start="2027-03-01", include_past_steps=False).next) == (now < "2027-03")


@pytest.mark.parametrize(
    ("change", "is_due"),
    [
        ({"start": "2027-03-01T15:00:00"}, True),
        ({"start": "2027-03-01T07:00:00"}, False),
        ({"at": "18:00"}, False),
        ({"tz": "America/Los_Angeles"}, False),
    ],
)
@pytest.mark.parametrize("is_reactivation", [False, True])
def test_once_fires_again_only_for_a_later_start(change, is_due, is_reactivation):
    schedule = Driver("2027-02-01T00:00Z", "once", start="2027-03-01")
    if is_reactivation:
        schedule.remove("2027-03-01T08:00Z")
    assert bool(schedule.edit("2027-03-01T09:00Z", **change)) == is_due


def test_pending_once_that_an_edit_moves_into_the_past_is_due_immediately():
    schedule = Driver("2027-02-01T00:00Z", "once", start="2027-03-01", at="18:00")
    assert schedule.edit("2027-03-01T12:00Z", include_past_steps=False, at="08:00").endswith("at 2027-03-01T12:00Z")


def test_once_rolls_to_an_open_day_and_keeps_its_name():
    schedule = Driver(
        "2027-02-01T00:00Z", "once", start="2027-02-28", calendar={"weekdays": "mon-fri"}, on_closed="previous"
    )
    assert schedule.next == "2027-02-28T06:30:00Z at 2027-02-26T06:30Z"


@pytest.mark.parametrize("options", [{}, {"start": "2027-03-01"}])
def test_once_requires_a_start_with_a_time(options):
    with pytest.raises(InvalidInput, match="start"):
        recurrence.upcoming("once", tz="UTC", **options)


@pytest.mark.parametrize(
    ("when", "at", "expected"),
    [
        ("every 3d", "09:00", ["2027-03-26T08:00Z", "2027-03-29T07:00Z"]),
        ("every week", "09:00", ["2027-03-26T08:00Z", "2027-04-02T07:00Z"]),
        ("every 3d", None, ["2027-03-25T23:00Z", "2027-03-28T23:00Z"]),
        ("every 72h", "09:00", ["2027-03-25T23:00Z", "2027-03-28T23:00Z"]),
        ("every 1.5d", "09:00", ["2027-03-25T23:00Z", "2027-03-27T11:00Z"]),
    ],
)
def test_only_whole_days_with_at_keep_a_local_time(when, at, expected):
    assert list_due_times(when, "Europe/Paris", "2027-03-01T00:00Z", 2, at=at, start="2027-03-26") == expected


@pytest.mark.parametrize("is_refreshed", [False, True])
@pytest.mark.parametrize(
    ("start", "now", "expected"),
    [
        # The last instant was 23:00 on 1 November, because elapsed time drifted an hour from midnight.
        ("2026-10-19", "2026-11-01T23:30Z", [("2026-11-16", "2026-11-16T08:00"), ("2026-11-30", "2026-11-30T08:00")]),
        ("2026-11-02", "2026-11-02T05:00Z", [("2026-11-16", "2026-11-16T08:00"), ("2026-11-30", "2026-11-30T08:00")]),
        # The new time has passed today, but the stored time has not.
        (
            "2026-11-02T15:00",
            "2026-11-16T12:00Z",
            [("2026-11-16", "2026-11-16T14:00"), ("2026-11-30", "2026-11-30T08:00")],
        ),
    ],
)
def test_stored_elapsed_cursor_keeps_its_phase_and_repeats_no_date(start, now, expected, is_refreshed):
    schedule = Driver("2026-10-01T00:00Z", "every 2 weeks", at=None, start=recurrence.normalize_moment(start, "start"))
    schedule.tick(now)
    schedule.recorded.clear()
    schedule.timing = replace(schedule.timing, at="09:00")  # Format 1 ignored `at`, so it had this cursor.
    if is_refreshed:
        schedule.refresh(now)
    assert schedule.tick(now) == []
    schedule.tick("2026-12-01T00:00Z")
    assert [
        (due.occurrence.name, recurrence.format_instant(due.occurrence.at)[:16]) for due in schedule.recorded
    ] == expected


def test_adding_at_to_an_interval_does_not_repeat_the_last_date():
    schedule = Driver("2026-11-01T00:00Z", "every 3d", at=None, start="2026-11-02")
    assert schedule.edit("2026-11-02T05:00Z", at="09:00") == "2026-11-05 at 2026-11-05T08:00Z"
