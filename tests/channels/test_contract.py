"""Contract tests: every network channel must classify the same failure with the same `Answer`."""

import select
import socket
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from duebook.channels import Accepted, Deferred, Down, InDoubt, Rejected, Throttled
from duebook.models import Email, Sms
from tests.channels.helpers import build_outgoing, cancel_send, send_messages
from tests.support.mail import HANG_UP, NO_REPLY, MailServer
from tests.support.providers import API_KEY, REPLIES, SIGNING_SECRET, Reply, StandIn, channel

HTTP_KINDS = list(REPLIES)
ALL_KINDS = ["smtp", *HTTP_KINDS]
SMTP_REPLIES = {
    "rate_limited": ("RCPT", "421 4.7.0 try later"),
    "invalid_key": ("MAIL", "530 5.7.0 Authentication required"),
    "quota_exceeded": ("message", "454 Throttling failure: Daily message quota exceeded"),
    "invalid_recipient": ("RCPT", "550 5.1.1 no such user"),
    "invalid_sender": ("MAIL", "553 5.7.1 not your address"),
    "invalid_message": ("message", "554 5.6.0 bad content"),
    "lost_response": ("message", HANG_UP),
}


class FakeProvider:
    def __init__(self, kind, server):
        self.kind, self.server = kind, server

    def queue_reply(self, scenario):
        if self.kind == "smtp":
            self.server.script(*SMTP_REPLIES[scenario])
        else:
            self.server.replies.append(HANG_UP if scenario == "lost_response" else REPLIES[self.kind][scenario])

    def count_attempts(self):
        return self.server.commands.count("DATA") if self.kind == "smtp" else len(self.server.calls)

    def send_messages(self, count=1, text="Hello", sender=None, **settings):
        message = Sms(text, sender) if self.kind == "twilio" else Email("Report", text, sender=sender)
        answers = send_messages(channel(self.kind, self.server.url, **settings), *[build_outgoing(message)] * count)
        return answers if count > 1 else answers[0]


@pytest.fixture
def provider(kind):
    with MailServer() if kind == "smtp" else StandIn(REPLIES[kind]["accepted"]) as server:
        yield FakeProvider(kind, server)


def parametrize_kinds(kinds):
    return pytest.mark.parametrize("kind", kinds)


def parametrize_kinds_with_reply(scenario):
    return parametrize_kinds(["smtp", *(kind for kind in HTTP_KINDS if scenario in REPLIES[kind])])


@parametrize_kinds(ALL_KINDS)
def test_accepted_answer_has_provider_id(provider, kind):
    assert provider.send_messages() == Accepted({"smtp": "Q1", "webhook": build_outgoing().ref}.get(kind, "their-id"))
    assert provider.count_attempts() == 1


@parametrize_kinds(ALL_KINDS)
@pytest.mark.parametrize(
    ("scenario", "expected"),
    [("rate_limited", Throttled), ("invalid_key", Down), ("quota_exceeded", Down), ("invalid_message", Rejected)],
)
def test_error_is_classified_and_next_send_succeeds(provider, scenario, expected):
    provider.queue_reply(scenario)
    failed, accepted = provider.send_messages(count=2)
    assert (type(failed), type(accepted)) == (expected, Accepted)
    assert not getattr(failed, "dead_address", False)


@parametrize_kinds(HTTP_KINDS)
@pytest.mark.parametrize("format_delay", [lambda: "120", lambda: formatdate(time.time() + 120, usegmt=True)])
def test_retry_after_is_parsed_as_seconds_or_date(provider, kind, format_delay):
    reply = REPLIES[kind]["rate_limited"]
    provider.server.replies.append(replace(reply, headers=reply.headers | {"Retry-After": format_delay()}))
    assert 90 < provider.send_messages().retry_after <= 120
    assert provider.count_attempts() == 1


@parametrize_kinds_with_reply("invalid_recipient")
def test_invalid_recipient_sets_dead_address(provider):
    provider.queue_reply("invalid_recipient")
    assert provider.send_messages().dead_address


@parametrize_kinds(["postmark", "twilio"])
def test_opt_out_is_not_a_dead_address(provider):
    provider.queue_reply("opted_out")
    answer = provider.send_messages()
    assert answer == Rejected(answer.reason, opted_out=True)


@parametrize_kinds(ALL_KINDS)
def test_send_cancelled_during_handshake_is_down(kind):
    with socket.create_server(("127.0.0.1", 0)) as listener:  # completes neither a greeting nor a TLS handshake
        url = f"{'smtp' if kind == 'smtp' else 'https'}://127.0.0.1:{listener.getsockname()[1]}"
        message = Sms("Hello") if kind == "twilio" else None
        answer = cancel_send(channel(kind, url), message, when=lambda: select.select([listener], [], [], 0)[0])
    assert type(answer) is Down


