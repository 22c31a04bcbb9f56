"""The SQLite engine."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

from duebook.db.engine import FormatChanged, SessionOptions
from duebook.db.identity.inspectors import FileInspector
from duebook.db.sqlite_dialect import SQLITE
from duebook.db.statements import Rows
from duebook.errors import InvalidInput, LedgerUnavailable, LockTimeout

_BUSY_TIMEOUT_SECONDS = 20
_MAX_IDLE_CONNECTIONS = 8
# With synchronous = NORMAL, a power failure can lose the `sending` mark of a message that was sent.
_WRITER_PRAGMAS = """
    PRAGMA synchronous = FULL; PRAGMA cache_size = -32000; PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 64000000; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST
"""


class SqliteSession:
    dialect = SQLITE

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._cursor = sqlite3.Cursor(connection)
        self._cursor.row_factory = None

    def execute(self, sql: str, parameters: Mapping[str, Any]) -> tuple[int, Rows]:
        rows = self._cursor.execute(sql, parameters).fetchall()
        return self._cursor.rowcount, rows


class SqliteEngine:
    """All writes use one connection, so that its page cache stays warm. Read connections are reused."""

    migrates_automatically = True
    _inherited_connections: ClassVar[list[sqlite3.Connection]] = []
    """Kept open in a forked child, where closing the parent's connections could corrupt the file."""

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < (3, 38):
            raise InvalidInput("SQLite", sqlite3.sqlite_version, "is too old; use 3.38 or later, or PostgreSQL")
        self._path = path
        self.label = str(path)
        self.storage_inspector = FileInspector(path)
        self._reset()

    def exists(self) -> bool:
        return self._path.exists()

    @contextmanager
    def open_session(self, options: SessionOptions) -> Iterator[SqliteSession]:
        if self._pid != os.getpid():
            self._inherited_connections.extend(self._idle_writers + self._idle_readers)
            self._reset()
        try:
            with self._write_lock if options.write else nullcontext(), self._borrow(options.write) as connection:
                connection.execute("BEGIN IMMEDIATE" if options.write else "BEGIN")
                with connection:
                    if options.required_format:
                        (format_number,) = connection.execute("SELECT version FROM duebook_ledger").fetchone()
                        if format_number != options.required_format:
                            raise FormatChanged
                    yield SqliteSession(connection)
        except sqlite3.OperationalError as error:
            is_lock_timeout = options.lock_timeout and error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise (LockTimeout if is_lock_timeout else LedgerUnavailable)(f"{self.label}: {error}") from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise InvalidInput("database", self.label, f"{error}; check the path, or restore a backup") from None

    def close(self) -> None:
        for idle in self._idle_readers, self._idle_writers:
            while idle and self._pid == os.getpid():
                idle.pop().close()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._write_lock = threading.RLock()
        self._idle_writers: list[sqlite3.Connection] = []
        self._idle_readers: list[sqlite3.Connection] = []

    @contextmanager
    def _borrow(self, write: bool) -> Iterator[sqlite3.Connection]:
        idle = self._idle_writers if write else self._idle_readers
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._connect(write)
        try:
            yield connection
        finally:
            if connection.in_transaction or len(idle) >= _MAX_IDLE_CONNECTIONS:
                connection.close()
            else:
                idle.append(connection)

    def _connect(self, write: bool) -> sqlite3.Connection:
        if write and not self.exists():
            try:
                self._path.touch(mode=0o600)
            except OSError as error:
                raise InvalidInput("database", self.label, f"{error.strerror}; check its directory") from None
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            timeout=_BUSY_TIMEOUT_SECONDS,
            uri=True,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        if write:
            connection.execute("PRAGMA page_size = 8192")  # applies to a new file only
            _enable_write_ahead_log(connection)
            connection.executescript(_WRITER_PRAGMAS)
        else:
            connection.execute("PRAGMA query_only = ON")
        return connection


def _enable_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Retry, because this pragma ignores the busy timeout when two processes start together."""
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
