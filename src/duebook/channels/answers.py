"""Helpers that build the `Answer` to a failed send."""

from collections.abc import Iterable

from msgspec.structs import replace

from duebook.models import Accepted, Answer, Deferred, Down, Outgoing

CANCELLED_BEFORE_SEND = Down("the send was cancelled while waiting for the provider, before it had the message")

_MAX_REASON_CHARACTERS = 300


def classify_sender_error(
    reason: str, outgoing: Outgoing, channel_sender: str | None, *, may_be_recipient: bool = False
) -> Answer:
    """Return `Down`, or `Deferred` if the message overrides `channel_sender`, so that other messages still send."""
    overrides_sender = channel_sender is not None and outgoing.message.sender not in (None, channel_sender)
    return Deferred(reason) if overrides_sender else Down(reason, may_be_recipient=may_be_recipient)


def sanitize_reason(reason: str, secrets: Iterable[str | None] = ()) -> str:
    """Redact `secrets` from a provider's text, and truncate it to one printable line."""
    for secret in filter(None, secrets):
        reason = reason.replace(secret, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in reason[:_MAX_REASON_CHARACTERS]).split())


def sanitize_answer(answer: Answer, secrets: Iterable[str | None]) -> Answer:
    return answer if isinstance(answer, Accepted) else replace(answer, reason=sanitize_reason(answer.reason, secrets))
