"""Status, alerts, metrics, forecasts and diagnostics. Only `alert_notifier` writes to the ledger."""
