"""Reads closed days from an iCalendar file."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from duebook.errors import InvalidInput, require_extra
from duebook.limits import ICS_BYTES, ICS_OCCURRENCES, RULE_CHARACTERS
from duebook.models import Calendar

type RangesByTitle = Mapping[str, Sequence[str]]
"""The date ranges of all-day events, in the format of `Calendar.closed`."""

_HORIZON_YEARS = 5
_DAY = dt.timedelta(days=1)
_MIN_ALL_DAY_DURATION = dt.timedelta(hours=23)
_FAR_EAST = dt.timezone(dt.timedelta(hours=13))
_MAX_TITLE_CHARACTERS = 200
_UNTITLED = "Untitled"
_DATE_PROPERTIES = frozenset({"DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE"})
_EMPTY_PROPERTY = re.compile(rb"(?:RRULE|RDATE|EXDATE|DTEND|DURATION)(?:;[^:]*)?:")


def expand_ics(calendar: Calendar, today: dt.date) -> Calendar:
    """Return `calendar` with the selected all-day events of its `ics` file added to `closed`."""
    return add_closures(calendar, read_events(calendar.ics, today)) if calendar.ics else calendar


def add_closures(calendar: Calendar, events: RangesByTitle) -> Calendar:
    """Add the `events` that match `calendar.ics_closed` to `closed` and `reasons`. By default, all of them match."""
    titles = {*match_titles(pattern, events) for pattern in list_title_patterns(calendar) or ["*"]}
    closures = dict(sorted((date_range, title) for title in titles for date_range in events[title]))
    reasons = {date_range: title for date_range, title in closures.items() if title != _UNTITLED}
    return replace(calendar, closed=(*calendar.closed, *closures), reasons={**reasons, **calendar.reasons}, ics=None)


def list_title_patterns(calendar: Calendar) -> Sequence[str]:
    patterns = [calendar.ics_closed] if isinstance(calendar.ics_closed, str) else calendar.ics_closed
    if not isinstance(patterns, list | tuple) or not all(
        isinstance(pattern, str) and 0 < len(pattern.strip()) <= RULE_CHARACTERS for pattern in patterns
    ):
        raise InvalidInput("ics_closed", calendar.ics_closed, 'give event titles, such as ["No School"], or "*"')
    return patterns


def match_titles(pattern: str, titles: Iterable[str]) -> list[str]:
    """Return the `titles` that contain `pattern` as whole words, so that "Break" does not match "Breakfast".

    Case and a plural s are ignored. A `*` at either end of `pattern` allows a partial word there.
    """
    text = " ".join(pattern.casefold().split())
    prefix = "" if text.startswith("*") else r"(?<![a-zà-ÿ0-9])"
    suffix = "" if text.endswith("*") else r"s?(?![a-zà-ÿ0-9])"
    regex = re.compile(prefix + re.escape(text.strip("*")) + suffix)
    return [title for title in titles if regex.search(title.casefold())]


def read_events(path: str, today: dt.date) -> RangesByTitle:
    """Expand the all-day events over whole years around `today`, so that the result changes only once a year."""
    with require_extra("ics"):
        import icalendar
        import recurring_ical_events

    window = dt.date(today.year - 1, 1, 1), dt.date(today.year + _HORIZON_YEARS + 1, 1, 1)
    ranges: defaultdict[str, set[str]] = defaultdict(set)
    try:
        for document in icalendar.Calendar.from_ical(_read_content(path), multiple=True):
            _sanitize_events(document, path)
            _check_occurrence_count(document.walk("VEVENT"), window[1], path)
            for event in filter(_is_all_day, recurring_ical_events.of(document).between(*window)):
                if str(event.get("STATUS", "")).upper() != "CANCELLED":
                    first, last = _get_date_range(event)
                    ranges[_get_title(event)].add(f"{first}/{last}" if last > first else str(first))
    except InvalidInput:
        raise
    except OSError as error:
        raise InvalidInput("ics", path, f"cannot be read ({error.strerror}); give a file's path") from None
    except Exception:  # The parsers raise many exception types for a malformed file.
        raise InvalidInput("ics", path, "is not a valid iCalendar file; export it again") from None
    return {title: sorted(ranges[title]) for title in sorted(ranges)}


def _read_content(path: str) -> bytes:
    with Path(path).open("rb") as file:
        content = file.read(ICS_BYTES + 1)
    if len(content) > ICS_BYTES:
        raise InvalidInput("ics", path, f"exceeds {ICS_BYTES >> 20} MiB; export only the closures")
    if content.upper().rfind(b"END:VCALENDAR") <= content.upper().rfind(b"BEGIN:VCALENDAR"):
        raise InvalidInput("ics", path, "is truncated or is not an iCalendar file; export it again")
    lines = map(bytes.rstrip, re.sub(rb"(?:\r\n?|\n)[ \t]", b"", content).splitlines())  # unfolded
    return b"\r\n".join(line for line in lines if not _EMPTY_PROPERTY.fullmatch(line))


def _sanitize_events(document: Any, path: str) -> None:
    """Validate and repair the events. Remove the RRULE of short ones, which close no day and may repeat often."""
    events = document.walk("VEVENT")
    if document.name != "VCALENDAR" or any(name in _DATE_PROPERTIES for event in events for name, _ in event.errors):
        raise ValueError
    _make_uids_unique(events)
    for event in events:
        _repair_end(event)
        if not _is_all_day(event):
            event.pop("RRULE", None)
        elif any(map(_is_subdaily, event.rrules)):
            raise InvalidInput("ics", path, "has an all-day event that repeats more than once a day; correct its RRULE")
    if events and not any(map(_is_all_day, events)):
        raise InvalidInput("ics", path, "has no all-day event, so it would close nothing; make the closures all-day")


def _make_uids_unique(events: Iterable[Any]) -> None:
    """Events that share a UID and a SEQUENCE are invalid, and all but one would be dropped as older revisions."""
    seen = set()
    for index, event in enumerate(events):
        if "RECURRENCE-ID" not in event:
            if (identity := (str(event.get("UID")), event.sequence)) in seen:
                event["UID"] = f"{identity[0]}-duplicate-{index}"
            seen.add(identity)


def _repair_end(event: Any) -> None:
    """RFC 5545 forbids DTEND with DURATION, and a DTEND whose type differs from DTSTART's. Exporters write both."""
    if "DTEND" not in event:
        return
    event.pop("DURATION", None)
    start, end = event["DTSTART"].dt, event["DTEND"].dt
    if isinstance(start, dt.datetime) and not isinstance(end, dt.datetime):
        event.DTEND = dt.datetime.combine(end, dt.time(), start.tzinfo)
    elif isinstance(end, dt.datetime) and not isinstance(start, dt.datetime):
        event.DTEND = (end + _DAY / 2).date()  # the nearest midnight, since the end may be 23:59 or in UTC


