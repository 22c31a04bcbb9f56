"""Estimate the queued and upcoming deliveries.

Next occurrences are counted exactly, from an index. Expiries and later occurrences require evaluating each
schedule's timing, so they are estimated from a sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby, pairwise

from msgspec.structs import replace

from duebook import recurrence
from duebook.admin.occurrences import DAY_SECONDS, HOUR_SECONDS
from duebook.db import reports
from duebook.db.reports import DueCount, PlanSample
from duebook.monitoring.formatting import format_utc_date
from duebook.monitoring.queue_simulation import Workload
from duebook.monitoring.results import Hour, Load
from duebook.monitoring.snapshot import Snapshot, get_sendable_at
from duebook.notice_config import NoticeConfig
from duebook.results import to_datetime
from duebook.scheduling.encoding import decode_timing

_LOAD_SAMPLE_SIZE = 2000

type Window = tuple[float, float]
"""A delivery's `ready_at` and `expires_at`."""


def list_queued_workloads(snapshot: Snapshot, config: NoticeConfig) -> list[Workload]:
    return [
        Workload(
            get_sendable_at(config, max(row.ready_at, snapshot.now), row.tz), row.expires_at or math.inf,
            config.notice.priority, config.name, row.count, row.cohort,
        )
        for row in snapshot.queues[config.name]
        if not (row.is_in_flight or row.is_blocked) and (row.expires_at or math.inf) > snapshot.now
    ]  # fmt: skip


class WorkloadEstimator:
    def __init__(self, snapshot: Snapshot, until: int, sample_size: int) -> None:
        self._snapshot, self._until = snapshot, until
        numbers, self.weight = snapshot.sample_schedule_numbers(sample_size)
        self._sample: defaultdict[str, list[PlanSample]] = defaultdict(list)
        for plan in reports.find_plans(snapshot.tx, numbers, until):
            self._sample[plan.notice].append(plan)

    def list_workloads(self, channel: str) -> list[Workload]:
        configs = self._snapshot.list_channel_notices(channel)
        return [
            *chain(list_queued_workloads(self._snapshot, config), self._estimate_unrecorded(config))
            for config in configs
        ]

    def _estimate_unrecorded(self, config: NoticeConfig) -> Iterator[Workload]:
        sizes: defaultdict[Window, float] = defaultdict(float)
        first_windows: defaultdict[int, Counter[Window]] = defaultdict(Counter)
        for timing, next_at, count in self._group_timings(config):
            with suppress(ValueError, ArithmeticError):  # the scan will mark the schedule as invalid
                first, *later = self._iterate_windows(config, timing, next_at)
                first_windows[next_at // 60][first] += count
                for window in later:
                    sizes[window] += count * self.weight
        for due in self._count_next_due(config):
            default_window = self._compute_window(config, None, due.at, config.compute_expiry(due.at, None, None))
            sampled = first_windows[due.at // 60] or Counter([default_window])
            total = sampled.total()
            for window, count in sampled.items():
                sizes[window] += due.count * count / total
        for (ready_at, expires_at), size in sizes.items():
            if expires_at > self._snapshot.now:
                yield Workload(ready_at, expires_at, config.notice.priority, config.name, size)

    def _count_next_due(self, config: NoticeConfig) -> list[DueCount]:
        tx, notice = self._snapshot.tx, config.notice
        if not notice.shadow:
            return reports.count_due_by_minute(tx, config.name, self._until)
        return reports.count_due_by_minute(tx, config.name, self._until, notice.live_tenants)

    def _group_timings(self, config: NoticeConfig) -> Iterator[tuple[recurrence.Timing, int, int]]:
        """Yield (timing, next_at, count) per group of timings that differ only in `start` and share a due minute."""
        examples: dict[object, tuple[recurrence.Timing, int]] = {}
        counts: Counter[object] = Counter()
        for plan in self._sample[config.name]:
            if not config.is_shadow(plan.tenant):
                timing = decode_timing(plan.timing)
                key = (
                    timing if timing.when.lower().startswith("rrule") else replace(timing, start=""),
                    plan.next_at // 60,
                )
                examples.setdefault(key, (timing, plan.next_at))
                counts[key] += 1
        return ((*examples[key], count) for key, count in counts.items())

    def _iterate_windows(self, config: NoticeConfig, timing: recurrence.Timing, next_at: int) -> Iterator[Window]:
        """Yield the window of the occurrence at `next_at`, then those of future occurrences."""
        calendars, now = self._snapshot.calendars, int(self._snapshot.now)

        def iterate_groups(after: int) -> Iterator[list[recurrence.Occurrence]]:
            """Steps of different cycles can be due at one instant, and do not supersede each other."""
            occurrences = recurrence.iterate_occurrences(timing, after, calendars)
            return (list(group) for _, group in groupby(occurrences, lambda each: each.at))

        current = next(iterate_groups(next_at - 1), [recurrence.Occurrence(format_utc_date(next_at), next_at, "")])
        first = current if current[0].at == next_at else [replace(current[0], at=next_at)]
        for group, following in pairwise(chain([first], iterate_groups(max(next_at, now)), [[]])):
            if group[0].at >= self._until:
                return
            for each in group:
                expires_at = config.compute_occurrence_expiry(
                    timing, each, following[0].at if following else None, calendars
                )
                yield self._compute_window(config, timing.tz, each.at, expires_at)

    def _compute_window(self, config: NoticeConfig, tz: str | None, at: int, expires_at: int | None) -> Window:
        return get_sendable_at(config, max(at, self._snapshot.now), tz), expires_at or math.inf


def list_channel_loads(snapshot: Snapshot) -> list[Load]:
    first = int(snapshot.now) // HOUR_SECONDS * HOUR_SECONDS - DAY_SECONDS
    starts = range(first, first + 2 * DAY_SECONDS + HOUR_SECONDS, HOUR_SECONDS)
    estimator, stats = WorkloadEstimator(snapshot, starts.stop, _LOAD_SAMPLE_SIZE), snapshot.list_hourly_stats(first)
    loads = []
    for name, channel in snapshot.app.settings.channels.items():
        notices = {config.name for config in snapshot.list_channel_notices(name)}
        sent: Counter[int] = Counter()
        upcoming: defaultdict[int, float] = defaultdict(float)
        for row in stats:
            sent[row.hour] += row.sends - row.retries if row.notice in notices else 0
        for workload in estimator.list_workloads(name):
            upcoming[int(workload.ready_at) // HOUR_SECONDS * HOUR_SECONDS] += (
                workload.size if workload.ready_at < workload.expires_at else 0
            )
        rate = snapshot.get_rate(name)
        hours = [Hour(to_datetime(start), sent[start], round(upcoming[start])) for start in starts]
        loads.append(Load(name, channel.rate, rate and rate * HOUR_SECONDS, hours))
    return loads
