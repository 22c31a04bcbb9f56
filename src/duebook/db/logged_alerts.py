"""When each firing alert was last logged. It is separate from notifications, so a new alert channel gets them all."""

from collections.abc import Sequence

from duebook.db.alert_notifications import AlertNotification
from duebook.db.transaction import Transaction


def list_logged_alerts(tx: Transaction) -> list[AlertNotification]:
    return tx.fetch_all(AlertNotification, "logged_alerts.list")


def update_logged_alerts(
    tx: Transaction, *, logged: Sequence[tuple[str, str]], cleared: Sequence[tuple[str, str]]
) -> None:
    """Each item is an alert's name and subject."""
    tx.execute("logged_alerts.upsert", sorted(logged))
    tx.execute("logged_alerts.delete", sorted(cleared))
