import asyncio
import contextlib
import email
import email.policy
import gc
import socket
import ssl
from base64 import b64encode
from functools import partial

import pytest
import trustme
import uvloop
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from duebook.channels import Accepted, Deferred, Down, InDoubt, Rejected, Smtp, Throttled
from duebook.channels.smtp import protocol
from duebook.channels.smtp.replies import Reply, classify_reply, parse_queue_id
from duebook.errors import InvalidInput
from duebook.models import Attachment, Email
from tests.channels.helpers import (
    FULL_EMAIL,
    REF,
    build_outgoing,
    cancel_send,
    check_channel,
    run_with_connection,
    send_message,
    send_messages,
)
from tests.support.mail import HANG_UP, NO_REPLY, MailServer
from tests.support.providers import SENDER
from tests.support.servers import find_free_port

PASSWORD = "p@ss/wörd"
AMBIGUOUS_DOWN, AMBIGUOUS_THROTTLED = (partial(cls, may_be_recipient=True) for cls in (Down, Throttled))
LARGE_EMAIL = Email("Report", "Hello", attachments=[Attachment("big.bin", bytes(range(256)) * 30_000)])


@pytest.fixture(params=[("PIPELINING", "SMTPUTF8"), ("SMTPUTF8",)], ids=["pipelined", "sequential"])
def smtp_server(request):
    with MailServer(request.param) as server:
        yield server


def build_channel(server, **settings):
    return Smtp(server.url, sender=SENDER, **settings)


def test_connection_is_reused_up_to_messages_per_connection(smtp_server):
    answers = send_messages(build_channel(smtp_server, messages_per_connection=3), *[build_outgoing()] * 7)
    assert answers == [Accepted(f"Q{n}") for n in range(1, 8)]
    assert smtp_server.connections == 3


def test_transport_stays_open_after_aiosmtplib_client_is_collected(smtp_server):
    async def send_twice(connection):
        await connection.send(build_outgoing())
        gc.collect()
        return await connection.send(build_outgoing())

    assert (run_with_connection(build_channel(smtp_server), send_twice), smtp_server.connections) == (Accepted("Q2"), 1)


def test_concurrent_sends_receive_matching_replies(smtp_server):
    async def send_batch(connection, task_index):
        return [
            (await connection.send(build_outgoing(to=f"u{task_index}-{n}@example.org"))).provider_id for n in range(20)
        ]

    ids = run_with_connection(
        build_channel(smtp_server),
        lambda connection: asyncio.gather(*(send_batch(connection, task_index) for task_index in range(4))),
    )
    assert [[smtp_server.recipients()[int(queue_id[1:]) - 1] for queue_id in row] for row in ids] == [
        [f"u{task_index}-{n}@example.org" for n in range(20)] for task_index in range(4)
    ]
    assert smtp_server.connections == 4


@pytest.mark.parametrize("final_reply", ["", "421 4.4.2 idle too long"])
@pytest.mark.parametrize("is_detected", [False, True])
def test_stale_connection_is_replaced(smtp_server, final_reply, is_detected):
    async def send_twice(connection):
        await connection.send(build_outgoing())
        smtp_server.hang_up(final_reply)
        if is_detected:
            await asyncio.sleep(0.02)
        return await connection.send(build_outgoing())

    assert run_with_connection(build_channel(smtp_server), send_twice) == Accepted("Q2")


def test_connection_is_replaced_at_server_message_limit(smtp_server):
    smtp_server.script("MAIL", "250 ok", "452 4.5.3 too many messages on one connection")
    answers = send_messages(build_channel(smtp_server), build_outgoing(), build_outgoing())
    assert answers == [Accepted("Q1"), Accepted("Q2")]


