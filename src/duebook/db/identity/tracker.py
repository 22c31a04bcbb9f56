"""Compare a ledger with its storage and watermarks, and renew the lease under which a process claims jobs.

A renewal increases the ledger's generation. The watermarks are written after it commits and before any claim, so they
are ahead of the ledger only if it has lost a commit.
"""

import secrets
import time
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
lazy import socket

from msgspec.structs import replace

from duebook.db.identity.detection import LedgerKind, classify_ledger
from duebook.db.identity.records import Identity, Restore, get_identity, insert_identity, update_identity
from duebook.db.identity.storage import Storage, StorageInspector
from duebook.db.identity.watermarks import Watermark, read_watermark, write_watermark
from duebook.db.ledger import get_salt
from duebook.db.transaction import Transaction
from duebook.util.files import get_state_directory

_LEASE_SECONDS = 5


class Inspection(NamedTuple):
    kind: LedgerKind
    identity: Identity
    storage: Storage
    watermarks: list[Watermark]

    def find_last_lost_send(self, default: float) -> float:
        """Return the latest instant of a send that the ledger may lack. Unless a watermark bounds it, use `default`."""
        ahead = [each for each in self.watermarks if each.generation > self.identity.generation]
        instants = [each.sends_until for each in ahead]
        return max(instants if any(each.covers_all_senders for each in ahead) else [*instants, default])


class Lease(NamedTuple):
    watermark: Watermark
    renewed_at: float
    restored_at: float | None


class IdentityTracker:
    def __init__(self, inspector: StorageInspector) -> None:
        self._inspector = inspector
        self.lease: Lease | None = None
        """The last one activated. Its watermark serves even if no file is writable."""

    def initialize_identity(self, tx: Transaction) -> Identity:
        """Lock and return the ledger's identity, and first record one if it has none."""
        while not (identity := get_identity(tx, for_update=True)):
            storage = self._inspector.read_storage(tx)
            # Derived, so that a backup from before this record existed finds the ledger's watermarks.
            ledger_id = _hash_values(get_salt(tx), storage.location)
            insert_identity(tx, Identity(ledger_id, 0, storage, _get_sender(), tx.now))
            self._write_watermarks(Watermark(ledger_id, 0, storage, 0, covers_all_senders=True))
        return identity

    def inspect_ledger(self, tx: Transaction) -> Inspection:
        """Other processes' renewals wait until `tx` ends."""
        identity, storage = self.initialize_identity(tx), self._inspector.read_storage(tx)
        watermarks = self._read_watermarks(identity.ledger_id)
        previous_storages = {identity.storage, *(each.storage for each in watermarks)}
        original_exists = any(self._inspector.exists_separately(tx, each) for each in previous_storages)
        kind = classify_ledger(
            identity.storage, storage, identity.generation, watermarks, original_exists=original_exists
        )
        return Inspection(kind, identity, storage, watermarks)

    def renew_lease(self, tx: Transaction, inspection: Inspection, restore: Restore | None) -> Lease:
        """Accept the current storage as the ledger's. Pass the result to `activate_lease` once `tx` has committed."""
        kind, identity, storage, watermarks = inspection
        generation = max([identity.generation, *(each.generation for each in watermarks)]) + 1
        if kind is not LedgerKind.ORIGINAL:
            # Overtake other hosts' watermarks, so that they do not report the same event again.
            generation = max(generation, int(time.time() * 1000))
        # An adopted copy must not advance the watermarks of its original.
        ledger_id = secrets.token_hex(16) if kind is LedgerKind.COPY else identity.ledger_id
        sender = _get_sender()
        update_identity(tx, Identity(ledger_id, generation, storage, sender, tx.now, restore))
        has_other_sender = identity.generation > 0 and identity.sender != sender
        covers_all_senders = not has_other_sender and all(each.covers_all_senders for each in watermarks)
        watermark = Watermark(ledger_id, generation, storage, tx.now + _LEASE_SECONDS, covers_all_senders)
        return Lease(watermark, tx.now, restore.detected_at if restore else None)

    def activate_lease(self, lease: Lease) -> None:
        self._write_watermarks(lease.watermark)
        self.lease = lease

    def has_valid_lease(self, tx: Transaction) -> bool:
        """Whether the lease is unexpired, and the ledger has not been restored since its renewal. It reads one row."""
        if not (lease := self.lease) or tx.now > lease.watermark.sends_until or not (identity := get_identity(tx)):
            return False
        restored_at = identity.restore.detected_at if identity.restore else None
        return identity.generation >= lease.watermark.generation and restored_at == lease.restored_at

    def _read_watermarks(self, ledger_id: str) -> list[Watermark]:
        watermarks = [read_watermark(path, ledger_id) for path in self._list_watermark_paths(ledger_id)]
        watermarks.append(self.lease.watermark if self.lease else None)
        return [each for each in watermarks if each and each.ledger_id == ledger_id]

    def _write_watermarks(self, watermark: Watermark) -> None:
        for path in self._list_watermark_paths(watermark.ledger_id):
            is_shared = path == self._inspector.sidecar_path
            write_watermark(path, replace(watermark, covers_all_senders=True) if is_shared else watermark)

    def _list_watermark_paths(self, ledger_id: str) -> list[Path]:
        state_directory = get_state_directory()
        paths = self._inspector.sidecar_path, state_directory and state_directory / "ledgers" / ledger_id
        return [path for path in paths if path]


def _get_sender() -> str:
    """Identify the processes that share a state directory."""
    return _hash_values(socket.gethostname(), get_state_directory())


def _hash_values(*values: object) -> str:
    return sha256(ascii(values).encode()).hexdigest()[:32]
