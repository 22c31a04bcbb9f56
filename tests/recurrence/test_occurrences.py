import pytest

from duebook import recurrence
from duebook.errors import InvalidInput
from tests.recurrence.driver import Driver, list_due_times, parse_timestamp

PARIS, NEW_YORK = "Europe/Paris", "America/New_York"


def list_names(when, after, count=3, **fields):
    schedule = Driver(after, when, **fields)
    occurrences = recurrence.iterate_occurrences(schedule.timing, parse_timestamp(after), schedule.get_calendar)
    return [occurrence.name for _, occurrence in zip(range(count), occurrences, strict=False)]


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("daily", "2027-01-30 2027-01-31 2027-02-01"),
        ("weekdays", "2027-02-01 2027-02-02 2027-02-03"),
        ("Weekly on Mon, Thursday", "2027-02-01 2027-02-04 2027-02-08"),
        ("monthly on 31", "2027-01-31 2027-02-28 2027-03-31"),
        ("monthly on 30,last", "2027-01-30 2027-01-31 2027-02-28"),
        ("yearly on 02-29", "2027-02-28 2028-02-29 2029-02-28"),
        ("30 7 * * MON-SUN", "2027-01-30 2027-01-31 2027-02-01"),
        ("0 9 * * FRIL", "2027-02-26 2027-03-26 2027-04-30"),
        ("0 9 1 * 0", "2027-01-31 2027-02-01 2027-02-07"),
        ("0 9,17 * * *", "2027-01-29T16:00:00Z 2027-01-30T08:00:00Z 2027-01-30T16:00:00Z"),
        ("RRULE:FREQ=WEEKLY;INTERVAL=2", "2027-02-12 2027-02-26 2027-03-12"),
        ("RRULE:FREQ=MONTHLY;BYDAY=SU,1FR", "2027-01-31 2027-02-05 2027-02-07"),
        ("RRULE:FREQ=DAILY;UNTIL=20270131", "2027-01-30 2027-01-31"),
        ("RRULE:FREQ=DAILY;COUNT=2", "2027-01-30 2027-01-31"),
        ("RRULE:FREQ=HOURLY;INTERVAL=36", "2027-01-31 2027-02-01 2027-02-03"),
        ("RRULE:FREQ=HOURLY;INTERVAL=23", "2027-01-30T11:00:00Z 2027-01-31T10:00:00Z 2027-02-01T09:00:00Z"),
        ("every 4h", "2027-01-29T16:00:00Z 2027-01-29T20:00:00Z 2027-01-30T00:00:00Z"),
        ("1w,0d before, 3d after deadline", "2027-03-01-7d 2027-03-01-0d 2027-03-01+3d"),
        ("on deadline", "2027-03-01-0d"),
        ("2 hours and 1h30m before the deadline", "2027-03-01T06:30:00Z-2h 2027-03-01T06:30:00Z-90m"),
        ("1d,24h before deadline", "2027-03-01-1d"),
    ],
)
def test_occurrence_names_for_each_rule_syntax(when, expected):
    assert list_names(when, "2027-01-29T12:00Z", deadline="2027-03-01") == expected.split()


@pytest.mark.parametrize(
    ("when", "tz", "after", "expected"),
    [
        ("0 12 * * 1", "Europe/Berlin", "2026-10-19T10:00Z", "2026-10-26T11:00Z"),
        ("0 2 * * *", "America/Los_Angeles", "2025-03-09T00:00Z", "2025-03-09T10:00Z"),
        ("30 7 * * 4", "UTC", "2026-08-14T00:00Z", "2026-08-20T07:30Z"),
        ("30 7 * * 0", "UTC", "2026-08-14T00:00Z", "2026-08-16T07:30Z"),
        ("30 7 * * 7", "UTC", "2026-08-14T00:00Z", "2026-08-16T07:30Z"),
    ],
)
def test_cron_handles_dst_transitions_and_weekday_numbers(when, tz, after, expected):
    assert list_due_times(when, tz, after, 1) == [expected]


def test_wall_clock_time_is_preserved_across_dst():
    schedule = Driver("2027-01-10T00:00Z", tz="Europe/Berlin", at="12:00")
    schedule.tick("2027-07-01T00:00Z")
    assert schedule.next == "2027-07-01 at 2027-07-01T10:00Z"


@pytest.mark.parametrize("when", ["daily", "30 2 * * *", "RRULE:FREQ=DAILY"])
def test_time_in_a_dst_gap_fires_later_and_ambiguous_time_fires_once(when):
    assert list_due_times(when, PARIS, "2027-03-27T12:00Z", 2, at="02:30") == ["2027-03-28T01:30Z", "2027-03-29T00:30Z"]
    assert list_due_times(when, PARIS, "2027-10-30T12:00Z", 2, at="02:30") == ["2027-10-31T00:30Z", "2027-11-01T01:30Z"]
    assert list_due_times(when, PARIS, "2027-10-31T01:10Z", 1, at="02:30") == ["2027-11-01T01:30Z"]


def test_cron_wildcard_hours_use_elapsed_time_and_listed_hours_use_wall_time():
    assert list_due_times("30 * * * *", PARIS, "2027-10-31T00:00Z", 2) == ["2027-10-31T00:30Z", "2027-10-31T01:30Z"]
    assert list_due_times("30 2,3 * * *", PARIS, "2027-10-31T00:00Z", 2) == ["2027-10-31T00:30Z", "2027-10-31T02:30Z"]
    assert list_due_times("30 */2 * * *", PARIS, "2027-03-28T00:00Z", 1) == ["2027-03-28T02:30Z"]
    assert list_due_times("30 2,3 * * *", PARIS, "2027-03-28T00:00Z", 2) == ["2027-03-28T01:30Z", "2027-03-29T00:30Z"]