def _check_occurrence_count(events: Iterable[Any], end: dt.date, path: str) -> None:
    """Count with dateutil first, which is much faster than expanding each occurrence to an event."""
    with require_extra("ics"):
        from dateutil.rrule import rrulestr

    count = 0
    for event in events:
        start = dt.datetime.fromordinal(event.start.toordinal())
        count += len(event.rdates) + 1
        for rule in event.rrules:
            if rule.get("INTERVAL", [1])[0] < 1:  # dateutil would never return
                raise InvalidInput("ics", path, "has an RRULE with INTERVAL=0; correct it")
            instances = rrulestr(rule.to_ical().decode(), dtstart=start, ignoretz=True)
            count += len(list(islice(takewhile(lambda each: each.date() < end, instances), ICS_OCCURRENCES)))
            if count > ICS_OCCURRENCES:
                break
        if count > ICS_OCCURRENCES:
            remedy = f"has over {ICS_OCCURRENCES:,} events, counting repetitions; export only the closures"
            raise InvalidInput("ics", path, remedy)


def _is_subdaily(rule: Any) -> bool:
    has_multiple_times = any(len(rule.get(part, ())) > 1 for part in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    return has_multiple_times or rule["FREQ"][0] in ("HOURLY", "MINUTELY", "SECONDLY")


def _is_all_day(event: Any) -> bool:
    return not isinstance(event.start, dt.datetime) or event.end - event.start >= _MIN_ALL_DAY_DURATION


def _get_title(event: Any) -> str:
    printable = "".join(char if char.isprintable() else " " for char in str(event.get("SUMMARY", "")))
    return " ".join(printable.split())[:_MAX_TITLE_CHARACTERS] or _UNTITLED


def _get_date_range(event: Any) -> tuple[dt.date, dt.date]:
    """Return the first and last date that `event` closes. A timed event closes the dates whose noon it covers."""
    start, end = event.start, event.end
    if not isinstance(start, dt.datetime):
        return start, max(start, end - _DAY)
    if all(each.tzname() == "UTC" and dt.time(10) < each.time() <= dt.time(12) for each in (start, end)):
        start, end = start.astimezone(_FAR_EAST), end.astimezone(_FAR_EAST)  # midnight west of the date line
    first = (start + _DAY / 2 - dt.timedelta(seconds=1)).date()
    return first, max(first, (end - _DAY / 2).date())
