import datetime as dt

import pytest
from msgspec.structs import replace

from duebook.models import Calendar
from duebook.recurrence import OpenDays
from duebook.recurrence.calendar_checks import inspect_calendar, remove_ambiguities
from tests.recurrence.test_ics import build_ics

TODAY = dt.date(2026, 8, 14)


@pytest.fixture
def school(tmp_path):
    events = "DTSTART;VALUE=DATE:20261102 SUMMARY:Break", "DTSTART;VALUE=DATE:20261109 SUMMARY:Concert"
    (tmp_path / "a.ics").write_text(build_ics(*events))
    return Calendar(ics=str(tmp_path / "a.ics"))


def list_fatal_flags(calendar, saved=None):
    return [ambiguity.is_fatal for ambiguity in inspect_calendar("school", calendar, saved, TODAY)[1]]


@pytest.mark.parametrize(
    ("saved", "is_fatal"),
    [
        (None, True),
        (Calendar(closed=["2026-11-02"]), True),
        (Calendar(closed=["2026-11-02"], reasons={"2026-11-02": "Break"}, ics_closed=["Break"]), True),
        (Calendar(closed=["2025-11-03"], reasons={"2025-11-03": "Break"}), False),
        (Calendar(closed=["2026-11-02", "2026-11-09"]), False),
    ],
    ids=["new", "replaces_a_list", "selection_removed", "earlier_version", "format_1"],
)
def test_several_titles_are_fatal_unless_the_file_is_in_use(school, saved, is_fatal):
    expanded, (ambiguity,) = inspect_calendar("school", school, saved, TODAY)
    assert (ambiguity.is_fatal, expanded.closed) == (is_fatal, ("2026-11-02", "2026-11-09"))
    assert "'Break', 'Concert'" in str(ambiguity.error)


def test_unmatched_pattern_is_fatal_only_if_it_is_new_and_no_other_matches(school):
    mistyped = replace(school, ics_closed=["Braek"])
    assert list_fatal_flags(mistyped) == [True]
    assert list_fatal_flags(mistyped, saved=mistyped) == [False]
    assert list_fatal_flags(replace(school, ics_closed=["Break", "Snow Day"])) == [False]


def test_closure_reason_names_the_event(school):
    expanded, _ = inspect_calendar("school", replace(school, ics_closed="Break"), None, TODAY)
    assert OpenDays("school", expanded).get_closure_reason(dt.date(2026, 11, 2)).endswith("closed (Break)")


@pytest.mark.parametrize("region", ["GB", "gb", "GBR"])
def test_country_that_needs_a_subdivision_is_fatal_unless_in_use(region):
    calendar = Calendar(holidays=region)
    assert "GB-ENG, GB-NIR" in str(inspect_calendar("office", calendar, None, TODAY)[1][0].error)
    assert list_fatal_flags(calendar) == list_fatal_flags(calendar, Calendar(holidays="GB-ENG")) == [True]
    assert list_fatal_flags(calendar, Calendar(holidays="GB")) == [False]


@pytest.mark.parametrize("region", ["GB-ENG", "GB-national", "US", "FR", "DE"])
def test_unambiguous_region_is_accepted(region):
    assert list_fatal_flags(Calendar(holidays=region)) == []


def test_remove_ambiguities_preserves_the_closed_days(school):
    calendar = replace(school, holidays="GB")
    assert list_fatal_flags(remove_ambiguities(calendar)) == []
    original, explicit = (
        OpenDays("school", inspect_calendar("school", each, None, TODAY)[0])
        for each in (calendar, remove_ambiguities(calendar))
    )
    days = range(TODAY.toordinal(), TODAY.toordinal() + 365)
    assert list(filter(original.is_open, days)) == list(filter(explicit.is_open, days))
