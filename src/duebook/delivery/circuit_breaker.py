"""A channel's circuit breaker. Workers share its state through the channel's row.

While the circuit is open, nothing is sent. After the backoff it is half-open: jobs probe the channel one at a time,
until an acceptance closes the circuit or a failure opens it for twice as long.

A rejection or deferral is provisional. An acceptance shows that it was the message's fault; otherwise
`resolve_failures` decides.
"""

import logging
import random
import re
from functools import partial
from typing import Literal

from msgspec.structs import replace

from duebook.db import Transaction
from duebook.db.channels import (
    MAX_OPEN_SECONDS,
    ChannelRow,
    add_failed_messages,
    close_circuit,
    get_channel,
    open_circuit,
)
from duebook.db.deliveries import find_previously_accepted
from duebook.db.queue import Job, has_ready_job_outside_domains
from duebook.db.transitions import Release
from duebook.delivery.batch_writer import BatchWriter
from duebook.delivery.failure_scope import (
    FAILURE_THRESHOLD,
    Attempt,
    Evidence,
    find_scope,
    get_common_domain,
    get_domain,
)
from duebook.delivery.transitions import defer_job, handle_answer
from duebook.delivery.worker_context import WorkerContext
from duebook.models import Accepted, Answer, Deferred, Down, InDoubt, Throttled
from duebook.util.text import sanitize_text

log = logging.getLogger("duebook")

_DOMAIN_BACKOFF_SECONDS = 60
_TIME_PRECISION_SECONDS = 0.001
_MAX_REMEMBERED_DOMAINS = 10_000


class CircuitBreaker:
    def __init__(self, context: WorkerContext, channel: str, writer: BatchWriter) -> None:
        self._context, self._channel, self._writer = context, channel, writer
        self._state: Literal["closed", "open", "half-open"] = "closed"
        self._is_inferred_outage = False
        self._last_accepted_at = 0.0
        self._accepted_domains: set[str] = set()
        self._domain_retry_times: dict[str, float] = {}
        self._failed_recipients: set[str] = set()
        self._earlier_failure_count = 0
        self._last_failure: Attempt | None = None
        self.needs_control_probe = False
        """Set between a run of failures and the result of one unrelated message, which may disprove an outage."""
        self.provisional_failures: list[Attempt] = []

    @property
    def is_at_threshold(self) -> bool:
        return bool(self._failed_recipients) and self._run_length >= FAILURE_THRESHOLD

    @property
    def is_closed(self) -> bool:
        return self._state == "closed" and not self.is_at_threshold

    @property
    def allows_send(self) -> bool:
        return self._state != "open" and (self.needs_control_probe or not self.is_at_threshold)

    @property
    def _run_length(self) -> int:
        return self._earlier_failure_count + len(self._failed_recipients)

    def load_state(self, row: ChannelRow, *, was_idle: bool) -> None:
        """Adopt the shared state that a claim has read. Unless `was_idle` before it, a local failure may be newer."""
        if row.last_accepted_at >= self._last_accepted_at - _TIME_PRECISION_SECONDS:
            self._last_accepted_at, self._earlier_failure_count = row.last_accepted_at, row.failed_message_count
        if self._state != "open" or was_idle:
            self._state, self._is_inferred_outage = "half-open" if row.failure_count else "closed", row.is_inferred

    def check_domain(self, job: Job, now: float) -> Release | None:
        """Return the deferral of `job` if its domain is failing."""
        if self._domain_retry_times and (until := self._domain_retry_times.get(domain := get_domain(job.to), 0)) > now:
            return defer_job(job, until, f"the provider is not accepting mail for {domain}", None)
        return None

    async def record_attempt(self, attempt: Attempt) -> None:
        """Pass the job's transition to the writer, now or once its scope is known. A cancellation cannot lose it."""
        answer = attempt.answer
        if isinstance(answer, Accepted):
            self._finish(attempt)
            self._record_acceptance(attempt)
            await self._close_if_probing()
        elif attempt.is_ambiguous and 0 < (attempt.job.first_failed_at or 0) < self._last_accepted_at:
            self._finish_as_own_fault(attempt)  # it has failed both before and after another message was accepted
            await self._close_if_probing()
        elif attempt.is_ambiguous and not self._is_known_throttle(attempt):
            self.provisional_failures.append(attempt)
            self._writer.clear_mark(attempt.job)
            self._count_failure(attempt)
        else:
            self._finish(attempt)
            if isinstance(answer, Throttled | Down) or (isinstance(answer, InDoubt) and self._state != "closed"):
                await self._open(attempt, is_inferred=False)
            elif isinstance(answer, InDoubt):
                self._count_failure(attempt)

    async def resolve_failures(self, *, can_probe: bool) -> None:
        """Decide the scope of the provisional failures, or ask for a control probe first. No send may be in flight."""
        assert self._last_failure
        domain = get_common_domain(self._failed_recipients)
        evidence = await self._context.read(partial(self._read_evidence, domain))
        scope = find_scope(evidence)
        can_probe = can_probe and self.is_at_threshold and not self.needs_control_probe
        self.needs_control_probe = scope == "channel" and can_probe
        if self.needs_control_probe:
            return
        if scope == "channel":
            channel_errors = [each for each in self.provisional_failures if each.may_be_channel_error]
            await self._open(
                channel_errors[-1] if channel_errors else self._last_failure, is_inferred=not channel_errors
            )
            return
        self._clear_run()
        if scope == "domain" and domain:
            self._domain_retry_times[domain] = self._context.app.clock.now() + _DOMAIN_BACKOFF_SECONDS
            self.release_failures()
            return
        for attempt in self._take_failures():
            self._finish_as_own_fault(attempt)
        first_failure_count = sum(each.job.first_failed_at is None for each in evidence.failures)
        if (count := first_failure_count - evidence.new_dead_address_count) > 0:
            await self._context.write(partial(add_failed_messages, channel=self._channel, count=count))
        await self._close_if_probing()

    def release_failures(self) -> None:
        """Return the provisional failures to the queue, without charging an attempt."""
        for attempt in self._take_failures():
            assert not isinstance(attempt.answer, Accepted)
            self._finish(attempt, attempt.answer if attempt.may_be_channel_error else Down(attempt.answer.reason))

    def _record_acceptance(self, attempt: Attempt) -> None:
        self._last_accepted_at, self._is_inferred_outage = attempt.answered_at, False
        self._writer.record_acceptance(attempt.answered_at)
        if len(self._accepted_domains) < _MAX_REMEMBERED_DOMAINS:
            self._accepted_domains.add(get_domain(attempt.recipient))
        self._clear_run()
        for failure in self._take_failures():
            self._finish(failure)

    def _is_known_throttle(self, attempt: Attempt) -> bool:
        """A throttle for a domain that has been accepted is most likely a limit on the whole channel."""
        return isinstance(attempt.answer, Throttled) and get_domain(attempt.recipient) in self._accepted_domains

    def _count_failure(self, attempt: Attempt) -> None:
        self._failed_recipients.add(attempt.recipient)
        self._last_failure = attempt

    def _clear_run(self) -> None:
        self._failed_recipients.clear()
        self._earlier_failure_count, self.needs_control_probe = 0, False

    def _take_failures(self) -> list[Attempt]:
        failures, self.provisional_failures = self.provisional_failures, []
        return failures

    def _finish(self, attempt: Attempt, answer: Answer | None = None) -> None:
        job = attempt.job
        if job.first_failed_at is None and attempt.is_ambiguous:
            job = replace(job, first_failed_at=attempt.answered_at)
        config = self._context.app.notices[job.notice]
        self._writer.finish(handle_answer(job, config, answer or attempt.answer, attempt.sent_at, attempt.answered_at))

    def _finish_as_own_fault(self, attempt: Attempt) -> None:
        answer = attempt.answer
        self._finish(attempt, Deferred(answer.reason) if isinstance(answer, Throttled | Down) else answer)

    def _read_evidence(self, domain: str | None, tx: Transaction) -> Evidence:
        app = self._context.app
        dead_jobs = [each.job for each in self.provisional_failures if each.is_dead_address]
        accepted_ids = find_previously_accepted(tx, {job.delivery_id: job.address or "" for job in dead_jobs})
        has_other_domains = False
        if domain and self.is_at_threshold:
            domains = [domain, *(name for name, until in self._domain_retry_times.items() if until > tx.now)]
            has_other_domains = any(
                has_ready_job_outside_domains(tx, heads.notice, domains)
                for heads in app.get_queue_heads(tx)
                if heads.is_claimable and app.notices[heads.notice].notice.channel == self._channel
            )
        return Evidence(
            failures=self.provisional_failures,
            recipient_count=self._run_length,
            new_dead_address_count=len(dead_jobs) - len(accepted_ids),
            has_other_domains=has_other_domains,
            is_probe=self._state != "closed",
            is_inferred_outage=self._is_inferred_outage,
        )

    async def _close_if_probing(self) -> None:
        """Any reply shows that the provider is reachable, but only an acceptance ends an inferred outage."""
        if self._state == "half-open" and not self._is_inferred_outage:
            self._state = "closed"
            await self._context.write(partial(close_circuit, channel=self._channel))

    async def _open(self, attempt: Attempt, *, is_inferred: bool) -> None:
        self._state = "open"
        self._clear_run()
        self.release_failures()
        failure = _build_channel_failure(attempt)
        await self._context.write(partial(record_channel_failure, self._channel, failure, is_inferred))
        if isinstance(failure, Down):
            self._context.statistics.report_error(f"channel {self._channel} is down: {failure.reason}")
        else:
            log.info("channel %s is throttled: %s", self._channel, failure.reason)


