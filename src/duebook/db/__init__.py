"""The ledger's storage: one typed function for each statement in sql/, on SQLite and PostgreSQL alike."""

from duebook.db.database import Database
from duebook.db.transaction import Transaction

__all__ = ["Database", "Transaction"]
