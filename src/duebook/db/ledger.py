"""The single row of ledger-wide state."""

from duebook.db.transaction import Row, Transaction


class LedgerRow(Row, frozen=True):
    version: int
    environment: str | None
    paused_at: float | None
    calendars_revision: int
    broker_error: str | None
    broker_failing_since: float | None


def get_ledger(tx: Transaction) -> LedgerRow:
    return tx.fetch_all(LedgerRow, "ledger.get")[0]


def get_salt(tx: Transaction) -> str:
    return tx.fetch_value(str, "ledger.get_salt")


def set_environment(tx: Transaction, environment: str | None, *, overwrite: bool) -> None:
    tx.execute("ledger.set_environment", environment=environment, overwrite=overwrite)


def set_broker_error(tx: Transaction, error: str | None) -> None:
    tx.execute("ledger.set_broker_error" if error else "ledger.clear_broker_error", error=error)
