"""Business calendars: which days are open, given weekdays, terms, closed dates and public holidays."""

import datetime as dt
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache

lazy import holidays
lazy from holidays.registry import COUNTRIES

from duebook.errors import InvalidInput, error_location, suggest_name
from duebook.limits import RULE_CHARACTERS
from duebook.models import Calendar
from duebook.recurrence.clock import MAX_DAY, parse_day
from duebook.recurrence.values import normalize_moment

WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
ALL_WEEKDAYS = frozenset(range(7))
MAX_ROLL_DAYS = 366
NATIONAL_SUFFIX = "-NATIONAL"

# In these countries, every subdivision adds public holidays, and most add the same one, such as Easter Monday in GB.
_DECENTRALIZED_COUNTRIES = frozenset({"AU", "BA", "CA", "CH", "ES", "GB", "MY", "SH"})
_LISTED_AS_CLOSED = "it is listed as closed"

type Calendars = Callable[[str], OpenDays]
"""Returns the calendar with the given name, or raises `InvalidInput`."""


def parse_weekdays(text: str) -> frozenset[int] | None:
    """Return the weekdays (Monday is 0) in `text` such as `mon-fri` or `mon,wed`, or None if it is invalid."""
    weekdays: set[int] = set()
    ranges = re.sub(" ?[-\u2013] ?| to ", "-", " ".join(text.lower().split()))
    for part in re.split("(?:[ ,;&]|\\band\\b)+", ranges):
        bounds = [_find_weekday(prefix) for prefix in part.split("-")]
        if len(bounds) > 2 or min(bounds) < 0:
            return None
        weekdays.update((bounds[0] + offset) % 7 for offset in range((bounds[-1] - bounds[0]) % 7 + 1))
    return frozenset(weekdays)


def _find_weekday(prefix: str) -> int:
    return next((i for i, name in enumerate(WEEKDAY_NAMES) if len(prefix) >= 2 and f"{name}s".startswith(prefix)), -1)


class _DayRanges:
    """A set of days, stored as sorted, disjoint, inclusive ranges. A `direction` is 1 (forward) or -1 (backward)."""

    def __init__(self, field: str, entries: Iterable[str]) -> None:
        if not isinstance(entries, list | tuple | set | frozenset):
            raise InvalidInput(field, entries, 'give a list, such as ["2026-09-01/2026-12-18"]')
        self.starts: list[int] = []
        self.ends: list[int] = []
        for start, end in sorted(_parse_day_range(field, entry) for entry in entries):
            if self.ends and start <= self.ends[-1] + 1:
                self.ends[-1] = max(self.ends[-1], end)
            else:
                self.starts.append(start)
                self.ends.append(end)

    def __contains__(self, day: int) -> bool:
        index = bisect_right(self.starts, day)
        return index > 0 and day <= self.ends[index - 1]

    def find_nonmember(self, day: int, direction: int) -> int:
        """Return the nearest day in `direction` that is not in the set. `day` must be in it."""
        return (self.ends if direction > 0 else self.starts)[bisect_right(self.starts, day) - 1] + direction

    def find_member(self, day: int, direction: int) -> int:
        """Return the nearest day in `direction` that is in the set, or an extreme day. `day` must not be in it."""
        index = bisect_right(self.starts, day)
        if direction > 0:
            return self.starts[index] if index < len(self.starts) else dt.date.max.toordinal()
        return self.ends[index - 1] if index else 0


def _parse_day_range(field: str, entry: str) -> tuple[int, int]:
    parts = entry.split("/") if isinstance(entry, str) and entry.count("/") == 1 else [entry]
    bounds = [normalize_moment(part, field) for part in parts]
    if "T" in "".join(bounds) or bounds[0] > bounds[-1]:
        raise InvalidInput(field, entry, "give a date, or a first and a last date such as 2026-09-01/2026-12-18")
    return parse_day(bounds[0]), parse_day(bounds[-1])


def _parse_reasons(reasons: Mapping[str, str]) -> list[tuple[range, str]]:
    if not isinstance(reasons, Mapping) or not all(
        isinstance(text, str) and text.isprintable() and len(text) <= RULE_CHARACTERS for text in reasons.values()
    ):
        raise InvalidInput("reasons", reasons, 'give a line of text for each date, as in {"2026-11-02": "Staff day"}')
    bounds = [(_parse_day_range("reasons", entry), text) for entry, text in reasons.items()]
    return [(range(first, last + 1), text) for (first, last), text in bounds]


@cache
def _load_public_holidays(region: str, year: int) -> Mapping[int, str]:
    country, _, subdivision = region.partition("-")
    names = holidays.country_holidays(country, subdiv=subdivision or None, years=year, language="en_US")
    return {date.toordinal(): name for date, name in names.items()}