@parametrize_kinds(HTTP_KINDS)
def test_send_cancelled_after_request_is_in_doubt(provider, kind):
    provider.server.replies.append(NO_REPLY)
    message = Sms("Hello") if kind == "twilio" else None
    assert type(cancel_send(channel(kind, provider.server.url), message, when=provider.count_attempts)) is InDoubt


@parametrize_kinds_with_reply("invalid_sender")
def test_invalid_sender_is_down_unless_message_overrides_sender(provider, kind):
    provider.queue_reply("invalid_sender")
    provider.queue_reply("invalid_sender")
    assert type(provider.send_messages()) is Down
    assert type(provider.send_messages(sender="+12025550199" if kind == "twilio" else "other@example.org")) is Deferred


@parametrize_kinds(HTTP_KINDS)
@pytest.mark.parametrize("status", [500, 503])
def test_server_error_is_in_doubt_and_not_retried(provider, status):
    provider.server.replies.append(Reply(status, b"<html>oops</html>", {"Retry-After": "0"}))
    assert type(provider.send_messages()) is InDoubt
    assert provider.count_attempts() == 1


@parametrize_kinds(ALL_KINDS)
def test_connection_failure_is_down(provider):
    provider.server.stop()
    answer = provider.send_messages()
    assert type(answer) is Down
    assert API_KEY not in answer.reason


@parametrize_kinds(ALL_KINDS)
def test_disconnect_after_acceptance_is_in_doubt_and_not_retried(provider, kind):
    if kind == "smtp":
        provider.server.script("message", "250 ok")
    else:
        provider.queue_reply("accepted")
    provider.queue_reply("lost_response")  # on a reused connection, where client libraries tend to retry
    assert [type(answer) for answer in provider.send_messages(count=2)] == [Accepted, InDoubt]
    assert provider.count_attempts() == 2


@parametrize_kinds(HTTP_KINDS)
def test_response_timeout_is_in_doubt(provider):
    provider.server.replies.append(NO_REPLY)
    answer = provider.send_messages(timeout=0.3)
    assert type(answer) is InDoubt
    assert API_KEY not in answer.reason


@parametrize_kinds(HTTP_KINDS)
@pytest.mark.parametrize(("status", "expected"), [(307, Down), (303, InDoubt)])
def test_redirect_is_not_followed(provider, status, expected):
    provider.server.replies.append(Reply(status, headers={"Location": f"{provider.server.url}/elsewhere"}))
    assert type(provider.send_messages()) is expected
    assert provider.count_attempts() == 1


@parametrize_kinds([kind for kind in HTTP_KINDS if kind != "webhook"])
def test_unparsable_success_response_is_in_doubt(provider):
    provider.server.replies += [Reply(200, b"<html>Welcome</html>"), Reply(200, b"[" * 3_000_000), Reply(200, ["id"])]
    assert [type(answer) for answer in provider.send_messages(count=3)] == [InDoubt] * 3


@parametrize_kinds(HTTP_KINDS)
def test_request_body_is_deterministic(provider, monkeypatch):
    provider.send_messages()
    replay_time = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: replay_time)
    provider.send_messages()
    first, second = provider.server.calls
    assert first.body == second.body


@parametrize_kinds(ALL_KINDS)
def test_unencodable_message_is_rejected_before_sending(provider):
    assert type(provider.send_messages(text="lone surrogate: \ud83d")) is Rejected
    assert provider.count_attempts() == 0


@parametrize_kinds([kind for kind in ALL_KINDS if kind != "webhook"])
def test_unsupported_message_type_is_rejected_before_sending(provider, kind):
    unsupported = build_outgoing(Email("Report", "Hello") if kind == "twilio" else Sms("Hello"))
    assert type(*send_messages(channel(kind, provider.server.url), unsupported)) is Rejected
    assert provider.count_attempts() == 0


@parametrize_kinds(HTTP_KINDS)
def test_secrets_are_redacted_from_reason_and_repr(provider, kind):
    echo = f"bad key {API_KEY}\r\n\0" + "x" * 5000
    provider.server.replies.append(Reply(401, {"message": echo, "Message": echo, "errors": [{"message": echo}]}))
    reason = provider.send_messages().reason
    assert reason.isprintable() and len(reason) <= 300
    for output in (reason, repr(channel(kind, provider.server.url))):
        assert API_KEY not in output and SIGNING_SECRET not in output
