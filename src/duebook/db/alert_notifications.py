"""Alerts that have been announced and have not cleared."""

from collections.abc import Sequence

from duebook.db.transaction import Row, Transaction


class AlertNotification(Row, frozen=True):
    alert: str
    subject: str
    message: str
    at: float


def list_notifications(tx: Transaction) -> list[AlertNotification]:
    return tx.fetch_all(AlertNotification, "alert_notifications.list")


def claim_notification(tx: Transaction, alert: str, subject: str, *, at: float, expired_before: float) -> bool:
    """Return False if it has been sent, or another process claimed it after `expired_before`."""
    name = "alert_notifications.claim"
    return bool(tx.execute(name, alert=alert, subject=subject, at=at, expired_before=expired_before))


def upsert_notifications(tx: Transaction, rows: Sequence[AlertNotification]) -> None:
    tx.execute("alert_notifications.upsert", [(row.alert, row.subject, row.message, row.at) for row in rows])


def delete_notification(tx: Transaction, alert: str, subject: str, at: float) -> bool:
    return bool(tx.execute("alert_notifications.delete", alert=alert, subject=subject, at=at))
