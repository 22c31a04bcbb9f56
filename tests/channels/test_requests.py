"""The send, lookup and check requests of each HTTP channel."""

import base64
import email
import email.policy
import json
import os
import ssl
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import boto3
import botocore.session
import jsonschema
import pytest
import standardwebhooks
import trustme
import yaml
from botocore.validate import validate_parameters
from moto.core import DEFAULT_ACCOUNT_ID
from moto.server import ThreadedMotoServer
from moto.ses.models import ses_backends

from duebook.channels import Accepted, Deferred, Down, InDoubt, Rejected, Ses, Throttled
from duebook.models import Attachment, Email, Sms
from tests.channels.helpers import FULL_EMAIL, REF, UNSUBSCRIBE_URL, check_channel, lookup_message, send_message
from tests.support import providers
from tests.support.providers import ACCOUNT_SID, API_KEY, REPLIES, SENDER, SIGNING_SECRET, Reply, StandIn, channel

HEADERS = {
    "List-Unsubscribe": f"<{UNSUBSCRIBE_URL}>",
    "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
    "X-Campaign": "daily",
}
PDF_BASE64 = base64.b64encode(FULL_EMAIL.attachments[0].content).decode()


def capture_request(kind, http_server, message=FULL_EMAIL, **settings):
    http_server.default_reply = REPLIES[kind]["accepted"]
    urls = {"unsubscribe_url": UNSUBSCRIBE_URL, "events_url": "https://duebook.example.org/v1/events/sms"}
    assert type(send_message(channel(kind, http_server.url, **settings), message, **urls)) is Accepted
    return http_server.calls[-1]


def test_webhook_request_is_signed(http_server):
    request = capture_request("webhook", http_server, Email("Report", "Zoé"))
    assert request.headers["webhook-id"] == REF
    assert standardwebhooks.Webhook(SIGNING_SECRET).verify(request.body, request.headers) == {
        "type": "delivery.due",
        "timestamp": "2026-08-14T05:30:00Z",
        "data": {
            "key": "report:u42:2026-08-14",
            "notice": "report",
            "id": "u42",
            "occurrence": "2026-08-14",
            "to": "zoe@example.org",
            "message": {"type": "email", "subject": "Report", "text": "Zoé"},
            "data": {"name": "Zoé"},
            "unsubscribe_url": UNSUBSCRIBE_URL,
        },
    }


@pytest.mark.filterwarnings("error::ResourceWarning")
def test_large_body_is_sent_completely(http_server):
    content = bytes(range(256)) * 8000
    request = capture_request("webhook", http_server, Email("Report", "Hi", attachments=[Attachment("a.bin", content)]))
    assert base64.b64decode(request.json()["data"]["message"]["attachments"][0]["content"]) == content


def test_status_is_used_when_response_body_is_truncated(http_server):
    http_server.replies.append(Reply(200, b"ok", {"Content-Length": "99"}))
    assert type(send_message(channel("webhook", http_server.url))) is Accepted


def test_untrusted_certificate_is_down():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with StandIn(tls_context=context) as server:
        answer = send_message(channel("webhook", server.url))
    assert type(answer) is Down and "certificate" in answer.reason
    assert not server.calls


def test_resend_request_format(http_server):
    request = capture_request("resend", http_server)
    assert (request.path, request.headers["authorization"]) == ("/emails", f"Bearer {API_KEY}")
    assert (request.headers["idempotency-key"], request.headers["user-agent"]) == (REF, "duebook")
    assert request.json() == {
        "from": '"Acme" <reports@example.org>',
        "to": ["zoe@example.org"],
        "reply_to": '"Help" <help@example.org>',
        "subject": "Zoé's report",
        "text": "Hello Zoé",
        "html": "<p>Hello</p>",
        "headers": HEADERS,
        "attachments": [{"filename": "report.pdf", "content": PDF_BASE64, "content_type": "application/pdf"}],
        "tags": [{"name": "duebook_ref", "value": REF}],
    }


