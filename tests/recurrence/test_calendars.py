import datetime as dt

import pytest

from duebook import recurrence
from duebook.errors import InvalidInput
from duebook.models import Calendar
from duebook.recurrence import OpenDays, upcoming
from tests.recurrence.driver import Driver, parse_timestamp

WEEKDAY_CALENDAR = {"weekdays": "mon-fri"}


def test_why_closed_reports_each_closure_cause():
    calendar = Calendar(weekdays="mon-fri", holidays="fr", terms=["2026-09-01/2026-12-18"], closed=["2026-11-02"])
    school = recurrence.OpenDays("school", calendar)
    for date, message in {"11-07": "Saturday", "11-11": "holiday", "12-21": "term", "11-02": "listed"}.items():
        assert message in school.get_closure_reason(dt.date.fromisoformat(f"2026-{date}"))
    assert school.is_open(dt.date(2026, 9, 1).toordinal()) and school.is_open(dt.date(2026, 12, 18).toordinal())
    assert school.get_closure_reason(dt.date(2026, 11, 3)) is None
    assert school.last_day == dt.date(2026, 12, 18)


def test_subdivisions_wrapping_weeks_and_overlapping_ranges():
    def is_open(day, **calendar):
        return recurrence.OpenDays("c", Calendar(**calendar)).is_open(dt.date(2026, 3, day).toordinal())

    assert is_open(31, holidays="US") and not is_open(31, holidays="US-CA")
    assert is_open(1, weekdays="sun-thu") and not is_open(6, weekdays="sun-thu")
    assert not is_open(20, closed=["2026-03-01/2026-03-25", "2026-03-02/2026-03-03"])


@pytest.mark.parametrize(
    "calendar",
    [
        {"weekdays": ""},
        {"weekdays": "mon-fry"},
        {"holidays": "France"},
        {"holidays": "US-XX"},
        {"terms": ["2026-12-18/2026-09-01"]},
        {"terms": "2026-09-01/2026-12-18"},
        {"closed": ["11/02/2026"]},
        {"closed": ["2026-11-02T09:00"]},
    ],
)
def test_invalid_calendar_error_names_the_field(calendar):
    with pytest.raises(InvalidInput, match=f"calendar school: {next(iter(calendar))}"):
        recurrence.OpenDays("school", Calendar(**calendar))


@pytest.mark.parametrize(
    ("on_closed", "expected"),
    [
        ("skip", "2026-09-15 at 2026-09-15T05:30Z"),
        ("previous", "2026-08-15 at 2026-08-14T05:30Z"),
        ("next", "2026-08-15 at 2026-08-17T05:30Z"),
    ],
)
def test_closed_day_is_skipped_or_rolled(on_closed, expected):
    assert Driver("2026-08-01T00:00Z", "monthly on 15", calendar=WEEKDAY_CALENDAR, on_closed=on_closed).next == expected


@pytest.mark.parametrize("on_closed", ["skip", "previous", "next"])
def test_day_rolled_onto_an_existing_occurrence_is_merged(on_closed):
    schedule = Driver("2026-08-14T00:00Z", calendar=WEEKDAY_CALENDAR, on_closed=on_closed)
    assert schedule.tick("2026-08-18T00:00Z") == ["2026-08-14", "2026-08-17"]
    schedule = Driver("2026-08-14T00:00Z", "every 12h", tz="UTC", calendar=WEEKDAY_CALENDAR, on_closed=on_closed)
    assert [name[8:13] for name in schedule.tick("2026-08-17T23:00Z")] == ["14T00", "14T12", "17T00", "17T12"]


def test_closed_days_rolled_to_the_same_day_fire_once():
    schedule = Driver("2026-08-14T00:00Z", "weekly on sat,sun", calendar=WEEKDAY_CALENDAR, on_closed="next")
    assert schedule.tick("2026-08-21T00:00Z") == ["2026-08-16"]


def test_on_closed_rolls_steps_and_instant_named_occurrences():
    fields = {"calendar": WEEKDAY_CALENDAR, "on_closed": "previous"}
    schedule = Driver("2026-08-01T00:00Z", "2d,1d before deadline", deadline="2026-08-17", **fields)
    assert schedule.next == "2026-08-17-2d at 2026-08-14T05:30Z"
    assert schedule.tick("2026-08-18T00:00Z") == ["2026-08-17-2d"]
    assert Driver("2026-08-01T00:00Z", "0 9,17 15 * *", **fields).next == "2026-08-15T07:00:00Z at 2026-08-14T07:00Z"


def test_first_and_last_open_day_of_month_respect_terms():
    calendar = WEEKDAY_CALENDAR | {"terms": ["2026-09-02/2026-09-18", "2026-11-01/2026-12-18"]}
    first, last = (
        Driver("2026-08-01T00:00Z", f"{end} open day of month", calendar=calendar) for end in ("first", "last")
    )
    assert first.tick("2028-01-01T00:00Z") == ["2026-09-02", "2026-11-02", "2026-12-01"]
    assert last.tick("2028-01-01T00:00Z") == ["2026-09-18", "2026-11-30", "2026-12-18"]