@pytest.mark.parametrize("fault", [HANG_UP, NO_REPLY, "not SMTP at all"])
@pytest.mark.parametrize(
    ("stage", "expected"), [("MAIL", Down), ("RCPT", Deferred), ("DATA", Deferred), ("message", InDoubt)]
)
def test_failure_is_in_doubt_only_after_final_dot(smtp_server, monkeypatch, fault, stage, expected):
    monkeypatch.setattr(protocol, "COMMAND_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(protocol, "FINAL_REPLY_TIMEOUT_SECONDS", 0.3)
    smtp_server.script(stage, fault)
    assert type(send_message(build_channel(smtp_server))) is expected
    assert len(smtp_server.accepted) == (expected is InDoubt)


def test_disconnect_during_large_upload_is_deferred():
    async def disconnect_during_upload(reader, writer):
        writer.write(b"220 ready\r\n")
        while await reader.readline() != b"DATA\r\n":
            writer.write(b"250 ok\r\n")
        writer.write(b"354 go on\r\n")
        await reader.readexactly(1000)
        writer.transport.abort()

    async def send_large_email():
        async with await asyncio.start_server(disconnect_during_upload, "127.0.0.1", 0) as server:
            url = f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with Smtp(url, sender=SENDER).connect() as connection:
                return await connection.send(build_outgoing(LARGE_EMAIL))

    assert type(asyncio.run(send_large_email())) is Deferred


def test_reply_to_cancelled_send_is_discarded(smtp_server):
    async def cancel_second_send(connection):
        await connection.send(build_outgoing())
        smtp_server.delay = 0.5
        send_task = asyncio.ensure_future(connection.send(build_outgoing()))
        while len(smtp_server.accepted) < 2:
            await asyncio.sleep(0.005)
        send_task.cancel()
        await asyncio.wait([send_task])
        smtp_server.delay = 0
        return await connection.send(build_outgoing())

    assert run_with_connection(build_channel(smtp_server), cancel_second_send) == Accepted("Q3")


@pytest.mark.parametrize(
    ("stage", "expected"), [("EHLO", Down), ("MAIL", Down), ("RCPT", Down), ("DATA", Down), ("message", InDoubt)]
)
def test_cancelled_send_is_in_doubt_only_after_final_dot(smtp_server, stage, expected):
    def has_reached_stage():
        return smtp_server.accepted or any(command.startswith(stage) for command in smtp_server.commands)

    smtp_server.script(stage, NO_REPLY)
    assert type(cancel_send(build_channel(smtp_server), when=has_reached_stage)) is expected


@pytest.mark.parametrize(
    ("host_name", "helo", "expected"),
    [
        ("app.example.org", None, "app.example.org"),
        ("app", None, "[127.0.0.1]"),
        ("localhost.localdomain", None, "[127.0.0.1]"),
        ("1.0.0.127.in-addr.arpa", None, "[127.0.0.1]"),
        ("app.example.org", "custom", "custom"),
    ],
)
def test_ehlo_name_is_fully_qualified_or_an_address_literal(smtp_server, monkeypatch, host_name, helo, expected):
    monkeypatch.setattr(socket, "getfqdn", lambda: host_name)
    send_message(build_channel(smtp_server, helo=helo))
    assert smtp_server.commands[0] == f"EHLO {expected}"


@pytest.mark.parametrize("is_async", [False, True])
def test_oauth_token_is_fetched_for_each_connection_and_redacted(smtp_server, is_async):
    tokens = iter(["token-1", "token-2"])

    async def fetch_token():
        return next(tokens)

    get_token = fetch_token if is_async else partial(next, tokens)
    smtp_server.script("AUTH", "535 5.7.3 token-1 has expired")
    answers = send_messages(build_channel(smtp_server, user="app", oauth_token=get_token), *[build_outgoing()] * 2)
    assert answers == [Down("connect: 535 5.7.3 *** has expired"), Accepted("Q1")]
    assert "AUTH XOAUTH2 " + b64encode(b"user=app\x01auth=Bearer token-2\x01\x01").decode() in smtp_server.commands


@pytest.mark.parametrize("get_token", [lambda: None, lambda: {}["client-secret"]])
def test_failing_oauth_token_is_down(smtp_server, get_token):
    answer = send_message(build_channel(smtp_server, user="app", oauth_token=get_token))
    assert type(answer) is Down and "oauth_token" in answer.reason and "client-secret" not in answer.reason


@pytest.mark.parametrize(
    "settings", [{"user": None}, {"password": PASSWORD}, {"oauth_token": "a-token"}], ids=lambda value: str(*value)
)
def test_invalid_oauth_settings_are_rejected(settings):
    with pytest.raises(InvalidInput, match="oauth_token"):
        Smtp("smtp://127.0.0.1", **{"user": "app", "oauth_token": str} | settings)


def test_connection_is_reused_after_rejection(smtp_server):
    smtp_server.script("RCPT", "550-5.1.1 no such\r\n550 5.1.1 user")
    rejected, accepted = send_messages(build_channel(smtp_server), build_outgoing(), build_outgoing())
    assert rejected == Rejected("RCPT: 550 5.1.1 no such 5.1.1 user", dead_address=True)
    assert (accepted, smtp_server.connections) == (Accepted("Q1"), 1)


def test_content_is_not_sent_after_354_for_rejected_recipient(smtp_server):
    smtp_server.script("RCPT", "451 4.3.0 later")
    smtp_server.script("DATA", "354 go on")
    answers = send_messages(build_channel(smtp_server), build_outgoing(), build_outgoing())
    assert [type(answer) for answer in answers] == [Deferred, Accepted]
    assert smtp_server.recipients() == ["zoe@example.org"]


@pytest.mark.parametrize(
    ("stage", "reply", "expected"),
    [("connect", "421 busy", Throttled), ("connect", "554 no service", Down), ("EHLO", "502 what", Accepted)],
)
def test_handshake_error_is_classified(smtp_server, stage, reply, expected):
    smtp_server.script(stage, reply)
    assert type(send_message(build_channel(smtp_server))) is expected


def test_provider_id_falls_back_to_message_id(smtp_server):
    smtp_server.script("message", "250 OK")
    assert send_message(build_channel(smtp_server)) == Accepted(f"<{REF}@example.org>")


def test_non_ascii_address_requires_smtputf8(smtp_server):
    assert type(send_message(build_channel(smtp_server), to="zoé@example.org")) is Accepted
    assert "SMTPUTF8" in smtp_server.commands[1] and smtp_server.recipients() == ["zoé@example.org"]
    smtp_server.extensions = ()
    assert type(send_message(build_channel(smtp_server), to="zoé@example.org")) is Rejected


def test_required_tls_prevents_plaintext_login(smtp_server):
    answer = send_message(build_channel(smtp_server, tls="required", user="app", password=PASSWORD))
    assert type(answer) is Down and "TLS" in answer.reason
    assert [command[:4] for command in smtp_server.commands] == ["EHLO"]


@pytest.mark.parametrize(
    ("stage", "line", "expected"),
    [
        ("RCPT", "450 4.2.1 The user is receiving mail at a rate that prevents delivery", Deferred),
        ("RCPT", "452 4.2.2 over quota", Deferred),
        ("RCPT", "552 5.2.2 over quota", Rejected),
        ("RCPT", "554 5.2.2 mailbox full", Rejected),
        ("RCPT", "550 5.7.1 <daily-limit@example.org> refused by policy", Rejected),
        ("RCPT", "550 5.4.1 Recipient address rejected: Access denied", Rejected),
        ("RCPT", "554 5.7.1 <zoe@example.org>: Relay access denied", AMBIGUOUS_DOWN),
        ("RCPT", "553 5.7.1 <reports@example.org>: Sender address rejected: not owned by user", Down),
        ("RCPT", "550 5.1.1 <reports@example.org>: Sender address rejected: User unknown", Down),
        ("RCPT", "451 4.7.500 Server busy", AMBIGUOUS_THROTTLED),
        ("MAIL", "550 5.7.1 Daily SMTP relay limit exceeded for customer", Down),
        ("MAIL", "552 5.3.4 too big", Rejected),
        ("MAIL", "451 4.3.0 later", Throttled),
        ("DATA", "550 5.4.5 Daily user sending limit exceeded", Down),
        ("message", "454 Throttling failure: Maximum sending rate exceeded", Throttled),
        ("message", "421 4.7.28 unusual rate", AMBIGUOUS_THROTTLED),
        ("message", "451 Temporary service failure", Deferred),
        ("message", "554 Message rejected: Email address is not verified", AMBIGUOUS_DOWN),
        ("message", "550 The from address does not match a verified Sender Identity", Down),
        ("message", "550 From header sender domain not verified", Down),
        ("message", "550 5.4.6 Unusual sending activity detected", Down),
        ("message", "554 5.4.6 Routing loop detected", Rejected),
        ("message", "553 Relaying disallowed", AMBIGUOUS_DOWN),
        ("message", "550 5.7.60 Client does not have permissions", Down),
        ("message", "550 5.7.26 The sender is unauthenticated", AMBIGUOUS_DOWN),
        ("message", '451 4.7.1 Ratelimit "to" exceeded', AMBIGUOUS_THROTTLED),
        ("RCPT", "450 4.2.1 Peak SMTP relay limit exceeded for customer", Throttled),
        ("RCPT", "450 4.7.1 Hourly limit reached", Throttled),
        ("RCPT", "450 4.2.0 <ratelimit@example.org>: greylisted", Deferred),
        ("RCPT", "550 5.7.705 Access denied, tenant has exceeded threshold", Down),
        ("RCPT", '550 Outgoing mail from "example.org" has been suspended', Down),
        ("MAIL", "554 5.7.1 Client host rejected", Down),
        ("connect", "421 4.7.0 Try again later", Throttled),
        ("message", "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException", Down),
        ("message", "554 5.2.0 STOREDRV.Submission.Exception:CorruptDataException", Rejected),
        ("message", "554 5.2.2 mailbox full", Down),
        ("message", "550 5.2.252 sender throttled", Down),
        ("message", "550 5.1.1 no such user", Rejected),
        ("message", "354 what", InDoubt),
        ("connect", "451 Authentication failed: Maximum credits exceeded", Down),
    ],
)
def test_reply_is_classified_by_stage_and_text(stage, line, expected):
    assert classify_reply(stage, Reply(int(line[:3]), line[4:])) == expected(f"{stage}: {line}")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("2.0.0 Ok: queued as 4F2A1", "4F2A1"),
        ("OK id=1rX-000A-2b", "1rX-000A-2b"),
        ("Ok 0102018f-aaaa-bbbb-000000", "0102018f-aaaa-bbbb-000000"),
        ("2.0.0 OK  1786685400 d9-20020a.12 - gsmtp", "d9-20020a.12"),
        ("2.0.0 OK <a1@mail.example.org> [Hostname=x]", "<a1@mail.example.org>"),
        ("2.0.0 Message accepted for delivery", None),
    ],
)
def test_queue_id_is_parsed(line, expected):
    assert parse_queue_id(Reply(250, line)) == expected


