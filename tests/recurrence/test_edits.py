import pytest
from msgspec.structs import replace

from duebook import recurrence
from tests.recurrence.driver import Driver, parse_timestamp

MORNING, NOON = "2026-08-14T03:00Z", "2026-08-14T10:00Z"


def test_new_schedule_has_a_five_minute_grace_period():
    assert Driver(NOON).next.startswith("2026-08-15")
    assert Driver("2026-08-14T05:34Z").next.startswith("2026-08-15")
    assert Driver("2026-08-14T05:35:00Z", start="2020-01-01").next.startswith("2026-08-14")
    assert Driver("2026-08-14T05:35:01Z", start="2020-01-01").next.startswith("2026-08-15")
    assert Driver(NOON, "every 24h").tick(NOON) == ["2026-08-14T10:00:00Z"]


@pytest.mark.parametrize("when", ["daily", "every 24h", "monthly on 14", "0 8,20 * * *", "1d before deadline"])
def test_saving_an_unchanged_timing_is_idempotent(when):
    schedule = Driver(MORNING, when, deadline="2026-08-15")
    for now in range(parse_timestamp(MORNING), parse_timestamp(NOON), 4500):
        schedule.tick(now)
        before = schedule.next
        assert schedule.edit(now) == before
    assert len(schedule.recorded) == 1


def test_schedules_with_equal_history_have_equal_cursors():
    early, late = Driver("2026-08-14T01:00Z"), Driver(MORNING)
    assert early.cursor == late.cursor
    late.edit("2026-08-14T04:00Z")
    early.tick(NOON), late.tick(NOON)
    assert early.cursor == late.cursor


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"at": "07:30"}, {"at": "18:00"}, "2026-08-15 at 2026-08-15T16:00Z"),
        ({"at": "18:00"}, {"at": "07:30"}, "2026-08-14 at 2026-08-14T10:00Z"),
        ({}, {"tz": "America/New_York"}, "2026-08-15 at 2026-08-15T11:30Z"),
        ({"tz": "America/New_York"}, {"tz": "Asia/Tokyo"}, "2026-08-14 at 2026-08-14T10:00Z"),
        ({"when": "weekly on sat"}, {"when": "daily"}, "2026-08-15 at 2026-08-15T05:30Z"),
        ({"when": "monthly on 20"}, {"when": "monthly on 5"}, "2026-08-05 at 2026-08-14T10:00Z"),
        ({"when": "monthly on 14"}, {"when": "0 9 L * *"}, "2026-09-30 at 2026-09-30T07:00Z"),
        ({"when": "monthly on 14"}, {"when": "RRULE:FREQ=MONTHLY;BYDAY=-1FR"}, "2026-09-25 at 2026-09-25T05:30Z"),
        ({"when": "yearly on 08-14"}, {"when": "yearly on 12-01"}, "2027-12-01 at 2027-12-01T06:30Z"),
        ({}, {"when": "monthly on 20"}, "2026-08-20 at 2026-08-20T05:30Z"),
        ({"when": "every 1h"}, {"when": "daily"}, "2026-08-15 at 2026-08-15T05:30Z"),
        ({}, {"when": "every 2h"}, "2026-08-14T11:00:00Z at 2026-08-14T11:00Z"),
        ({}, {"when": "every 2h", "start": "2026-08-14T10:00:00Z"}, "2026-08-14T10:00:00Z at 2026-08-14T10:00Z"),
        ({"at": "18:00"}, {"at": "07:30", "start": "2026-08-16"}, "2026-08-16 at 2026-08-16T05:30Z"),
        ({}, {"end": "2026-08-14"}, None),
    ],
)
def test_next_occurrence_after_an_edit(old, new, expected):
    assert Driver(MORNING, **old).edit(NOON, **new) == expected


def test_zone_change_across_the_date_line_skips_no_date():
    schedule = Driver("2026-08-14T20:00Z", tz="Pacific/Honolulu", at="18:00")
    schedule.edit("2026-08-14T22:00Z", tz="Pacific/Kiritimati", at="07:30")
    assert schedule.tick("2026-08-14T22:00Z") == ["2026-08-14", "2026-08-15"]
    assert {due.occurrence.at for due in schedule.recorded} == {parse_timestamp("2026-08-14T22:00Z")}


def test_daily_occurrence_does_not_complete_the_month_for_a_monthly_rule():
    schedule = Driver(MORNING)
    schedule.edit(NOON, when="monthly on 20")
    assert schedule.edit(NOON, when="monthly on 25").startswith("2026-08-25")


def test_last_date_is_retained_while_the_rule_is_named_by_instant():
    schedule = Driver(MORNING)
    schedule.edit(NOON, when="every 1h")
    assert schedule.edit("2026-08-14T13:30Z", when="daily", at="18:00").startswith("2026-08-15")


