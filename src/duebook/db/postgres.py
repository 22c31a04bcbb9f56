"""The PostgreSQL engine. No state outlives a transaction, so it works behind a transaction pooler."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Self

from duebook.db.engine import FormatChanged, SessionOptions
from duebook.db.identity.inspectors import PostgresInspector
from duebook.db.postgres_dialect import DISABLED_PLANNER_SETTINGS, POSTGRES, to_psycopg_style
from duebook.db.statements import Rows
from duebook.errors import NO_VALUE, InvalidInput, LedgerUnavailable, LockTimeout, require_extra
from duebook.util.clock import Clock

with require_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.rows import tuple_row
    from psycopg_pool import ConnectionPool, PoolTimeout

MAX_CONNECTIONS = 20

_POOL_TIMEOUT_SECONDS = 30
_CONNECTION_DEFAULTS = frozendict(
    connect_timeout="10", keepalives_idle="30", tcp_user_timeout="60000", application_name="duebook"
)
_LOCATION_DEFAULTS = frozendict(host="", port="5432", dbname="")
_USE_INDEXES = "".join(f"SET LOCAL {setting} = off; " for setting in DISABLED_PLANNER_SETTINGS)
# The application's database may disable it. A crash could then lose the `sending` mark of a message that was sent.
_DURABLE_COMMIT = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'; "
)
_IDLE_TIMEOUT = "SET LOCAL idle_in_transaction_session_timeout = '30s'; "
# Shorter than the server's deadlock_timeout of 1 s, after which it might abort the application's transaction instead.
_LOCK_TIMEOUT = "SET LOCAL lock_timeout = '400ms'; "


class PsycopgSession:
    dialect = POSTGRES

    def __init__(self, connection: psycopg.Connection[Any], *, prepare: bool = False) -> None:
        self._cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        self._prepare = None if prepare else False  # None defers to the connection's prepare_threshold

    def execute(self, sql: str, parameters: Mapping[str, Any]) -> tuple[int, Rows]:
        cursor = self._cursor.execute(to_psycopg_style(sql), parameters, prepare=self._prepare)
        return cursor.rowcount, cursor.fetchall() if cursor.rownumber is not None else ()


class PostgresEngine:
    # Other hosts may still run the previous release, so the operator chooses when to migrate.
    migrates_automatically = False

    def __init__(self, url: str, clock: Clock) -> None:
        try:
            self._parameters: dict[str, Any] = {**_CONNECTION_DEFAULTS, **conninfo_to_dict(url)}
        except psycopg.ProgrammingError:
            raise InvalidInput("database", NO_VALUE, "write it as postgresql://user:password@host/name") from None
        self.label = f"postgresql://{self._parameters.get('host', '')}/{self._parameters.get('dbname', '')}"
        location = "postgresql://{host}:{port}/{dbname}".format_map(_LOCATION_DEFAULTS | self._parameters)
        self.storage_inspector = PostgresInspector(location, psycopg.Error)
        self._clock = clock
        self._pool: _Pool | None = None
        self._pool_lock = threading.Lock()

    def exists(self) -> bool:
        return True

    @contextmanager
    def open_session(self, options: SessionOptions) -> Iterator[PsycopgSession]:
        try:
            with self._begin(options) as connection:
                yield PsycopgSession(connection, prepare=options.write)
                connection.commit()
        except (psycopg.OperationalError, psycopg.InternalError, psycopg.errors.InsufficientPrivilege) as error:
            error_type = LockTimeout if isinstance(error, psycopg.errors.LockNotAvailable) else LedgerUnavailable
            raise error_type(f"{self.label}: {str(error).splitlines()[0]}") from error

    def close(self) -> None:
        with self._pool_lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()

    @contextmanager
    def _begin(self, options: SessionOptions) -> Iterator[psycopg.Connection[Any]]:
        """BEGIN doubles as the health check, so a connection that a server restart closed is replaced silently."""
        sql = _build_begin_statement(options)
        for remaining_tries in reversed(range(MAX_CONNECTIONS + 1)):
            with self._get_pool().borrow_connection() as connection:
                started_at = time.monotonic()
                try:
                    ((now, format_number),) = connection.execute(sql, prepare=False).set_result(-1).fetchall()
                except psycopg.errors.UndefinedTable:
                    raise FormatChanged from None
                except psycopg.OperationalError:
                    if connection.closed and remaining_tries:
                        continue
                    raise
                if format_number != options.required_format:
                    raise FormatChanged
                self._clock.synchronize(now, time.monotonic() - started_at)
                yield connection
                return

    def _get_pool(self) -> _Pool:
        with self._pool_lock:
            if not self._pool or self._pool.pid != os.getpid():  # a forked child must not share connections
                self._pool = _Pool(self._parameters)
            return self._pool


class _Pool:
    """A `ConnectionPool` that raises a connection error at once, instead of a timeout that omits the cause."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.pid = os.getpid()
        errors = self._errors = deque[psycopg.OperationalError](maxlen=1)

        class Connection(psycopg.Connection[Any]):
            @classmethod
            def connect(cls, *args: Any, **kwargs: Any) -> Self:
                try:
                    return super().connect(*args, **kwargs)
                except psycopg.OperationalError as error:
                    errors.append(error)
                    raise

        self._pool: ConnectionPool[psycopg.Connection[Any]] = ConnectionPool(
            kwargs={"autocommit": True, "prepare_threshold": None, **parameters},
            connection_class=Connection,
            configure=_enable_prepared_statements,
            min_size=0,
            max_size=MAX_CONNECTIONS,
            max_idle=60,
            reconnect_timeout=0,
            num_workers=1,
            name="duebook",
            open=True,
        )
        self.close = weakref.finalize(self, _close_pool, self._pool, self.pid)

    @contextmanager
    def borrow_connection(self) -> Iterator[psycopg.Connection[Any]]:
        connection = self._wait_for_connection()
        try:
            yield connection
        finally:
            with suppress(psycopg.Error):
                connection.rollback()
            self._pool.putconn(connection)

    def _wait_for_connection(self) -> psycopg.Connection[Any]:
        deadline = time.monotonic() + _POOL_TIMEOUT_SECONDS
        previous_errors = list(self._errors)
        while True:
            try:
                return self._pool.getconn(timeout=0.2)
            except PoolTimeout:
                if list(self._errors) != previous_errors:
                    raise self._errors[0] from None
                if time.monotonic() > deadline:
                    raise PoolTimeout(f"all {MAX_CONNECTIONS} connections are in use") from None


def _close_pool(pool: ConnectionPool[Any], pid: int) -> None:
    if pid == os.getpid():
        pool.close(timeout=1)


def _enable_prepared_statements(connection: psycopg.Connection[Any]) -> None:
    """Only without a pooler, which is detected by the made-up process id that it announces."""
    if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
        connection.prepare_threshold = 3


@cache
def _build_begin_statement(options: SessionOptions) -> str:
    """Begin, apply `options`, and read the server's clock and the ledger's format, in one round trip."""
    return (
        f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if options.write else 'REPEATABLE READ READ ONLY'}; {_USE_INDEXES}"
        f"{_DURABLE_COMMIT if options.write else ''}"
        f"{_IDLE_TIMEOUT if options.idle_timeout else ''}{_LOCK_TIMEOUT if options.lock_timeout else ''}"
        "SELECT CAST(extract(epoch FROM clock_timestamp()) AS float8), "
        f"{'(SELECT version FROM duebook.ledger)' if options.required_format else 'NULL'}"
    )
