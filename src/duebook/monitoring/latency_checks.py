"""Diagnose late deliveries: a scheduler in the wrong time zone, missed ticks, a backlog, or jitter."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from duebook import recurrence
from duebook.admin import occurrences
from duebook.admin.occurrences import DAY_SECONDS, HOUR_SECONDS
from duebook.db.deliveries import SENT_STATES, DeliveryRow, find_deliveries, get_ids
from duebook.db.history import HistoryKind, list_history
from duebook.db.runs import list_runs
from duebook.db.schedules import ScheduleRow
from duebook.monitoring.formatting import format_count, format_duration
from duebook.monitoring.results import Finding
from duebook.monitoring.snapshot import Snapshot

_DELIVERIES_PER_SCHEDULE = 7
_LOOKBACK_SECONDS = 14 * DAY_SECONDS
_HOUR_TOLERANCE_SECONDS = 180
_MIN_OFFSET_SHARE = 0.8
_PROVIDER_EVENTS = HistoryKind.ACCEPTED, HistoryKind.DELIVERED, HistoryKind.BOUNCED


def check_latency(snapshot: Snapshot, sample: Sequence[ScheduleRow]) -> Iterator[Finding]:
    runs = list_runs(snapshot.tx, 5000)
    scans = sorted(
        (run.started_at, run.started_at + run.seconds) for run in runs if run.command in ("tick", "scan", "run")
    )
    gaps = [(gap_start, gap_end) for (_, gap_start), (gap_end, _) in pairwise(scans)]
    recent = _list_recent_deliveries(snapshot, sample)
    for config in snapshot.configs:
        if deliveries := [delivery for delivery in recent if delivery.notice == config.name]:
            check = f"timing of {config.name}"
            warnings = [*_diagnose_late_scans(snapshot, deliveries, gaps), *_diagnose_backlog(snapshot, deliveries)]
            yield from (Finding(check, "warning", text) for text in warnings)
            if not warnings:
                yield Finding(check, "ok", _describe_jitter(deliveries))


def _list_recent_deliveries(snapshot: Snapshot, sample: Sequence[ScheduleRow]) -> list[DeliveryRow]:
    """Return each schedule's latest deliveries, except those whose history explains a delay, such as a retry."""
    ids = sorted({(row.number, name) for row in sample for name in occurrences.list_cursor_occurrences(row)})
    deliveries: dict[tuple[int, str], DeliveryRow] = {}
    for _ in range(_DELIVERIES_PER_SCHEDULE):
        page = [e for e in find_deliveries(snapshot.tx, ids) if e.recorded_at > snapshot.now - _LOOKBACK_SECONDS]
        deliveries |= zip(get_ids(page), page, strict=True)
        ids = [(e.schedule, e.previous) for e in page if e.previous and (e.schedule, e.previous) not in deliveries]
    history = list_history(snapshot.tx, list(deliveries))
    excluded_ids = set(get_ids(event for event in history if event.kind not in _PROVIDER_EVENTS))
    return [delivery for name, delivery in deliveries.items() if name not in excluded_ids]


def _get_scan_lag(delivery: DeliveryRow) -> float:
    return delivery.recorded_at - delivery.due_at


def _diagnose_late_scans(
    snapshot: Snapshot, deliveries: list[DeliveryRow], gaps: list[tuple[float, float]]
) -> Iterator[str]:
    late = [
        e
        for e in deliveries
        if _get_scan_lag(e) >= snapshot.get_threshold("scan_stale") or e.recorded_at >= (e.expires_at or 1e12)
    ]
    if not late:
        return
    hours = Counter(
        round(_get_scan_lag(e) / HOUR_SECONDS)
        for e in late
        if abs(_get_scan_lag(e) - round(_get_scan_lag(e) / HOUR_SECONDS) * HOUR_SECONDS) <= _HOUR_TOLERANCE_SECONDS
    )
    # The scheduler's time zone matters only if ticks are infrequent.
    is_infrequent = not gaps or median(gap_end - gap_start for gap_start, gap_end in gaps) > 3 * HOUR_SECONDS
    offset_hours, count = next(iter(hours.most_common(1)), (0, 0))
    if is_infrequent and 0 < offset_hours < 24 and count >= _MIN_OFFSET_SHARE * len(late):
        early = f" (or the tick runs {format_count(24 - offset_hours, 'hour')} early)" if offset_hours > 12 else ""
        yield (
            f"A zone mistake: {count:,} of {len(deliveries):,} checked were recorded "
            f"{format_count(offset_hours, 'whole hour')} late{early}. "
            "The external scheduler uses a different time zone, or missed a DST transition. Tick every five minutes."
        )
        return
    worst = max(late, key=_get_scan_lag)
    gap = next(
        (
            (gap_start, gap_end)
            for gap_start, gap_end in gaps
            if gap_start <= worst.due_at + 1 and worst.due_at < gap_end
        ),
        None,
    )
    gap_text = (
        f" No scan ran from {recurrence.format_instant(gap[0])} to {recurrence.format_instant(gap[1])}." if gap else ""
    )
    yield (
        f"A missed window: {len(late):,} of {len(deliveries):,} checked were recorded up to "
        f"{format_duration(_get_scan_lag(worst))} late, the worst due {recurrence.format_instant(worst.due_at)}."
        f"{gap_text} Check the scheduler and `duebook runs`."
    )


def _diagnose_backlog(snapshot: Snapshot, deliveries: list[DeliveryRow]) -> Iterator[str]:
    states = (*SENT_STATES, "expired", "queued")
    waits = [(e.ended_at or snapshot.now) - e.recorded_at for e in deliveries if e.state in states]
    if slow := [wait for wait in waits if wait >= snapshot.get_threshold("queue_age")]:
        yield (
            f"A backlog: {len(slow):,} of {len(deliveries):,} checked waited up to {format_duration(max(slow))} "
            "in the queue. Check for a rate limit, a pause or too few workers, with `duebook forecast`."
        )


def _describe_jitter(deliveries: list[DeliveryRow]) -> str:
    worst = max(1, *map(_get_scan_lag, deliveries))
    cause = "harmless jitter" if worst < 120 else "the wait for the next tick"
    return f"The last {len(deliveries):,} checked were recorded at most {format_duration(worst)} late: {cause}."