def test_reactivation_neither_backfills_nor_repeats_occurrences():
    schedule = Driver(MORNING)
    assert schedule.remove(NOON) is None
    assert schedule.edit("2026-08-14T11:00Z", at="18:00").startswith("2026-08-15")
    schedule.remove("2026-08-14T12:00Z")
    schedule.edit("2026-08-20T17:00Z")
    assert schedule.tick("2026-08-21T17:00Z") == ["2026-08-21"]
    assert (schedule.recorded[-1].previous, schedule.recorded[-1].since) == (
        "2026-08-14",
        parse_timestamp("2026-08-14T05:30Z"),
    )


def test_reactivation_does_not_repeat_a_completed_month():
    schedule = Driver(MORNING, "monthly on 14")
    schedule.remove(NOON)
    assert schedule.edit("2026-08-15T00:00Z", when="monthly on 20").startswith("2026-09-20")


@pytest.mark.parametrize(
    ("reactivated_at", "expected"), [("2026-08-14T06:00Z", "2026-08-14"), ("2026-08-15T03:00Z", "2026-08-15")]
)
def test_cancelled_occurrence_is_rescheduled_only_on_its_own_day(reactivated_at, expected):
    schedule = Driver(MORNING)
    schedule.remove("2026-08-14T05:31Z")
    schedule.unsent.add("2026-08-14")
    assert schedule.edit(reactivated_at) == f"{expected} at {expected}T05:30Z"


def test_schedule_whose_zone_no_longer_loads_can_be_repaired():
    schedule = Driver(MORNING)
    broken = replace(schedule.timing, tz="Europe/Atlantis")
    cursor = recurrence.reschedule_cursor(
        broken, schedule.timing, schedule.cursor, parse_timestamp(NOON), schedule.get_calendar
    )
    assert (cursor.next.name, cursor.next.at) == ("2026-08-14", parse_timestamp(NOON))


@pytest.mark.parametrize("when", ["daily", "30 7,19 * * *", "1d before deadline"])
def test_zone_data_change_updates_the_stored_due_time(when):
    schedule = Driver(MORNING, when, deadline="2026-08-15")
    # Lagos (UTC+1, no DST) simulates a tzdata update in which Paris abolishes DST.
    schedule.timing = replace(schedule.timing, tz="Africa/Lagos")
    assert schedule.refresh("2026-08-14T05:45Z").endswith("at 2026-08-14T06:30Z")
    assert schedule.recorded == []


@pytest.mark.parametrize("when", ["daily", "30 7,19 * * *", "1d before deadline", "24h before deadline"])
@pytest.mark.parametrize(("tz", "now"), [("Africa/Lagos", "05:45"), ("Europe/Moscow", "05:00")])
def test_zone_data_change_records_the_occurrence_exactly_once(when, tz, now):
    schedule = Driver(MORNING, when, deadline="2026-08-15")
    schedule.tick(f"2026-08-14T{now}Z")
    schedule.timing = replace(schedule.timing, tz=tz)
    schedule.refresh(f"2026-08-14T{now}Z")
    schedule.tick(NOON)
    assert len(schedule.recorded) == 1


def test_refresh_preserves_a_due_time_set_by_an_edit():
    schedule = Driver(MORNING, at="18:00")
    schedule.edit(NOON, at="07:30")
    assert recurrence.refresh_cursor(schedule.timing, schedule.cursor, schedule.get_calendar) == schedule.cursor


def test_due_occurrences_reference_their_predecessor_and_successor():
    schedule = Driver(MORNING, latest_only=True)
    schedule.tick("2026-08-15T12:00Z")
    first, second = schedule.recorded
    assert (first.previous, first.since, first.next_at) == (None, parse_timestamp(MORNING), second.occurrence.at)
    assert (second.previous, second.since) == ("2026-08-14", first.occurrence.at)


@pytest.mark.parametrize(
    ("when", "interval_seconds"), [("every 1s", 1), ("* * * * *", 60), ("RRULE:FREQ=HOURLY", 3600)]
)
def test_one_year_backlog_is_coalesced_into_two_results(when, interval_seconds):
    schedule = Driver(MORNING, when, tz="UTC", latest_only=True)
    now = parse_timestamp("2027-08-14T03:00Z")
    schedule.tick(now)
    backlog, newest = schedule.recorded
    assert (backlog.occurrence.at, backlog.occurrence_count, backlog.next_at) == (
        parse_timestamp(MORNING),
        365 * 86_400 // interval_seconds,
        now,
    )
    assert (newest.occurrence.at, newest.occurrence_count, newest.since) == (now, 1, now - interval_seconds)


@pytest.mark.parametrize(
    ("missed_count", "latest", "expected_count"), [(1000, True, 1001), (1001, True, 2), (1500, False, 1501)]
)
def test_backlog_is_coalesced_only_with_latest_and_above_the_threshold(missed_count, latest, expected_count):
    assert (
        len(Driver(MORNING, "every 60s", latest_only=latest).tick(parse_timestamp(MORNING) + missed_count * 60))
        == expected_count
    )
