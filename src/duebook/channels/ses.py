"""Send email through Amazon SES."""

import os
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from duebook.channels.answers import classify_sender_error
from duebook.channels.base import Callback, Connection
from duebook.channels.callbacks import EventKind, build_event
from duebook.channels.http import HttpChannel, Request, RequestNotSent, Response
from duebook.channels.json_access import get_string, get_value, parse_json
from duebook.channels.mail import REF_TAG, build_mail, validate_sender
from duebook.channels.sns import SnsTopic
from duebook.channels.validation import validate_token
from duebook.errors import InvalidInput
from duebook.models import Accepted, Answer, Down, Outgoing, ProviderEvent, Throttled
from duebook.util.threads import run_in_thread
lazy from duebook.channels.aws_signer import SesSigner
lazy from duebook.channels.http_client import HttpConnection
lazy from duebook.channels.mime import encode_mail

_ACCOUNT_ERRORS = (
    "AccountSuspended", "SendingPaused", "MailFromDomainNotVerified", "LimitExceeded", "NotFound", "AccessDenied",
    "ExpiredToken", "IncompleteSignature", "InvalidClientTokenId", "InvalidSignature", "OptInRequired",
    "RequestExpired", "UnrecognizedClient",
)  # fmt: skip
_EVENT_KINDS = frozendict[str, EventKind](
    Send="accepted", DeliveryDelay="accepted", Delivery="delivered",
    Bounce="bounced", Reject="bounced", Complaint="complained",
)  # fmt: skip


@dataclass
class Ses(HttpChannel):
    """The region, endpoint and credentials default to the AWS SDK's: the environment, a profile or the host's role."""

    region: str | None = None
    _: KW_ONLY
    sender: str | None = None
    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    configuration_set: str | None = None
    events_topic: str | None = None
    base_url: str | None = field(default=None, repr=False)

    carries = "email"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_url is not None:
            self.validate_url(self.base_url, "base_url")
        if self.access_key_id is not None or self.secret_access_key is not None:
            validate_token(self.access_key_id, "access_key_id")
            validate_token(self.secret_access_key, "secret_access_key")
        validate_sender(self.sender)
        self._topic = SnsTopic(self.events_topic) if self.events_topic else None

    @property
    def confirms(self) -> bool:
        return self._topic is not None

    def get_secrets(self) -> tuple[str | None, ...]:
        return (self.secret_access_key,)

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        key = (self.access_key_id, self.secret_access_key) if self.access_key_id and self.secret_access_key else None
        # Containers on AWS set AWS_REGION, which botocore, unlike the other SDKs, does not read.
        self._signer = SesSigner(self.region or os.environ.get("AWS_REGION"), self.base_url, key)
        return super().connect()

    def build_request(self, outgoing: Outgoing) -> Request:
        mail = build_mail(outgoing, self.sender)
        payload = {
            "Destination": {"ToAddresses": [mail.to]},
            "Content": {"Raw": {"Data": encode_mail(mail, outgoing.due_at)}},  # SES overwrites the Date header
            "EmailTags": [{"Name": REF_TAG, "Value": mail.ref}],
            "ConfigurationSetName": self.configuration_set,
        }
        return Request.from_json("/v2/email/outbound-emails", payload)

    async def authenticate_request(self, request: Request) -> Request:
        signed = await run_in_thread(self._signer.sign_request, request)
        try:
            self.validate_url(signed.url, "AWS_ENDPOINT_URL")
        except InvalidInput as error:
            raise RequestNotSent(str(error)) from None
        return signed

    def classify_response(self, response: Response, outgoing: Outgoing) -> Answer:
        if response.ok and (message_id := get_string(parse_json(response.body), "MessageId")):
            return Accepted(message_id)
        name, message = _parse_error(response)
        reason = response.format_reason(name, message)
        if response.status // 100 == 4:
            if name in _ACCOUNT_ERRORS or "quota exceeded" in message.lower():
                return Down(reason)
            if "not verified" in message or "authority to send" in message:
                # In the sandbox, each recipient must be verified too.
                return classify_sender_error(reason, outgoing, self.sender, may_be_recipient="not verified" in message)
            if name == "Throttling" and response.status != 429:
                return Throttled(reason)
        return response.classify_status(reason)

    async def check_account(self, connection: HttpConnection) -> str | None:
        response = await connection.call_api(Request("/v2/email/account"))
        if response.ok:
            is_paused = get_value(parse_json(response.body), "SendingEnabled") is False
            return "sending is paused for the account" if is_paused else None
        name, message = _parse_error(response)
        return None if name == "AccessDenied" else response.format_reason(name, message)  # the role may be send-only

    async def events(self, callback: Callback) -> list[ProviderEvent]:
        if self._topic is None:
            return await super().events(callback)
        message = await self._topic.receive_message(callback.body)
        return _parse_events(parse_json(message)) if message else []


def _parse_error(response: Response) -> tuple[str, str]:
    body = parse_json(response.body)
    name = response.headers.get("x-amzn-errortype") or get_string(body, "__type").rpartition("#")[2]
    message = get_string(body, "message") or get_string(body, "Message")
    # Keep only the first line: a signature error then quotes the request, including the session token.
    return name.partition(":")[0].removesuffix("Exception"), message.partition("\n")[0]


def _parse_events(body: Any) -> list[ProviderEvent]:
    name = get_string(body, "eventType") or get_string(body, "notificationType")
    if name not in _EVENT_KINDS:
        return []
    details = get_value(body, name[0].lower() + name[1:])
    recipient = get_value(details, "bouncedRecipients", 0) or get_value(details, "complainedRecipients", 0)
    cause = get_string(details, "reason") or get_string(details, "complaintSubType")
    event = build_event(
        _classify_event(name, details),
        ref=get_string(body, "mail", "tags", REF_TAG, 0),
        provider_id=get_string(body, "mail", "messageId"),
        address=get_string(recipient, "emailAddress") or get_string(body, "mail", "destination", 0),
        is_permanent=get_string(details, "bounceType") == "Permanent",
        timestamp=get_string(details, "timestamp") or get_string(body, "mail", "timestamp"),
        detail=f"{name} {get_string(recipient, 'diagnosticCode') or cause}",
    )
    return [event]


def _classify_event(name: str, details: Any) -> EventKind:
    if get_string(details, "complaintSubType").endswith("SuppressionList"):  # SES did not attempt delivery
        return "bounced"
    if get_string(details, "complaintFeedbackType") in ("not-spam", "auth-failure"):
        return "accepted"
    is_general = (get_string(details, "bounceType"), get_string(details, "bounceSubType")) == ("Transient", "General")
    if is_general and not get_string(details, "bouncedRecipients", 0, "status"):  # no DSN: an automatic reply
        return "accepted"
    return _EVENT_KINDS[name]
