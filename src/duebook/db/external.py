"""Write on the application's connection, inside its transaction. Errors keep the types of its library."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

lazy import psycopg
lazy import sqlalchemy
lazy from psycopg.rows import tuple_row

from duebook.db.engine import SessionOptions
from duebook.db.postgres_dialect import DISABLED_PLANNER_SETTINGS, POSTGRES, to_psycopg_style
from duebook.db.sqlite import SqliteSession
from duebook.db.sqlite_dialect import SQLITE
from duebook.db.statements import Dialect, Rows, Session
from duebook.errors import NO_VALUE, InvalidInput
from duebook.util.async_bridge import call_in_caller, has_async_caller
lazy from duebook.db.postgres import PsycopgSession

type Parameters = Mapping[str, Any]

# A transaction that has read cannot wait for the write lock. This statement takes the lock and needs no table.
_ACQUIRE_SQLITE_WRITE_LOCK = "PRAGMA incremental_vacuum(1)"
_GET_PLANNER_SETTINGS = "SELECT " + ", ".join(f"current_setting('{name}')" for name in DISABLED_PLANNER_SETTINGS)
_SET_PLANNER_SETTINGS = "SELECT " + ", ".join(f"set_config('{n}', :{n}, true)" for n in DISABLED_PLANNER_SETTINGS)


class ExternalConnection(NamedTuple):
    """The application's connection, and its state when it was passed in."""

    dialect: Dialect
    driver_execute: Callable[[str, Parameters], Any]
    in_transaction: bool
    autocommit: bool
    error_wrapper: AbstractContextManager[Any] = nullcontext()

    def execute(self, sql: str, parameters: Parameters) -> tuple[int, Rows]:
        with self.error_wrapper:
            result: tuple[int, Rows] = call_in_caller(self.driver_execute, sql, parameters)
        return result


class SingleConnectionEngine:
    """Keeps a whole ledger on one connection, which threads use in turn. For tests."""

    migrates_automatically = False
    storage_inspector = None

    def __init__(self, connection: Any, label: str) -> None:
        self.connection, self.label = connection, label
        self.lock = threading.RLock()

    def exists(self) -> bool:
        return True

    @contextmanager
    def open_session(self, options: SessionOptions) -> Iterator[Session]:
        with self.lock, join_transaction(self.connection) as session:
            yield session

    def close(self) -> None:
        """The connection's owner closes it."""


@contextmanager
def join_transaction(connection: object) -> Iterator[Session]:
    """Run the block atomically on `connection`. A failure leaves the application's transaction unchanged.

    It commits only a transaction that it began itself on a connection in autocommit mode.
    """
    session: ExternalConnection = call_in_caller(_adapt_connection, connection, has_async_caller())
    is_sqlite = session.dialect is SQLITE
    if session.in_transaction or not (session.autocommit or is_sqlite):  # PostgreSQL drivers begin implicitly
        session.execute("SAVEPOINT duebook", {})
        begin, commit = [_ACQUIRE_SQLITE_WRITE_LOCK] if is_sqlite else [], ["RELEASE SAVEPOINT duebook"]
        rollback = ["ROLLBACK TO SAVEPOINT duebook", *commit]
    else:  # without autocommit, this replaces sqlite3's implicit BEGIN, and the application commits
        begin, commit = ["BEGIN IMMEDIATE" if is_sqlite else "BEGIN"], ["COMMIT"] if session.autocommit else []
        rollback = ["ROLLBACK"]
    try:
        _execute_all(session, begin)
        with nullcontext() if is_sqlite else _restrict_planner(session):
            yield session
    except BaseException:
        with suppress(Exception):  # the connection may be closed, and the first error is the informative one
            _execute_all(session, rollback)
        raise
    try:
        _execute_all(session, commit)
    except BaseException:
        if not session.in_transaction and session.autocommit:  # never leave our own transaction open
            with suppress(Exception):
                _execute_all(session, rollback)
        raise


def is_connected_to(session: Session, label: str) -> bool:
    """Whether `session` is on the database that the engine label `label` names."""
    if session.dialect is SQLITE:
        _, ((file,),) = session.execute("SELECT file FROM pragma_database_list WHERE name = 'main'", {})
        return bool(file) and Path(file).resolve() == Path(label).resolve()
    _, ((name,),) = session.execute("SELECT CAST(current_database() AS text)", {})
    return label.startswith("postgresql://") and label.rpartition("/")[2] in ("", name)


@contextmanager
def _restrict_planner(session: Session) -> Iterator[None]:
    """Disable the planner settings inside the block only. After an error, the rollback restores them."""
    _, (previous_values,) = session.execute(_GET_PLANNER_SETTINGS, {})
    session.execute(_SET_PLANNER_SETTINGS, dict.fromkeys(DISABLED_PLANNER_SETTINGS, "off"))
    yield
    session.execute(_SET_PLANNER_SETTINGS, dict(zip(DISABLED_PLANNER_SETTINGS, previous_values, strict=True)))


def _execute_all(session: Session, statements: list[str]) -> None:
    for sql in statements:
        session.execute(sql, {})


