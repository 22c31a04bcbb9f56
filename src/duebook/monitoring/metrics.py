"""Prometheus metrics. All are gauges, because every process reads the same values from the ledger."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from duebook.admin.occurrences import DAY_SECONDS, HOUR_SECONDS
from duebook.monitoring.alerts import list_alerts
from duebook.monitoring.formatting import format_utc_date
from duebook.monitoring.results import AlertName
from duebook.monitoring.snapshot import Snapshot

_STATES = "queued", "submitted", "confirmed", "bounced", "unknown", "skipped", "expired", "failed", "shadow"
_HELP_BY_STAT = {
    "sends": "Send attempts",
    "send_seconds": "Time spent sending",
    "renders": "Messages rendered",
    "render_seconds": "Time spent rendering",
    "retries": "Send attempts to be retried",
    "duplicates": "Duplicate claims rejected",
}


def format_metrics(snapshot: Snapshot) -> str:
    return "".join(
        *format_section(snapshot)
        for format_section in (_format_alerts, _format_notices, _format_channels, _format_hourly_stats)
    )


def _format_gauge(name: str, help_text: str, labels: str, values: Mapping[str, float]) -> Iterator[str]:
    """`labels` and the keys of `values` are comma-separated. They are validated names, so they need no escaping."""
    yield f"# HELP duebook_{name} {help_text}.\n# TYPE duebook_{name} gauge\n"
    for key, value in values.items():
        pairs = ",".join(f'{label}="{text}"' for label, text in zip(labels.split(","), key.split(","), strict=True))
        yield f"duebook_{name}{{{pairs}}} {round(value, 3) + 0}\n"


def _format_alerts(snapshot: Snapshot) -> Iterator[str]:
    alerts = list_alerts(snapshot)
    firing = dict.fromkeys(get_args(AlertName), 0) | Counter(alert.alert for alert in alerts)
    yield from _format_gauge("alerts_firing", "Number of firing alerts with this name", "alert", firing)
    counts = {f"{alert.alert},{alert.subject}": alert.count for alert in alerts}
    yield from _format_gauge("alert", "Present while an alert fires, with its count", "alert,subject", counts)


def _format_notices(snapshot: Snapshot) -> Iterator[str]:
    scanned = {name: row.scanned_at or row.created_at for name, row in snapshot.notices.items()}
    yield from _format_gauge("last_scan_timestamp_seconds", "When a scan last finished", "notice", scanned)
    yield from _format_gauge(
        "paused", "1 while paused", "notice", {n: bool(snapshot.get_paused_at(n)) for n in snapshot.notices}
    )
    yield from _format_gauge(
        "queued", "Deliveries waiting to be sent", "notice", {n: snapshot.count_queued(n) for n in snapshot.notices}
    )
    ages = {
        name: snapshot.now - min([snapshot.now, *(row.ready_at for row in rows if not row.is_in_flight)])
        for name, rows in snapshot.queues.items()
    }
    yield from _format_gauge("queue_age_seconds", "Age of the oldest ready job", "notice", ages)
    counts = {f"{name},{state}": 0 for name in snapshot.notices for state in _STATES}
    for row in snapshot.list_counts(format_utc_date(snapshot.now - DAY_SECONDS), by_tenant=False):
        counts[f"{row.notice},{row.state}"] += row.count
    yield from _format_gauge("deliveries", "Deliveries in cohorts from yesterday (UTC) on", "notice,state", counts)


def _format_channels(snapshot: Snapshot) -> Iterator[str]:
    names = snapshot.app.settings.channels
    statuses = {name: snapshot.channels[name].status if name in snapshot.channels else None for name in names}
    for circuit_status in ("down", "throttled"):
        states = {name: status == circuit_status for name, status in statuses.items()}
        yield from _format_gauge(f"channel_{circuit_status}", f"1 while {circuit_status}", "channel", states)
    rates = {name: rate * HOUR_SECONDS for name in names if (rate := snapshot.get_rate(name))}
    yield from _format_gauge("channel_limit_per_hour", "The rate limit", "channel", rates)


def _format_hourly_stats(snapshot: Snapshot) -> Iterator[str]:
    rows = snapshot.list_hourly_stats(snapshot.now - DAY_SECONDS)
    for column, help_text in _HELP_BY_STAT.items():
        sums = dict.fromkeys(snapshot.notices, 0.0)
        for row in rows:
            sums[row.notice] += getattr(row, column)
        yield from _format_gauge(f"last_day_{column}", f"{help_text} in the last 24 hours", "notice", sums)
