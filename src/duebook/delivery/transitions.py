"""Pure functions from an event in a job's life to its transition."""

import random

from msgspec.structs import replace

from duebook import recurrence
from duebook.db.deliveries import Cause
from duebook.db.history import HistoryKind
from duebook.db.queue import Job
from duebook.db.transitions import Finalize, JobTransition, Release
from duebook.models import Accepted, Answer, Deferred, Down, InDoubt, NotReady, Rejected, Throttled
from duebook.notice_config import NoticeConfig
from duebook.util.text import sanitize_text

_INITIAL_BACKOFF_SECONDS = 30
_MAX_BACKOFF_SECONDS = 4 * 3600
_MAX_CHECK_BACKOFF_SECONDS = 600
_NOT_READY_TIMEOUT_SECONDS = 86400


def handle_answer(job: Job, config: NoticeConfig, answer: Answer, sent_at: float, now: float) -> JobTransition:
    match answer:
        case Accepted():
            provider_id = answer.provider_id and sanitize_text(answer.provider_id)
            keep_message = config.keeps_message
            return Finalize(_count_attempt(job), "submitted", provider_id=provider_id, keep_message=keep_message)
        case Throttled() | Down():
            kind = HistoryKind.THROTTLED if isinstance(answer, Throttled) else HistoryKind.CHANNEL_DOWN
            return Release(replace(job, reason=sanitize_text(answer.reason)), history_kind=kind, is_last=True)
        case Deferred():
            return handle_transient_error(job, config, answer.reason, now)
        case Rejected(opted_out=True):
            return Finalize.as_unsent(_count_attempt(job), "skipped", Cause.SUPPRESSED, answer.reason)
        case Rejected():
            cause = Cause.DEAD_ADDRESS if answer.dead_address else Cause.REJECTED
            return fail_job(job, cause, answer.reason)
        case InDoubt():
            job = _count_in_doubt(_count_attempt(job), sent_at)
            if _should_replay(job, config, now):
                return defer_job(job, _compute_retry_time(job, now), answer.reason, HistoryKind.IN_DOUBT)
            return Finalize.as_unsent(job, "unknown", Cause.IN_DOUBT, answer.reason)


def handle_transient_error(job: Job, config: NoticeConfig, reason: str, now: float) -> JobTransition:
    """The attempt certainly sent nothing. Retry with backoff, up to `max_attempts`."""
    if job.attempts + 1 >= config.notice.max_attempts:
        return fail_job(job, Cause.ATTEMPTS_EXHAUSTED, reason)
    job = _count_attempt(job)
    return defer_job(job, _compute_retry_time(job, now), reason, HistoryKind.ATTEMPT_FAILED)


def handle_not_ready(job: Job, result: NotReady, now: float, callback_name: str = "render") -> JobTransition:
    retry_at = now + max(1, recurrence.parse_duration(result.retry_in, "retry_in"))
    first_at = job.first_not_ready_at or now
    timeout_at = first_at + _NOT_READY_TIMEOUT_SECONDS
    if now >= timeout_at:
        return Finalize.as_unsent(
            job, "failed", Cause.RENDER_NOT_READY, f"{callback_name} was still not ready after a day"
        )
    kind = None if job.first_not_ready_at else HistoryKind.DEFERRED
    return defer_job(
        replace(job, first_not_ready_at=first_at), min(retry_at, timeout_at), f"{callback_name} is not ready", kind
    )


def defer_failed_check(job: Job, reason: str, failing_since: float, now: float, *, is_first_failure: bool) -> Release:
    """Use no attempt. The backoff therefore grows with the time since `failing_since`."""
    backoff_seconds = min(max(now - failing_since, _INITIAL_BACKOFF_SECONDS), _MAX_CHECK_BACKOFF_SECONDS)
    retry_at = now + backoff_seconds * random.uniform(0.5, 1)
    return defer_job(job, retry_at, reason, HistoryKind.DEFERRED if is_first_failure else None)


def handle_lease_expiry(job: Job, config: NoticeConfig, now: float) -> JobTransition:
    job = replace(job, lease_expiry_count=job.lease_expiry_count + 1)
    if job.sending_at is None:
        return Release(job)
    job, reason = _count_in_doubt(job, job.sending_at), "its worker stopped while it was being sent"
    if _should_replay(job, config, now):
        return Release(replace(job, reason=reason), history_kind=HistoryKind.IN_DOUBT)
    return Finalize.as_unsent(_count_attempt(job), "unknown", Cause.IN_DOUBT, reason)


def expire_job(job: Job, config: NoticeConfig) -> Finalize:
    reason = config.describe_expiry(job.occurrence, job.due_at, job.expires_at or 0)
    return Finalize.as_unsent(
        job, "expired", Cause.EXPIRED, f"{reason}; before that: {job.reason}" if job.reason else reason
    )


def fail_job(job: Job, cause: Cause, reason: str) -> Finalize:
    return Finalize.as_unsent(_count_attempt(job), "failed", cause, reason)


def defer_job(job: Job, until: float, reason: str, history_kind: HistoryKind | None) -> Release:
    return Release(replace(job, reason=sanitize_text(reason)), min(until, job.expires_at or until), history_kind)


def can_replay(job: Job, config: NoticeConfig, now: float) -> bool:
    """Whether a job that the provider may have accepted can be sent again."""
    return _is_resend_requested(job, config) or is_deduplicated(config, job.route, job.first_in_doubt_at or 0, now)


def is_deduplicated(config: NoticeConfig, route: str | None, first_sent_at: float, now: float) -> bool:
    window_seconds = config.channel.replay_window * 0.95  # a margin for clock skew and request time
    return route == config.route and window_seconds > max(0, now - first_sent_at)


def _should_replay(job: Job, config: NoticeConfig, now: float) -> bool:
    has_attempts = job.attempts < config.notice.max_attempts
    return _is_resend_requested(job, config) or (has_attempts and can_replay(job, config, now))


def _is_resend_requested(job: Job, config: NoticeConfig) -> bool:
    return config.notice.on_unknown == "send-again" and job.in_doubt_count == 1


def _count_attempt(job: Job) -> Job:
    return replace(job, attempts=job.attempts + 1)


def _count_in_doubt(job: Job, sent_at: float) -> Job:
    return replace(job, in_doubt_count=job.in_doubt_count + 1, first_in_doubt_at=job.first_in_doubt_at or sent_at)


def _compute_retry_time(job: Job, now: float) -> float:
    """Exponential backoff with jitter."""
    backoff_seconds: float = min(_INITIAL_BACKOFF_SECONDS * 3 ** min(job.attempts - 1, 10), _MAX_BACKOFF_SECONDS)
    return now + backoff_seconds * random.uniform(0.5, 1)
