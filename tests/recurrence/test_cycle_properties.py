"""Seeded property tests of recurring deadlines, against a model that enumerates every cycle with dateutil."""

import datetime as dt
import random
from collections import Counter
from itertools import islice, takewhile

import pytest
from dateutil.relativedelta import relativedelta

from duebook import recurrence
from duebook.recurrence import steps
from tests.recurrence.driver import Driver, parse_timestamp
from tests.recurrence.test_properties import DAY_SECONDS, YEAR_START, ZONES, find_dst_transitions

PERIODS = {
    "weekly": relativedelta(weeks=1),
    "10 days": relativedelta(days=10),
    "monthly": relativedelta(months=1),
    "3 months": relativedelta(months=3),
}
FIXED_SUFFIXES = {
    "7d,0d before deadline": ("-7d", "-0d"),
    "30d,1d before, 3d after deadline": ("-30d", "-1d", "+3d"),
    "2mo,14d before deadline": ("-2mo", "-14d"),
    "1d before, every 3d after deadline": ("-1d",),
}


def list_step_dates(when, repeat, anchor, last_date):
    """Return the date of every step by name, for each cycle that can have a step up to `last_date`."""
    dates, cycle = {}, 0
    while (deadline := anchor + PERIODS[repeat] * cycle) < last_date + dt.timedelta(70):
        cycle += 1
        for suffix in FIXED_SUFFIXES[when]:
            offset = {"months" if suffix.endswith("mo") else "days": int(suffix.rstrip("dmo"))}
            dates[f"{deadline}{suffix}"] = deadline + relativedelta(**offset)
        if "every" in when:
            cycle_days = (anchor + PERIODS[repeat] * cycle - deadline).days
            dates |= {f"{deadline}+{days}d": deadline + dt.timedelta(days) for days in range(3, cycle_days, 3)}
    return dates


def to_timestamp(date, timing):
    return dt.datetime.combine(date, dt.time.fromisoformat(timing.at), recurrence.get_zone(timing.tz)).timestamp()


def choose_rule(rng):
    anchor = dt.date(2025, rng.choice([1, 3, 5]), rng.choice([1, 15, 28, 29, 30, 31]))
    return rng.choice(list(FIXED_SUFFIXES)), rng.choice(list(PERIODS)), anchor


def test_each_step_of_each_cycle_is_recorded_once_in_every_zone():
    """Only the steps of a pause are omitted. They are the ones whose due time passes while the schedule is inactive."""
    recorded_count = 0
    for tz in ZONES:
        rng = random.Random(tz)
        when, repeat, anchor = choose_rule(rng)
        now = rng.choice([YEAR_START, *find_dst_transitions(tz, YEAR_START, 366)]) - 2 * DAY_SECONDS + 1
        schedule = Driver(now, when, tz=tz, deadline=str(anchor), repeat=repeat, include_past_steps=False)
        dates = list_step_dates(when, repeat, anchor, dt.date.fromtimestamp(now + 100 * DAY_SECONDS))
        pending = {name for name, date in dates.items() if to_timestamp(date, schedule.timing) >= now}
        expected, optional = set(), set()
        for _ in range(16):
            now += rng.choice([0, 60, 3600, 7 * 3600, DAY_SECONDS, 5 * DAY_SECONDS])
            change = rng.choice([{"at": f"{rng.randrange(24):02}:30"}, {"tz": rng.choice([tz, rng.choice(ZONES)])}])
            due = {name for name in pending if to_timestamp(dates[name], schedule.timing) <= now}
            (expected if schedule.active else optional).update(due)
            pending -= due
            operation = rng.choice(["tick", "refresh", "edit", "edit", "remove"] if schedule.active else ["edit"])
            was_active = schedule.active
            getattr(schedule, operation)(now, **change if operation == "edit" else {})
            # An edit can move a pending step into the past, or one that was past back into the future.
            future = {name for name, date in dates.items() if to_timestamp(date, schedule.timing) > now}
            (expected if was_active else optional).update(pending - future)
            pending = future - expected
            optional -= pending
        if schedule.active:
            schedule.tick(now)
        counts = Counter(due.occurrence.name for due in schedule.recorded)
        assert set(counts.values()) <= {1}, tz
        assert counts.keys() - pending - optional == expected - pending, tz
        recorded_count += len(counts)
    assert recorded_count > 2 * len(ZONES)


