"""Send SMS through Twilio."""

import hmac
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

from duebook.channels.answers import classify_sender_error
from duebook.channels.base import Callback
from duebook.channels.callbacks import EventKind, build_event, build_signature_error
from duebook.channels.http import HttpChannel, Request, Response
from duebook.channels.json_access import get_string, parse_json
from duebook.channels.validation import require_sender, validate_token
from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Accepted, Answer, Deferred, Down, Outgoing, ProviderEvent, Rejected, Sms, Throttled
from duebook.util.addresses import normalize_phone_number
lazy from duebook.channels.http_client import HttpConnection

_MAX_TEXT_CHARACTERS = 1600
_MAX_CALLBACK_FIELDS = 200
_SERVICE_SID = re.compile(r"MG[0-9a-fA-F]{32}")
_SHORT_CODE_OR_NAME = re.compile(r"[0-9]{3,8}|(?=.*[A-Za-z])[A-Za-z0-9 +_&-]{1,11}")

_RECIPIENT_ERRORS = ("21211", "21614")  # invalid number, not a mobile number
_OPT_OUT_ERROR = "21610"  # the recipient replied STOP to this sender, and can reply START
_ACCOUNT_ERRORS = ("20003", "20005", "21608", "21609", "30002", "63038")
_SENDER_ERRORS = (
    "21212", "21601", "21603", "21606", "21607", "21659", "21660", "21661", "21701", "21703", "21704", "30032", "30034",
)  # fmt: skip
# Also returned for one recipient: in another country than the short code, or not verified on a trial account.
_AMBIGUOUS_ERRORS = ("21606", "21608", "21659")
_ROUTING_ERRORS = ("21408", "21612")  # specific to the recipient's country, so the channel is not down
_QUEUE_FULL_ERROR = "21611"
_EVENT_KINDS = frozendict[str, EventKind](delivered="delivered", undelivered="bounced", failed="bounced")