@lru_cache(maxsize=1024)
def normalize_region(text: str) -> str:
    country, _, subdivision = text.strip().upper().replace("_", "-").removesuffix(NATIONAL_SUFFIX).partition("-")
    if not any(country in entry[1:] for entry in COUNTRIES.values()):
        raise InvalidInput("holidays", text, "give a country's ISO code, such as FR, or a subdivision's, such as US-CA")
    if not subdivision:
        return country
    codes = {code.upper(): code for code in holidays.country_holidays(country).subdivisions}
    if subdivision not in codes:
        raise InvalidInput("holidays", text, f"{country} has no such subdivision; {suggest_name(subdivision, codes)}")
    return f"{country}-{codes[subdivision]}"


def list_required_subdivisions(region: str) -> list[str]:
    """Return the subdivisions to choose from, if `region` is a country whose nationwide holidays are incomplete."""
    codes = next((entry[1:] for entry in COUNTRIES.values() if region.strip().upper() in entry[1:]), ())
    if _DECENTRALIZED_COUNTRIES.isdisjoint(codes):
        return []
    country = min(_DECENTRALIZED_COUNTRIES.intersection(codes))
    return [f"{country}-{code}" for code in holidays.country_holidays(country).subdivisions]


class OpenDays:
    """A validated `Calendar`. It is immutable, so caches use its identity as a key."""

    def __init__(self, name: str, calendar: Calendar) -> None:
        self.name = name
        self._calendar = calendar
        weekdays, region = calendar.weekdays, calendar.holidays
        with error_location(f"calendar {name}"):
            for field, value in ("weekdays", weekdays), ("holidays", region):
                if value is not None and (not isinstance(value, str) or len(value) > RULE_CHARACTERS):
                    raise InvalidInput(field, value, 'give a short string, such as "mon-fri" or "FR"')
            if not (open_weekdays := ALL_WEEKDAYS if weekdays is None else parse_weekdays(weekdays)):
                raise InvalidInput("weekdays", weekdays, "name the open days, such as mon-fri or mon,wed")
            self._weekdays = open_weekdays
            self._region = normalize_region(region) if region else None
            self._terms, self._closed = _DayRanges("terms", calendar.terms), _DayRanges("closed", calendar.closed)
            self._open = _DayRanges("open", calendar.open)
            self._reasons = _parse_reasons(calendar.reasons)
        self.max_day = max([self._terms.ends[-1], *self._open.ends]) if self._terms.ends else MAX_DAY
        self.last_day = dt.date.fromordinal(self.max_day) if self._terms.ends else None
        """The last date of the last term or of `open`, if the calendar has terms."""

    def strip_date_ranges(self) -> OpenDays:
        """Return a calendar with only the permanent closures: weekdays and public holidays, except on `open` days."""
        return _build_permanent_calendar(self._calendar.weekdays, self._calendar.holidays, tuple(self._calendar.open))

    def is_open(self, day: int) -> bool:
        return self._get_closure_cause(day) is None

    def get_closure_reason(self, date: dt.date) -> str | None:
        """Return a message that explains why `date` is closed, or None if it is open."""
        day = date.toordinal()
        cause = self._get_closure_cause(day)
        if cause == _LISTED_AS_CLOSED and (reasons := [text for days, text in self._reasons if day in days]):
            cause += f" ({', '.join(dict.fromkeys(reasons))})"
        return cause and f"calendar {self.name} is closed on {date:%Y-%m-%d}: {cause}"

    def find_open_day(self, start_day: int, direction: int) -> int | None:
        """Return the first open day within `MAX_ROLL_DAYS` of `start_day`, searching forward (1) or backward (-1)."""
        day = start_day
        while abs(day - start_day) <= MAX_ROLL_DAYS:
            if self.is_open(day):
                return day
            if self._terms.ends and day not in self._terms:
                next_day = self._terms.find_member(day, direction)
            elif day in self._closed:
                next_day = self._closed.find_nonmember(day, direction)
            else:
                next_day = day + direction
            day = (min if direction > 0 else max)(next_day, self._open.find_member(day, direction))
        return None

    def _get_closure_cause(self, day: int) -> str | None:
        if self._open.ends and day in self._open:
            return None
        if (weekday := (day - 1) % 7) not in self._weekdays:
            return f"it is a {WEEKDAY_NAMES[weekday].title()}"
        if self._terms.ends and day not in self._terms:
            return "it is outside every term"
        if day in self._closed:
            return _LISTED_AS_CLOSED
        if self._region and (holiday := _load_public_holidays(self._region, dt.date.fromordinal(day).year).get(day)):
            return f"it is a public holiday ({holiday})"
        return None


@lru_cache(maxsize=1024)
def _build_permanent_calendar(weekdays: str | None, region: str | None, open_ranges: tuple[str, ...]) -> OpenDays:
    return OpenDays("permanent", Calendar(weekdays=weekdays, holidays=region, open=open_ranges))
