"""Read the storage properties of each engine."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from duebook.db.identity.storage import FileStorage, PostgresStorage, Storage
from duebook.db.transaction import Transaction
from duebook.util.files import get_file_id


class FileInspector:
    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def sidecar_path(self) -> Path:
        """The leading dot excludes it from `duebook.db*`, with which the ledger is usually deleted or copied."""
        path = self._path.resolve()
        return path.with_name(f".{path.name}.watermark")

    def read_storage(self, tx: Transaction) -> FileStorage:
        return FileStorage(str(self._path.resolve()), get_file_id(self._path))

    def exists_separately(self, tx: Transaction, storage: Storage) -> bool:
        if isinstance(storage, FileStorage) and storage.file_id:
            with suppress(OSError):
                file_id = get_file_id(path := Path(storage.location))
                return bool(file_id and file_id.matches(storage.file_id)) and not path.samefile(self._path)
        return False


class PostgresInspector:
    sidecar_path = None

    def __init__(self, location: str, driver_error: type[Exception]) -> None:
        """The driver raises `driver_error` if a managed service denies or lacks a function."""
        self._location, self._driver_error = location, driver_error

    def read_storage(self, tx: Transaction) -> PostgresStorage:
        ((database_oid, marker_version, observed_at),) = tx.fetch_tuples("identity.get_database_properties")
        return PostgresStorage(
            location=self._location,
            system_id=self._read_restricted(tx, "identity.get_system_id"),
            timeline=self._read_restricted(tx, "identity.get_timeline"),
            database_oid=database_oid,
            marker_version=marker_version,
            server_started_at=self._read_restricted(tx, "identity.get_server_start_time"),
            observed_at=observed_at,
        )

    def exists_separately(self, tx: Transaction, storage: Storage) -> bool:
        """Only databases of this cluster are visible."""
        return (
            isinstance(storage, PostgresStorage)
            and tx.fetch_value(bool, "identity.has_other_database", oid=storage.database_oid)
            and storage.system_id == self._read_restricted(tx, "identity.get_system_id")
        )

    def _read_restricted(self, tx: Transaction, statement: str) -> Any:
        tx.execute("identity.create_savepoint")
        try:
            return tx.fetch_value(object, statement)
        except self._driver_error:
            tx.execute("identity.roll_back_to_savepoint")  # raises if the connection was lost
            return None
