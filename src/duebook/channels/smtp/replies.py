"""Classify SMTP replies. The code alone is ambiguous: an exceeded quota can be a 454, a 550 or a 554."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from duebook.models import Answer, Deferred, Down, InDoubt, Rejected, Throttled

type Stage = Literal["connect", "MAIL", "RCPT", "DATA", "message"]  # "message" starts with the final dot


class Reply(NamedTuple):
    code: int
    text: str

    def __str__(self) -> str:
        return f"{self.code} {self.text}"


def _compile_any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# The patterns match phrases, not single words, so that an address quoted in a reply cannot match.
_ACCOUNT_ERROR = _compile_any(
    r"^53[0458] ",  # authentication is required or failed
    r"^5.. 5\.4\.5 |^5.. 5\.2\.25[1-5] ",  # sending limits of Gmail and Microsoft
    r"^554 5\.2\.0 .*(quota|limit|outboundspam)|^554 5\.2\.2 ",  # Microsoft: the sender's mailbox quota
    r"daily [\w ]{0,30}(quota|limit)|credits exceeded|sending (is )?(paused|suspended)",
    r"^554 access denied",  # Amazon SES
    r"^5.. 5\.7\.7(05|08|50) ",  # Exchange Online: the tenant or its IP address is blocked
    r"helo command rejected|unusual sending activity|outgoing mail [^<>]*suspended",
    r"^5.*(sender rate|emails per hour|hourly (rate|limit))",
)
_ACCESS_DENIED = _compile_any(  # may depend on the recipient or its domain
    r"relay(ing)? (access )?(denied|disallowed|not permitted)|unable to relay",
    r"client host rejected|authentication required",
    r"address is not verified",  # Amazon SES: the sender, or a recipient of a sandbox account
    r"^5.. 5\.7\.(9|26|515) ",  # the recipient's server requires SPF, DKIM or DMARC
)
_CONNECTION_LIMIT = _compile_any(r"^432 4\.3\.2 ", r"^4.*too many (concurrent |simultaneous )?(smtp )?connections")
_ACCOUNT_RATE_LIMIT = _compile_any(
    r"^432 ", r"^4.*(throttling failure|sending rate|too much mail|relay limit|hourly (rate|limit)|per hour)"
)
_RATE_LIMIT = _compile_any(r"^421 ", r"^4.. 4\.7\.(28|500) ", r'^4.* ratelimit "')  # may apply to one domain
_SENDER_ERROR = _compile_any(
    r"^5.. 5\.(1\.[78]|7\.60) ",
    r"^5.*(sender (address|verify|rejected|identity)|sender domain not verified|sendasdenied)",
)
_SIZE_EXCEEDED = _compile_any(r"^552 ", r"^5.. 5\.3\.4 ")
_UNKNOWN_USER = _compile_any(
    r"^5.. 5\.1\.(1|6|10)\b", r"^550 (?!5\.\d).*(no such (user|mailbox)|user unknown|unknown user)"
)
_QUEUE_ID = _compile_any(
    r"(?:queued as |\bid=|^ok (?=[\w-]{16,}$))([\w.@=+/-]+)", r"(\S+) - gsmtp$", r"(<[^<>\s]+@[^<>\s]+>)"
)


def classify_reply(stage: Stage, reply: Reply, on_sender_error: Callable[[str], Answer] = Down) -> Answer:
    """Classify an unsuccessful `reply`. `on_sender_error` builds the answer if the sender address was rejected."""
    line = str(reply)
    reason = f"{stage}: {line}"
    if stage == "message" and not 400 <= reply.code < 600:
        return InDoubt(reason)
    if _SENDER_ERROR.search(line):  # often reported at RCPT, with the same text as an unknown recipient
        return on_sender_error(reason)
    if stage == "RCPT" and _UNKNOWN_USER.search(line):
        return Rejected(reason, dead_address=True)
    if _ACCOUNT_ERROR.search(line) and not (stage == "RCPT" and line.startswith("554 5.2.2")):
        return Down(reason)
    has_recipient = stage not in ("connect", "MAIL")
    if _ACCESS_DENIED.search(line):
        return Down(reason, may_be_recipient=has_recipient)
    if _ACCOUNT_RATE_LIMIT.search(line) or (stage == "MAIL" and 400 <= reply.code < 500):
        return Throttled(reason)
    if _RATE_LIMIT.search(line):
        return Throttled(reason, may_be_recipient=has_recipient)
    if stage == "connect":
        return Down(reason)
    if stage == "MAIL" and not _SIZE_EXCEEDED.search(line):
        return on_sender_error(reason)
    return Rejected(reason) if reply.code >= 500 else Deferred(reason)


def is_connection_limit(reply: Reply) -> bool:
    """Microsoft 365 enforces its limit in the middle of a transaction, not in the greeting."""
    return bool(_CONNECTION_LIMIT.search(str(reply)))


def parse_queue_id(reply: Reply) -> str | None:
    """Return the ID that the server assigned to an accepted message, if `reply` contains one."""
    match = _QUEUE_ID.search(reply.text[:300])
    return match[match.lastindex] if match and match.lastindex and match[0].isprintable() else None
