"""Recurring deadlines, steps in months, repeating steps and moved deadlines."""

import pytest

from duebook import recurrence
from duebook.errors import InvalidInput
from tests.recurrence.driver import Driver, list_due_times, parse_timestamp


@pytest.mark.parametrize(
    ("deadline", "repeat", "expected"),
    [
        ("2026-12-31", "Monthly", ["2027-01-31", "2027-02-28", "2027-03-31"]),
        ("1996-02-29", "yearly", ["2027-02-28", "2028-02-29", "2029-02-28"]),
        ("2026-11-30", "3 months", ["2027-02-28", "2027-05-30", "2027-08-30"]),
        ("2026-01-05", "every 2 weeks", ["2027-01-04", "2027-01-18", "2027-02-01"]),
        ("2030-06-01", "2 years", ["2030-06-01", "2032-06-01", "2034-06-01"]),
        ("2027-06-01", "never", ["2027-06-01"]),
    ],
)
def test_cycles_are_computed_from_the_saved_deadline(deadline, repeat, expected):
    times = list_due_times("on deadline", "UTC", "2027-01-01T00:00Z", at="09:00", deadline=deadline, repeat=repeat)
    assert [time[:10] for time in times] == expected


def test_deadline_given_as_an_instant_recurs_at_its_local_time():
    times = list_due_times(
        "2h before deadline", "Europe/Paris", "2027-03-01T00:00Z", 2, deadline="2027-01-15T11:00Z", repeat="monthly"
    )
    assert times == ["2027-03-15T09:00Z", "2027-04-15T08:00Z"]


@pytest.mark.parametrize("repeat", ["daily", "6 days", "0 months", "51 years", "3m", "yes", 12, "1.5 years"])
def test_invalid_repeat_is_rejected(repeat):
    with pytest.raises(InvalidInput, match=r"repeat .*use yearly"):
        recurrence.normalize_repeat(repeat)


@pytest.mark.parametrize(
    "when",
    ["every 7d before deadline", "every 4h after deadline", "every 0d after", "every 1d, every 2d after", "11y before"],
)
def test_invalid_step_is_rejected(when):
    with pytest.raises(InvalidInput, match="step"):
        recurrence.normalize_rule(when)


def test_simultaneous_steps_of_two_cycles_do_not_supersede_each_other():
    schedule = Driver("2027-03-02T12:00Z", "7d,0d before deadline", deadline="2027-03-01", repeat="weekly")
    schedule.tick("2027-03-03T00:00Z")
    assert schedule.tick("2027-03-08T12:00Z") == ["2027-03-08-0d", "2027-03-15-7d"]
    assert {due.next_at for due in schedule.recorded[-2:]} == {parse_timestamp("2027-03-15T06:30Z")}


def test_calendar_change_that_moves_two_cycles_into_the_past_makes_both_due():
    schedule = Driver(
        "2027-03-02T12:00Z", "7d,0d before deadline", deadline="2027-03-01", repeat="weekly",
        calendar={"closed": ["2020-01-01"]}, on_closed="previous", include_past_steps=False,
    )  # fmt: skip
    schedule.change_calendar("2027-03-07T12:00Z", closed=["2027-03-08"])
    assert [due.occurrence.name for due in schedule.recorded] == ["2027-03-08-0d", "2027-03-15-7d"]


def test_only_the_newest_past_step_of_overlapping_cycles_is_due():
    schedule = Driver("2027-03-02T12:00Z", "30d before deadline", deadline="2020-01-01", repeat="weekly")
    assert recurrence.is_past_step(schedule.cursor, parse_timestamp("2027-03-02T12:00Z"))
    assert schedule.tick("2027-03-02T12:00Z") == ["2027-03-31-30d"]
    assert schedule.edit("2027-03-02T13:00Z", at="08:00") == "2027-04-07-30d at 2027-03-08T07:00Z"


@pytest.mark.parametrize(
    ("deadline", "expected"), [("2027-03-02", "2027-03-09"), ("2027-03-08", "2027-03-08"), ("2027-02-22", "2027-03-08")]
)
def test_moving_the_saved_deadline_repeats_and_skips_no_cycle(deadline, expected):
    schedule = Driver("2027-02-20T12:00Z", "7d before deadline", deadline="2027-03-01", repeat="weekly")
    assert schedule.edit("2027-02-22T12:00Z", deadline=deadline).startswith(f"{expected}-7d")


