"""Find settings that would close the wrong days. They are errors in a new calendar, and warnings in one in use."""

import datetime as dt
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from duebook.errors import InvalidInput
from duebook.models import Calendar
from duebook.recurrence.calendars import NATIONAL_SUFFIX, OpenDays, list_required_subdivisions, normalize_region
from duebook.recurrence.ics import RangesByTitle, add_closures, list_title_patterns, match_titles, read_events

_MAX_LISTED_TITLES = 30


class Ambiguity(NamedTuple):
    error: InvalidInput
    is_fatal: bool


def inspect_calendar(
    name: str, calendar: Calendar, saved: Calendar | None, today: dt.date
) -> tuple[Calendar, list[Ambiguity]]:
    """Return `calendar` with its ICS file expanded, and its ambiguities. `saved` is its definition in the ledger."""
    OpenDays(name, calendar)  # validates it
    ambiguities = list(_check_holidays(calendar, saved))
    if not calendar.ics:
        return calendar, ambiguities
    events = read_events(calendar.ics, today)
    expanded = add_closures(calendar, events)
    OpenDays(name, expanded)  # validates the dates of the events
    return expanded, [*ambiguities, *_check_titles(calendar, saved, events)]


def remove_ambiguities(calendar: Calendar) -> Calendar:
    """Return a calendar that closes the same days as `calendar`, and that an empty ledger accepts."""
    if calendar.holidays and list_required_subdivisions(calendar.holidays):
        calendar = replace(calendar, holidays=normalize_region(calendar.holidays) + NATIONAL_SUFFIX)
    return replace(calendar, ics_closed=calendar.ics_closed or "*")


def _check_holidays(calendar: Calendar, saved: Calendar | None) -> Iterator[Ambiguity]:
    if calendar.holidays and (choices := list_required_subdivisions(calendar.holidays)):
        country = normalize_region(calendar.holidays)
        remedy = (
            f"omits the usual days off that depend on a subdivision; use one of {', '.join(choices)}, "
            f"or {country}{NATIONAL_SUFFIX} for only the nationwide holidays"
        )
        is_in_use = saved and saved.holidays and list_required_subdivisions(saved.holidays) == choices
        yield Ambiguity(InvalidInput("holidays", calendar.holidays, remedy), is_fatal=not is_in_use)


def _check_titles(calendar: Calendar, saved: Calendar | None, events: RangesByTitle) -> Iterator[Ambiguity]:
    titles = ", ".join(map(repr, list(events)[:_MAX_LISTED_TITLES]))
    if len(events) > _MAX_LISTED_TITLES:
        titles += f" and {len(events) - _MAX_LISTED_TITLES:,} more"
    patterns = list_title_patterns(calendar)
    if not patterns and len({title.casefold() for title in events}) > 1:
        remedy = (
            f"has all-day events that may not be closures: {titles}. List the titles that close a day, "
            'as in ics_closed = ["No School"], or set ics_closed = "*" for all'
        )
        yield Ambiguity(InvalidInput("ics", calendar.ics, remedy), is_fatal=not _is_file_in_use(saved, events))
    unmatched = [pattern for pattern in patterns if events and not match_titles(pattern, events)]
    is_changed = saved is None or list(list_title_patterns(saved)) != list(patterns)
    for pattern in unmatched:
        error = InvalidInput("ics_closed", pattern, f"matches no all-day event; the titles are {titles}")
        yield Ambiguity(error, is_fatal=is_changed and len(unmatched) == len(patterns))


def _is_file_in_use(saved: Calendar | None, events: RangesByTitle) -> bool:
    """Return whether `saved` was built from all the events of this file, or of an earlier version of it."""
    if saved is None or saved.ics_closed:
        return False
    if not events.keys().isdisjoint(saved.reasons.values()):
        return True
    # A definition of format 1 has the events' dates, and no titles.
    saved_ranges = set(saved.closed)
    return 2 * sum(not saved_ranges.isdisjoint(ranges) for ranges in events.values()) > len(events)
