"""The parser for RFC 5545 recurrence rules (RRULEs)."""

import datetime as dt
import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from duebook.errors import InvalidInput, suggest_name
from duebook.recurrence.values import normalize_moment

_DAY_CODES = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_MAX_COUNT = 10_000
# For each FREQ, the INTERVAL that equals 50 years.
_MAX_INTERVALS = frozendict(YEARLY=50, MONTHLY=600, WEEKLY=2600, DAILY=18_250, HOURLY=438_000, MINUTELY=26_280_000)
_RANGES = frozendict(
    BYMONTH=(1, 12), BYWEEKNO=(-53, 53), BYYEARDAY=(-366, 366), BYMONTHDAY=(-31, 31),
    BYHOUR=(0, 23), BYMINUTE=(0, 59), BYSETPOS=(-366, 366),
)  # fmt: skip
_KEYS = {"FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", "BYSECOND", *_RANGES}
_INTEGER = re.compile(r"[+-]?[0-9]{1,9}")
_BYDAY = re.compile(rf"([+-]?[0-9]{{1,2}})?({'|'.join(_DAY_CODES)})")
_UNTIL = re.compile(r"[0-9]{8}(T[0-9]{6}Z?)?")


class RruleParts(Struct, frozen=True, cache_hash=True):
    """The rule parts, under their RFC 5545 names. `until` is a normalized moment, and Monday is weekday 0."""

    freq: str
    interval: int = 1
    count: int | None = None
    until: str | None = None
    wkst: int = 0
    byday: tuple[tuple[int, int], ...] = ()
    """`(weekday, ordinal)` pairs. The ordinal counts within the month or year; 0 matches every such weekday."""
    bymonth: tuple[int, ...] = ()
    byweekno: tuple[int, ...] = ()
    byyearday: tuple[int, ...] = ()
    bymonthday: tuple[int, ...] = ()
    byhour: tuple[int, ...] = ()
    byminute: tuple[int, ...] = ()
    bysetpos: tuple[int, ...] = ()

    @property
    def is_subdaily(self) -> bool:
        return self.freq in ("HOURLY", "MINUTELY")


class _RruleSyntaxError(Exception):
    """Its message becomes the remedy of an `InvalidInput`."""


def parse_rrule(text: str) -> RruleParts:
    """Parse `RRULE:FREQ=…`. `text` must be uppercase and without spaces."""
    try:
        return _parse_values(_split_parts(text))
    except _RruleSyntaxError as error:
        raise InvalidInput("when", text, str(error)) from None


def _split_parts(text: str) -> dict[str, str]:
    if "DTSTART" in text:
        raise _RruleSyntaxError("omit DTSTART, and give it as the schedule's `start`")
    values: dict[str, str] = {}
    for part in filter(None, text.removeprefix("RRULE:").split(";")):
        key, _, value = part.partition("=")
        if key not in _KEYS:
            raise _RruleSyntaxError(f"has an unknown rule part; {suggest_name(key, _KEYS)}")
        if key in values:
            raise _RruleSyntaxError(f"give {key} once")
        values[key] = value
    return values


def _parse_values(values: dict[str, str]) -> RruleParts:
    freq = values.get("FREQ", "")
    if freq == "SECONDLY" or values.get("BYSECOND", "0") not in ("0", "00"):
        raise _RruleSyntaxError("an RRULE can be no finer than a minute; use a rule such as `every 30s`")
    if freq not in _MAX_INTERVALS:
        raise _RruleSyntaxError(f"needs a FREQ; {suggest_name(freq, _MAX_INTERVALS)}")
    if "COUNT" in values and "UNTIL" in values:
        raise _RruleSyntaxError("give COUNT or UNTIL, not both")
    if values.get("WKST", "MO") not in _DAY_CODES:
        raise _RruleSyntaxError(f"WKST must be one of {', '.join(_DAY_CODES)}")
    integer_lists: dict[str, Any] = {
        key.lower(): tuple(sorted({_parse_integer(key, item, *_RANGES[key]) for item in value.split(",")}))
        for key, value in values.items()
        if key in _RANGES
    }
    max_ordinal = 0 if freq not in ("MONTHLY", "YEARLY") else 5 if freq == "MONTHLY" or "BYMONTH" in values else 53
    weekdays = values["BYDAY"].split(",") if "BYDAY" in values else ()
    return RruleParts(
        freq,
        interval=_parse_integer("INTERVAL", values.get("INTERVAL", "1"), 1, _MAX_INTERVALS[freq]),
        count=_parse_integer("COUNT", values["COUNT"], 1, _MAX_COUNT) if "COUNT" in values else None,
        until=_parse_until(values["UNTIL"]) if "UNTIL" in values else None,
        wkst=_DAY_CODES.index(values.get("WKST", "MO")),
        byday=tuple(sorted({_parse_weekday(item, max_ordinal) for item in weekdays})),
        **integer_lists,
    )


def _parse_integer(key: str, text: str, minimum: int, maximum: int) -> int:
    if not _INTEGER.fullmatch(text) or not minimum <= int(text) <= maximum or (minimum < 0 and int(text) == 0):
        raise _RruleSyntaxError(f"{key} takes integers from {minimum} to {maximum}{', not 0' if minimum < 0 else ''}")
    return int(text)


def _parse_weekday(text: str, max_ordinal: int) -> tuple[int, int]:
    if not (match := _BYDAY.fullmatch(text)):
        raise _RruleSyntaxError("BYDAY takes days such as MO,TH or 2TU,-1FR")
    if match[1] and not max_ordinal:
        raise _RruleSyntaxError("a numbered BYDAY needs FREQ=MONTHLY or FREQ=YEARLY")
    ordinal = _parse_integer("a numbered BYDAY", match[1], -max_ordinal, max_ordinal) if match[1] else 0
    return _DAY_CODES.index(match[2]), ordinal


def _parse_until(text: str) -> str:
    if _UNTIL.fullmatch(text.replace("-", "").replace(":", "")):
        with suppress(ValueError):
            return normalize_moment((dt.datetime if "T" in text else dt.date).fromisoformat(text), "end")
    raise _RruleSyntaxError("UNTIL takes a valid date or time, such as 20271231 or 20271231T090000Z")
