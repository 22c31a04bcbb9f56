"""Exceptions, and helpers that build their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self
lazy import difflib
lazy import json
lazy import shlex
lazy from importlib import metadata
lazy from urllib.parse import urlsplit
lazy from urllib.request import url2pathname

_MAX_VALUE_CHARACTERS = 80

NO_VALUE = sentinel("NO_VALUE")
"""The `value` of an error whose field is missing or holds a secret."""


class InvalidInput(ValueError):
    """The input is invalid. The message has the location, the field, the value and the remedy."""

    def __init__(self, field: str, value: object, remedy: str, *, location: str = "") -> None:
        super().__init__(field, value, remedy)
        self.field, self.value, self.remedy, self.location = field, value, remedy, location

    def __str__(self) -> str:
        prefix = f"{self.location}: " if self.location else ""
        value = "" if self.value is NO_VALUE else f" {_abbreviate(self.value)}"
        return f"{prefix}{self.field}{value}: {self.remedy}"

    def add_location(self, location: str) -> Self:
        """Prepend `location`, such as a file name or a line number, to the error's location."""
        self.location = f"{location}, {self.location}" if self.location else location
        return self


class NotFound(InvalidInput):
    """The named schedule, delivery or calendar does not exist."""


class NeedsConsent(InvalidInput):
    """The request would send to many recipients or remove many schedules, and requires `yes=True`.

    Those sends or removals did not happen. `sync` does save its additions and edits before it raises this error.
    """


class LedgerUnavailable(RuntimeError):
    """The database did not respond, or the commit failed. The operation can be retried safely."""


class LockTimeout(LedgerUnavailable):
    """The transaction was rolled back because it timed out waiting for a lock."""


def _abbreviate(value: object) -> str:
    """Return `repr(value)` with its middle elided, because the end of a path is its most useful part."""
    limit = _MAX_VALUE_CHARACTERS
    text = repr(value[:limit] + value[limit:][-limit:] if isinstance(value, str) else value)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a remedy for a mistyped `name`: the closest of `valid_names`, or else a list of them."""
    choices = sorted(valid_names)
    if matches := difflib.get_close_matches(name[:_MAX_VALUE_CHARACTERS], choices, n=1):
        return f"did you mean {matches[0]!r}?"
    return f"use one of {', '.join(choices[:30])}" if choices else "none is defined yet"


def format_option(name: str, value: str) -> str:
    """Format an option both as a command-line flag and as a TOML key or Python argument."""
    return f'--{name} {shlex.quote(value)} (or {name} = "{value}")'


@contextmanager
def error_location(location: str) -> Iterator[None]:
    """Add `location` to any `InvalidInput` raised in the block."""
    try:
        yield
    except InvalidInput as error:
        error.add_location(location)
        raise


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an error with the command that installs `extra`.

    Imports in the block must not be lazy, or they would fail outside it.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidInput("package", error.name, f"is not installed; run `{_get_install_command(extra)}`") from None


def _get_install_command(extra: str) -> str:
    """Return a command that installs `extra` from the same wheel, directory or commit as this installation."""
    for distribution in metadata.distributions(name="duebook"):
        if origin := json.loads(distribution.read_text("direct_url.json") or "{}"):
            url = origin["url"]
            if origin.get("dir_info", {}).get("editable"):
                return f"pip install -e {shlex.quote(f'{url2pathname(urlsplit(url).path)}[{extra}]')}"
            if repository := origin.get("vcs_info"):
                url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
            return f"pip install {shlex.quote(f'duebook[{extra}] @ {url}')}"
    return f"pip install '.[{extra}]'"
