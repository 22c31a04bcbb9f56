"""`DjangoMail` with MAILERS, on Django's SMTP backend and on Anymail's backends."""

import re

import pytest
from django.conf import settings
from django.core import mail
from django.test import override_settings

from duebook.channels import Accepted, Down, InDoubt, Rejected, Throttled
from duebook.contrib.django import DjangoMail
from duebook.errors import InvalidInput
from duebook.models import Attachment, Email
from tests.channels.helpers import (
    FULL_EMAIL,
    REF,
    UNSUBSCRIBE_URL,
    build_outgoing,
    cancel_send,
    check_channel,
    send_concurrently,
    send_message,
    send_messages,
)
from tests.support.mail import HANG_UP, NO_REPLY, MailServer
from tests.support.providers import API_KEY, REPLIES, SENDER, Reply

CHANNEL = DjangoMail(sender=SENDER)
CSV_EMAIL = Email("Report", "Hello", attachments=[Attachment("names.csv", "Zoé\n".encode())])


@pytest.fixture(autouse=True)
def configure_django():
    if not settings.configured:
        settings.configure()


@pytest.fixture
def smtp_server():
    with MailServer() as server:
        options = {"host": "127.0.0.1", "port": server.port, "password": API_KEY, "fail_silently": True}
        mailers = {
            "default": {"OPTIONS": options},
            "memory": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"},
        }
        with override_settings(MAILERS=mailers):
            yield server


@pytest.fixture
def provider(kind, http_server):
    """A fake provider behind the Anymail backend for `kind`."""
    client_params = {
        "endpoint_url": http_server.url,
        "region_name": "eu-west-1",
        "aws_access_key_id": "testing",
        "aws_secret_access_key": API_KEY,
        "config": {"retries": {"max_attempts": 5}, "proxies": {}},
    }
    module, options = {
        "ses": ("amazon_ses", {"client_params": client_params}),
        "postmark": ("postmark", {"api_url": http_server.url, "server_token": API_KEY}),
    }[kind]
    http_server.default_reply = REPLIES[kind]["accepted"]
    if kind == "postmark":
        http_server.default_reply = Reply(200, REPLIES[kind]["accepted"].body | {"To": "zoe@example.org"})
    mailer = {"BACKEND": f"anymail.backends.{module}.EmailBackend", "OPTIONS": options}
    with override_settings(MAILERS={"default": mailer}):
        yield http_server


def test_default_mailer_is_used_and_its_password_is_redacted(smtp_server):
    smtp_server.script("message", f"554 5.7.1 blocked {API_KEY}")
    answers = send_messages(CHANNEL, build_outgoing(), build_outgoing())
    assert answers == [Rejected("message: 554 5.7.1 blocked ***"), Accepted(f"<{REF}@example.org>")]


@pytest.mark.parametrize(
    "selection", [{"mailer": "memory"}, {"backend": "django.core.mail.backends.locmem.EmailBackend"}]
)
def test_mailer_or_backend_is_selected(smtp_server, monkeypatch, selection):
    monkeypatch.setattr(mail, "outbox", [], raising=False)
    assert type(send_message(DjangoMail(sender=SENDER, **selection), unsubscribe_url=UNSUBSCRIBE_URL)) is Accepted
    assert (len(mail.outbox), smtp_server.connections) == (1, 0)


def test_invalid_mailer_selection_is_reported(smtp_server):
    channel = DjangoMail(sender=SENDER, mailer="absent")
    assert send_message(channel) == Down(check_channel(channel))
    assert "absent" in check_channel(channel)
    with pytest.raises(InvalidInput, match="backend"):
        DjangoMail(mailer="memory", backend="app.Backend")


def test_list_unsubscribe_is_not_encoded_and_other_lines_are_short(smtp_server):
    message = Email("Été " * 40, "Hello", attachments=[Attachment("a.bin", bytes(3000))])
    send_message(CHANNEL, message, unsubscribe_url=UNSUBSCRIBE_URL)
    long_lines = [line for line in smtp_server.accepted[0][1].decode().splitlines() if len(line) > 78]
    assert long_lines == [f"List-Unsubscribe: <{UNSUBSCRIBE_URL}>"]


def test_text_attachment_has_one_charset(smtp_server):
    send_message(CHANNEL, CSV_EMAIL)
    (attachment,) = smtp_server.messages()[0].iter_attachments()
    assert attachment.get_content().strip() == "Zoé"
    assert len(re.findall(rb"charset=", attachment.as_bytes())) == 1


def test_address_that_django_cannot_send_to_is_rejected(smtp_server):
    assert type(send_message(CHANNEL, to="zoé@example.org")) is Rejected


def test_connection_limit_fails_no_send(smtp_server):
    smtp_server.max_connections, smtp_server.delay = 3, 0.02
    assert {type(answer) for answer in send_concurrently(CHANNEL, 24)} == {Accepted}
    assert len(smtp_server.accepted) == 24


def test_send_cancelled_before_greeting_is_down(smtp_server):
    smtp_server.script("connect", NO_REPLY)
    assert type(cancel_send(CHANNEL, when=lambda: smtp_server.connections)) is Down


def test_send_cancelled_after_final_dot_is_in_doubt(smtp_server):
    smtp_server.script("message", NO_REPLY)
    assert type(cancel_send(CHANNEL, when=lambda: smtp_server.accepted)) is InDoubt


@pytest.mark.parametrize("kind", ["ses", "postmark"])
class TestAnymail:
    @pytest.mark.parametrize("message", [FULL_EMAIL, CSV_EMAIL])
    def test_accepted_answer_has_provider_id(self, provider, message):
        assert send_message(CHANNEL, message, unsubscribe_url=UNSUBSCRIBE_URL) == Accepted("their-id")

    @pytest.mark.parametrize("reply", [HANG_UP, Reply(500, {})])
    def test_lost_response_is_in_doubt_and_not_retried(self, provider, reply):
        provider.replies.append(reply)
        assert (type(send_message(CHANNEL)), len(provider.calls)) == (InDoubt, 1)

    @pytest.mark.parametrize(
        ("scenario", "expected"), [("invalid_key", Down), ("rate_limited", Throttled), ("invalid_message", Rejected)]
    )
    def test_error_response_is_classified(self, provider, kind, scenario, expected):
        provider.replies.append(REPLIES[kind][scenario])
        answer = send_message(CHANNEL)
        assert (type(answer), len(provider.calls)) == (expected, 1)
        assert API_KEY not in answer.reason

    def test_connection_failure_is_down(self, provider):
        provider.stop()
        assert type(send_message(CHANNEL)) is Down


@pytest.mark.parametrize("kind", ["postmark"])
def test_anymail_suppressed_recipient_is_opted_out(provider):
    text = "Found inactive addresses: zoe@example.org. Inactive recipients are ones that have bounced."
    provider.replies.append(Reply(422, {"ErrorCode": 406, "Message": text}))
    assert send_message(CHANNEL).opted_out
