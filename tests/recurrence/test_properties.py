"""Seeded property tests over all time zones and random edit sequences, and differential tests against dateutil."""

import datetime as dt
import random
from functools import partial
from importlib.resources import files
from itertools import islice, pairwise, takewhile

import pytest
from dateutil.rrule import rrulestr

from duebook import recurrence
from duebook.errors import InvalidInput
from tests.recurrence.driver import Driver, parse_timestamp

DAY_SECONDS = 86_400
ZONES = sorted(set(files("tzdata").joinpath("zones").read_text().split()) - {"EST", "MST", "HST", "Factory"})
YEAR_START = parse_timestamp("2026-01-01T00:00Z")


def find_dst_transitions(tz, first, days):
    def get_offset(at):
        return dt.datetime.fromtimestamp(at, recurrence.get_zone(tz)).utcoffset()

    return [
        at
        for at in range(first, first + days * DAY_SECONDS, 2 * DAY_SECONDS)
        if get_offset(at) != get_offset(at + 2 * DAY_SECONDS)
    ]


def list_occurrences(when, tz, at, first, last):
    occurrences = recurrence.iterate_occurrences(recurrence.Timing(when, tz, "1990-01-01", at), first, None)
    return list(takewhile(lambda occurrence: occurrence.at <= last, occurrences))


def test_daily_rule_yields_each_date_once_in_every_zone():
    for tz in ZONES:
        for change in [YEAR_START, *find_dst_transitions(tz, YEAR_START, 366)]:
            for at in ("00:00", "00:30", "01:30", "02:00", "02:30", "03:30", "23:30"):
                occurrences = list_occurrences("daily", tz, at, change - 2 * DAY_SECONDS, change + 4 * DAY_SECONDS)
                wall_times = [dt.datetime.fromisoformat(f"{occurrence.name}T{at}") for occurrence in occurrences]
                assert len(occurrences) >= 5 and all(b - a == dt.timedelta(1) for a, b in pairwise(wall_times)), (
                    tz,
                    at,
                )
                assert [occurrence.at for occurrence in occurrences] == [
                    wall_time.replace(tzinfo=recurrence.get_zone(tz)).timestamp() for wall_time in wall_times
                ]


def test_due_times_strictly_increase_from_any_start_in_every_zone():
    rng = random.Random(1)
    for tz in ZONES:
        for change in find_dst_transitions(tz, YEAR_START, 366):
            for when in ("15,45 0-3,23 * * *", "*/30 * * * *", "RRULE:FREQ=MINUTELY;INTERVAL=100"):
                occurrences = list_occurrences(when, tz, None, change, change + 2 * DAY_SECONDS)
                assert all(a.at < b.at and a.name < b.name for a, b in pairwise(occurrences)), (tz, when)
                index = rng.randrange(len(occurrences))
                assert (
                    list_occurrences(when, tz, None, occurrences[index].at, change + 2 * DAY_SECONDS)
                    == occurrences[index + 1 :]
                )
                if when.startswith("*"):
                    assert {b.at - a.at for a, b in pairwise(occurrences)} == {1800}, tz


def test_edits_and_outages_neither_repeat_nor_skip_a_date_in_every_zone():
    for tz in ZONES:
        rng = random.Random(tz)
        now = rng.choice([YEAR_START, *find_dst_transitions(tz, YEAR_START, 366)]) - DAY_SECONDS
        schedule = Driver(now, tz=tz, latest_only=rng.random() < 0.5)
        for _ in range(25):
            now += rng.choice([0, 60, 3600, 7 * 3600, DAY_SECONDS, 3 * DAY_SECONDS])
            hour, minute = rng.randrange(24), rng.choice([0, 30])
            change = rng.choice(
                [
                    {"at": f"{hour:02}:{minute:02}"},
                    {"tz": rng.choice([tz, rng.choice(ZONES)])},
                    {"when": rng.choice(["daily", f"{minute} {hour} * * *"])},
                ]
            )
            rng.choice([schedule.tick, schedule.refresh, partial(schedule.edit, **change)])(now)
        days = [dt.date.fromisoformat(due.occurrence.name).toordinal() for due in schedule.recorded]
        assert days and days == list(range(days[0], days[0] + len(days))), tz
        assert all(b.since == a.occurrence.at <= b.occurrence.at for a, b in pairwise(schedule.recorded))


