"""Open read-only connections to the application's own database."""

import re
import sqlite3
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from duebook.errors import NO_VALUE, InvalidInput, require_extra

_SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?:///(.+)")
_POSTGRES_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(.*)")
# Rejects an unescaped @, / or ? in a password, which libpq would parse as the host or database and quote in errors.
_WELL_FORMED_LOCATION = re.compile(r"([^@/?]*@)?[^@/?]*(/[^@?]*)?(\?\w+=.*)?")

type PostgresSettings = dict[str, Any]
"""Keyword arguments for `psycopg.connect`."""


def parse_database_url(url: str) -> Path | PostgresSettings:
    """Return the path of a SQLite file, or the settings of a PostgreSQL connection."""
    if match := _SQLITE_URL.fullmatch(url):
        return Path(match[1])
    if match := _POSTGRES_URL.fullmatch(url):
        return _parse_postgres_location(match[1])
    raise InvalidInput("database", NO_VALUE, "must be a URL such as sqlite:///app.db or postgresql://user@host/name")


def redact_url(url: str) -> str:
    if match := _SQLITE_URL.fullmatch(url):
        return match[1]
    if (match := _POSTGRES_URL.fullmatch(url)) and _WELL_FORMED_LOCATION.fullmatch(match[1]):
        return f"postgresql://{match[1].partition('?')[0].rpartition('@')[2]}"
    return "the database"


def connect_sqlite(path: Path, busy_timeout_seconds: float) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, uri=True, timeout=busy_timeout_seconds, check_same_thread=False)
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO could create files
    return connection


def to_json_value(cell: object) -> object:
    if isinstance(cell, Decimal) and cell.as_tuple().exponent == 0:
        return int(cell)
    if isinstance(cell, Decimal) and cell.as_tuple().exponent == -3:  # as a string, 1.200 could also mean 1200
        return cell
    return msgspec.to_builtins(cell, enc_hook=str)


def _parse_postgres_location(location: str) -> PostgresSettings:
    with require_extra("postgres"):
        import psycopg
        from psycopg.conninfo import conninfo_to_dict

    url_error = InvalidInput("database", NO_VALUE, "is not a valid URL; percent-encode the password's punctuation")
    if not _WELL_FORMED_LOCATION.fullmatch(location):
        raise url_error
    try:
        return {"connect_timeout": 10, **conninfo_to_dict(f"postgresql://{location}")}
    except psycopg.Error, UnicodeError:
        raise url_error from None
