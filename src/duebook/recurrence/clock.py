"""Conversions between instants and wall-clock times."""

import datetime as dt
import time
from collections.abc import Sequence
from functools import lru_cache
from zoneinfo import ZoneInfo

DAY_SECONDS = 86_400
EPOCH_DAY = dt.date(1970, 1, 1).toordinal()
MAX_DAY = dt.date(3100, 1, 1).toordinal()
MAX_INSTANT = (MAX_DAY - EPOCH_DAY) * DAY_SECONDS
MAX_GAP_DAYS = 50 * 366
"""A search stops after this many days without a match. 29 February can take 40 years to repeat a weekday."""
_EPOCH, _SECOND = dt.datetime.fromordinal(EPOCH_DAY), dt.timedelta(seconds=1)


@lru_cache(maxsize=4096)
def format_instant(instant: float) -> str:
    """Format `instant` as `2026-08-14T05:30:00Z`."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(instant))


@lru_cache(maxsize=4096)
def format_day(day: int) -> str:
    return dt.date.fromordinal(day).isoformat()


@lru_cache(maxsize=4096)
def parse_day(date: str) -> int:
    return dt.date.fromisoformat(date).toordinal()


@lru_cache(maxsize=4096)
def parse_time_of_day(text: str) -> int:
    """Convert `HH:MM` or `HH:MM:SS` to seconds since midnight."""
    return int(text[:2]) * 3600 + int(text[3:5]) * 60 + int(text[6:8] or 0)


def to_wall_time(zone: ZoneInfo, instant: float) -> tuple[int, int]:
    """Return the day and time of day in `zone` at `instant`."""
    local = dt.datetime.fromtimestamp(instant, zone)
    return local.toordinal(), local.hour * 3600 + local.minute * 60 + local.second


def to_local_day(zone: ZoneInfo, instant: float) -> int:
    return dt.datetime.fromtimestamp(instant, zone).toordinal()


def to_instant(zone: ZoneInfo, day: int, seconds: int, fold: int = 0) -> int:
    """Convert a wall-clock time. A time in a DST gap moves later by the gap; `fold` selects among ambiguous times."""
    wall_seconds = (day - EPOCH_DAY) * DAY_SECONDS + seconds
    naive = _EPOCH + _SECOND * wall_seconds
    offset = zone.utcoffset(naive.replace(fold=1) if fold else naive)
    return wall_seconds - offset.days * DAY_SECONDS - offset.seconds if offset else wall_seconds


@lru_cache(maxsize=16_384)
def get_fixed_offset_midnight(zone: ZoneInfo, day: int) -> int | None:
    """Return the first instant of `day`, or None if the UTC offset of `zone` changes during that day."""
    midnight = to_instant(zone, day, 0)
    return midnight if to_instant(zone, day, DAY_SECONDS - 1, fold=1) - midnight == DAY_SECONDS - 1 else None


def to_instants(zone: ZoneInfo, day: int, times: Sequence[int], *, both_folds: bool = False) -> Sequence[int]:
    """Convert `times` on `day` to sorted, distinct instants. `both_folds` repeats ambiguous times and omits gaps."""
    if (midnight := get_fixed_offset_midnight(zone, day)) is not None:
        return [midnight + seconds for seconds in times]
    if not both_folds:
        return sorted({to_instant(zone, day, seconds) for seconds in times})
    candidates = ((to_instant(zone, day, seconds, fold), seconds) for seconds in times for fold in (0, 1))
    return sorted({instant for instant, seconds in candidates if to_wall_time(zone, instant) == (day, seconds)})