def test_only_permanent_closures_invalidate_a_rule():
    with pytest.raises(InvalidInput, match="calendar school closes all its days"):
        Driver("2026-08-14T00:00Z", "weekly on sat", calendar=WEEKDAY_CALENDAR)
    schedule = Driver("2026-08-14T00:00Z", calendar={"terms": ["2026-01-05/2026-06-30"]})
    assert schedule.next is None
    assert schedule.change_calendar("2026-08-20T00:00Z", terms=["2026-09-01/2026-12-18"]).startswith("2026-09-01")


def test_day_closed_before_the_scan_is_not_recorded():
    schedule = Driver("2026-08-14T00:00Z", calendar=WEEKDAY_CALENDAR)
    assert schedule.change_calendar("2026-08-14T06:00Z", closed=["2026-08-14"]).startswith("2026-08-15")
    assert schedule.recorded == []


def test_closing_a_day_cancels_its_queued_occurrence_and_reopening_reschedules_it():
    schedule = Driver("2026-08-14T00:00Z", calendar=WEEKDAY_CALENDAR)
    schedule.tick("2026-08-14T05:31Z")
    queued = schedule.timing, "2026-08-14", parse_timestamp("2026-08-14T05:30Z"), schedule.get_calendar
    assert recurrence.get_closure_reason(*queued) is None
    schedule.change_calendar("2026-08-14T05:32Z", closed=["2026-08-14"])
    assert "closed on 2026-08-14" in recurrence.get_closure_reason(*queued)
    schedule.unsent.add("2026-08-14")
    assert schedule.change_calendar("2026-08-14T05:40Z", **WEEKDAY_CALENDAR) == "2026-08-14 at 2026-08-14T05:30Z"


def test_rolled_occurrence_stays_valid_and_rolls_again_if_its_due_day_closes():
    schedule = Driver("2026-08-01T00:00Z", "monthly on 15", calendar=WEEKDAY_CALENDAR, on_closed="next")
    queued = (
        schedule.timing,
        *schedule.tick("2026-08-17T05:31Z"),
        parse_timestamp("2026-08-17T05:30Z"),
        schedule.get_calendar,
    )
    assert recurrence.get_closure_reason(*queued) is None
    schedule.unsent.add("2026-08-15")
    assert schedule.change_calendar("2026-08-17T05:32Z", closed=["2026-08-15/2026-08-17"]).endswith("08-18T05:30Z")
    assert recurrence.get_closure_reason(*queued)


def test_occurrence_rolled_into_the_past_is_due_immediately():
    schedule = Driver("2026-08-01T00:00Z", "monthly on 14", calendar=WEEKDAY_CALENDAR, on_closed="previous")
    schedule.change_calendar("2026-08-13T10:00Z", closed=["2026-08-14"])
    assert [due.occurrence.at for due in schedule.recorded] == [parse_timestamp("2026-08-13T10:00Z")]


def test_last_open_day_is_recorded_once_when_the_calendar_changes():
    schedule = Driver("2026-12-01T00:00Z", "last open day of month", calendar=WEEKDAY_CALENDAR)
    schedule.change_calendar("2026-12-30T12:00Z", closed=["2026-12-31"])
    assert [due.occurrence.name for due in schedule.recorded] == ["2026-12-30"]
    assert schedule.change_calendar("2026-12-30T13:00Z", **WEEKDAY_CALENDAR).startswith("2027-01-29")


def test_open_days_override_every_closure():
    open_dates = ["2026-10-24", "2026-10-28", "2026-11-11", "2026-12-28"]
    calendar = Calendar(
        weekdays="mon-fri",
        holidays="FR",
        terms=["2026-09-01/2026-12-18"],
        closed=["2026-10-19/2026-12-18"],
        open=open_dates,
    )
    times = upcoming("daily", at="09:00", tz="UTC", after="2026-10-17", count=9, calendar=calendar)
    assert [str(time.date()) for time in times] == open_dates
    open_days = OpenDays("school", calendar)
    for direction, expected in (1, dt.date(2026, 11, 11)), (-1, dt.date(2026, 10, 28)):
        assert open_days.find_open_day(dt.date(2026, 11, 2).toordinal(), direction) == expected.toordinal()


def test_rule_that_fires_only_on_open_days_is_valid():
    calendar = Calendar(weekdays="mon-fri", open=["2026-10-24"])
    times = upcoming("weekly on sat", at="09:00", tz="UTC", after="2026-10-01", calendar=calendar)
    assert [str(time.date()) for time in times] == ["2026-10-24"]
