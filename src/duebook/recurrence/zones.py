"""Time zones, loaded only from the `tzdata` package so that all hosts use the same rules."""

import re
from functools import cache, lru_cache
from pathlib import Path
from zoneinfo import ZoneInfo
lazy from importlib import metadata

import tzdata  # type: ignore[import-untyped, unused-ignore]
lazy from babel.core import get_global

from duebook.errors import InvalidInput, suggest_name

_TZDATA_DIRECTORY = Path(tzdata.__file__).parent
_MAX_NAME_CHARACTERS = 100
_OFFSET = re.compile(r"(utc|gmt)?_?[+\u2212-]_?\d[\d:.]*|\d[\d:.]*")
_ABBREVIATION = re.compile(r"[a-z]{1,3}t")
# These are valid IANA names, but they have no DST, which a user who writes EST expects.
_EXCLUDED_NAMES = frozenset({"est", "mst", "hst", "factory"})


@cache
def _load_iana_names() -> dict[str, str]:
    names = (_TZDATA_DIRECTORY / "zones").read_text(encoding="ascii").split()
    return {name.lower(): name for name in names if name.lower() not in _EXCLUDED_NAMES} | {"z": "UTC"}


@cache
def _load_windows_names() -> dict[str, str]:
    return {_to_lookup_key(windows): iana for windows, iana in get_global("windows_zone_mapping").items()}


def _to_lookup_key(text: str) -> str:
    return "_".join(text.lower().split()).replace("_/", "/").replace("/_", "/")


def normalize_zone(text: str) -> str:
    """Return the IANA name for `text`, which is an IANA or Windows zone name in any letter case."""
    if not isinstance(text, str) or len(text) > _MAX_NAME_CHARACTERS:
        raise InvalidInput("tz", text, "name a time zone, such as Europe/Paris")
    return _find_iana_name(text)


@lru_cache(maxsize=4096)
def _find_iana_name(text: str) -> str:
    key = _to_lookup_key(text)
    if name := _load_iana_names().get(key):
        return name
    if _OFFSET.fullmatch(key):
        raise InvalidInput("tz", text, "a UTC offset has no daylight saving rules; name a zone, such as Europe/Paris")
    if name := _load_windows_names().get(key):
        return name
    raise InvalidInput("tz", text, _suggest_zone(key))


@lru_cache(maxsize=1024)
def _suggest_zone(key: str) -> str:
    if _ABBREVIATION.fullmatch(key):
        return "an abbreviation is ambiguous; name the zone, such as America/Chicago, America/New_York or Asia/Kolkata"
    for name in _load_iana_names().values():
        if name.lower().endswith("/" + key.rpartition("/")[2]):
            return f"no such time zone; did you mean {name!r}?"
    suggestion = suggest_name(key.title(), _load_iana_names().values())
    return f"no such time zone; {suggestion if suggestion.endswith('?') else 'use a name such as Europe/Paris'}"


def get_zone(name: str) -> ZoneInfo:
    """Return the cached zone for any `name` that `normalize_zone` accepts."""
    return _load_zone(normalize_zone(name))


class _PicklableZone(ZoneInfo):
    """`ZoneInfo.from_file` returns zones that cannot be pickled or deep-copied, nor can datetimes that use them."""

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return get_zone, (self.key,)


@cache
def _load_zone(name: str) -> ZoneInfo:
    try:
        with (_TZDATA_DIRECTORY / "zoneinfo" / name).open("rb") as file:
            return _PicklableZone.from_file(file, key=name)
    except OSError, ValueError:
        raise InvalidInput("tz", name, "this zone does not load; reinstall the tzdata package") from None


def get_tzdata_version() -> str:
    """Return the release of the IANA time zone database, such as `2026a`."""
    return str(tzdata.IANA_VERSION)


@cache
def get_data_version() -> str:
    """Return the versions of the time zone and holiday data. Stored cursors are refreshed when this text changes."""
    return f"tzdata {get_tzdata_version()}, holidays {metadata.version('holidays')}"
