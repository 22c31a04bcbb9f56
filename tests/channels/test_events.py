"""Provider callbacks, signed with each provider's documented scheme, are verified and parsed."""

import asyncio
import datetime as dt
import hmac
import json
from base64 import b64encode
from urllib.parse import urlencode

import pytest
import standardwebhooks
import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding
from msgspec.structs import replace

from duebook.channels import Callback, Unverified, sns
from duebook.channels.http import Response
from tests.channels.helpers import REF
from tests.support.providers import API_KEY, SIGNING_SECRET, channel

URL = "https://duebook.example.org/v1/events/mail"
ISO_TIME, UNIX_TIME, RECIPIENT = "2026-08-14T05:30:00.000Z", 1786685400, "zoe@example.org"
TOPIC, SNS_ORIGIN = "arn:aws:sns:eu-west-1:123456789012:mail", "https://sns.eu-west-1.amazonaws.com"
SENDGRID_KEY = ec.generate_private_key(ec.SECP256R1())
SNS_SIGNER = trustme.CA(key_type=trustme.KeyType.RSA)
PUBLIC_KEY_FORMAT = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
SES_GENERAL_BOUNCE = {"bounceType": "Transient", "bounceSubType": "General"}
SETTINGS = {
    "resend": {"events_secret": SIGNING_SECRET},
    "postmark": {"events_secret": "events-password"},
    "sendgrid": {"events_key": b64encode(SENDGRID_KEY.public_key().public_bytes(*PUBLIC_KEY_FORMAT)).decode()},
    "ses": {"events_topic": TOPIC},
    "twilio": {"status_callbacks": True},
}


@pytest.fixture(autouse=True)
def fetched_urls(monkeypatch):
    """Replace requests to SNS with a stub, and return the list of requested URLs."""
    urls = []

    async def fetch_url(url):
        urls.append(url)
        return Response(200, {}, SNS_SIGNER.cert_pem.bytes())

    monkeypatch.setattr(sns, "fetch_url", fetch_url)
    return urls


def build_resend_callback(name="email.delivered", age_seconds=0, **data):
    data = {"email_id": "their-id", "to": [RECIPIENT], "tags": {"duebook_ref": REF}} | data
    body = json.dumps({"type": name, "created_at": ISO_TIME, "data": data})
    signed_at = dt.datetime.now(dt.UTC) - dt.timedelta(seconds=age_seconds)
    signature = standardwebhooks.Webhook(SIGNING_SECRET).sign("msg_1", signed_at, body)
    headers = {"svix-id": "msg_1", "svix-timestamp": str(int(signed_at.timestamp())), "svix-signature": signature}
    return Callback(URL, headers, body.encode())


def build_postmark_callback(name="Delivery", password="events-password", **fields):
    fields |= (
        {"Recipient": RECIPIENT, "DeliveredAt": ISO_TIME}
        if name == "Delivery"
        else {"Email": RECIPIENT, "BouncedAt": ISO_TIME}
    )
    body = {"RecordType": name, "MessageID": "their-id", "Metadata": {"duebook_ref": REF}} | fields
    credentials = b64encode(f"duebook:{password}".encode()).decode()
    return Callback(URL, {"authorization": f"Basic {credentials}"}, json.dumps(body).encode())


def build_sendgrid_callback(name="delivered", **fields):
    entry = {"event": name, "email": RECIPIENT, "timestamp": UNIX_TIME, "sg_message_id": "their-id.filter-1.0"}
    body = json.dumps([{"event": "open"}, entry | {"duebook_ref": REF} | fields]).encode()
    signature = b64encode(SENDGRID_KEY.sign(b"1786685401" + body, ec.ECDSA(hashes.SHA256()))).decode()
    prefix = "x-twilio-email-event-webhook"
    return Callback(URL, {f"{prefix}-signature": signature, f"{prefix}-timestamp": "1786685401"}, body)


def build_sns_callback(version="2", **fields):
    fields = {
        "Type": "Notification",
        "MessageId": "1",
        "Message": "Hi",
        "Timestamp": ISO_TIME,
        "TopicArn": TOPIC,
    } | fields
    certificate = fields.pop("SigningCertURL", f"{SNS_ORIGIN}/SimpleNotificationService-0a1b.pem")
    signed = "".join(f"{name}\n{value}\n" for name, value in sorted(fields.items())).encode()
    key = serialization.load_pem_private_key(
        SNS_SIGNER.private_key_pem.bytes(), None, unsafe_skip_rsa_key_validation=True
    )
    signature = b64encode(key.sign(signed, padding.PKCS1v15(), hashes.SHA1() if version == "1" else hashes.SHA256()))
    fields |= {"Signature": signature.decode(), "SignatureVersion": version, "SigningCertURL": certificate}
    return Callback(URL, {}, json.dumps(fields).encode())