def test_random_edits_never_repeat_a_name_or_backfill_inactive_time():
    rules = ["daily", "weekdays", "monthly on 3", "monthly on last", "last open day of month", "0 9,21 * * *"]
    rules += ["every 7h", "every 2d", "RRULE:FREQ=WEEKLY", "7d,1d,2h before, 1d after deadline", "on deadline"]
    for seed in range(300):
        rng, now = random.Random(seed), YEAR_START
        schedule = Driver(now, rng.choice(rules), deadline="2026-01-10", calendar={"weekdays": "mon-fri"})
        for _ in range(40):
            now += rng.choice([0, 60, 3600, 7 * 3600, DAY_SECONDS, 3 * DAY_SECONDS])
            nearby = recurrence.format_instant(now + rng.randrange(-2, 9) * DAY_SECONDS)
            field, value = rng.choice(
                [
                    ("when", rng.choice(rules)),
                    ("tz", rng.choice(ZONES)),
                    ("at", f"{rng.randrange(24):02}:00"),
                    ("deadline", rng.choice([nearby, nearby[:10]])),
                    ("start", recurrence.format_instant(now - rng.choice([0, 100, DAY_SECONDS]))),
                    ("on_closed", rng.choice(["skip", "previous", "next"])),
                    ("closed", [nearby[:10]]),
                    ("remove", None),
                ]
            )
            was_inactive = not schedule.active
            if field == "remove":
                schedule.remove(now)
            elif field == "closed":
                schedule.change_calendar(now, weekdays="mon-fri", closed=value)
            else:
                schedule.edit(now, **{field: value})
            assert schedule.cursor.next is None or schedule.cursor.next.at >= now - (0 if was_inactive else 300), seed
        names = [due.occurrence.name for due in schedule.recorded]
        assert len(names) == len(set(names)), seed


def generate_rrule(rng):
    freq = rng.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY"])
    days = ["1MO", "-1FR", "2WE"] if freq.endswith(("RLY", "THLY")) and rng.random() < 0.5 else ["MO", "TH", "SU"]
    days = ["MO", "TH", "SU"] if freq == "HOURLY" else days
    choices = {
        "BYMONTH": [1, 3, 7, 12],
        "BYDAY" if rng.random() < 0.6 else "BYMONTHDAY": None,
        "BYHOUR": [0, 9, 23],
        "BYMINUTE": [0, 20, 59],
        "BYSETPOS": [1, -1],
    }
    parts = [f"FREQ={freq}", f"INTERVAL={rng.choice([1, 11, 13])}", f"WKST={rng.choice(['MO', 'SU'])}"]
    for key, values in choices.items():
        if rng.random() < 0.4:
            values = values or (days if key == "BYDAY" else [1, 15, 31, -1])
            parts.append(f"{key}={','.join(map(str, rng.sample(values, 2)))}")
    return ";".join(parts + [f"COUNT={rng.randint(1, 12)}"] * (rng.random() < 0.3))


def test_rrule_expansion_matches_dateutil_from_any_start():
    comparison_count = 0
    for seed in range(400):
        rng = random.Random(seed)
        text, start = generate_rrule(rng), dt.datetime(2026, 1, 1) + dt.timedelta(minutes=rng.randrange(500_000))
        if "WEEKLY" in text and "BYSETPOS" in text:
            continue  # dateutil counts positions in the first week from DTSTART, not from the week's first day.
        try:
            recurrence.upcoming(text, tz="UTC", start=start, count=0)
        except InvalidInput:
            continue
        expected = list(islice(rrulestr(text, dtstart=start), 8))
        skip_count = rng.randrange(len(expected))
        after = expected[skip_count] - dt.timedelta(seconds=1)
        occurrences = recurrence.upcoming(text, tz="UTC", start=start, after=after, count=8 - skip_count)
        assert [time.replace(tzinfo=None) for time in occurrences] == expected[skip_count:], (text, start)
        comparison_count += 1
    assert comparison_count > 300