def test_repeating_step_ends_with_its_cycle():
    schedule = Driver("2027-02-01T00:00Z", "every 2 weeks after deadline", deadline="2020-01-01", repeat="monthly")
    assert schedule.tick("2027-04-01T00:00Z") == ["2027-02-01+14d", "2027-03-01+14d", "2027-03-01+28d"]


def test_repeating_step_merges_with_fixed_steps_and_has_bounded_history():
    schedule = Driver("2027-01-01T00:00Z", "1d before, 3d, 7d and every 7d after deadline", deadline="2027-03-01")
    names = schedule.tick("2037-01-01T00:00Z")
    assert [name[10:] for name in names[:5]] == ["-1d", "+3d", "+7d", "+14d", "+21d"]
    assert len(schedule.cursor.steps) <= 7


@pytest.mark.parametrize(("deadline", "expected"), [("2027-03-02", "2027-03-02+77d"), ("2027-03-21", "2027-03-21+56d")])
def test_length_of_a_repeating_step_is_its_interval(deadline, expected):
    schedule = Driver("2027-01-01T00:00Z", "every 7d after deadline", deadline="2027-03-01")
    assert schedule.edit("2027-05-10T12:00Z", deadline=deadline).startswith(expected)


def test_steps_in_months_are_clamped_to_the_month():
    schedule = Driver("2026-01-01T00:00Z", "1y,1mo,30d before, every month after deadline", deadline="2027-03-31")
    schedule.tick("2027-06-01T00:00Z")
    occurrences = [due.occurrence for due in schedule.recorded]
    assert [(each.name[10:], recurrence.format_instant(each.at)[:10]) for each in occurrences] == [
        ("-12mo", "2026-03-31"), ("-1mo", "2027-02-28"), ("-30d", "2027-03-01"), ("+1mo", "2027-04-30"),
        ("+2mo", "2027-05-31"),
    ]  # fmt: skip


@pytest.mark.parametrize("when", ["every 7d after deadline", "on deadline"])
def test_search_ends_if_the_calendar_closes_every_step(when):
    repeat = "weekly" if when == "on deadline" else None
    saturday = Driver("2027-01-01T00:00Z", when, deadline="2027-01-02", repeat=repeat, calendar={"weekdays": "mon-fri"})
    assert saturday.next is None


@pytest.mark.parametrize(("deadline", "is_due"), [("2027-03-28", False), ("2027-03-29", True), ("2027-02-01", False)])
def test_step_is_due_again_if_the_deadline_moves_later_by_28_days(deadline, is_due):
    schedule = Driver("2026-11-01T00:00Z", "90d before deadline", deadline="2027-03-01")
    assert bool(schedule.edit("2027-01-10T12:00Z", deadline=deadline)) == is_due


def test_on_deadline_fires_again_only_for_a_later_time():
    schedule = Driver("2026-08-14T05:00Z", "on deadline", at=None, deadline="2026-08-14T06:00:00Z")
    for hour in range(7, 14):
        deadline = f"2026-08-14T{hour:02}:00:00Z"
        assert schedule.edit(f"2026-08-14T{hour - 1:02}:10Z", deadline=deadline) == f"{deadline}-0d at {deadline[:16]}Z"
    assert schedule.edit("2026-08-14T13:10Z", tz="Europe/London") is None
    assert schedule.edit("2026-08-14T13:20Z", deadline="2026-08-14T12:30:00Z") is None
    assert len(schedule.recorded) == 8


def test_on_deadline_with_at_ignores_the_time_of_the_deadline():
    schedule = Driver("2026-08-14T05:00Z", "on deadline", deadline="2026-08-14T12:00:00Z")
    assert schedule.edit("2026-08-14T11:00Z", deadline="2026-08-14T15:00:00Z") is None


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("2mo,1d before deadline", "2 months and 1 day before the deadline, at 09:00"),
        (
            "on deadline, then every week after",
            "On the day of the deadline, then every 7 days after the deadline, at 09:00",
        ),
        ("every 2 weeks", "Every 14 days at 09:00, counted from the start"),
        ("once", "Once, at the start"),
    ],
)
def test_descriptions(when, expected):
    assert recurrence.describe_rule(when, "09:00") == expected
    assert recurrence.list_warnings(when, "09:00") == []
