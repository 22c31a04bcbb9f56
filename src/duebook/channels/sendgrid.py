"""Send email through SendGrid."""

import time
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from duebook.channels.answers import classify_sender_error
from duebook.channels.base import Callback
from duebook.channels.callbacks import EventKind, build_event, build_signature_error
from duebook.channels.http import Request, Response
from duebook.channels.json_access import get_string, get_value, parse_json
from duebook.channels.mail import REF_TAG, Mailbox, build_mail
from duebook.channels.mail_api import MailApiChannel
from duebook.errors import NO_VALUE, InvalidInput, require_extra
from duebook.models import Accepted, Answer, Outgoing, ProviderEvent, Rejected, Throttled
from duebook.util.http_headers import parse_retry_after
lazy from duebook.channels.http_client import HttpConnection

_EVENT_KINDS = frozendict[str, EventKind](
    processed="accepted", deferred="accepted", delivered="delivered",
    bounce="bounced", dropped="bounced", spamreport="complained",
)  # fmt: skip
_PERMANENT_DROP_REASONS = ("Bounced Address", "Invalid", "Spam Reporting Address")


@dataclass(kw_only=True)
class Sendgrid(MailApiChannel):
    """`events_key` is the event webhook's public key. Set `activity` if the account has the Email Activity API."""

    events_key: str | None = field(default=None, repr=False)
    activity: bool = False
    base_url: str = field(default="https://api.sendgrid.com", repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            self._events_key = b64decode(self.events_key or "", validate=True)
        except ValueError:
            raise InvalidInput("events_key", NO_VALUE, "must be SendGrid's verification key, in base64") from None

    @property
    def looks_up(self) -> bool:
        return self.activity

    @property
    def confirms(self) -> bool:
        return bool(self.events_key)

    def build_request(self, outgoing: Outgoing) -> Request:
        mail = build_mail(outgoing, self.sender)
        bodies = (("text/plain", mail.text), ("text/html", mail.html))
        payload = {
            "personalizations": [{"to": [{"email": mail.to}], "custom_args": {REF_TAG: mail.ref}}],
            "from": _serialize_mailbox(mail.sender),
            "reply_to": mail.reply_to and _serialize_mailbox(mail.reply_to),
            "subject": mail.subject or " ",  # SendGrid rejects an empty subject or body
            "content": [{"type": media_type, "value": body or " "} for media_type, body in bodies if body is not None],
            "headers": mail.headers,
            "attachments": [
                {"filename": file.filename, "content": file.content, "type": str(file.content_type).partition(";")[0]}
                for file in mail.attachments
            ],
        }
        return Request.from_json("/v3/mail/send", payload)

    def classify_response(self, response: Response, outgoing: Outgoing) -> Answer:
        if response.status == 202:
            return Accepted(response.headers.get("X-Message-Id"))
        error = get_value(parse_json(response.body), "errors", 0)
        field_path = get_string(error, "field")
        reason = response.format_reason(field_path, get_string(error, "message"))
        if response.status == 429:
            return Throttled(reason, _get_retry_delay(response.headers))
        if response.status == 400 and field_path.startswith("personalizations.0.to"):
            return Rejected(reason, dead_address=True)
        if response.status in (400, 403) and field_path.partition(".")[0] == "from":
            return classify_sender_error(reason, outgoing, self.sender)
        return response.classify_status(reason)

    async def find_message(self, connection: HttpConnection, ref: str) -> Accepted | None:
        if not self.activity:
            return None
        query = urlencode({"limit": 1, "query": f"(unique_args['{REF_TAG}']=\"{ref}\")"})
        response = await connection.call_api(Request(f"/v3/messages?{query}"))
        message_id = get_string(parse_json(response.body), "messages", 0, "msg_id")
        return Accepted(_strip_id_suffix(message_id)) if message_id else None

    async def check_account(self, connection: HttpConnection) -> str | None:
        response = await connection.call_api(Request("/v3/scopes"))
        body = parse_json(response.body)
        if not response.ok:
            return response.format_reason(get_string(body, "errors", 0, "message"))
        scopes = get_value(body, "scopes")
        return None if isinstance(scopes, list) and "mail.send" in scopes else "the API key lacks Mail Send access"

    async def events(self, callback: Callback) -> list[ProviderEvent]:
        if not self._events_key:
            return await super().events(callback)
        _verify_signature(callback, self._events_key)
        items = body if isinstance(body := parse_json(callback.body), list) else []
        return [_parse_event(item) for item in items if get_string(item, "event") in _EVENT_KINDS]


def _serialize_mailbox(mailbox: Mailbox) -> dict[str, str]:
    return {"email": mailbox.address} | ({"name": mailbox.name} if mailbox.name else {})


def _get_retry_delay(headers: Mapping[str, str]) -> float | None:
    reset = headers.get("X-RateLimit-Reset", "")
    if reset.isdecimal() and float(reset) > 1e9:  # documented both as a Unix timestamp and as a delay
        reset = f"{max(float(reset) - time.time(), 0):.3f}"
    return parse_retry_after(headers.get("Retry-After", reset))


def _strip_id_suffix(message_id: str) -> str:
    return message_id.partition(".")[0]


def _parse_event(item: Any) -> ProviderEvent:
    name, reason, bounce_type = get_string(item, "event"), get_string(item, "reason"), get_string(item, "type")
    return build_event(
        _EVENT_KINDS[name],
        ref=get_string(item, REF_TAG),
        provider_id=_strip_id_suffix(get_string(item, "sg_message_id")),
        address=get_string(item, "email"),
        is_permanent=bounce_type in ("bounce", "") if name == "bounce" else reason in _PERMANENT_DROP_REASONS,
        timestamp=get_string(item, "timestamp"),
        detail=f"{name} {reason}",
    )


def _verify_signature(callback: Callback, public_key: bytes) -> None:
    """Accept a timestamp of any age: retries reuse the signature for a day, and duplicate events are harmless."""
    with require_extra("http"):
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

    signature = callback.headers.get("x-twilio-email-event-webhook-signature", "")
    timestamp = callback.headers.get("x-twilio-email-event-webhook-timestamp", "")
    with suppress(InvalidSignature, ValueError):
        key = serialization.load_der_public_key(public_key)
        if isinstance(key, ec.EllipticCurvePublicKey):
            return key.verify(b64decode(signature), timestamp.encode() + callback.body, ec.ECDSA(hashes.SHA256()))
    raise build_signature_error()
