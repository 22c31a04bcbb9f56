"""Run a read-only query on the application's database."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

lazy import psycopg

from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Query
from duebook.sources.table import Table
from duebook.util.read_only_database import PostgresSettings, connect_sqlite, parse_database_url, to_json_value

_JSON_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


def open_query(source: Query) -> AbstractContextManager[Table]:
    target = parse_database_url(source.database)
    return _query_sqlite(target, source.query) if isinstance(target, Path) else _query_postgres(target, source.query)


@contextmanager
def _query_sqlite(path: Path, query: str) -> Iterator[Table]:
    try:
        with closing(connect_sqlite(path, busy_timeout_seconds=30)) as connection:
            yield _read_cursor(connection.execute(query))
    except (sqlite3.Error, UnicodeError) as error:
        raise _make_query_error(str(error).partition(" with text ")[0]) from None


@contextmanager
def _query_postgres(settings: PostgresSettings, query: str) -> Iterator[Table]:
    try:
        with closing(psycopg.connect(**settings)) as connection:
            connection.read_only = True
            connection.execute("SET LOCAL statement_timeout = '5min'")  # a table lock must not block a tick forever
            with connection.cursor("duebook_source") as cursor:
                cursor.itersize = 5000
                yield _read_cursor(cursor.execute(query))
    except (psycopg.Error, UnicodeError) as error:
        raise _make_query_error(str(error)) from None


def _read_cursor(cursor: Any) -> Table:
    if not cursor.description:
        raise InvalidInput("query", NO_VALUE, "returns no columns; use a SELECT statement")
    rows = ([cell if type(cell) in _JSON_SCALAR_TYPES else to_json_value(cell) for cell in row] for row in cursor)
    return Table([column[0] for column in cursor.description], enumerate(rows, 1))


def _make_query_error(reason: str) -> InvalidInput:
    first_line = reason.partition("\n")[0]
    return InvalidInput("query", NO_VALUE, f"failed ({first_line}); check the database, and use a single SELECT")