@pytest.mark.parametrize(
    ("attachment", "expected_type"),
    [
        (Attachment("data.txt", "Zoé".encode(), "text/csv"), "text/plain; charset=utf-8"),
        (Attachment("data.pdf", b"a", "image/png"), None),
        (Attachment("mail.eml", b"a"), None),
        (Attachment("data.csv.gz", b"a"), None),
        (Attachment("data", b"a", "text/csv"), "text/csv"),
    ],
)
def test_resend_attachment_type_never_contradicts_extension(http_server, attachment, expected_type):
    request = capture_request("resend", http_server, Email("Report", "Hello", attachments=[attachment]))
    (fields,) = request.json()["attachments"]
    assert (fields["filename"], fields.get("content_type")) == (attachment.filename, expected_type)


@pytest.mark.parametrize(
    ("content", "content_type", "expected_type"),
    [
        ("Zoé".encode(), None, "text/csv; charset=utf-8"),
        ("Zoé".encode("latin-1"), None, "text/csv"),
        ("Zoé".encode(), "text/csv; charset=latin1", "text/csv; charset=latin1"),
        ("Zoé".encode(), "application/pdf", "application/pdf"),
    ],
)
def test_charset_is_added_only_to_utf8_text(http_server, content, content_type, expected_type):
    message = Email("Report", "Hello", attachments=[Attachment("names.csv", content, content_type)])
    assert capture_request("postmark", http_server, message).json()["Attachments"][0]["ContentType"] == expected_type


@pytest.mark.parametrize(
    ("code", "may_be_recipient"),
    [(21601, False), (21607, False), (21661, False), (21606, True), (21608, True), (21659, True)],
)
def test_twilio_sender_error_is_down(http_server, code, may_be_recipient):
    http_server.replies.append(providers.build_twilio_error(400, code, "No"))
    answer = send_message(channel("twilio", http_server.url), Sms("Hi"))
    assert answer == Down(f"HTTP 400: error {code}: No", may_be_recipient=may_be_recipient)


def test_postmark_request_format(http_server):
    request = capture_request("postmark", http_server, stream="reports")
    assert (request.path, request.headers["x-postmark-server-token"]) == ("/email", API_KEY)
    assert request.headers["accept"] == request.headers["content-type"] == "application/json"
    assert request.json() == {
        "From": '"Acme" <reports@example.org>',
        "To": "zoe@example.org",
        "ReplyTo": '"Help" <help@example.org>',
        "Subject": "Zoé's report",
        "TextBody": "Hello Zoé",
        "HtmlBody": "<p>Hello</p>",
        "Headers": [{"Name": name, "Value": value} for name, value in HEADERS.items()],
        "Attachments": [{"Name": "report.pdf", "Content": PDF_BASE64, "ContentType": "application/pdf"}],
        "Metadata": {"duebook_ref": REF},
        "MessageStream": "reports",
    }


def test_sendgrid_request_format(http_server):
    request = capture_request("sendgrid", http_server)
    assert (request.path, request.headers["authorization"]) == ("/v3/mail/send", f"Bearer {API_KEY}")
    assert request.json() == {
        "personalizations": [{"to": [{"email": "zoe@example.org"}], "custom_args": {"duebook_ref": REF}}],
        "from": {"email": "reports@example.org", "name": "Acme"},
        "reply_to": {"email": "help@example.org", "name": "Help"},
        "subject": "Zoé's report",
        "content": [{"type": "text/plain", "value": "Hello Zoé"}, {"type": "text/html", "value": "<p>Hello</p>"}],
        "headers": HEADERS,
        "attachments": [{"filename": "report.pdf", "content": PDF_BASE64, "type": "application/pdf"}],
    }