@dataclass
class Twilio(HttpChannel):
    """`sender` is a number, a short code, a name or a messaging service SID. `status_callbacks` enables events."""

    account_sid: str
    _: KW_ONLY
    auth_token: str = field(repr=False)
    sender: str | None = None
    status_callbacks: bool = False
    base_url: str = field(default="https://api.twilio.com", repr=False)

    carries = "sms"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_url(self.base_url, "base_url")
        if not re.fullmatch(r"AC[0-9A-Za-z]+", self.account_sid):
            raise InvalidInput("account_sid", NO_VALUE, "must be an account SID, which starts with AC")
        validate_token(self.auth_token, "auth_token")
        if self.sender is not None:
            _build_sender_field(require_sender(self.sender))
        self._account_url = f"{self.base_url.rstrip('/')}/2010-04-01/Accounts/{self.account_sid}"
        self._credentials = b64encode(f"{self.account_sid}:{self.auth_token}".encode()).decode()

    @property
    def confirms(self) -> bool:
        return self.status_callbacks

    def get_secrets(self) -> tuple[str, ...]:
        return self._credentials, self.auth_token

    def build_request(self, outgoing: Outgoing) -> Request:
        sms = outgoing.message
        if not isinstance(sms, Sms):
            raise InvalidInput("message", NO_VALUE, "must be an Sms for this channel, not an Email")
        if not 0 < len(sms.text) <= _MAX_TEXT_CHARACTERS:
            raise InvalidInput("text", NO_VALUE, f"must be 1 to {_MAX_TEXT_CHARACTERS} characters, not {len(sms.text)}")
        to = normalize_phone_number(outgoing.to, "to")
        form = {"To": to, **_build_sender_field(require_sender(sms.sender or self.sender)), "Body": sms.text}
        if self.status_callbacks and outgoing.events_url:
            # Twilio signs the query and returns it in the callback. The fragment enables retries of the callback.
            form["StatusCallback"] = f"{outgoing.events_url}?ref={outgoing.ref}#rc=3&rp=all"
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return Request(f"{self._account_url}/Messages.json", urlencode(form).encode(), headers)

    async def authenticate_request(self, request: Request) -> Request:
        return Request(request.url, request.body, {**request.headers, "Authorization": f"Basic {self._credentials}"})

    def classify_response(self, response: Response, outgoing: Outgoing) -> Answer:
        body = parse_json(response.body)
        if response.ok and (message_id := get_string(body, "sid")):
            return Accepted(message_id)
        code = get_string(body, "code")
        reason = response.format_reason(code and f"error {code}", get_string(body, "message"))
        if code in _RECIPIENT_ERRORS:
            return Rejected(reason, dead_address=True)
        if code == _OPT_OUT_ERROR:
            return Rejected(reason, opted_out=True)
        if code in _ACCOUNT_ERRORS:
            return Down(reason, may_be_recipient=code in _AMBIGUOUS_ERRORS)
        if code in _SENDER_ERRORS:
            return classify_sender_error(reason, outgoing, self.sender, may_be_recipient=code in _AMBIGUOUS_ERRORS)
        if code in _ROUTING_ERRORS:
            return Deferred(reason)
        return Throttled(reason) if code == _QUEUE_FULL_ERROR else response.classify_status(reason)

    async def check_account(self, connection: HttpConnection) -> str | None:
        response = await connection.call_api(Request(f"{self._account_url}.json"))
        body = parse_json(response.body)
        if not response.ok:
            return response.format_reason(get_string(body, "message"))
        status = get_string(body, "status")
        return None if status == "active" else f"the account is {status or 'not active'}"

    async def events(self, callback: Callback) -> list[ProviderEvent]:
        form = self._parse_signed_form(callback)
        if not (status := form.get("MessageStatus")):
            return []
        code = form.get("ErrorCode", "")
        event = build_event(
            _EVENT_KINDS.get(status, "accepted"),
            ref=dict(parse_qsl(urlsplit(callback.url).query)).get("ref", ""),
            provider_id=form.get("MessageSid", ""),
            address=form.get("To", ""),
            is_permanent=code in _RECIPIENT_ERRORS,
            detail=f"{status} {code}",
            is_account_error=code not in _AMBIGUOUS_ERRORS
            and (code in _ACCOUNT_ERRORS or (code in _SENDER_ERRORS and not self._has_other_sender(form))),
        )
        return [event]

    def _has_other_sender(self, form: dict[str, str]) -> bool:
        """Whether the callback is for a message that overrode the channel's `sender`."""
        fields = _build_sender_field(self.sender) if self.sender else {}
        return any(form.get(name, value) != value for name, value in fields.items())

    def _parse_signed_form(self, callback: Callback) -> dict[str, str]:
        with suppress(ValueError):
            fields = parse_qsl(callback.body.decode(), keep_blank_values=True, max_num_fields=_MAX_CALLBACK_FIELDS)
            signature = callback.headers.get("x-twilio-signature", "").encode()
            signed_fields = "".join(name + value for name, value in sorted(set(fields)))
            for url in (callback.url, _toggle_port(callback.url)):  # Twilio may sign either form
                digest = hmac.digest(self.auth_token.encode(), (url + signed_fields).encode(), "sha1")
                if hmac.compare_digest(b64encode(digest), signature):
                    return dict(fields)
        raise build_signature_error()


def _build_sender_field(sender: str) -> dict[str, str]:
    if _SERVICE_SID.fullmatch(sender):
        return {"MessagingServiceSid": sender}
    return {"From": sender if _SHORT_CODE_OR_NAME.fullmatch(sender) else normalize_phone_number(sender, "sender")}


def _toggle_port(url: str) -> str:
    """Remove the port from `url`, or add the default port if it has none."""
    parts = urlsplit(url)
    default_port = 443 if parts.scheme == "https" else 80
    netloc = parts.netloc.rpartition(":")[0] if parts.port else f"{parts.netloc}:{default_port}"
    return parts._replace(netloc=netloc).geturl()