@pytest.mark.parametrize("on_closed", ["skip", "previous", "next"])
def test_calendar_rolling_matches_a_brute_force_model(on_closed):
    for seed in range(40):
        rng = random.Random(seed)
        dates = [dt.date(2026, 1, 1) + dt.timedelta(n) for n in range(-30, 150)]
        closed = {date for date in dates if rng.random() < 0.4} | set(dates[70:85])
        step = {"skip": 0, "previous": -1, "next": 1}[on_closed]
        expected = set()
        for date in dates:
            if date.weekday() in (0, 1, 5):
                while step and date in closed:
                    date += dt.timedelta(step)
                if date not in closed and date.year == 2026 and date.month <= 3:
                    expected.add(str(date))
        calendar = {"closed": [str(date) for date in closed]}
        schedule = Driver(YEAR_START, "weekly on mon,tue,sat", tz="UTC", calendar=calendar, on_closed=on_closed)
        schedule.tick("2026-04-01T00:00Z")
        assert [recurrence.format_instant(due.occurrence.at)[:10] for due in schedule.recorded] == sorted(expected)


@pytest.mark.parametrize(
    "when",
    [
        "daily",
        "weekly on sun",
        "monthly on 1,8,29",
        "30 2 * * *",
        "15,45 0-3,23 * * *",
        "*/30 * * * *",
        "every 5h",
        "RRULE:FREQ=DAILY;INTERVAL=2",
        "RRULE:FREQ=DAILY;BYHOUR=2;COUNT=4",
        "RRULE:FREQ=DAILY;BYHOUR=0,23",
        "RRULE:FREQ=HOURLY;INTERVAL=5",
    ],
)
def test_advance_cursor_matches_iterate_occurrences(when):
    """`advance_cursor` uses the cached-midnight fast path, and `iterate_occurrences` does not."""
    rng, comparison_count = random.Random(when), 0
    for tz in ["America/Nuuk", "America/Santiago", "America/Havana", "Australia/Lord_Howe", *rng.sample(ZONES, 60)]:
        start = rng.choice(find_dst_transitions(tz, YEAR_START, 366) or [YEAR_START]) - rng.randrange(3 * DAY_SECONDS)
        at = f"{rng.choice([0, 2, 12, 23]):02}:{rng.randrange(60):02}"
        calendar = rng.choice(
            [None, {"closed": [recurrence.format_instant(start + rng.randrange(4) * DAY_SECONDS)[:10]]}]
        )
        on_closed = rng.choice(["skip", "previous", "next"])
        schedule = Driver(start, when, tz=tz, at=at, calendar=calendar, on_closed=on_closed)
        schedule.tick(end := start + 7 * DAY_SECONDS)
        expected = recurrence.iterate_occurrences(schedule.timing, start - 1, schedule.get_calendar)
        assert [recorded.occurrence for recorded in schedule.recorded] == [
            occurrence for occurrence in islice(expected, 400) if occurrence.at <= end
        ], tz
        comparison_count += len(schedule.recorded)
    assert comparison_count > 30


@pytest.mark.parametrize("parts", ["", ";BYHOUR=9", ";BYMINUTE=30", ";BYHOUR=9;BYMINUTE=30", ";BYHOUR=9,17"])
def test_rrules_sharing_a_cached_pattern_keep_their_own_time_and_count(parts):
    when = f"RRULE:FREQ=DAILY;COUNT=3{parts}"
    for time in ("00:00", "09:15", "09:30", "09:45", "23:59"):
        start = dt.datetime.fromisoformat(f"2026-08-14T{time}")
        occurrences = recurrence.upcoming(when, tz="UTC", start=start, after=start - dt.timedelta(1))
        assert [time.replace(tzinfo=None) for time in occurrences] == list(rrulestr(when, dtstart=start))
