"""The current time, in seconds since the epoch."""

import time

_SYNC_TOLERANCE_SECONDS = 0.02


class Clock:
    """Follows the database server's clock or, after `move_to` or with `start`, runs on from a simulated instant."""

    def __init__(self, start: float | None = None) -> None:
        self._is_simulated = start is not None
        self._offset = 0.0 if start is None else start - time.time()

    def now(self) -> float:
        return time.time() + self._offset

    def move_to(self, instant: float) -> None:
        self._is_simulated = True
        self._offset = instant - time.time()

    def synchronize(self, server_time: float, round_trip_seconds: float) -> None:
        """Adopt `server_time` if it differs from this clock by more than the measurement error."""
        if not self._is_simulated and abs(server_time - self.now()) > round_trip_seconds + _SYNC_TOLERANCE_SECONDS:
            self._offset = server_time + round_trip_seconds / 2 - time.time()
