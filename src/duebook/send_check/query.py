"""A check that is a read-only query on the application's database."""

import datetime as dt
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from decimal import Decimal
from functools import partial
from operator import attrgetter
from pathlib import Path

from duebook.errors import NO_VALUE, InvalidInput, suggest_name
from duebook.models import CheckResult, Query, Skip
from duebook.send_check.base import CheckFunction
from duebook.send_check.connections import (
    MAX_CONNECTIONS,
    ConnectionPool,
    PostgresConnection,
    QueryConnection,
    SqliteConnection,
)
from duebook.templates import Due
from duebook.util.read_only_database import parse_database_url, to_json_value

_MAX_ROWS = 100
_PARAMETER_NAMES = (
    "id",
    "key",
    "notice",
    "occurrence",
    "tenant",
    "to",
    "locale",
    "date",
    "deadline",
    "due_at",
    "since",
)
_TOKEN = re.compile(
    r"""
    (?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | (?<!\w)(?P<tag>\$(?:[A-Za-z_]\w*)?\$).*?(?P=tag)
    | (?P<comment>--[^\n]* | /\*.*?\*/)
    | (?<![:\w]):(?P<parameter>[A-Za-z_]\w*)
    """,
    re.VERBOSE | re.DOTALL,
)
"""Matches quoted text too, so that a colon inside it is not a parameter."""
_SELECT_PREFIX = re.compile(r"[\s(]*(select|with|values|table)\b", re.IGNORECASE)


class QuerySendCheck:
    max_concurrency: int | None = 2 * MAX_CONNECTIONS  # low, because waiting for a connection uses up the timeout

    def __init__(self, check: Query, timeout_seconds: float) -> None:
        if check.map:
            raise InvalidInput("map", NO_VALUE, "applies only to a source; name the query's columns with AS")
        target = parse_database_url(check.database)
        self._open_connection: Callable[[], QueryConnection] = (
            partial(SqliteConnection, target, timeout_seconds)
            if isinstance(target, Path)
            else partial(PostgresConnection, target, timeout_seconds)
        )
        self._statement, names = _compile_query(check.query, "?" if isinstance(target, Path) else "$")
        self._parameter_getters = [attrgetter(name) for name in names]
        self.fingerprint = check.query

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[CheckFunction]:
        with closing(ConnectionPool(self._open_connection)) as pool:
            yield partial(self._run_query, pool)

    async def _run_query(self, pool: ConnectionPool, due: Due) -> CheckResult:
        parameters = [_format_parameter(get_value(due)) for get_value in self._parameter_getters]
        columns, rows = await pool.fetch_rows(self._statement, parameters)
        if not rows:
            return Skip("the check's query returned no row")
        if rows.count(rows[0]) < len(rows):  # a missing WHERE clause must not send one person's values to another
            raise ValueError("the query returned rows that differ; filter by :id, and aggregate them or add LIMIT 1")
        return dict(zip(columns, map(_convert_cell, rows[0]), strict=True))


def _compile_query(query: str, placeholder_prefix: str) -> tuple[str, list[str]]:
    """Return a statement with numbered placeholders, and the parameter name of each."""
    names: list[str] = []

    def replace_token(match: re.Match[str]) -> str:
        if not (name := match["parameter"]):
            return " " if match["comment"] else match[0]
        if name not in _PARAMETER_NAMES:
            raise InvalidInput("query", match[0], f"is not a parameter; {suggest_name(name, _PARAMETER_NAMES)}")
        names.append(name)  # each use has its own placeholder, so that PostgreSQL infers each type independently
        return f"{placeholder_prefix}{len(names)}"

    statement = _TOKEN.sub(replace_token, query).rstrip().removesuffix(";")
    if not _SELECT_PREFIX.match(statement) or ";" in _TOKEN.sub("", statement):
        raise InvalidInput("query", NO_VALUE, "must be a single SELECT statement")
    return f"SELECT * FROM ({statement}) AS checked LIMIT {_MAX_ROWS}", names


def _convert_cell(cell: object) -> object:
    """A fractional `Decimal` keeps its type, because the text "1.200" would be an ambiguous number in a template."""
    value = to_json_value(cell)
    return cell if isinstance(cell, Decimal) and isinstance(value, str) else value


def _format_parameter(value: str | dt.date | None) -> str | None:
    if isinstance(value, dt.datetime):
        return f"{value.astimezone(dt.UTC):%Y-%m-%dT%H:%M:%SZ}"
    return value if value is None else str(value)
