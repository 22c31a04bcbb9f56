"""Read a provider's JSON without trusting its structure."""

from typing import Any

import msgspec


def parse_json(body: bytes | str) -> Any:
    """Return None if `body` is not JSON, such as a gateway's error page."""
    try:
        return msgspec.json.decode(body)
    except msgspec.DecodeError, ValueError, RecursionError:
        return None


def get_value(value: Any, *path: str | int) -> Any:
    """Return the value at `path`, a sequence of keys and indexes, or None if there is none."""
    try:
        for key in path:
            value = None if isinstance(value, str) else value[key]
    except LookupError, TypeError:
        return None
    return value


def get_string(value: Any, *path: str | int) -> str:
    """Return the string or number at `path` as a string, or "" if there is none."""
    value = get_value(value, *path)
    return str(value) if isinstance(value, str | int | float) else ""
