"""Parsers for user-supplied times of day, durations, rates, moments and quiet hours."""

import datetime as dt
import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from duebook.errors import InvalidInput
from duebook.recurrence.clock import DAY_SECONDS, parse_day, parse_time_of_day, to_instant, to_wall_time
from duebook.recurrence.zones import get_zone

MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_UNIT_ALIASES = {
    0.001: "ms millisecond milliseconds", 1: "s sec secs second seconds", 60: "m min mins minute minutes",
    3600: "h hr hrs hour hours", DAY_SECONDS: "d day days", 7 * DAY_SECONDS: "w wk wks week weeks",
}  # fmt: skip
_UNIT_SECONDS = frozendict({unit: seconds for seconds, units in _UNIT_ALIASES.items() for unit in units.split()})
_MIN_YEAR, _MAX_YEAR = 1900, 2999
_MAX_DURATION_SECONDS = 100 * 366 * DAY_SECONDS
_MAX_TEXT_CHARACTERS = 100
_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_DURATION_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_RATE = re.compile(rf"({_NUMBER}) ?(?:/|per ) ?({_NUMBER})? ?([a-z]+)")
_TIME = re.compile(r"(\d\d?)(?: ?[:h.] ?(\d\d)(?::(\d\d)(?:\.0+)?)?|(\d\d)| ?(h))? ?(?:([ap])\.? ?m\.?)?", re.ASCII)
# Fast paths: most input is already normalized.
_NORMALIZED_TIME = re.compile(r"(?:[01]\d|2[0-3]):[0-5]\d", re.ASCII)
_NORMALIZED_MOMENT = re.compile(rf"\d{{4}}-\d\d-\d\d(?:T{_NORMALIZED_TIME.pattern}:\d\dZ?)?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[t ](.+))?", re.ASCII)
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}\b", re.ASCII)
_NAMED_MONTH = re.compile(r"(?:(\d\d?)[ -]([a-z]{3,9})|([a-z]{3,9})\.? (\d\d?)),?[ -](\d{4})(?:,? (.+))?", re.ASCII)


def _normalize_text(value: object, field: str, remedy: str) -> str:
    if not isinstance(value, str) or len(value) > _MAX_TEXT_CHARACTERS:
        raise InvalidInput(field, value, remedy)
    return " ".join(value.lower().split())


def parse_month_name(prefix: str) -> int | None:
    months = (month for month, name in enumerate(MONTH_NAMES, 1) if name.startswith(prefix))
    return next(months, None) if len(prefix) >= 3 else None


def normalize_time(value: str | dt.time) -> str:
    """Return the time of day `value` as `HH:MM`, or as `HH:MM:SS` if its seconds are not zero."""
    if isinstance(value, str) and _NORMALIZED_TIME.fullmatch(value):
        return value
    remedy = "give a time of day, such as 07:30 or 7:30 PM"
    if isinstance(value, dt.time):
        if value.tzinfo:
            raise InvalidInput("at", value, "give a time without tzinfo, and set the time zone in `tz`")
        return value.isoformat("seconds" if value.second else "minutes")
    if normalized := _parse_time(_normalize_text(value, "at", remedy)):
        return normalized
    raise InvalidInput("at", value, remedy)


@lru_cache(maxsize=4096)
def _parse_time(text: str) -> str | None:
    match = _TIME.fullmatch({"noon": "12:00", "midnight": "00:00"}.get(text, text))
    # Reject ambiguous input: 7 could be AM or PM, and 0.25 is how a spreadsheet stores 06:00.
    if not match or not any(match.groups()[1:]) or text.startswith("0."):
        return None
    hour, minute, second = int(match[1]), int(match[2] or match[4] or 0), int(match[3] or 0)
    if meridiem := match[6]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (meridiem == "p")
    return normalize_time(dt.time(hour, minute, second)) if hour < 24 and minute < 60 and second < 60 else None


def parse_duration_terms(text: str) -> list[tuple[float, float]] | None:
    """Return `(quantity, unit_seconds)` for each term of lowercase `text` such as `1h30m`, or None if it is invalid."""
    terms, position = [], 0
    while position < len(text):
        match = _DURATION_TERM.match(text, position)
        if not match or match[2] not in _UNIT_SECONDS:
            return None
        terms.append((float(match[1]), _UNIT_SECONDS[match[2]]))
        position = match.end()
    return terms or None