def test_twilio_request_format(http_server):
    request = capture_request("twilio", http_server, Sms("Zoé & co"), status_callbacks=True)
    assert request.path == f"/2010-04-01/Accounts/{ACCOUNT_SID}/Messages.json"
    assert base64.b64decode(request.headers["authorization"].split()[1]).decode() == f"{ACCOUNT_SID}:{API_KEY}"
    assert dict(parse_qsl(request.body.decode())) == {
        "To": "+12025550123",
        "From": "+12025550100",
        "Body": "Zoé & co",
        "StatusCallback": f"https://duebook.example.org/v1/events/sms?ref={REF}#rc=3&rp=all",
    }
    service = "MG" + "a" * 32
    form = dict(parse_qsl(capture_request("twilio", http_server, Sms("Hi", service)).body.decode()))
    assert form == {"To": "+12025550123", "MessagingServiceSid": service, "Body": "Hi"}
    assert type(send_message(channel("twilio", http_server.url), Sms("x" * 1601))) is Rejected


def test_ses_request_matches_botocore_model(http_server):
    request = capture_request("ses", http_server, configuration_set="reports")
    operation = botocore.session.get_session().get_service_model("sesv2").operation_model("SendEmail")
    validate_parameters(request.json(), operation.input_shape)
    assert request.path == operation.http["requestUri"]
    assert "/eu-west-1/ses/aws4_request" in request.headers["authorization"]
    assert request.json()["EmailTags"] == [{"Name": "duebook_ref", "Value": REF}]
    assert request.json()["ConfigurationSetName"] == "reports"


def test_ses_sends_to_moto_with_environment_settings(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        monkeypatch.setenv("AWS_REGION", "eu-west-3")
        assert "no AWS credentials" in send_message(Ses(sender=SENDER)).reason
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        unverified = send_message(Ses(sender=SENDER))
        boto3.Session().client("ses", "eu-west-3").verify_domain_identity(Domain="example.org")
        answer = send_message(Ses(sender=SENDER), FULL_EMAIL, unsubscribe_url=UNSUBSCRIBE_URL)
    finally:
        server.stop()
    assert type(unverified) is Down
    (sent,) = ses_backends[DEFAULT_ACCOUNT_ID]["eu-west-3"].sent_messages
    message = email.message_from_string(sent.raw_data, policy=email.policy.default)
    assert (answer, set(sent.destinations)) == (Accepted(sent.id), {"zoe@example.org"})
    assert (message["Subject"], message["List-Unsubscribe"]) == ("Zoé's report", f"<{UNSUBSCRIBE_URL}>")


@pytest.mark.parametrize(
    ("kind", "file", "path"),
    [("resend", "resend/resend.yaml", "/emails"), ("sendgrid", "sendgrid/tsg_mail_v3.json", "/v3/mail/send")],
)
def test_request_matches_openapi_spec(http_server, kind, file, path):
    if not (spec_directory := os.environ.get("DUEBOOK_PROVIDER_SPECS")):
        pytest.skip("DUEBOOK_PROVIDER_SPECS is not set to a directory of OpenAPI files")
    spec = (json.loads if file.endswith(".json") else yaml.safe_load)(Path(spec_directory, file).read_text())
    body = spec["paths"][path]["post"]["requestBody"]
    if "$ref" in body:
        body = spec["components"]["requestBodies"][body["$ref"].rpartition("/")[2]]
    schema = body["content"]["application/json"]["schema"]
    strict_schema = {"allOf": [schema], "unevaluatedProperties": False, "components": spec["components"]}
    validator = jsonschema.Draft202012Validator(strict_schema)
    for message in (FULL_EMAIL, Email("", ""), Email("Report", html="<p>Hi</p>")):
        request = capture_request(kind, http_server, message)
        assert request.path == path
        validator.validate(request.json())
    assert not validator.is_valid(request.json() | {"misspelt": 1})


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        ("webhook", Reply(410), Down),
        ("webhook", Reply(408), Deferred),
        ("webhook", Reply(409), InDoubt),
        ("resend", providers.build_resend_error(409, "concurrent_idempotent_requests", "In progress"), InDoubt),
        ("resend", providers.build_resend_error(409, "invalid_idempotent_request", "Another body"), InDoubt),
        ("postmark", Reply(200, {"MessageID": "id", "Message": "Delayed"}), Accepted),
        ("postmark", providers.build_postmark_error(422, 413, "May not send"), Down),
        ("postmark", providers.build_postmark_error(422, 403, "Invalid field"), Rejected),
        ("ses", providers.build_ses_error(400, "SendingPausedException", "Paused"), Down),
        ("ses", providers.build_ses_error(400, "ThrottlingException", "Rate exceeded"), Throttled),
        ("twilio", providers.build_twilio_error(400, 21611, "The queue is full"), Throttled),
        ("twilio", providers.build_twilio_error(400, 21408, "The region is not enabled"), Deferred),
    ],
)
def test_provider_error_code_overrides_http_status(http_server, kind, reply, expected):
    http_server.replies.append(reply)
    assert type(send_message(channel(kind, http_server.url), Sms("Hi") if kind == "twilio" else None)) is expected


