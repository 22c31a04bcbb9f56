"""Keep the ledger in the project's database and, under a test runner, in each test's transaction."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.db import close_old_connections, connections

from duebook.db import Database, Transaction
from duebook.db.engine import SessionOptions
from duebook.db.external import SingleConnectionEngine
from duebook.db.statements import Session
from duebook.errors import NO_VALUE, InvalidInput, suggest_name
from duebook.util.clock import Clock

_LIBPQ_KEYWORDS = frozendict(NAME="dbname", USER="user", PASSWORD="password", HOST="host", PORT="port")
_DJANGO_ONLY_OPTIONS = ("pool", "isolation_level", "server_side_binding", "cursor_factory", "prepare_threshold")


class _TestEngine(SingleConnectionEngine):
    """Uses the main thread's connection, on which tests run."""

    def __init__(self, alias: str) -> None:
        super().__init__(connections[alias], f"the test database {alias!r}")
        self._production_name = self.connection.settings_dict["NAME"]

    @property
    def is_active(self) -> bool:
        return _is_test_runner_active() or self.connection.settings_dict["NAME"] != self._production_name

    @contextmanager
    def open_session(self, options: SessionOptions) -> Iterator[Session]:
        with self.share_connection(), super().open_session(options) as session:
            yield session

    @contextmanager
    def share_connection(self) -> Iterator[None]:
        """Make it the current thread's connection inside the block."""
        alias = self.connection.alias
        with self.lock:
            previous, connections[alias] = connections[alias], self.connection
            self.connection.inc_thread_sharing()
            try:
                yield
            finally:
                self.connection.dec_thread_sharing()
                connections[alias] = previous


_test_engines: dict[str, _TestEngine] = {}


class DjangoDatabase(Database):
    """A write inside `transaction.atomic()` joins that transaction."""

    def __init__(self, alias: str, clock: Clock) -> None:
        super().__init__(_build_url(alias), clock)
        self._alias = alias

    def read(self) -> AbstractContextManager[Transaction]:  # type: ignore[override]
        self._switch_to_test_engine()
        return super().read()

    def write(self, connection: object = None, **options: Any) -> AbstractContextManager[Transaction]:  # type: ignore[override]
        if self._switch_to_test_engine():
            connection = None
        elif connection is None and connections[self._alias].in_atomic_block:
            connection = connections[self._alias]
        return super().write(connection, **options)

    def migrate(self) -> tuple[int, int]:
        self._switch_to_test_engine()
        return super().migrate()

    def _switch_to_test_engine(self) -> bool:
        if engine := _get_test_engine(self._alias):
            self.engine, self._salt = engine, None  # a test's rollback may remove the whole ledger
        return engine is not None


def record_production_databases() -> None:
    """Call this at start-up, before a test runner renames the databases."""
    _test_engines.update({alias: _TestEngine(alias) for alias in connections if alias not in _test_engines})


def use_orm(alias: str) -> AbstractContextManager[None]:
    """Manage this thread's connections as a request does. Under a test runner, share the test's connection."""
    engine = _get_test_engine(alias)
    return engine.share_connection() if engine else _close_old_connections()


def _build_url(alias: str) -> str:
    if alias not in connections:
        raise InvalidInput("using", alias, suggest_name(alias, connections))
    vendor, settings = connections[alias].vendor, connections[alias].settings_dict
    if vendor == "sqlite":
        return f"sqlite:///{Path(settings['NAME']).absolute()}"
    if vendor != "postgresql":
        raise InvalidInput(f"DATABASES[{alias!r}]", vendor, "cannot hold a ledger; use PostgreSQL or SQLite")
    options = {name: value for name, value in settings["OPTIONS"].items() if name not in _DJANGO_ONLY_OPTIONS}
    if role := options.pop("assume_role", None):
        options["options"] = f"{options.get('options', '')} -c role={role}"
    options |= {keyword: settings[name] for name, keyword in _LIBPQ_KEYWORDS.items() if settings[name]}
    return f"postgresql://?{urlencode(options, quote_via=quote)}"


@contextmanager
def _close_old_connections() -> Iterator[None]:
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


def _get_test_engine(alias: str) -> _TestEngine | None:
    if not (engine := _test_engines.get(alias)):
        raise InvalidInput("INSTALLED_APPS", NO_VALUE, 'add "duebook.contrib.django", and use the book after set-up')
    return engine if engine.is_active else None


def _is_test_runner_active() -> bool:
    """Private API. A test that declares no database gets no renamed one, and must not reach production either."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")