def build_ses_callback(name="Delivery", version="2", **details):
    mail = {"messageId": "their-id", "destination": [RECIPIENT], "tags": {"duebook_ref": [REF]}}
    message = {"eventType": name, "mail": mail, name.lower(): {"timestamp": ISO_TIME} | details}
    return build_sns_callback(version, Message=json.dumps(message))


def build_twilio_callback(status="delivered", signed_url=f"{URL}?ref={REF}", **fields):
    fields |= {"To": "+12025550123", "MessageStatus": status, "MessageSid": "their-id", "Blank": ""}
    signed = signed_url + "".join(name + fields[name] for name in sorted(fields))
    signature = b64encode(hmac.digest(API_KEY.encode(), signed.encode(), "sha1")).decode()
    return Callback(f"{URL}?ref={REF}", {"x-twilio-signature": signature}, urlencode(fields).encode())


CALLBACK_BUILDERS = {
    "resend": build_resend_callback,
    "postmark": build_postmark_callback,
    "sendgrid": build_sendgrid_callback,
    "ses": build_ses_callback,
    "twilio": build_twilio_callback,
}


def build_channel(kind, **settings):
    return channel(kind, "http://127.0.0.1", **SETTINGS[kind] | settings)


def parse_events(kind, callback, **settings):
    return asyncio.run(build_channel(kind, **settings).events(callback))


@pytest.mark.parametrize(
    ("kind", "name", "fields", "expected"),
    [
        ("resend", "email.sent", {}, "accepted"),
        ("resend", "email.delivered", {}, "delivered"),
        ("resend", "email.bounced", {"bounce": {"type": "Permanent"}}, "dead"),
        ("resend", "email.bounced", {"bounce": {"type": "Transient"}}, "bounced"),
        ("resend", "email.complained", {}, "complained"),
        ("postmark", "Delivery", {}, "delivered"),
        ("postmark", "Bounce", {"Type": "HardBounce", "Inactive": True}, "dead"),
        ("postmark", "Bounce", {"Type": "SoftBounce", "Inactive": False}, "bounced"),
        ("postmark", "Bounce", {"Type": "AutoResponder"}, "accepted"),
        ("postmark", "Bounce", {"Type": "DnsError"}, "accepted"),
        ("postmark", "Bounce", {"Type": "OpenRelayTest"}, "accepted"),
        ("postmark", "Bounce", {"Type": "ManuallyDeactivated", "Inactive": True}, "bounced"),
        ("postmark", "SpamComplaint", {"Inactive": True}, "complained"),
        ("sendgrid", "deferred", {}, "accepted"),
        ("sendgrid", "delivered", {}, "delivered"),
        ("sendgrid", "bounce", {"type": "bounce"}, "dead"),
        ("sendgrid", "bounce", {"type": "blocked"}, "bounced"),
        ("sendgrid", "dropped", {"reason": "Bounced Address"}, "dead"),
        ("sendgrid", "dropped", {"reason": "Spam Content"}, "bounced"),
        ("sendgrid", "spamreport", {}, "complained"),
        ("ses", "Send", {}, "accepted"),
        ("ses", "Delivery", {"version": "1"}, "delivered"),
        ("ses", "Bounce", {"bounceType": "Permanent", "bouncedRecipients": [{"emailAddress": RECIPIENT}]}, "dead"),
        ("ses", "Bounce", {"bounceType": "Transient"}, "bounced"),
        ("ses", "Complaint", {"complainedRecipients": [{"emailAddress": RECIPIENT}]}, "complained"),
        ("ses", "Complaint", {"complaintFeedbackType": "not-spam"}, "accepted"),
        ("ses", "Complaint", {"complaintFeedbackType": "auth-failure"}, "accepted"),
        ("ses", "Complaint", {"complaintSubType": "OnAccountSuppressionList"}, "bounced"),
        ("ses", "Bounce", SES_GENERAL_BOUNCE, "accepted"),
        ("ses", "Bounce", SES_GENERAL_BOUNCE | {"bouncedRecipients": [{"status": "4.4.7"}]}, "bounced"),
        ("twilio", "sent", {}, "accepted"),
        (
            "twilio",
            "delivered",
            {"signed_url": f"https://duebook.example.org:443/v1/events/mail?ref={REF}"},
            "delivered",
        ),
        ("twilio", "undelivered", {"ErrorCode": "30003"}, "bounced"),
        ("twilio", "failed", {"ErrorCode": "21610"}, "bounced"),
        ("twilio", "failed", {"ErrorCode": "21614"}, "dead"),
    ],
)
def test_event_is_parsed(kind, name, fields, expected):
    (event,) = parse_events(kind, CALLBACK_BUILDERS[kind](name, **fields))
    assert (event.kind, event.dead_address) == (expected.replace("dead", "bounced"), expected == "dead")
    assert (event.ref, event.provider_id) == (REF, "their-id")
    assert (event.address, event.at) == (("+12025550123", None) if kind == "twilio" else (RECIPIENT, UNIX_TIME))


