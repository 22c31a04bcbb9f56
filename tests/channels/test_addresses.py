import contextlib
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duebook.errors import InvalidInput
from duebook.util.addresses import normalize_recipient, parse_mailbox
from duebook.util.http_headers import parse_retry_after


@pytest.mark.parametrize(
    ("text", "carries", "expected"),
    [
        ("Zoe.O'Neil+daily@Example.org", "email", "Zoe.O'Neil+daily@Example.org"),
        ("\u00a0 zoe@example.org\u200b\r\n", "email", "zoe@example.org"),
        ("Martin, Zoé < zoe@example.org >", "email", "zoe@example.org"),
        ('"a@example.org, <b>" <zoe@example.org>', "email", "zoe@example.org"),
        ("zoe@example.org <mailto:zoe@example.org>", "email", "zoe@example.org"),
        ("MAILTO:zoe@example.org?subject=Hi", "email", "zoe@example.org"),
        ("zoé@bücher.example", "email", "zoé@bücher.example"),
        ("root@localhost", "email", "root@localhost"),
        ("+1 (202) 555-0123", "sms", "+12025550123"),
        ("tel:0044 (0)20 7946 0000", "sms", "+442079460000"),
        (" device 7, #ops ", "any", "device 7, #ops"),
        ("Zoé <zoe@example.org>", "any", "zoe@example.org"),
        ("team <ops>", "any", "team <ops>"),
    ],
)
def test_recipient_is_normalized(text, carries, expected):
    assert normalize_recipient(text, carries) == expected


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            " ",
            "zoe",
            "zoe@",
            "@example.org",
            "zoe@example",
            "zoe@example..org",
            "zoe@example.org.",
            "z..e@x.example",
        ),
        *("zoe @example.org", "zoe@example,org", "zoe@-x.example", "zoe@ex_ample.org", "zoe@127.0.0.1", None, 7),
        *("a@example.org, b@example.org", "a@example.org;b@example.org", "a@example.org, B <b@example.org>"),
        *("A <a@example.org>, B <b@example.org>", "a@example.org\r\nBcc: b@example.org", "a\0@example.org"),
        *("a\u2028b@example.org", "a\u00a0b@example.org", "=?utf-8?q?a?=@example.org", "a" * 65 + "@example.org"),
    ],
)
def test_invalid_email_address_is_rejected(text):
    with pytest.raises(InvalidInput) as exc_info:
        normalize_recipient(text, "email")
    assert exc_info.value.field == "to"


@pytest.mark.parametrize(
    ("text", "carries"),
    [("2025550123", "sms"), ("+12025550123, +12025550124", "sms"), ("+1.2E+10", "sms"), ("a\nb", "any"), ("", "any")],
)
def test_invalid_non_email_recipient_is_rejected(text, carries):
    with pytest.raises(InvalidInput):
        normalize_recipient(text, carries)


@given(st.text('az@.<>" ,\\\n:+1é') | st.emails(), st.sampled_from(["email", "sms", "any"]))
def test_normalization_is_idempotent_and_printable(text, carries):
    normalized = None
    with contextlib.suppress(InvalidInput):
        normalized = normalize_recipient(text, carries)
    assert normalized is None or (normalized.isprintable() and normalize_recipient(normalized, carries) == normalized)


def test_parse_mailbox_returns_the_display_name():
    assert parse_mailbox(r'"Acme \"North\", Inc." <a@example.org>', "sender") == ('Acme "North", Inc.', "a@example.org")
    assert parse_mailbox("a@example.org", "sender") == ("", "a@example.org")
    with pytest.raises(InvalidInput, match="reply_to"):
        parse_mailbox("Acme", "reply_to")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        *[("120", 120), (" 0 ", 0), ("1.5", 1.5), ("9" * 400, 86400)],
        *[(past, 0) for past in ("Friday, 31-Dec-99 23:59:59 GMT", "Fri Dec 31 23:59:59 1999")],
        *[(invalid, None) for invalid in (None, "", "-1", "nan", "inf", "²", "soon", "Fri, 99 Dec 1999 23:59:59 GMT")],
    ],
)
def test_parse_retry_after(header, seconds):
    assert parse_retry_after(header) == seconds


def test_retry_after_date_is_parsed_as_utc():
    retry_at = time.time() + 600
    assert 500 < parse_retry_after(formatdate(retry_at, usegmt=True)) <= 600
    assert 500 < parse_retry_after(time.asctime(time.gmtime(retry_at))) <= 600
