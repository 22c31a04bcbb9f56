"""The working tables of one import. They are in a temporary file, so that memory does not grow with the input."""

import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

_SCHEMA = """
PRAGMA cache_size = -24000;
CREATE TABLE incoming (id TEXT PRIMARY KEY, address TEXT) WITHOUT ROWID;
CREATE TABLE address_ids (address TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE readdressed (id TEXT PRIMARY KEY, old_address TEXT, new_address TEXT) WITHOUT ROWID;
CREATE TABLE vanished (id TEXT PRIMARY KEY, address TEXT, deadline TEXT, tenant TEXT, data_hash INTEGER) WITHOUT ROWID;
CREATE INDEX vanished_by_signature ON vanished (address, deadline, tenant, data_hash);
"""
_MATCHES_SIGNATURE = "address = ?1 AND deadline IS ?2 AND tenant = ?3"


class Signature(NamedTuple):
    """What identifies a schedule apart from its id. `data_hash` only breaks ties."""

    address: str
    deadline: str | None
    tenant: str
    data_hash: int


class Staging:
    """Every address is in canonical form."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)  # a private file, deleted on close
        self._connection.executescript(_SCHEMA)

    def close(self) -> None:
        self._connection.close()

    # The rows of the input

    def insert_incoming(self, ids_and_addresses: Sequence[tuple[str, str | None]]) -> None:
        """The address of a rejected row is None."""
        sql = "INSERT OR IGNORE INTO incoming SELECT value ->> 0, value ->> 1 FROM json_each(?)"
        self._execute_batch(sql, ids_and_addresses)

    def find_incoming(self, ids: Sequence[str]) -> dict[str, str | None]:
        """Map each of `ids` that the input has to its address."""
        sql = "SELECT incoming.id, address FROM json_each(?) CROSS JOIN incoming ON incoming.id = value"
        return dict(self._execute_batch(sql, ids))

    def insert_address_ids(self, addresses: Sequence[str]) -> set[str]:
        """Record that `addresses` serve as ids, and return those that already did."""
        existing = self._execute_batch("SELECT value FROM json_each(?) WHERE value IN address_ids", addresses)
        self._execute_batch("INSERT OR IGNORE INTO address_ids SELECT value FROM json_each(?)", addresses)
        return {address for (address,) in existing}

    # Saved schedules whose id the input lacks

    def insert_vanished(self, signatures_by_id: dict[str, Signature]) -> None:
        rows = [(id, *signature) for id, signature in signatures_by_id.items()]
        self._connection.executemany("INSERT INTO vanished VALUES (?, ?, ?, ?, ?)", rows)

    def count_vanished(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM vanished").fetchone()[0])

    def list_vanished(self, *, after: str, limit: int) -> list[str]:
        sql = "SELECT id FROM vanished WHERE id > ? ORDER BY id LIMIT ?"
        return [id for (id,) in self._connection.execute(sql, (after, limit))]

    def find_vanished(self, signature: Signature) -> str | None:
        """Return an id with `signature`, preferably one whose data is equal too."""
        sql = (
            f"SELECT coalesce((SELECT id FROM vanished WHERE {_MATCHES_SIGNATURE} AND data_hash = ?4),"
            f" (SELECT id FROM vanished WHERE {_MATCHES_SIGNATURE}))"
        )
        id: str | None = self._connection.execute(sql, signature).fetchone()[0]
        return id

    def find_vanished_by_prefix(self, id_prefix: str, address_prefix: str) -> str | None:
        sql = "SELECT min(id) FROM vanished WHERE instr(id, ?) = 1 AND instr(address, ?) = 1"
        id: str | None = self._connection.execute(sql, (id_prefix, address_prefix)).fetchone()[0]
        return id

    def delete_vanished(self, id: str) -> int:
        return self._connection.execute("DELETE FROM vanished WHERE id = ?", (id,)).rowcount

    # Saved schedules to which the input gives another address

    def insert_readdressed(self, ids_with_old_and_new_addresses: Sequence[tuple[str, str, str]]) -> None:
        self._connection.executemany("INSERT INTO readdressed VALUES (?, ?, ?)", ids_with_old_and_new_addresses)

    def retain_swapped(self) -> int:
        """Keep only the readdressed ids whose new address another id gave up, and return their number."""
        self._connection.execute(
            "DELETE FROM readdressed"
            " WHERE new_address NOT IN (SELECT old_address FROM readdressed UNION ALL SELECT address FROM vanished)"
        )
        return int(self._connection.execute("SELECT count(*) FROM readdressed").fetchone()[0])

    def find_readdressed(self, ids: Sequence[str]) -> set[str]:
        sql = "SELECT value FROM json_each(?) WHERE value IN (SELECT id FROM readdressed)"
        return {id for (id,) in self._execute_batch(sql, ids)}

    def _execute_batch(self, sql: str, batch: Sequence[object]) -> list[Any]:
        return self._connection.execute(sql, [msgspec.json.encode(batch).decode()]).fetchall()
