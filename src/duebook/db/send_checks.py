"""The health of each notice's send-time check, shared by all workers."""

from duebook.db.transaction import Row, Transaction

FAILURE_PREFIX = "check failed: "
"""Starts the `reason` of a job whose last check failed."""

_OUTAGE_FAILURE_COUNT = 10
_RECENT_SUCCESS_SECONDS = 60


class CheckHealth(Row, frozen=True):
    succeeded_at: float
    failing_since: float | None
    failure_count: int
    """The number of deliveries whose check has failed for the first time since `succeeded_at`."""

    @property
    def is_outage(self) -> bool:
        """Whether the check fails for everyone: for many deliveries in a row, or for a few with no recent success."""
        if self.failing_since is None:
            return False
        has_recent_success = self.failing_since - self.succeeded_at < _RECENT_SUCCESS_SECONDS
        return self.failure_count >= (_OUTAGE_FAILURE_COUNT if has_recent_success else 1)


class FailedCheck(Row, frozen=True):
    id: str
    reason: str


def find_check_health(tx: Transaction, notice: str) -> CheckHealth | None:
    return tx.fetch_first(CheckHealth, "send_checks.find_health", notice=notice)


def record_check_success(tx: Transaction, notice: str) -> None:
    tx.execute("send_checks.record_success", notice=notice)


def record_check_failure(tx: Transaction, notice: str, *, started_at: float) -> None:
    """Record the first failure of one delivery's check."""
    tx.execute("send_checks.record_failure", notice=notice, started_at=started_at)


def find_failed_check(tx: Transaction, notice: str) -> FailedCheck | None:
    """Return any one of the notice's queued deliveries whose last check failed."""
    return tx.fetch_first(FailedCheck, "send_checks.find_failed", notice=notice, pattern=f"{FAILURE_PREFIX}%")