class RecordingHandler(list):
    async def handle_DATA(self, server, session, envelope):
        is_tls = server.transport.get_extra_info("ssl_object") is not None
        self.append((is_tls, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


@pytest.fixture(scope="module")
def certificate_authority():
    return trustme.CA()


@pytest.fixture
def ca_file(certificate_authority, tmp_path):
    certificate_authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@contextlib.contextmanager
def run_aiosmtpd(certificate_authority, scheme, name="127.0.0.1"):
    """Run an aiosmtpd server that requires TLS and authentication."""

    def authenticate(server, session, envelope, mechanism, credentials):
        return AuthResult(
            success=(credentials.login, credentials.password) == (b"app", PASSWORD.encode()), handled=False
        )

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate_authority.issue_cert(name).configure_cert(context)
    tls = {"tls_context": context, "require_starttls": True, "auth_required": True}
    if scheme == "smtps":
        tls = {"ssl_context": context, "auth_require_tls": False}
    inbox = RecordingHandler()
    server = Controller(
        inbox, "127.0.0.1", find_free_port(), server_hostname="localhost", authenticator=authenticate, **tls
    )
    server.start()
    try:
        yield f"{scheme}://app:p%40ss%2Fw%C3%B6rd@127.0.0.1:{server.port}", inbox
    finally:
        server.stop()


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_send_with_tls_and_authentication(certificate_authority, ca_file, scheme, run_loop):
    dots = Email("Dots", ".\n..\n.\r\nQUIT\n")
    large = Email("Large", "Hello", attachments=[Attachment("big.bin", bytes(range(256)) * 4000)])

    async def send_three_messages(url):
        async with Smtp(url, sender=SENDER, tls="required", ca_file=ca_file).connect() as connection:
            assert await connection.check() is None
            return [type(await connection.send(build_outgoing(message))) for message in (FULL_EMAIL, large, dots)]

    with run_aiosmtpd(certificate_authority, scheme) as (url, inbox):
        assert run_loop(send_three_messages(url)) == [Accepted] * 3
    assert [(is_tls, message["Subject"]) for is_tls, message in inbox] == [
        (True, subject) for subject in ("Zoé's report", "Large", "Dots")
    ]
    assert next(inbox[1][1].iter_attachments()).get_content() == large.attachments[0].content
    assert inbox[2][1].get_content() == ".\r\n..\r\n.\r\nQUIT\r\n"


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
@pytest.mark.parametrize(("name", "is_trusted"), [("127.0.0.1", False), ("other.example", True)])
def test_invalid_certificate_is_down(certificate_authority, ca_file, scheme, name, is_trusted):
    with run_aiosmtpd(certificate_authority, scheme, name) as (url, inbox):
        answer = send_message(Smtp(url, sender=SENDER, tls="required", ca_file=ca_file if is_trusted else None))
    assert type(answer) is Down and "certificate" in answer.reason
    assert not inbox


def test_loopback_allows_self_signed_certificate(certificate_authority):
    with run_aiosmtpd(certificate_authority, "smtp") as (url, _):
        assert type(send_message(Smtp(url, sender=SENDER))) is Accepted


def test_remote_host_requires_verified_tls_by_default(certificate_authority, smtp_server, monkeypatch):
    monkeypatch.setattr("duebook.channels.smtp.connector.is_loopback", lambda host: False)
    with run_aiosmtpd(certificate_authority, "smtp") as (url, _):
        assert "certificate" in check_channel(Smtp(url, helo="app.example.org"))
    assert "offers no TLS" in check_channel(build_channel(smtp_server, helo="app.example.org"))
    assert check_channel(build_channel(smtp_server, helo="app.example.org", tls="none")) is None


def test_wrong_password_is_down_and_redacted(certificate_authority):
    with run_aiosmtpd(certificate_authority, "smtp") as (url, _):
        channel = Smtp(url, sender=SENDER, password="wrong-password")
        answer = send_message(channel)
        assert type(answer) is Down and "535" in answer.reason
        assert check_channel(channel) == answer.reason
    assert "wrong-password" not in f"{answer} {channel}" and "p%40ss" not in repr(channel)


def test_missing_ca_file_error_names_setting(certificate_authority, tmp_path):
    with run_aiosmtpd(certificate_authority, "smtp") as (url, _):
        assert "ca_file" in check_channel(Smtp(url, ca_file=tmp_path / "absent.pem"))
