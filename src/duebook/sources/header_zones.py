"""Apply the time zone in a column's name, as in "Due Date (UTC)", to the column's cells."""

import datetime as dt
import re
import unicodedata
from contextlib import suppress

from duebook import recurrence
from duebook.errors import InvalidInput
from duebook.sources.cells import Unreadable
from duebook.sources.spellings import normalize_header

_BRACKETED_TEXT = re.compile(r"[(\[]\s*(?:in )?([^()\[\]]+?)\s*[)\]]")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+\u2212]) ?(0?\d|1[0-4])(?::?([0-5]\d))?", re.IGNORECASE)
_AMBIGUOUS_ZONE = re.compile(r"[A-Z]{1,3}T|(?i:(?:pacific|mountain|central|eastern)\b.*)")
_IANA_NAME = re.compile(r"\b[A-Z][a-z]+(?:/[\w+-]+)+")
_ZONE_SUFFIX = re.compile(r"(?<= )(?:UTC|GMT|[A-Z]{1,2}[SDE]T)(?:[-+][\d:]+)?$")


def find_zone_name(column: str) -> str | None:
    """Return the part of `column` that names a time zone. It may be ambiguous, such as "CST"."""
    column = unicodedata.normalize("NFKC", column[:200])
    for text in (*_BRACKETED_TEXT.findall(column), *_IANA_NAME.findall(column), *_ZONE_SUFFIX.findall(column)):
        if _OFFSET.fullmatch(text) or _AMBIGUOUS_ZONE.fullmatch(text):
            return str(text)
        with suppress(InvalidInput):
            return recurrence.normalize_zone(text)
    return "UTC" if {"utc", "gmt"}.intersection(normalize_header(column).split("_")) else None


def apply_zone(moment: str | None, zone_name: str, field: str) -> str | None:
    """Convert a wall-clock time in `zone_name` to an instant. A date, or a time with an offset, is unchanged."""
    try:
        normalized = recurrence.normalize_moment(moment or "", field)
    except InvalidInput:
        return moment  # schedule validation reports it
    if "T" not in normalized or normalized.endswith("Z"):
        return moment
    return dt.datetime.fromisoformat(normalized).replace(tzinfo=_resolve_zone(zone_name)).isoformat()


def merge_zone(row_zone: str | None, zone_name: str) -> str:
    """Return the `tz` of a row whose `at` column names `zone_name`, and whose own `tz` cell is `row_zone`."""
    try:
        zone = recurrence.normalize_zone(zone_name)
        if row_zone is None or recurrence.normalize_zone(row_zone) == zone:
            return zone
    except InvalidInput:
        pass
    raise Unreadable(
        f"must be a local time in the schedule's zone, but its column names {zone_name}; rename the column"
    )


def _resolve_zone(zone_name: str) -> dt.tzinfo:
    if match := _OFFSET.fullmatch(zone_name):
        offset = dt.timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return dt.timezone(offset if match[1] == "+" else -offset)
    try:
        return recurrence.get_zone(zone_name)
    except InvalidInput:
        remedy = f"is in the ambiguous zone {zone_name}; put a zone such as (America/Chicago) in the column's name"
        raise Unreadable(remedy) from None