@pytest.mark.parametrize("on_closed", ["skip", "previous", "next"])
def test_rolled_cycles_match_the_model_from_any_instant(on_closed):
    direction = dt.timedelta({"skip": 0, "previous": -1, "next": 1}[on_closed])
    for seed in range(40):
        rng = random.Random(seed)
        when, repeat, anchor = choose_rule(rng)
        days = [dt.date(2026, 1, 1) + dt.timedelta(offset) for offset in range(120)]
        closed = {day for day in days if rng.random() < 0.4} | set(days[30:75])
        schedule = Driver(
            YEAR_START, when, tz="UTC", deadline=str(anchor), repeat=repeat, on_closed=on_closed,
            calendar={"closed": list(map(str, closed))}, include_past_steps=False,
        )  # fmt: skip
        expected = set()
        for name, date in list_step_dates(when, repeat, anchor, days[-1] + dt.timedelta(60)).items():
            while direction and date in closed:
                date += direction
            if date in days and date not in closed:
                expected.add((to_timestamp(date, schedule.timing), name[:10]))
        schedule.tick(end := YEAR_START + 120 * DAY_SECONDS)
        occurrences = [due.occurrence for due in schedule.recorded]
        assert [(each.at, each.cohort) for each in occurrences] == sorted(expected), seed
        after = rng.randrange(YEAR_START, end)
        later = recurrence.iterate_occurrences(schedule.timing, after, schedule.get_calendar)
        assert list(takewhile(lambda each, end=end: each.at <= end, later)) == [o for o in occurrences if o.at > after]


def test_random_edits_of_the_rule_deadline_and_period_never_repeat_a_name():
    rules = [*FIXED_SUFFIXES, "on deadline", "2h before, every 1mo after deadline", "once", "every 2d", "every 7h"]
    for seed in range(200):
        rng, now = random.Random(seed), YEAR_START
        schedule = Driver(now, rng.choice(rules), deadline="2025-01-10T10:00:00", calendar={"weekdays": "mon-fri"})
        for _ in range(30):
            now += rng.choice([0, 60, 3600, 7 * 3600, DAY_SECONDS, 3 * DAY_SECONDS])
            nearby = recurrence.format_instant(now + rng.choice([-40, -1, -0.1, 0.1, 1, 8]) * DAY_SECONDS)
            choices = {
                "when": rules, "repeat": [None, *PERIODS], "deadline": [nearby, nearby[:-1]], "start": [nearby],
                "at": [None, "03:00", "21:00"], "tz": ZONES, "on_closed": ["skip", "previous", "next"],
            }  # fmt: skip
            field = rng.choice([*choices, None])
            schedule.edit(now, **{field: rng.choice(choices[field])}) if field else schedule.remove(now)
            assert schedule.cursor.next is None or schedule.cursor.next.at >= now - 300, seed
        names = [due.occurrence.name for due in schedule.recorded]
        assert len(names) == len(set(names)), seed


@pytest.mark.parametrize("repeat", [None, "weekly", "monthly", "yearly"])
@pytest.mark.parametrize("when", ["30d,7d,0d before, every 7d after deadline", "1mo,0d before deadline"])
def test_distant_cycle_resolves_no_more_steps_than_an_early_one(monkeypatch, when, repeat):
    resolved, resolve_step = [], steps.StepResolver.resolve_step
    monkeypatch.setattr(steps.StepResolver, "resolve_step", lambda *args: resolved.append(1) or resolve_step(*args))

    def count_resolved_steps(year):
        resolved.clear()
        steps.list_fixed_steps.cache_clear()
        schedule = Driver(f"{year}-02-20T12:00Z", when, deadline="2000-03-01", repeat=repeat)
        schedule.edit(f"{year}-03-02T12:00Z", at="10:00")
        list(islice(recurrence.iterate_occurrences(schedule.timing, parse_timestamp(f"{year}-03-02T12:00Z"), None), 3))
        return len(resolved)

    # The calendar, including weekdays, repeats every 400 years.
    assert count_resolved_steps(2801) == count_resolved_steps(2001) > 0
