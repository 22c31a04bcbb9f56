"""Size each claim to about half a second of work."""

import time

_TARGET_SECONDS = 0.5
_MAX_GROWTH_FACTOR = 8


class ThroughputEstimator:
    def __init__(self) -> None:
        self._measured_at, self._committed_count, self._estimate = time.monotonic(), 0, 0

    def estimate_claim_size(self, committed_count: int) -> int:
        """Return how many jobs finish in the target time, from the growth of `committed_count` since the last call."""
        now, count = time.monotonic(), committed_count - self._committed_count
        if count or now - self._measured_at > _TARGET_SECONDS:
            elapsed_seconds = max(now - self._measured_at, _TARGET_SECONDS / _MAX_GROWTH_FACTOR)
            self._estimate = int(count * _TARGET_SECONDS / elapsed_seconds)
            self._measured_at, self._committed_count = now, committed_count
        return self._estimate
