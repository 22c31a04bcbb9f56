"""Send email through Postmark."""

import hmac
from base64 import b64decode
from dataclasses import dataclass, field
from urllib.parse import urlencode

from duebook.channels.answers import classify_sender_error
from duebook.channels.base import Callback
from duebook.channels.callbacks import EventKind, build_event, build_signature_error
from duebook.channels.http import Request, Response
from duebook.channels.json_access import get_string, get_value, parse_json
from duebook.channels.mail import REF_TAG, build_mail
from duebook.channels.mail_api import MailApiChannel
from duebook.models import Accepted, Answer, Down, Outgoing, ProviderEvent, Rejected, Throttled
lazy from duebook.channels.http_client import HttpConnection

# Values of ErrorCode, which are not HTTP statuses.
_ACCOUNT_ERRORS = ("10", "100", "405", "412", "413", "1235", "1236")
_SENDER_ERRORS = ("400", "401")
_INVALID_REQUEST, _INACTIVE_RECIPIENT, _PENDING_APPROVAL, _RATE_LIMITED = "300", "406", "412", "429"
_EVENT_KINDS = frozendict[str, EventKind](Delivery="delivered", Bounce="bounced", SpamComplaint="complained")
# Bounce types for a message that was delivered or is still being retried.
_NON_FAILURES = (
    "AddressChange", "AutoResponder", "ChallengeVerification", "DnsError", "OpenRelayTest", "Subscribe", "Transient",
    "Unsubscribe",
)  # fmt: skip
_DEAD_ADDRESS_BOUNCES = ("HardBounce", "BadEmailAddress")  # `Inactive` is also set by an opt-out from one stream


@dataclass(kw_only=True)
class Postmark(MailApiChannel):
    """`api_key` is a server token, and `events_secret` is the webhook's Basic authentication password."""

    stream: str = "outbound"
    events_secret: str | None = field(default=None, repr=False)
    base_url: str = field(default="https://api.postmarkapp.com", repr=False)

    @property
    def looks_up(self) -> bool:
        return True

    @property
    def confirms(self) -> bool:
        return bool(self.events_secret)

    @property
    def _auth_header(self) -> dict[str, str]:
        return {"X-Postmark-Server-Token": self.api_key}

    def build_request(self, outgoing: Outgoing) -> Request:
        mail = build_mail(outgoing, self.sender)
        payload = {
            "From": str(mail.sender),
            "To": mail.to,
            "ReplyTo": mail.reply_to and str(mail.reply_to),
            "Subject": mail.subject,
            "TextBody": mail.text,
            "HtmlBody": mail.html,
            "Headers": [{"Name": name, "Value": value} for name, value in sorted(mail.headers.items())],
            "Attachments": [
                {"Name": file.filename, "Content": file.content, "ContentType": file.content_type}
                for file in mail.attachments
            ],
            "Metadata": {REF_TAG: mail.ref},
            "MessageStream": self.stream,
        }
        return Request.from_json("/email", payload)

    def classify_response(self, response: Response, outgoing: Outgoing) -> Answer:
        body = parse_json(response.body)
        code, message = get_string(body, "ErrorCode"), get_string(body, "Message")
        if response.ok and code in ("", "0") and (message_id := get_string(body, "MessageID")):
            return Accepted(message_id)
        reason = response.format_reason(code and f"error {code}", message)
        if code in _ACCOUNT_ERRORS:
            return Down(reason, may_be_recipient=code == _PENDING_APPROVAL)  # it may send to its own domain only
        if code in _SENDER_ERRORS or (code == _INVALID_REQUEST and "'From'" in message):
            return classify_sender_error(reason, outgoing, self.sender)
        if code == _INACTIVE_RECIPIENT:  # each stream has its own suppression list
            return Rejected(reason, opted_out=True)
        if code == _INVALID_REQUEST and "'To'" in message:
            return Rejected(reason, dead_address=True)
        if code == _RATE_LIMITED and response.status != 429:
            return Throttled(reason)
        return response.classify_status(reason)

    async def find_message(self, connection: HttpConnection, ref: str) -> Accepted | None:
        query = urlencode({"count": 1, "offset": 0, "messagestream": self.stream, f"metadata_{REF_TAG}": ref})
        response = await connection.call_api(Request(f"/messages/outbound?{query}"))
        item = get_value(parse_json(response.body), "Messages", 0)
        return Accepted(get_string(item, "MessageID") or None) if get_string(item, "Metadata", REF_TAG) == ref else None

    async def check_account(self, connection: HttpConnection) -> str | None:
        response = await connection.call_api(Request("/server"))
        return None if response.ok else response.format_reason(get_string(parse_json(response.body), "Message"))

    async def events(self, callback: Callback) -> list[ProviderEvent]:
        if not self.events_secret:
            return await super().events(callback)
        if not hmac.compare_digest(_get_password(callback), self.events_secret.encode()):  # callbacks are unsigned
            raise build_signature_error()
        body = parse_json(callback.body)
        if not (kind := _EVENT_KINDS.get(get_string(body, "RecordType"))):
            return []
        bounce_type = get_string(body, "Type")
        event = build_event(
            "accepted" if kind == "bounced" and bounce_type in _NON_FAILURES else kind,
            ref=get_string(body, "Metadata", REF_TAG),
            provider_id=get_string(body, "MessageID"),
            address=get_string(body, "Recipient") or get_string(body, "Email"),
            is_permanent=bounce_type in _DEAD_ADDRESS_BOUNCES,
            timestamp=get_string(body, "DeliveredAt") or get_string(body, "BouncedAt"),
            detail=f"{bounce_type} {get_string(body, 'Details')}",
        )
        return [event]


def _get_password(callback: Callback) -> bytes:
    scheme, _, credentials = callback.headers.get("authorization", "").partition(" ")
    try:
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
