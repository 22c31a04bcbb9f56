"""Send email through Resend."""

from dataclasses import dataclass, field
lazy import mimetypes

from duebook.channels.answers import classify_sender_error
from duebook.channels.base import Callback
from duebook.channels.callbacks import EventKind, build_event, build_signature_error, decode_signing_key
from duebook.channels.http import Request, Response
from duebook.channels.json_access import get_string, get_value, parse_json
from duebook.channels.mail import REF_TAG, build_mail
from duebook.channels.mail_api import MailApiChannel
from duebook.errors import require_extra
from duebook.models import Accepted, Answer, Attachment, Down, InDoubt, Outgoing, ProviderEvent
lazy from duebook.channels.http_client import HttpConnection

_EVENT_KINDS: frozendict[str, EventKind] = frozendict({
    "email.sent": "accepted", "email.delivery_delayed": "accepted", "email.delivered": "delivered",
    "email.bounced": "bounced", "email.failed": "bounced", "email.suppressed": "bounced",
    "email.complained": "complained",
})  # fmt: skip


@dataclass(kw_only=True)
class Resend(MailApiChannel):
    events_secret: str | None = field(default=None, repr=False)
    base_url: str = field(default="https://api.resend.com", repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._events_key = decode_signing_key(self.events_secret, "events_secret") if self.events_secret else None

    @property
    def replay_window(self) -> float:
        return 23 * 3600  # idempotency keys expire after 24 hours; the margin covers a slow replay

    @property
    def confirms(self) -> bool:
        return bool(self.events_secret)

    def build_request(self, outgoing: Outgoing) -> Request:
        mail = build_mail(outgoing, self.sender)
        payload = {
            "from": str(mail.sender),
            "to": [mail.to],
            "reply_to": mail.reply_to and str(mail.reply_to),
            "subject": mail.subject,
            "text": mail.text,
            "html": mail.html,
            "headers": mail.headers,
            "attachments": [_serialize_attachment(attachment) for attachment in mail.attachments],
            "tags": [{"name": REF_TAG, "value": mail.ref}],
        }
        return Request.from_json("/emails", payload, {"Idempotency-Key": mail.ref})

    def classify_response(self, response: Response, outgoing: Outgoing) -> Answer:
        body = parse_json(response.body)
        if response.ok and (message_id := get_string(body, "id")):
            return Accepted(message_id)
        name, message = get_string(body, "name"), get_string(body, "message")
        reason = response.format_reason(name, message)
        if response.status == 409:  # an earlier request with this idempotency key may have succeeded
            return InDoubt(reason)
        if response.status // 100 == 4:
            if name.endswith("quota_exceeded") or "api key is invalid" in message.lower():
                return Down(reason)
            if name == "invalid_from_address" or "`from`" in message or "domain is not verified" in message:
                return classify_sender_error(reason, outgoing, self.sender)
        return response.classify_status(reason)

    async def check_account(self, connection: HttpConnection) -> str | None:
        response = await connection.call_api(Request("/domains"))
        body = parse_json(response.body)
        is_send_only_key = response.status == 401 and get_string(body, "name") == "restricted_api_key"
        return None if response.ok or is_send_only_key else response.format_reason(get_string(body, "message"))

    async def events(self, callback: Callback) -> list[ProviderEvent]:
        if not self._events_key:
            return await super().events(callback)
        _verify_signature(callback, self._events_key)
        body = parse_json(callback.body)
        name, data = get_string(body, "type"), get_value(body, "data")
        if name not in _EVENT_KINDS:
            return []
        failure_reason = get_string(data, "failed", "reason")
        event = build_event(
            _EVENT_KINDS[name],
            ref=get_string(data, "tags", REF_TAG),
            provider_id=get_string(data, "email_id"),
            address=get_string(data, "to", 0),
            is_permanent=name == "email.suppressed" or get_string(data, "bounce", "type") == "Permanent",
            timestamp=get_string(body, "created_at"),
            detail=get_string(data, "bounce", "message") or failure_reason or name,
            is_account_error="quota" in failure_reason or "api_key" in failure_reason,
        )
        return [event]


def _serialize_attachment(attachment: Attachment) -> dict[str, str | bytes]:
    """Resend accepts and then discards a message if an attachment's type contradicts its file name extension."""
    fields: dict[str, str | bytes] = {"filename": attachment.filename, "content": attachment.content}
    media_type, separator, parameters = str(attachment.content_type).partition(";")
    extension_type, compression = mimetypes.guess_type(f"/{attachment.filename}")
    extension_type = extension_type or media_type
    is_text = extension_type.startswith("text/") and media_type.startswith("text/")
    if not compression and (is_text or extension_type.lower() == media_type.lower()):
        fields["content_type"] = extension_type + separator + parameters
    return fields  # without `content_type`, Resend derives it from `filename`


def _verify_signature(callback: Callback, key: bytes) -> None:
    with require_extra("http"):
        from standardwebhooks.webhooks import Webhook, WebhookVerificationError

    headers = {f"webhook-{name}": callback.headers.get(f"svix-{name}", "") for name in ("id", "timestamp", "signature")}
    try:
        Webhook(key).verify(callback.body, headers)
    except WebhookVerificationError, ValueError:
        raise build_signature_error() from None
