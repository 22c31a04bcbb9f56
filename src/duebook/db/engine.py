"""The interface of a database engine."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from duebook.db.identity.storage import StorageInspector
from duebook.db.statements import Session


class SessionOptions(NamedTuple):
    write: bool
    lock_timeout: bool = False
    """Raise `LockTimeout` after a short wait for a lock, so that this transaction loses any deadlock."""
    idle_timeout: bool = True
    """Let the server end the transaction if this process freezes while it holds locks."""
    required_format: int | None = None
    """Raise `FormatChanged` unless the ledger still has this format."""


class FormatChanged(Exception):
    """Another process has migrated or dropped the ledger since this one opened it."""


class Engine(Protocol):
    label: str
    """Identifies the database in messages. It never contains a password."""
    migrates_automatically: bool

    @property
    def storage_inspector(self) -> StorageInspector | None:
        """None for a test's ledger, which is not checked for restores and copies."""

    def exists(self) -> bool: ...

    def open_session(self, options: SessionOptions) -> AbstractContextManager[Session]:
        """Commit if the block completes, and roll back if it raises."""

    def close(self) -> None: ...