def record_channel_failure(channel: str, failure: Throttled | Down, is_inferred: bool, tx: Transaction) -> None:
    """Open the circuit for every worker."""
    row = get_channel(tx, channel, lock=True)
    failure_count = row.failure_count + (row.retry_at <= tx.now)  # concurrent sends that fail count once
    retry_at = tx.now + _compute_backoff(failure, failure_count)
    if retry_at >= row.retry_at:
        row = replace(row, retry_at=retry_at, failure_count=failure_count, is_inferred=is_inferred)
        open_circuit(
            tx, replace(row, status="down" if isinstance(failure, Down) else "throttled", reason=failure.reason)
        )


def _build_channel_failure(attempt: Attempt) -> Throttled | Down:
    answer = attempt.answer
    assert not isinstance(answer, Accepted)
    # The reason goes into alerts and run records, which erasing a person does not cover.
    reason = sanitize_text(re.sub(re.escape(attempt.recipient), "the recipient", answer.reason, flags=re.IGNORECASE))
    if isinstance(answer, Throttled | Down):
        return replace(answer, reason=reason)
    return Down(
        f"its answers are being lost: {reason}" if isinstance(answer, InDoubt) else f"it accepts no message: {reason}"
    )


def _compute_backoff(failure: Throttled | Down, failure_count: int) -> float:
    factor = 2.0 ** min(failure_count - 1, 10)
    if isinstance(failure, Down):
        return min(5 * factor, 300)
    if failure.retry_after is None:
        return min(factor, 60) * random.uniform(1, 1.2)
    return min(max(failure.retry_after, 0.25), MAX_OPEN_SECONDS)
