"""The SMTP channel against a real Postfix."""

import os

import pytest

from duebook.channels import Accepted, Down, Rejected, Smtp, Throttled
from duebook.models import Attachment, Email
from tests.channels.helpers import FULL_EMAIL, build_outgoing, send_concurrently, send_message, send_messages
from tests.support.postfix import Postfix
from tests.support.providers import SENDER

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Postfix must be started as root")


@pytest.fixture(scope="module")
def postfix():
    with Postfix(
        mydestination="example.net",
        local_recipient_maps="inline:{zoe=1}",
        relay_domains="example.org",
        smtpd_relay_restrictions="reject_unauth_destination",
        smtpd_helo_required="yes",
        smtpd_helo_restrictions="reject_invalid_helo_hostname, reject_non_fqdn_helo_hostname",
        smtpd_sender_restrictions="check_sender_access inline:{blocked@example.org=REJECT}",
        smtpd_client_event_limit_exceptions="",
        smtpd_client_connection_count_limit=3,
        message_size_limit=100_000,
    ) as server:
        yield server


@pytest.fixture
def channel(postfix):
    return Smtp(postfix.url, sender=SENDER)


def test_connection_limit_fails_no_send_and_queue_ids_match_the_log(postfix, channel):
    answers = send_concurrently(channel, 40)
    assert {type(answer) for answer in answers} == {Accepted}
    log_text = "\n".join(postfix.wait_for_deliveries(40))
    for index, answer in enumerate(answers):
        assert log_text.count(f"to=<u{index}@example.org>") == 1
        assert f"{answer.provider_id}: to=<u{index}@example.org>" in log_text


@pytest.mark.parametrize("to", ["zoe@example.net", "zoé@example.org"])
def test_default_ehlo_name_passes_helo_restrictions(channel, to):
    assert type(send_message(channel, FULL_EMAIL, to=to)) is Accepted


def test_unknown_user_is_a_dead_address(channel):
    assert send_message(channel, to="absent@example.net").dead_address


def test_relay_denial_may_be_about_the_recipient(channel):
    answer = send_message(channel, to="zoe@example.com")
    assert answer == Down(answer.reason, may_be_recipient=True)


@pytest.mark.parametrize("settings", [{"sender": SENDER, "helo": "app"}, {"sender": "blocked@example.org"}])
def test_rejected_ehlo_name_or_sender_is_down(postfix, settings):
    answer = send_message(Smtp(postfix.url, **settings))
    assert answer == Down(answer.reason)


def test_oversized_message_is_rejected(channel):
    answer = send_message(channel, Email("Report", "Hello", attachments=[Attachment("a.bin", bytes(100_000))]))
    assert answer == Rejected(answer.reason)


def test_message_rate_limit_is_throttled():
    with Postfix(smtpd_client_event_limit_exceptions="", smtpd_client_message_rate_limit=2) as server:
        answers = send_messages(Smtp(server.url, sender=SENDER), *[build_outgoing()] * 3)
    assert [type(answer) for answer in answers] == [Accepted, Accepted, Throttled]
