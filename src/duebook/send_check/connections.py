"""Pooled, read-only connections for query checks. The database itself cancels a query that exceeds its timeout."""

import math
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

lazy import psycopg

from duebook import limits
from duebook.util.read_only_database import PostgresSettings, connect_sqlite
from duebook.util.threads import ThreadPool

MAX_CONNECTIONS = 4
_PROGRESS_INTERVAL_INSTRUCTIONS = 100_000

type QueryResult = tuple[list[str], list[tuple[Any, ...]]]
"""The column names and the rows."""


class QueryConnection(Protocol):
    @property
    def is_broken(self) -> bool: ...

    def fetch_rows(self, statement: str, parameters: Sequence[str | None]) -> QueryResult: ...

    def close(self) -> None: ...


class SqliteConnection:
    is_broken = False

    def __init__(self, path: Path, timeout_seconds: float) -> None:
        self._timeout_seconds, self._deadline = timeout_seconds, math.inf
        self._connection = connect_sqlite(path, timeout_seconds)
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.MESSAGE_BYTES)
        self._connection.set_progress_handler(self._has_timed_out, _PROGRESS_INTERVAL_INSTRUCTIONS)

    def fetch_rows(self, statement: str, parameters: Sequence[str | None]) -> QueryResult:
        self._deadline = time.monotonic() + self._timeout_seconds
        cursor = self._connection.execute(statement, parameters)
        return [column[0] for column in cursor.description], cursor.fetchall()

    def close(self) -> None:
        self._connection.close()

    def _has_timed_out(self) -> bool:
        return time.monotonic() > self._deadline


class PostgresConnection:
    """Keeps no session state, so that it works through PgBouncer's transaction mode.

    It uses libpq's blocking calls, which need less than half the CPU time of a cursor's.
    """

    def __init__(self, settings: PostgresSettings, timeout_seconds: float) -> None:
        timeout_milliseconds = math.ceil(timeout_seconds * 1000)
        self._begin_statement = f"BEGIN READ ONLY; SET LOCAL statement_timeout = {timeout_milliseconds}".encode()
        settings = {"tcp_user_timeout": timeout_milliseconds} | settings | {"client_encoding": "utf8"}
        self._connection = psycopg.connect(**settings)
        self._transformer = psycopg.adapt.Transformer(self._connection)

    @property
    def is_broken(self) -> bool:
        return self._connection.closed

    def fetch_rows(self, statement: str, parameters: Sequence[str | None]) -> QueryResult:
        pgconn, values = self._connection.pgconn, [None if each is None else each.encode() for each in parameters]
        try:
            _raise_for_status(pgconn.exec_(self._begin_statement))
            _raise_for_status(result := pgconn.exec_params(statement.encode(), values))
        finally:
            if not self.is_broken:
                pgconn.exec_(b"ROLLBACK")
        self._transformer.set_pgresult(result)
        columns = [(result.fname(index) or b"").decode() for index in range(result.nfields)]
        return columns, self._transformer.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._connection.close()


class ConnectionPool:
    """At most `MAX_CONNECTIONS`, opened on demand. Unlike `psycopg_pool`, it raises a connection error immediately."""

    def __init__(self, open_connection: Callable[[], QueryConnection]) -> None:
        self._open_connection = open_connection
        self._idle_connections: list[QueryConnection] = []
        self._thread_pool = ThreadPool(MAX_CONNECTIONS)
        self._is_closed = False

    def fetch_rows(self, statement: str, parameters: Sequence[str | None]) -> Awaitable[QueryResult]:
        return self._thread_pool.run(self._fetch_rows_in_thread, statement, parameters)

    def close(self) -> None:
        """A connection that is in use is closed when its query ends."""
        self._is_closed = True
        while connection := self._pop_idle_connection():
            connection.close()

    def _fetch_rows_in_thread(self, statement: str, parameters: Sequence[str | None]) -> QueryResult:
        while True:
            idle_connection = self._pop_idle_connection()
            connection = idle_connection or self._open_connection()
            try:
                return connection.fetch_rows(statement, parameters)
            except Exception:
                if not (idle_connection and connection.is_broken):  # else the server closed it while it was idle
                    raise
            finally:
                self._release_connection(connection)

    def _pop_idle_connection(self) -> QueryConnection | None:
        with suppress(IndexError):
            return self._idle_connections.pop()
        return None

    def _release_connection(self, connection: QueryConnection) -> None:
        if not connection.is_broken:
            self._idle_connections.append(connection)
        if self._is_closed:
            self.close()


def _raise_for_status(result: psycopg.pq.abc.PGresult) -> None:
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        raise psycopg.DatabaseError(result.get_error_message())
