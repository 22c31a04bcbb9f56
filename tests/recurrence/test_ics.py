import datetime as dt

import pytest

from duebook.errors import InvalidInput
from duebook.limits import ICS_BYTES
from duebook.models import Calendar
from duebook.recurrence.ics import expand_ics, match_titles

ALL_DAY_EVENT = "DTSTART;VALUE=DATE:20261102"
TIMED_EVENT = "DTSTART:20261105T180000Z DTEND:20261105T200000Z RRULE:FREQ=MINUTELY"


def build_ics(*events):
    body = "".join(f"BEGIN:VEVENT UID:{n} {event} END:VEVENT " for n, event in enumerate(events))
    return f"BEGIN:VCALENDAR VERSION:2.0 {body}END:VCALENDAR ".replace(" ", "\r\n")


@pytest.fixture
def expand_text(tmp_path):
    def expand_text(text, **options):
        (tmp_path / "a.ics").write_text(text)
        return expand_ics(Calendar(closed=["2026-01-01"], ics=str(tmp_path / "a.ics"), **options), dt.date(2026, 8, 14))

    return expand_text


@pytest.mark.parametrize(
    ("events", "closed"),
    [
        ([ALL_DAY_EVENT, TIMED_EVENT], ["2026-11-02"]),
        ([f"{ALL_DAY_EVENT} DTEND;VALUE=DATE:20261102"], ["2026-11-02"]),
        ([f"{ALL_DAY_EVENT} DTEND;VALUE=DATE:20261107"], ["2026-11-02/2026-11-06"]),
        ([f"{ALL_DAY_EVENT} RRULE: EXDATE;VALUE=DATE:"], ["2026-11-02"]),
        ([f"{ALL_DAY_EVENT} DTEND;VALUE=DATE:20261104 DURATION:PT0S"], ["2026-11-02/2026-11-03"]),
        ([f"{ALL_DAY_EVENT} DTEND:20261104T000000Z"], ["2026-11-02/2026-11-03"]),
        ([f"{ALL_DAY_EVENT} DTEND:20261103T235959"], ["2026-11-02/2026-11-03"]),
        (["DTSTART:20261102T000000Z DTEND;VALUE=DATE:20261104"], ["2026-11-02/2026-11-03"]),
        ([f"{ALL_DAY_EVENT} RRULE:FREQ=WEEKLY;UNTIL=20261109T235959Z"], ["2026-11-02", "2026-11-09"]),
        ([f"{ALL_DAY_EVENT} STATUS:CANCELLED"], []),
        (
            [f"{ALL_DAY_EVENT} RRULE:FREQ=YEARLY EXDATE;VALUE=DATE:20271102"],
            [f"{y}-11-02" for y in (2026, *range(2028, 2032))],
        ),
        (["DTSTART:20261016T220000Z DTEND:20261101T230000Z"], ["2026-10-17/2026-11-01"]),
        (["DTSTART:20270131T110000Z DTEND:20270201T110000Z"], ["2027-02-01"]),  # Auckland, in summer
        (["DTSTART:20270630T120000Z DTEND:20270702T120000Z"], ["2027-07-01/2027-07-02"]),  # Auckland, in winter
        (["DTSTART:20270201T100000Z DTEND:20270202T100000Z"], ["2027-02-01"]),  # Honolulu
        (["DTSTART:20261102T000000 DTEND:20261102T235900"], ["2026-11-02"]),
    ],
)
def test_events_become_closed_days(expand_text, events, closed):
    assert expand_text(build_ics(*events)) == Calendar(closed=("2026-01-01", *closed))


@pytest.mark.parametrize(("sequence", "closed"), [(0, ("2026-11-02", "2026-12-25")), (1, ("2026-12-25",))])
def test_shared_uid_replaces_an_event_only_with_a_higher_sequence(expand_text, sequence, closed):
    text = build_ics(ALL_DAY_EVENT, f"DTSTART;VALUE=DATE:20261225 SEQUENCE:{sequence}").replace("UID:1", "UID:0")
    assert expand_text(text).closed[1:] == closed


def test_byte_order_mark_is_accepted(expand_text):
    assert expand_text("\ufeff" + build_ics(ALL_DAY_EVENT)).closed[-1] == "2026-11-02"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>",
        build_ics(ALL_DAY_EVENT)[:-20],
        build_ics(ALL_DAY_EVENT, "DTSTART:soon"),
        build_ics(TIMED_EVENT),
        build_ics(f"{ALL_DAY_EVENT} RRULE:FREQ=DAILY;INTERVAL=0"),
        build_ics(f"{ALL_DAY_EVENT} RRULE:FREQ=SECONDLY"),
    ],
)
def test_invalid_file_is_rejected(expand_text, text):
    with pytest.raises(InvalidInput, match="ics"):
        expand_text(text)


@pytest.mark.parametrize("line_ending", ["\r", "\n", " \r\n"])
def test_line_ending_variants_are_accepted(expand_text, line_ending):
    assert expand_text(build_ics(ALL_DAY_EVENT).replace("\r\n", line_ending)).closed[1:] == ("2026-11-02",)


def test_concatenated_calendars_are_merged(expand_text):
    text = build_ics(ALL_DAY_EVENT) + build_ics("DTSTART;VALUE=DATE:20261109")
    assert expand_text(text).closed[1:] == ("2026-11-02", "2026-11-09")


def test_only_selected_events_close_a_day(expand_text):
    text = build_ics(f"{ALL_DAY_EVENT} SUMMARY:Break", "DTSTART;VALUE=DATE:20261109 SUMMARY:Concert")
    calendar = expand_text(text, ics_closed=["break"])
    assert (calendar.closed[1:], calendar.reasons) == (("2026-11-02",), {"2026-11-02": "Break"})


TITLES = ["Staff Day - NO SCHOOL", "Winter Break", "Breakfast Club", "Holidays", "Herbstferien"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("No School", ["Staff Day - NO SCHOOL"]),
        ("Break", ["Winter Break"]),
        ("Holiday", ["Holidays"]),
        ("*ferien", ["Herbstferien"]),
        ("*", TITLES),
    ],
)
def test_pattern_matches_whole_words(pattern, expected):
    assert match_titles(pattern, TITLES) == expected


def test_size_limits(expand_text):
    with pytest.raises(InvalidInput, match="over 25,000 events"):
        expand_text(build_ics(*[f"{ALL_DAY_EVENT} RRULE:FREQ=DAILY"] * 20))
    with pytest.raises(InvalidInput, match="exceeds 4 MiB"):
        expand_text(build_ics(ALL_DAY_EVENT).ljust(ICS_BYTES + 1))
