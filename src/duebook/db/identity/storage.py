"""The properties of a ledger's physical storage that a copy or a restore changes. None means unreadable."""

from pathlib import Path
from typing import Protocol

from msgspec import Struct

from duebook.db.transaction import Transaction
from duebook.util.files import FileId


class FileStorage(Struct, frozen=True, tag="file"):
    location: str
    """The resolved path."""
    file_id: FileId | None


class PostgresStorage(Struct, frozen=True, tag="postgres"):
    location: str
    """The host, port and database name by which this process connects."""
    system_id: int | None
    timeline: str | None
    database_oid: int | None
    marker_version: str | None
    """The table OID and `xmin` of a row that is never updated, so only a reload changes them."""
    server_started_at: float | None
    observed_at: float
    """By the server's clock, which `--now` does not affect."""


type Storage = FileStorage | PostgresStorage


class StorageInspector(Protocol):
    @property
    def sidecar_path(self) -> Path | None:
        """The watermark file that all of the ledger's senders share, if the engine has one."""

    def read_storage(self, tx: Transaction) -> Storage: ...

    def exists_separately(self, tx: Transaction, storage: Storage) -> bool:
        """Whether `storage` still exists, as a file or database other than the one that `tx` uses."""