def _is_instance(connection: object, module: str, *class_names: str) -> bool:
    """Check the type of `connection` without importing `module`."""
    return module in sys.modules and isinstance(connection, tuple(getattr(sys.modules[module], n) for n in class_names))


def _adapt_connection(connection: Any, is_async_caller: bool) -> Any:
    """Return an `ExternalConnection`, or an awaitable of one."""
    if _is_instance(connection, "sqlite3", "Connection"):
        return ExternalConnection(SQLITE, SqliteSession(connection).execute, *_get_sqlite_state(connection))
    if _is_instance(connection, "psycopg", "Connection"):
        return ExternalConnection(POSTGRES, PsycopgSession(connection).execute, *_get_psycopg_state(connection))
    if _is_instance(connection, "django.utils.connection", "ConnectionProxy") or _is_instance(
        connection, "django.db.backends.base.base", "BaseDatabaseWrapper"
    ):
        return _adapt_django(connection, is_async_caller)
    if _is_instance(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        return _adapt_sqlalchemy(connection.connection())
    if _is_instance(connection, "sqlalchemy.engine", "Connection"):
        return _adapt_sqlalchemy(connection)

    if _is_instance(connection, "psycopg", "AsyncConnection"):
        adapt: Callable[[Any], Any] = _adapt_async_psycopg
    elif _is_instance(connection, "sqlalchemy.ext.asyncio", "AsyncConnection", "AsyncSession", "async_scoped_session"):
        adapt = _adapt_async_sqlalchemy
    else:  # show only the type, because the value may be a URL with a password
        remedy = "give a connection of sqlite3, psycopg 3 or Django, or a SQLAlchemy Connection or Session"
        raise InvalidInput("connection", f"{type(connection).__module__}.{type(connection).__name__}", remedy)
    if not is_async_caller:
        raise InvalidInput("connection", NO_VALUE, "is async; use `await book.aset(…)` or `await book.aremove(…)`")
    return adapt(connection)


def _get_sqlite_state(connection: Any) -> tuple[bool, bool]:
    autocommit = connection.autocommit  # LEGACY_TRANSACTION_CONTROL, an int, defers to isolation_level
    return connection.in_transaction, autocommit if isinstance(autocommit, bool) else connection.isolation_level is None


def _get_psycopg_state(connection: Any) -> tuple[bool, bool]:
    return connection.info.transaction_status.name != "IDLE", connection.autocommit


def _adapt_async_psycopg(connection: Any) -> ExternalConnection:
    cursor = psycopg.AsyncCursor(connection, row_factory=tuple_row)

    async def execute(sql: str, parameters: Parameters) -> tuple[int, Rows]:
        await cursor.execute(to_psycopg_style(sql), parameters, prepare=False)
        return cursor.rowcount, await cursor.fetchall() if cursor.rownumber is not None else ()

    return ExternalConnection(POSTGRES, execute, *_get_psycopg_state(connection))


def _adapt_django(connection: Any, is_async_caller: bool) -> ExternalConnection:
    if is_async_caller:
        remedy = "is Django's, whose transactions are not async; call `book.set` inside `sync_to_async`"
        raise InvalidInput("connection", NO_VALUE, remedy)
    connection.cursor().close()  # connects, and runs the checks that Django runs before a query
    connection.validate_no_broken_transaction()
    adapted: ExternalConnection = _adapt_connection(connection.connection, is_async_caller)
    return adapted._replace(error_wrapper=connection.wrap_database_errors)


def _adapt_sqlalchemy(connection: Any) -> ExternalConnection:
    driver = f"{connection.dialect.name}+{connection.dialect.driver}"
    if driver not in ("sqlite+pysqlite", "sqlite+aiosqlite", "postgresql+psycopg", "postgresql+asyncpg"):
        raise InvalidInput("connection", driver, "use SQLAlchemy with pysqlite, aiosqlite, psycopg or asyncpg")
    if not connection.in_transaction():
        connection.begin()  # as the first statement would; an event listener may send BEGIN
    pooled, execute = connection.connection, partial(_execute_with_sqlalchemy, connection)
    raw = pooled.driver_connection
    if driver == "postgresql+asyncpg":
        return ExternalConnection(POSTGRES, execute, raw.is_in_transaction(), pooled.dbapi_connection.autocommit)
    if driver == "postgresql+psycopg":
        return ExternalConnection(POSTGRES, execute, *_get_psycopg_state(raw))
    # Private API: aiosqlite does not expose `autocommit`.
    return ExternalConnection(SQLITE, execute, *_get_sqlite_state(raw._conn if driver == "sqlite+aiosqlite" else raw))


async def _adapt_async_sqlalchemy(connection: Any) -> ExternalConnection:
    if not _is_instance(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        connection = await connection.connection()
    adapted: ExternalConnection = await connection.run_sync(_adapt_sqlalchemy)
    return adapted._replace(driver_execute=lambda *args: connection.run_sync(lambda _: adapted.driver_execute(*args)))


def _execute_with_sqlalchemy(connection: Any, sql: str, parameters: Parameters) -> tuple[int, Rows]:
    result = connection.execute(_compile_text(sql), parameters)
    return result.rowcount, result.fetchall() if result.returns_rows else ()


@cache
def _compile_text(sql: str) -> Any:
    return sqlalchemy.text(sql)