@pytest.mark.parametrize("get_reset", [lambda: 60, lambda: int(time.time()) + 60])
def test_sendgrid_rate_limit_reset_is_delay_or_timestamp(http_server, get_reset):
    http_server.replies.append(Reply(429, headers={"X-RateLimit-Reset": str(get_reset())}))
    assert 30 < send_message(channel("sendgrid", http_server.url)).retry_after <= 60


def test_postmark_lookup_queries_metadata(http_server):
    postmark = channel("postmark", http_server.url)
    http_server.replies += [
        Reply(200, {"Messages": [{"MessageID": "ours", "Metadata": {"duebook_ref": REF}}]}),
        Reply(200, {"Messages": [{"MessageID": "another", "Metadata": {}}]}),
        Reply(200, {"Messages": []}),
        Reply(500),
    ]
    assert [lookup_message(postmark) for _ in range(4)] == [Accepted("ours"), None, None, None]
    assert dict(parse_qsl(urlsplit(http_server.calls[0].path).query))["metadata_duebook_ref"] == REF
    http_server.stop()
    assert postmark.looks_up and lookup_message(postmark) is None


def test_sendgrid_lookup_requires_activity_api(http_server):
    without_activity, with_activity = (
        channel("sendgrid", http_server.url),
        channel("sendgrid", http_server.url, activity=True),
    )
    http_server.replies += [Reply(200, {"messages": [{"msg_id": "ours.filter-1.0"}]}), Reply(200, {"messages": []})]
    assert (without_activity.looks_up, with_activity.looks_up) == (False, True)
    assert [lookup_message(without_activity), lookup_message(with_activity), lookup_message(with_activity)] == [
        None,
        Accepted("ours"),
        None,
    ]
    assert (
        dict(parse_qsl(urlsplit(http_server.calls[0].path).query))["query"] == f"(unique_args['duebook_ref']=\"{REF}\")"
    )


@pytest.mark.parametrize(
    ("kind", "healthy_reply", "unhealthy_reply"),
    [
        ("resend", providers.build_resend_error(401, "restricted_api_key", "May only send"), Reply(500)),
        ("ses", providers.build_ses_error(403, "AccessDeniedException", "No"), Reply(200, {"SendingEnabled": False})),
        ("postmark", Reply(200, {"ID": 1}), Reply(500)),
        ("sendgrid", Reply(200, {"scopes": ["mail.send"]}), Reply(200, {"scopes": ["stats.read"]})),
        ("twilio", Reply(200, {"status": "active"}), Reply(200, {"status": "suspended"})),
    ],
)
def test_check_sends_only_get_requests(http_server, kind, healthy_reply, unhealthy_reply):
    http_server.replies += [healthy_reply, unhealthy_reply, REPLIES[kind]["invalid_key"]]
    provider = channel(kind, http_server.url)
    assert [bool(check_channel(provider)) for _ in range(3)] == [False, True, True]
    assert {request.method for request in http_server.calls} == {"GET"}
    http_server.stop()
    assert "cannot connect" in check_channel(provider)
