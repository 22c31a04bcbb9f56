"""The pre-send checks: pure functions that decide, in order, whether a job may be sent now."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from duebook import recurrence
from duebook.db.blocks import Block
from duebook.db.deliveries import Cause
from duebook.db.history import HistoryKind
from duebook.db.queue import Job
from duebook.db.suppressions import SuppressionRow
from duebook.db.transitions import Finalize, JobTransition, Release
from duebook.delivery.transitions import can_replay, defer_job, expire_job
from duebook.keys import strip_resend_suffix
from duebook.notice_config import NoticeConfig


def check_job(
    job: Job,
    config: NoticeConfig,
    now: float,
    suppression: SuppressionRow | None,
    blocks: Sequence[Block],
    calendars: recurrence.Calendars | None,
) -> JobTransition | None:
    """Return None if `job` may be sent, or else its transition."""
    if job.has_expired(now):
        return expire_job(job, config)
    if job.cancel_reason or not job.active:
        reason = job.cancel_reason or "the schedule is inactive or removed"
        return Finalize.as_unsent(job, "skipped", Cause.CANCELLED, reason)
    if suppression:
        return Finalize.as_unsent(job, "skipped", Cause.SUPPRESSED, _describe_suppression(suppression))
    if blocks:
        # A notice-wide block that began during this claim stops the next one, so the job's status need not change.
        return Release(replace(job, reason=blocks[0].reason), is_blocked=blocks[-1].scope != "notice")
    if job.in_doubt_count and not can_replay(job, config, now):
        reason = f"the provider would no longer drop a repeat: {job.reason}"
        return Finalize.as_unsent(job, "unknown", Cause.REPLAY_DISABLED, reason)
    if is_poison_suspect(job) and job.attempts >= config.notice.max_attempts:
        reason = f"its worker died on each of {job.attempts} attempts"
        return Finalize.as_unsent(job, "failed", Cause.ATTEMPTS_EXHAUSTED, reason)
    return _check_time(job, config, now, calendars) if calendars or config.quiet_hours else None


def find_applicable_suppression(rows: Iterable[SuppressionRow], config: NoticeConfig) -> SuppressionRow | None:
    """Return which of one address's `rows` stops the notice. A `required` notice ignores unsubscribes."""
    notices = ("",) if config.notice.required else ("", config.name)
    return min((row for row in rows if row.notice in notices), key=lambda row: row.notice, default=None)


def is_poison_suspect(job: Job) -> bool:
    """Whether `job` may be a poison message, which crashes each worker that processes it."""
    return job.lease_expiry_count >= 2


def _describe_suppression(row: SuppressionRow) -> str:
    if row.notice:
        return "the recipient unsubscribed"
    return f"the address is suppressed: {row.reason}" if row.reason else "the address is suppressed"


def _check_time(
    job: Job, config: NoticeConfig, now: float, calendars: recurrence.Calendars | None
) -> JobTransition | None:
    try:
        timing, occurrence = config.defaults.build_timing(job), strip_resend_suffix(job.occurrence)
        if calendars and (reason := recurrence.get_closure_reason(timing, occurrence, job.due_at, calendars)):
            return Finalize.as_unsent(job, "skipped", Cause.CANCELLED, reason)
        if config.quiet_hours and (until := config.quiet_hours.get_end(now, timing.tz)):
            return defer_job(job, until, f"quiet hours, {config.notice.quiet}", HistoryKind.DEFERRED)
    except ValueError as error:
        return Finalize.as_unsent(job, "failed", Cause.INVALID_SCHEDULE, str(error))
    return None
