"""The ledger's own record of where it is stored, and of its last restore."""

import msgspec
from msgspec import Struct

from duebook.db.identity.storage import Storage
from duebook.db.transaction import Transaction
from duebook.recurrence import format_instant


class Restore(Struct, frozen=True):
    detected_at: float
    lost_since: float
    lost_until: float
    pending_notices: frozenset[str]
    """Their deliveries are not yet marked, because no process that configures them has run since."""

    def format_problem(self) -> str:
        since, until = map(format_instant, (self.lost_since, self.lost_until))
        return (
            f"The ledger was restored from a backup, and lacks the sends from {since} to {until}. Deliveries that were "
            "due by then are unknown. Repeat any unsubscribe, suppression, erasure or edit made since the backup."
        )


class Identity(Struct, frozen=True):
    ledger_id: str
    generation: int
    """Increases with each renewal."""
    storage: Storage
    sender: str
    """A hash of the host and user of the last renewal."""
    renewed_at: float
    restore: Restore | None = None


def get_identity(tx: Transaction, *, for_update: bool = False) -> Identity | None:
    documents = tx.fetch_column(str, "identity.lock" if for_update else "identity.get")
    return msgspec.json.decode(documents[0], type=Identity) if documents else None


def insert_identity(tx: Transaction, identity: Identity) -> None:
    """Do nothing if the ledger already has one."""
    tx.execute("identity.insert", document=_encode_document(identity))


def update_identity(tx: Transaction, identity: Identity) -> None:
    tx.execute("identity.update", document=_encode_document(identity))


def _encode_document(identity: Identity) -> str:
    return msgspec.json.encode(identity, order="deterministic").decode()
