"""For any input, each parser returns a usable value or raises `InvalidInput`."""

import random
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duebook import recurrence
from duebook.errors import InvalidInput
from duebook.models import Calendar

EDGE_CASE_TOKENS = [
    "", " ", "0", "-1", "00", "7", "29", "31", "60", "366", "9999", "9" * 30, "1.5", "*", "/", ",", "-", "+", "#",
    "L", "W", "?", ";", "=", ":", "T", "Z", "\0", "\n", "\u0663", "\u00b2", "\u0130", "\ud800", "," * 300,
    "/1" * 300, " and" * 200,
]  # fmt: skip


def generate_mutations(samples, count):
    rng = random.Random(samples[0])
    tokenized_samples = [re.findall(r"[0-9]+|[A-Za-z]+|.", sample) for sample in samples]
    sample_tokens = [token for sample in tokenized_samples for token in sample]
    for _ in range(count):
        text = list(rng.choice(tokenized_samples))
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(text))
            text[index : index + rng.randint(0, 1)] = [rng.choice(rng.choice([EDGE_CASE_TOKENS, sample_tokens]))]
        yield "".join(text)


def exercise_rule(text):
    normalized = recurrence.normalize_rule(text)
    assert recurrence.normalize_rule(normalized) == normalized
    assert recurrence.describe_rule(normalized, "07:30")
    recurrence.list_warnings(normalized, "07:30", "2027-01-31")
    occurrences = recurrence.upcoming(
        normalized, tz="Europe/Paris", after="2027-01-31", at="07:30", deadline="2027-03-28", count=3
    )
    assert all(a.timestamp() < b.timestamp() for a, b in pairwise(occurrences))


def exercise_moment(text):
    for field in ("start", "deadline", "end", "after"):
        for when in ("RRULE:FREQ=YEARLY", "3000d before, 3000d after deadline", "every 10000d"):
            recurrence.upcoming(when, tz="Pacific/Apia", at="07:30", **{"deadline": "2027-03-01", field: text})


def exercise_calendar(field, value):
    calendar = Calendar(**{field: value})
    recurrence.upcoming("monthly on 1", tz="UTC", at="07:30", after="2027-01-01", calendar=calendar, on_closed="next")


RULES = [
    "weekly on mon,thu", "monthly on 31", "yearly on 02-29", "every 1h30m", "30d,2h before, 3d after deadline",
    "*/15 9-17 L * 1-5", "0 9 1,15 JAN-JUN 5L", "5 4 * 2 MON#2", "@daily",
    "RRULE:FREQ=YEARLY;INTERVAL=2;BYWEEKNO=1,-1;BYDAY=MO;WKST=SU", "RRULE:FREQ=YEARLY;BYDAY=53MO,-1FR;BYYEARDAY=-1",
    "RRULE:FREQ=MONTHLY;BYDAY=5MO,FR;BYSETPOS=-1;COUNT=3",
    "RRULE:FREQ=MINUTELY;INTERVAL=7;BYHOUR=9;UNTIL=20280101T000000Z",
]  # fmt: skip
PARSERS = {
    "when": (exercise_rule, RULES),
    "tz": (recurrence.get_zone, ["Europe/Paris", "UTC+02:00"]),
    "at": (recurrence.normalize_time, ["7:30 AM", "07:30:00", "7h30"]),
    "duration": (lambda text: recurrence.parse_duration(text, "lease"), ["1h30m", "0.5s"]),
    "rate": (recurrence.parse_rate, ["14/s", "5 per 10m"]),
    "quiet": (lambda text: recurrence.parse_quiet_hours(text).get_end(1_800_000_000, "UTC"), ["21:00-07:00"]),
    "moment": (exercise_moment, ["2999-12-31T23:00:00-11:00", "1900-01-01", "1 March 2027 9:00", "20270301T090000Z"]),
    "weekdays": (lambda text: exercise_calendar("weekdays", text), ["mon-fri,sun"]),
    "holidays": (lambda text: exercise_calendar("holidays", text), ["US-CA", "FR"]),
    "terms": (lambda text: exercise_calendar("terms", [text]), ["2026-09-01/2027-12-18"]),
}


@pytest.mark.parametrize("name", PARSERS)
def test_mutated_input_parses_or_raises_invalid_input(name):
    parse, samples = PARSERS[name]
    for text in [*samples, *generate_mutations(samples, 250 * len(samples)), None, 5, b"x", ["x"], "x" * 10**6]:
        try:
            parse(text)
        except InvalidInput as error:
            assert error.remedy and len(str(error)) < 1000


@pytest.mark.parametrize("name", PARSERS)
@given(text=st.text())
def test_arbitrary_text_parses_or_raises_invalid_input(name, text):
    try:
        PARSERS[name][0](text)
    except InvalidInput as error:
        assert error.remedy
