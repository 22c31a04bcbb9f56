"""Forecast the duration of each upcoming burst, and how many of its deliveries will expire."""

import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from duebook.admin.occurrences import DAY_SECONDS
from duebook.db.reports import HourlyStatsRow
from duebook.db.runs import list_runs
from duebook.errors import InvalidInput
from duebook.monitoring.queue_simulation import Workload, find_required_rate, simulate_queue
from duebook.monitoring.results import Burst, Forecast, Pace
from duebook.monitoring.snapshot import Snapshot
from duebook.monitoring.workload import WorkloadEstimator
from duebook.notice_config import parse_positive_duration
from duebook.results import to_datetime

_TICK_BUDGET_SECONDS = 900
_RATE_HEADROOM = 1.02
"""Workers divide a rate limit by this factor."""
_SAMPLE_SIZE = 100_000
_MAX_AHEAD_SECONDS = 62 * DAY_SECONDS
_DEFAULT_SEND_SECONDS = 0.2
_MIN_SEND_SECONDS = 1e-5
_MIN_RUN_SENDS, _MIN_SATURATED_RATE = 2000, 250
_DEGRADED_SLOWDOWN, _DEGRADED_RETRY_SHARE = 3, 0.1


def build_forecast(snapshot: Snapshot, ahead: str | float, workers: int) -> Forecast:
    if (seconds := parse_positive_duration(ahead, "ahead")) > _MAX_AHEAD_SECONDS:
        raise InvalidInput("ahead", ahead, f"use at most {_MAX_AHEAD_SECONDS // DAY_SECONDS} days")
    if not 1 <= workers <= 10_000:
        raise InvalidInput("workers", workers, "use a number from 1 to 10000")
    until = int(snapshot.now + seconds)
    estimator = WorkloadEstimator(snapshot, until, _SAMPLE_SIZE)
    stats = snapshot.list_hourly_stats(snapshot.now - 7 * DAY_SECONDS)
    paces = {p.name: _measure_pace(p.name, [row for row in stats if row.notice == p.name]) for p in snapshot.configs}
    max_rate = _measure_worker_rate(snapshot) * workers
    bursts = [
        *_simulate_bursts(snapshot, channel, estimator.list_workloads(channel), paces, workers, max_rate)
        for channel in snapshot.app.settings.channels
    ]
    bursts.sort(key=lambda burst: burst.starts_at)
    return Forecast(
        to_datetime(snapshot.now), to_datetime(until), workers, bursts, list(paces.values()), estimator.weight > 1
    )


def _measure_pace(notice: str, stats: Sequence[HourlyStatsRow]) -> Pace:
    if not (sends := sum(row.sends for row in stats)):
        return Pace(notice, 0, _DEFAULT_SEND_SECONDS, 0, 0)
    render = sum(row.render_seconds for row in stats) / max(1, sum(row.renders for row in stats))
    send = max(sum(row.send_seconds for row in stats) / sends, _MIN_SEND_SECONDS)
    return Pace(notice, round(render, 6), round(send, 6), round(sum(row.retries for row in stats) / sends, 4), sends)


def _measure_worker_rate(snapshot: Snapshot) -> float:
    """Return the past week's highest sends per second. With a fast provider, the worker is the bottleneck."""
    runs = list_runs(snapshot.tx, 2500)
    rates = [
        sent / run.seconds
        for run in runs
        if run.command in ("tick", "work") and run.started_at > snapshot.now - 7 * DAY_SECONDS and run.seconds > 0
        if (sent := msgspec.json.decode(run.counts).get("submitted", 0)) >= _MIN_RUN_SENDS
    ]
    return max((rate for rate in rates if rate >= _MIN_SATURATED_RATE), default=math.inf)


def _simulate_bursts(
    snapshot: Snapshot,
    channel: str,
    workloads: list[Workload],
    paces: Mapping[str, Pace],
    workers: int,
    max_rate: float,
) -> Iterator[Burst]:
    rate, in_flight = snapshot.get_rate(channel), snapshot.app.settings.channels[channel].concurrency * workers
    limit = rate / _RATE_HEADROOM if rate else math.inf

    def compute_capacity(pace: Pace, slowdown: float = 1) -> float:
        """Without a rate limit, rendering and sending are pipelined."""
        total_seconds = pace.render_seconds + pace.send_seconds
        return (
            min(max_rate, in_flight / (total_seconds if rate else max(pace.send_seconds, total_seconds / 2))) / slowdown
        )

    def compute_rates(slowdown: float = 1, extra_retry_share: float = 0) -> dict[str, float]:
        return {
            notice: min(limit, compute_capacity(pace, slowdown)) * max(0.05, 1 - pace.retry_share - extra_retry_share)
            for notice, pace in paces.items()
        }

    degraded_rates = compute_rates(_DEGRADED_SLOWDOWN, _DEGRADED_RETRY_SHARE)
    for period in simulate_queue(workloads, compute_rates()):
        if not (count := round(sum(each.size for each in period.workloads))):
            continue
        notices = sorted({each.notice for each in period.workloads})
        degraded_seconds = (
            max(each.ends_at for each in simulate_queue(period.workloads, degraded_rates)) - period.starts_at
        )
        is_feasible = any(each.expires_at > each.ready_at for each in period.expired)
        required_rate = find_required_rate(period.workloads) if period.expired_count and is_feasible else None
        success_share = max(0.05, 1 - max(paces[notice].retry_share for notice in notices))
        yield Burst(
            channel=channel,
            notices=notices,
            starts_at=to_datetime(period.starts_at),
            count=count,
            seconds=round(period.ends_at - period.starts_at, 2),
            will_miss=period.expired_count,
            rate_needed=required_rate and float(f"{required_rate * _RATE_HEADROOM / success_share * 1.005:.3g}"),
            limited_by="rate" if all(limit <= compute_capacity(paces[notice]) for notice in notices) else "concurrency",
            bad_day_seconds=round(degraded_seconds, 2),
            fits_in_tick=degraded_seconds <= _TICK_BUDGET_SECONDS,
        )
