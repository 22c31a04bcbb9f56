from itertools import islice

import pytest

from duebook import recurrence
from tests.recurrence.driver import Driver, parse_timestamp


@pytest.mark.parametrize(
    ("when", "description"),
    [
        ("weekdays", "Every Monday to Friday at 07:30"),
        ("weekly on thu,mon", "Every Monday and Thursday at 07:30"),
        ("monthly on 30", "On the 30th of each month at 07:30, or the last day of a shorter month"),
        ("yearly on 02-29", "Every year on 29 February at 07:30, or 28 February outside leap years"),
        ("last open day of month", "On the last open day of each month at 07:30"),
        ("0 9 * * 1-5", "At 09:00 on Monday through Friday"),
        ("every 90m", "Every 90 minutes of elapsed time, counted from the start"),
        (
            "RRULE:FREQ=MONTHLY;INTERVAL=2;BYDAY=-1FR",
            "Every 2 months on the last Friday at 07:30, counted from the start",
        ),
        ("7d,0d before, 3d after deadline", "7 days before the deadline, then on the day of the deadline, then 3 days"),
    ],
)
def test_describe_rule_for_each_syntax(when, description):
    assert recurrence.describe_rule(when, "07:30").startswith(description)


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("0 9 31 * *", "February, April, June, September and November"),
        ("0 9 29 * *", "February outside leap years"),
        ("RRULE:FREQ=MONTHLY;BYMONTHDAY=30", "monthly on 30"),
        ("RRULE:FREQ=MONTHLY", "monthly on 31"),
        ("0 9 1 * MON", "either"),
        ("* 9 * * *", "every minute"),
        ("every 24h", "clocks change"),
    ],
)
def test_surprising_rule_has_a_warning(when, message):
    assert message in " ".join(recurrence.list_warnings(when, start="2027-01-31"))


@pytest.mark.parametrize(
    "when",
    ["monthly on 31", "0 9 L * *", "0 9 31 1,3 *", "0 9 * * *", "RRULE:FREQ=MONTHLY;BYMONTHDAY=28,29,30;BYSETPOS=-1"],
)
def test_ordinary_rule_has_no_warning(when):
    assert recurrence.list_warnings(when) == []


@pytest.mark.parametrize(
    ("when", "at", "after", "expected"),
    [
        ("daily", "02:30", "2027-03-26T12:00Z", [None, "skip 02:30, so it fires at 03:30", None]),
        ("RRULE:FREQ=DAILY", "02:30", "2027-03-26T12:00Z", [None, "skip 02:30", None]),
        ("daily", "03:30", "2027-03-26T12:00Z", [None, "gone forward 1 hour", None]),
        ("daily", "07:30", "2027-10-29T12:00Z", [None, "gone back 1 hour", None]),
        ("30 * * * *", None, "2027-10-31T00:00Z", ["the first", "the second", None]),
    ],
)
def test_describe_clock_change_reports_dst_transitions(when, at, after, expected):
    schedule = Driver(after, when, at=at)
    occurrences = list(
        islice(recurrence.iterate_occurrences(schedule.timing, parse_timestamp(after), schedule.get_calendar), 3)
    )
    for occurrence, previous, message in zip(occurrences, [None, *occurrences], expected, strict=False):
        note = recurrence.describe_clock_change(schedule.timing, occurrence, previous)
        assert note is None if message is None else message in note


@pytest.mark.parametrize("day", ["11th", "21st", "22nd", "23rd", "31st"])
def test_cron_description_uses_correct_ordinal_suffixes(day):
    assert f" {day} " in recurrence.describe_rule(f"0 9 {day[:2]} * *")