@pytest.mark.parametrize(
    ("kind", "name", "fields", "expected"),
    [
        ("resend", "email.failed", {"failed": {"reason": "reached_daily_quota"}}, True),
        ("resend", "email.failed", {"failed": {"reason": "invalid_recipient"}}, False),
        ("twilio", "undelivered", {"ErrorCode": "30002", "From": "+12025550199"}, True),
        ("twilio", "undelivered", {"ErrorCode": "30034", "From": "+12025550100"}, True),
        ("twilio", "undelivered", {"ErrorCode": "30034", "From": "+12025550199"}, False),
        ("twilio", "undelivered", {"ErrorCode": "30003"}, False),
        ("twilio", "failed", {"ErrorCode": "21606"}, False),
    ],
)
def test_account_error_is_flagged(kind, name, fields, expected):
    (event,) = parse_events(kind, CALLBACK_BUILDERS[kind](name, **fields))
    assert (event.kind, event.account_error) == ("bounced", expected)


def test_sns_origin_follows_the_partition(fetched_urls):
    topic, certificate_url = (
        "arn:aws-eusc:sns:eusc-de-east-1:123456789012:mail",
        "https://sns.eusc-de-east-1.amazonaws.eu/a.pem",
    )
    parse_events("ses", build_sns_callback(TopicArn=topic, SigningCertURL=certificate_url), events_topic=topic)
    assert fetched_urls == [certificate_url]


@pytest.mark.parametrize("kind", CALLBACK_BUILDERS)
def test_unknown_event_type_is_ignored(kind):
    assert parse_events(kind, CALLBACK_BUILDERS[kind]("" if kind == "twilio" else "Open")) == []


@pytest.mark.parametrize("kind", ["resend", "sendgrid", "ses", "twilio"])
def test_modified_body_fails_verification(kind):
    callback = CALLBACK_BUILDERS[kind]()
    with pytest.raises(Unverified):
        parse_events(kind, replace(callback, body=callback.body.replace(b"their-id", b"other-id")))


@pytest.mark.parametrize("kind", CALLBACK_BUILDERS)
@pytest.mark.parametrize("header_value", ["", "é", "Basic é", "v1", "1e999"])
@pytest.mark.parametrize("body", [b"", b"\xff", b"[]"])
def test_malformed_callback_raises_unverified(kind, header_value, body):
    with pytest.raises(Unverified):
        parse_events(kind, Callback(URL, dict.fromkeys(CALLBACK_BUILDERS[kind]().headers, header_value), body))


@pytest.mark.parametrize("kind", ["resend", "postmark", "sendgrid", "ses"])
@pytest.mark.parametrize("empty_secret", [None, ""])
def test_events_are_disabled_without_secret(kind, empty_secret):
    settings = dict.fromkeys(SETTINGS[kind], empty_secret)
    assert build_channel(kind).confirms and not build_channel(kind, **settings).confirms
    with pytest.raises(Unverified):
        parse_events(
            kind, build_postmark_callback(password="") if kind == "postmark" else CALLBACK_BUILDERS[kind](), **settings
        )


@pytest.mark.parametrize(
    ("kind", "build_callback"),
    [
        ("resend", lambda: build_resend_callback(age_seconds=3600)),
        ("postmark", lambda: build_postmark_callback(password="wrong")),
        ("twilio", lambda: build_twilio_callback(signed_url=f"{URL}?ref=another")),
        ("ses", lambda: build_sns_callback(TopicArn=f"{TOPIC}-of-another")),
        ("ses", lambda: build_sns_callback(SigningCertURL="https://example.org/a.pem")),
        ("ses", lambda: build_sns_callback(SigningCertURL=f"{SNS_ORIGIN}.example.org/a.pem")),
        ("ses", lambda: build_sns_callback(SigningCertURL=f"{SNS_ORIGIN}/?Action=a.pem")),
        ("ses", lambda: build_sns_callback(SigningCertURL="a.pem")),
    ],
)
def test_expired_or_misaddressed_callback_fails_verification(kind, build_callback, fetched_urls):
    with pytest.raises(Unverified):
        parse_events(kind, build_callback())
    assert not fetched_urls


def test_subscribe_url_is_fetched_only_from_sns_origin(fetched_urls):
    ses, subscribe_url = build_channel("ses"), f"{SNS_ORIGIN}/?Action=ConfirmSubscription&Token=t"
    assert (
        asyncio.run(
            ses.events(build_sns_callback(Type="SubscriptionConfirmation", Token="t", SubscribeURL=subscribe_url))
        )
        == []
    )
    with pytest.raises(Unverified):
        asyncio.run(
            ses.events(build_sns_callback(Type="SubscriptionConfirmation", SubscribeURL="https://example.org/"))
        )
    assert asyncio.run(ses.events(build_sns_callback(Subject="Welcome", Message="The topic is valid."))) == []
    assert fetched_urls == [f"{SNS_ORIGIN}/SimpleNotificationService-0a1b.pem", subscribe_url]