def parse_duration(value: str | float | dt.timedelta, field: str) -> float:
    """Return `value` in seconds. `field` names it in errors."""
    remedy = "give a duration with its unit, such as 45s, 90m, 1h30m or 30d"
    if isinstance(value, dt.timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif (text := _normalize_text(value, field, remedy)) == "0":
        seconds = 0
    elif terms := parse_duration_terms(text):
        seconds = sum(quantity * unit_seconds for quantity, unit_seconds in terms)
    else:
        raise InvalidInput(field, value, remedy)
    if not 0 <= seconds <= _MAX_DURATION_SECONDS:
        raise InvalidInput(field, value, "give a duration between zero and 100 years")
    return float(seconds)


def parse_rate(text: str) -> float:
    """Convert `text` such as `120/m` to sends per second."""
    remedy = "give a number above zero per s, m, h or d, such as 14/s"
    match = _RATE.fullmatch(_normalize_text(text, "rate", remedy))
    if not match or match[3] not in _UNIT_SECONDS or not float(match[1]) or not float(match[2] or 1):
        raise InvalidInput("rate", text, remedy)
    return float(match[1]) / (float(match[2] or 1) * _UNIT_SECONDS[match[3]])


def normalize_moment(value: str | dt.date | dt.datetime, field: str) -> str:
    """Return `value` in ISO 8601: a date, a wall-clock time, or an instant ending in Z. `field` names it in errors."""
    if isinstance(value, dt.date):
        return _format_moment(value, value, field)
    if not isinstance(value, str) or len(value) > _MAX_TEXT_CHARACTERS:
        raise InvalidInput(field, value, "give a date or a time, such as 2027-03-01 or 2027-03-01T09:00")
    return _normalize_moment_text(value, field)


@lru_cache(maxsize=16_384)
def _normalize_moment_text(value: str, field: str) -> str:
    text = " ".join(value.lower().split())
    if _YEAR_LAST.match(text):
        raise InvalidInput(field, value, "is ambiguous, as the day or the month may come first; write it as YYYY-MM-DD")
    try:
        if _NORMALIZED_MOMENT.fullmatch(value) and _MIN_YEAR <= dt.datetime.fromisoformat(value).year <= _MAX_YEAR:
            return value
        moment = _parse_moment(text)
    except ValueError:
        raise InvalidInput(field, value, "give a real date or time, such as 2027-03-01 or 2027-03-01T09:00") from None
    return _format_moment(moment, value, field)


def _parse_moment(text: str) -> dt.date:
    if match := _YEAR_FIRST.fullmatch(text):
        date, time_text = dt.date(int(match[1]), int(match[2]), int(match[3])), match[4]
    elif match := _NAMED_MONTH.fullmatch(text):
        month = parse_month_name(match[2] or match[3]) or 0
        date, time_text = dt.date(int(match[5]), month, int(match[1] or match[4])), match[6]
    else:
        return dt.date.fromisoformat(text) if text.isdigit() else dt.datetime.fromisoformat(text.upper())
    if time_text is None:
        return date
    iso_time = _parse_time(time_text) or re.sub("(utc|gmt|z)$", "Z", time_text).replace(" ", "")
    return dt.datetime.combine(date, dt.time.fromisoformat(iso_time))


def _format_moment(moment: dt.date, input_value: object, field: str) -> str:
    if moment.year > _MAX_YEAR and field == "end":
        return f"{_MAX_YEAR}-12-31"  # Exported data uses 9999-12-31 to mean "no end".
    if not _MIN_YEAR <= moment.year <= _MAX_YEAR:
        raise InvalidInput(field, input_value, f"give a year from {_MIN_YEAR} to {_MAX_YEAR}")
    if not isinstance(moment, dt.datetime):
        return moment.isoformat()
    if moment.utcoffset() is None:
        return moment.isoformat(timespec="seconds")
    return moment.astimezone(dt.UTC).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"


class ZonedTime(Struct, frozen=True, gc=False):
    """An instant, with its local day and time of day."""

    instant: int
    day: int
    seconds: int


@lru_cache(maxsize=16_384)
def localize_moment(moment: str, tz: str, default_time: int = 0) -> ZonedTime:
    """Interpret the normalized `moment` in the zone `tz`. A date without a time gets `default_time`."""
    if moment.endswith("Z"):
        instant = int(dt.datetime.fromisoformat(moment).timestamp())
        return ZonedTime(instant, *to_wall_time(get_zone(tz), instant))
    date, _, time = moment.partition("T")
    day, seconds = parse_day(date), parse_time_of_day(time) if time else default_time
    return ZonedTime(to_instant(get_zone(tz), day, seconds), day, seconds)


@lru_cache(maxsize=4096)
def resolve_instant(text: str, tz: str) -> int:
    """Return the instant of the moment `text` in the zone `tz`. A date resolves to the start of that local day."""
    if len(text) == len("2026-08-14T05:30:00Z") and text.endswith("Z"):
        try:  # Fast path: most schedules have a unique start instant, which misses every cache.
            return int(dt.datetime.fromisoformat(text).timestamp())
        except ValueError:
            pass
    return localize_moment(normalize_moment(text, "time"), tz).instant


def parse_instant(value: str | dt.date | dt.datetime, field: str) -> int:
    """Return `value` in seconds since the epoch. Raise `InvalidInput` for `field` if it has no UTC offset."""
    if not (moment := normalize_moment(value, field)).endswith("Z"):
        raise InvalidInput(field, value, "give an instant with its offset, such as 2026-08-14T05:30:00Z")
    return resolve_instant(moment, "UTC")


class QuietHours(NamedTuple):
    """The half-open range of local times of day in which nothing is sent. It may wrap past midnight."""

    start_seconds: int
    end_seconds: int

    def get_end(self, instant: float, tz: str) -> int | None:
        """Return the end of the quiet period that contains `instant` in the zone `tz`, or None if none does."""
        zone = get_zone(tz)
        day, seconds = to_wall_time(zone, instant)
        if (seconds - self.start_seconds) % DAY_SECONDS >= (self.end_seconds - self.start_seconds) % DAY_SECONDS:
            return None
        day += seconds > self.end_seconds
        end = to_instant(zone, day, self.end_seconds)
        return end if end > instant else to_instant(zone, day, self.end_seconds, fold=1)


def parse_quiet_hours(text: str) -> QuietHours:
    remedy = "give two different times of day, such as 21:00-07:00"
    bounds = re.split(" ?(?:[-\u2013\u2014]|to) ?", _normalize_text(text, "quiet", remedy))
    match [_parse_time("00:00" if bound == "24:00" else bound) for bound in bounds]:
        case [str(start), str(end)] if start != end:
            return QuietHours(parse_time_of_day(start), parse_time_of_day(end))
    raise InvalidInput("quiet", text, remedy)
