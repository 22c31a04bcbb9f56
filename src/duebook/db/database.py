"""Open a ledger by its URL, check its format, and start transactions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from duebook.db import schema
from duebook.db.counts import CountPartition, flush_counts
from duebook.db.engine import Engine, FormatChanged, SessionOptions
from duebook.db.identity.projects import ProjectRecord
from duebook.db.identity.tracker import IdentityTracker
from duebook.db.ledger import get_salt
from duebook.db.transaction import Transaction
from duebook.errors import NO_VALUE, InvalidInput, LockTimeout
from duebook.keys import KeyedHasher
from duebook.util.clock import Clock
from duebook.util.threads import ThreadPool
lazy from duebook.db.external import is_connected_to, join_transaction
lazy from duebook.db.postgres import PostgresEngine
lazy from duebook.db.sqlite import SqliteEngine

_MAX_THREADS = 8


class Database:
    """A ledger's database. The constructor does not connect."""

    def __init__(self, url_or_engine: str | Engine, clock: Clock, *, is_temporary: bool = False) -> None:
        """A temporary ledger is not checked for restores and copies, and leaves nothing in the state directory."""
        self.engine = _create_engine(url_or_engine, clock) if isinstance(url_or_engine, str) else url_or_engine
        self.clock = clock
        self.thread_pool = ThreadPool(_MAX_THREADS)
        """Runs the application's async calls."""
        self.project_record: ProjectRecord | None = None
        """If set, only `migrate` replaces a ledger that this project once had."""
        inspector = None if is_temporary else self.engine.storage_inspector
        self._identity_tracker = IdentityTracker(inspector) if inspector else None
        self._salt: str | None = None
        """Set once the ledger is known to exist in the current format."""

    @property
    def label(self) -> str:
        return self.engine.label

    @property
    def identity_tracker(self) -> IdentityTracker | None:
        # A test runner may have replaced the engine.
        return self._identity_tracker if self.engine.storage_inspector else None

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Read a consistent snapshot. This never creates a ledger, so a mistyped path is an error."""
        if not self.engine.exists():
            self._check_missing_ledger()
            schema.require_current_format(0, self.label)
        with self._begin(SessionOptions(write=False)) as tx:
            yield tx

    @contextmanager
    def write(
        self, connection: object = None, *, lock_timeout: bool = False, idle_timeout: bool = True
    ) -> Iterator[Transaction]:
        """Write in a new transaction, or in the application's transaction on `connection`."""
        if connection is None:
            with self._begin(SessionOptions(True, lock_timeout, idle_timeout)) as tx:
                yield tx
                flush_counts(tx, CountPartition.INTERNAL)
        else:
            with join_transaction(connection) as session:
                self._check_external(tx := Transaction(session, self.clock.now()))
                yield tx
                flush_counts(tx, CountPartition.EXTERNAL)

    def write_with_retry[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` until it commits without a lock timeout, so that it cannot deadlock the application."""
        while True:
            with suppress(LockTimeout), self.write(lock_timeout=True) as tx:
                return operation(tx)

    def exists(self) -> bool:
        return bool(self._salt or self._read_format())

    def get_hasher(self, tx: Transaction) -> KeyedHasher:
        return KeyedHasher(self._salt or get_salt(tx))

    def migrate(self) -> tuple[int, int]:
        """Create or upgrade the tables. Return the format before and after; 0 means that there was no ledger."""
        if 0 < self._read_format() < schema.get_current_format():
            schema.drain_old_workers(self._begin_unchecked)
        with self._begin_unchecked() as tx:
            previous_format = schema.migrate(tx)
            self._read_salt(tx, create=False)
            self._initialize_identity(tx)
        self._record_project()
        return previous_format, schema.get_current_format()

    def close(self) -> None:
        self.engine.close()

    @contextmanager
    def _begin(self, options: SessionOptions) -> Iterator[Transaction]:
        with ExitStack() as stack:
            if self._salt:
                try:
                    checked = options._replace(required_format=schema.get_current_format())
                    session = stack.enter_context(self.engine.open_session(checked))
                except FormatChanged:
                    self._salt = None
                else:
                    yield Transaction(session, self.clock.now())
                    return
        self._check_missing_ledger()
        is_outdated = self.engine.migrates_automatically and 0 < self._read_format() < schema.get_current_format()
        if options.write and is_outdated:
            self.migrate()
        with self.engine.open_session(options) as session:
            tx = Transaction(session, self.clock.now())
            salt = self._read_salt(tx, create=options.write)
            if tx.creates_ledger:
                self._initialize_identity(tx)
            yield tx
        self._salt = salt  # only now, because a rollback also undoes the creation of the ledger
        self._record_project()

    def _check_missing_ledger(self) -> None:
        if self.project_record and not self._read_format():
            self.project_record.require_new_project(self.label)

    def _record_project(self) -> None:
        if self.project_record:
            self.project_record.save_label(self.label)

    def _initialize_identity(self, tx: Transaction) -> None:
        if self.identity_tracker:
            self.identity_tracker.initialize_identity(tx)

    @contextmanager
    def _begin_unchecked(self, *, write: bool = True) -> Iterator[Transaction]:
        with self.engine.open_session(SessionOptions(write)) as session:
            yield Transaction(session, self.clock.now())

    def _read_format(self) -> int:
        if not self.engine.exists():
            return 0
        with self._begin_unchecked(write=False) as tx:
            return schema.get_format(tx)

    def _read_salt(self, tx: Transaction, *, create: bool) -> str:
        if create and not schema.get_format(tx):
            tx.creates_ledger = not schema.migrate(tx)
        schema.require_current_format(schema.get_format(tx), self.label)
        return get_salt(tx)

    def _check_external(self, tx: Transaction) -> None:
        """Compare salts where possible, because a connection pooler can give one database several names."""
        if self._salt or not is_connected_to(tx.session, self.label):
            if not self._salt and self.exists():
                with self.read():
                    pass
            if not (self._salt and schema.get_format(tx) and get_salt(tx) == self._salt):
                remedy = f"must be connected to the database in `database` ({self.label}), not to another database"
                raise InvalidInput("connection", NO_VALUE, remedy)
        self._read_salt(tx, create=True)


def _create_engine(url: str, clock: Clock) -> Engine:
    scheme, _, remainder = url.partition("://")
    scheme = scheme.partition("+")[0]  # SQLAlchemy URLs name a driver
    if scheme in ("postgresql", "postgres"):
        return PostgresEngine(f"postgresql://{remainder}", clock)
    path = remainder[1:]
    if scheme == "sqlite" and remainder.startswith("/") and path not in ("", ":memory:") and "\0" not in path:
        return SqliteEngine(Path(path).absolute())
    raise InvalidInput("database", NO_VALUE, "write it as sqlite:///duebook.db or postgresql://user:password@host/name")
