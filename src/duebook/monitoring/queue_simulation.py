"""A discrete-event simulation of one channel's priority queue."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct


class Workload(NamedTuple):
    """Deliveries with equal timing. `size` is fractional if it is estimated from a sample."""

    ready_at: float
    expires_at: float
    priority: int
    notice: str
    size: float
    cohort: str = ""


class BusyPeriod(Struct):
    """An interval during which the channel is never idle."""

    starts_at: float
    ends_at: float
    workloads: list[Workload] = []
    expired: list[Workload] = []

    @property
    def expired_count(self) -> int:
        return round(sum(each.size for each in self.expired))


def simulate_queue(workloads: Sequence[Workload], rates: Mapping[str, float]) -> Iterator[BusyPeriod]:
    """Send by priority, then by earliest expiry. `rates` has the sends per second of each notice."""
    arrivals = sorted(workloads, reverse=True)
    while arrivals:
        period = BusyPeriod(arrivals[-1].ready_at, arrivals[-1].ready_at)
        heap: list[tuple[int, float, int]] = []
        remaining: dict[int, float] = {}
        while heap or not period.workloads:
            while arrivals and arrivals[-1].ready_at <= period.ends_at:
                each = arrivals.pop()
                heapq.heappush(heap, (-each.priority, each.expires_at, len(period.workloads)))
                remaining[len(period.workloads)] = each.size
                period.workloads.append(each)
            current = period.workloads[index := heap[0][2]]
            stop_at = min(max(current.expires_at, period.ends_at), arrivals[-1].ready_at if arrivals else math.inf)
            sent = min(remaining[index], (stop_at - period.ends_at) * rates[current.notice])
            remaining[index] -= sent
            period.ends_at = stop_at if remaining[index] else period.ends_at + sent / rates[current.notice]
            if not remaining[index] or current.expires_at <= period.ends_at:
                heapq.heappop(heap)
                if remaining[index]:
                    period.expired.append(current._replace(size=remaining[index]))
        yield period


def find_required_rate(workloads: Sequence[Workload]) -> float | None:
    """Bisect, to within 1%, for the lowest sends per second at which no feasible workload expires."""
    feasible = [each for each in workloads if each.expires_at > each.ready_at]
    if not feasible:
        return None
    low, high = 1e-6, 1e9
    while high / low > 1.01:
        middle = math.sqrt(low * high)
        rates = {each.notice: middle for each in feasible}
        low, high = (
            (middle, high) if any(period.expired for period in simulate_queue(feasible, rates)) else (low, middle)
        )
    return high
