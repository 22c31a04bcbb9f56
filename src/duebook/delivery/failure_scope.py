"""Decide from evidence whether a run of failures is the fault of its messages, of one domain or of the channel.

No list of reply codes is complete, so a rejection alone does not show its scope.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from duebook.db.queue import Job
from duebook.models import Answer, Deferred, Down, Rejected, Throttled

FAILURE_THRESHOLD = 10

type Scope = Literal["message", "domain", "channel"]


class Attempt(Struct, frozen=True, gc=False):
    job: Job
    answer: Answer
    sent_at: float
    answered_at: float

    @property
    def recipient(self) -> str:
        return (self.job.address or "").lower()

    @property
    def is_dead_address(self) -> bool:
        return isinstance(self.answer, Rejected) and self.answer.dead_address

    @property
    def may_be_channel_error(self) -> bool:
        """Whether the answer blames the channel, but could concern only this recipient."""
        return isinstance(self.answer, Throttled | Down) and self.answer.may_be_recipient

    @property
    def is_ambiguous(self) -> bool:
        """Whether the message was certainly not accepted, for a reason whose scope is unknown."""
        is_rejection = isinstance(self.answer, Rejected) and not self.answer.opted_out
        return is_rejection or isinstance(self.answer, Deferred) or self.may_be_channel_error


class Evidence(Struct, frozen=True):
    failures: Sequence[Attempt]
    """The provisional failures since the last acceptance."""
    recipient_count: int
    """The distinct recipients that have failed since then, including those whose failure is already final."""
    new_dead_address_count: int
    """How many of `failures` report an unknown mailbox for an address that was never accepted."""
    has_other_domains: bool
    """Whether all those recipients share a domain, and a job for another domain is ready."""
    is_probe: bool
    is_inferred_outage: bool


def get_domain(address: str) -> str:
    return address.partition("@")[2].lower()


def get_common_domain(addresses: Collection[str]) -> str | None:
    domains = set(map(get_domain, addresses))
    return domains.pop() or None if len(domains) == 1 else None


def find_scope(evidence: Evidence) -> Scope:
    """Call this when the run has reached `FAILURE_THRESHOLD`, or when there is nothing else to try."""
    # A new list may really consist of dead addresses, so those cannot be most of the evidence.
    credible_count = evidence.recipient_count - evidence.new_dead_address_count
    if evidence.recipient_count >= FAILURE_THRESHOLD and credible_count >= FAILURE_THRESHOLD / 2:
        return "domain" if evidence.has_other_domains else "channel"
    for failure in evidence.failures:
        has_failed_before = failure.job.first_failed_at is not None
        if failure.may_be_channel_error and (evidence.is_probe or not has_failed_before):
            return "channel"
    return "channel" if evidence.is_inferred_outage and credible_count else "message"