def test_time_in_a_half_hour_dst_gap_moves_by_half_an_hour():
    assert list_due_times("daily", "Australia/Lord_Howe", "2026-10-03T12:00Z", 1, at="02:15") == ["2026-10-03T15:45Z"]


def test_time_moved_past_midnight_by_dst_keeps_its_date_and_order():
    assert Driver("2026-03-29T01:10Z", tz="America/Nuuk", at="23:30").next == "2026-03-28 at 2026-03-29T01:30Z"
    occurrences = list_due_times("15,45 0,23 * * *", "America/Nuuk", "2026-03-29T00:00Z")
    assert occurrences == ["2026-03-29T01:15Z", "2026-03-29T01:45Z", "2026-03-30T00:15Z"]


def test_date_skipped_by_the_zone_has_no_occurrence():
    assert list_names("daily", "2011-12-29T00:00Z", tz="Pacific/Apia") == ["2011-12-29", "2011-12-31", "2012-01-01"]


def test_day_offsets_use_wall_time_and_hour_offsets_use_elapsed_time():
    occurrences = list_due_times("1d,24h before deadline", PARIS, "2027-03-01T00:00Z", deadline="2027-03-28T12:00")
    assert occurrences == ["2027-03-27T10:00Z", "2027-03-27T11:00Z"]
    occurrences = list_due_times("every 24h", PARIS, "2027-03-27T00:00Z", 2, start="2027-03-27T12:00")
    assert occurrences == ["2027-03-27T11:00Z", "2027-03-28T11:00Z"]


def test_start_and_end_are_inclusive():
    occurrences = list_names("daily", "2026-08-01T00:00Z", 5, start="2026-08-14T07:30:00", end="2026-08-15", at="07:30")
    assert occurrences == ["2026-08-14", "2026-08-15"]
    assert list_names("daily", "2026-08-14T00:00Z", end="2026-08-15T07:29:59") == ["2026-08-14"]


def test_rrule_time_comes_from_a_wall_clock_start_or_else_from_at():
    def get_first_time(**options):
        return list_due_times("RRULE:FREQ=DAILY", "UTC", "2026-08-14T00:00Z", 1, **options)[0][11:]

    assert get_first_time(at="07:30") == get_first_time(at="07:30", start="2026-08-01") == "07:30Z"
    assert get_first_time(at="07:30", start="2026-08-01T09:00") == get_first_time(start="2026-08-01T09:00Z") == "09:00Z"


def test_rrule_with_a_distant_start_keeps_its_phase():
    assert list_due_times(
        "RRULE:FREQ=MINUTELY;INTERVAL=7", "UTC", "2026-08-14T00:00Z", 1, start="1901-01-01"
    ) == list_due_times("every 7m", "UTC", "2026-08-14T00:00Z", 1, start="1901-01-01")


def test_sparse_rule_yields_the_requested_count():
    occurrences = list_due_times("0 0 29 2 */7", "UTC", "2026-01-01T00:00Z", 4)
    assert [time[:4] for time in occurrences] == ["2032", "2060", "2088", "2128"]


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("0 9 30 2 *", "never fire"),
        ("0 9 */31 * 1#3", "never fire"),
        ("RRULE:FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", "never fire"),
        ("RRULE:FREQ=MINUTELY;INTERVAL=2;BYMINUTE=1", "never fire"),
        ("RRULE:FREQ=WEEKLY;BYSETPOS=2", "never fire"),
        ("RRULE:FREQ=DAILY;INTERVAL=7;BYDAY=MO", "never fire"),
        ("RRULE:FREQ=DAILY;UNTIL=20200101", "never fire"),
        ("RRULE:FREQ=DAILY;INTERVAL=0", "INTERVAL"),
        ("RRULE:FREQ=MONTHLY;BYMONTHDAY=0", "BYMONTHDAY"),
        ("RRULE:FREQ=SECONDLY", "finer"),
        ("RRULE:FREQ=DAILY;COUNT=999999", "COUNT"),
        ("RRULE:FREQ=YEARLY;COUNT=9999", "100 years"),
        ("RRULE:FREQ=DAILY;BYDYA=MO", "BYDAY"),
        ("0 0 9 * * *", "five fields"),
        ("61 * * * *", "minute"),
        ("@reboot", "@daily"),
        ("dayly", "did you mean 'daily'"),
        ("daily at 7:30", "at = "),
        ("daily", "needs a time of day"),
        ("every 0s", "whole seconds"),
        ("every 1M", "months"),
        ("every month", "monthly on"),
        ("monthly on 32", "1 to 31"),
        ("yearly on 02-30", "real month"),
        ("30s before deadline", "whole number"),
        ("7d before deadline", "needs a deadline"),
        ("x" * 2000, "at most"),
    ],
)
def test_invalid_rule_error_includes_a_remedy(when, message):
    with pytest.raises(InvalidInput, match=message):
        list_due_times(when, NEW_YORK, "2026-08-14T12:00Z")


def test_missing_at_or_calendar_is_rejected():
    with pytest.raises(InvalidInput, match="needs a time of day"):
        list_due_times("1h before deadline", PARIS, "2026-08-14T12:00Z", deadline="2027-03-01")
    with pytest.raises(InvalidInput, match="needs a calendar"):
        list_due_times("last open day of month", PARIS, "2026-08-14T12:00Z", at="07:30")


def test_timing_with_a_past_end_is_valid():
    assert Driver("2026-08-14T12:00Z", end="2020-01-01").next is None
