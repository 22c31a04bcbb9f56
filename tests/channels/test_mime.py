"""Encoded messages must round-trip through the standard library's parser."""

import email
import email.header
import email.policy
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from duebook.channels.mail import Mailbox, build_mail
from duebook.channels.mime import encode_mail
from duebook.errors import InvalidInput
from duebook.models import Attachment, Email
from tests.channels.helpers import REF, UNSUBSCRIBE_URL, build_outgoing

EDGE_CASE_STRINGS = [
    "\r\n",
    "\n",
    "\r",
    ".",
    " ",
    "\0",
    "é",
    "😀",
    "=?utf-8?q?x?=",
    "--=_duebook_alternative",
    "x" * 499,
    '"',
    "\\",
]
texts = st.text() | st.lists(st.sampled_from(EDGE_CASE_STRINGS) | st.text("ab \n")).map("".join)
lines = texts.map(lambda text: "".join(filter(str.isprintable, text)))
# The parser strips whitespace, quotes and angle brackets from the ends of a filename.
filenames = lines.map(lambda name: f"a{name.replace('=?', '')}.bin")


def encode_message(message, **overrides):
    return encode_mail(build_mail(build_outgoing(message, **overrides), "reports@example.org"), 1786685400)


def parse_message(raw):
    assert raw.isascii() and raw.endswith(b"\r\n")
    assert all(len(line) <= 998 and not re.search(b"[\r\n\0]", line) for line in raw.split(b"\r\n"))
    message = email.message_from_bytes(raw, policy=email.policy.default)
    assert not any(part.defects for part in message.walk())
    return message


def normalize_newlines(text):
    return re.sub(r"\r\n|\r|\n", "\r\n", text)


@given(lines, lines, texts.filter(bool), texts.filter(bool), st.lists(st.tuples(filenames, st.binary()), max_size=2))
@example("s", "v", "x" * 998 + "\n" + "y" * 999, "\n" + "x" * 998, [("é" * 200 + ".bin", b"")])
def test_message_round_trips(subject, value, text, html, files):
    attachments = [Attachment(*file) for file in files]
    message = parse_message(
        encode_message(Email(subject, text, html, headers={"X-Note": value}, attachments=attachments))
    )
    assert (message["Subject"], message["X-Note"]) == (subject, value)
    assert message.get_body(("plain",)).get_content() == normalize_newlines(text)
    assert message.get_body(("html",)).get_content() == normalize_newlines(html)
    assert [(part.get_filename(), part.get_content()) for part in message.iter_attachments()] == files


@given(texts)
def test_single_part_body_gains_at_most_trailing_newline(text):
    assert parse_message(encode_message(Email("Report", text))).get_content() in (
        normalize_newlines(text),
        normalize_newlines(text) + "\r\n",
    )


@given(lines.filter(lambda name: 0 < len(name) < 900))
def test_sender_name_round_trips(name):
    raw = encode_message(Email("Report", "Hello", sender=str(Mailbox(name, "a@example.org"))))
    (sender,) = parse_message(raw)["From"].addresses
    assert sender.addr_spec == "a@example.org"
    if b"From: =?" in raw:  # policy.default wrongly inserts a space between the encoded words of a name
        assert email.header.decode_header(email.message_from_bytes(raw)["From"])[0][0].decode() == name
    else:
        assert sender.display_name == name


@given(texts, st.sampled_from(["\r\n", "\n", "\r", "\x85", "\u2028", "\x0b"]))
def test_line_breaks_cannot_inject_headers(text, line_break):
    injection = f"{text}{line_break}Bcc: other@example.org"
    message = parse_message(
        encode_message(Email(injection, "Hi", headers={"X-Note": injection}, attachments=[Attachment(injection, b"")]))
    )
    assert message.keys() == ["From", "To", "Subject", "Date", "Message-ID", "MIME-Version", "X-Note", "Content-Type"]
    assert not any("Bcc" in part for part in message.walk())


@pytest.mark.parametrize(
    ("fields", "overrides"),
    [
        ({"sender": "A\r\nBcc: b <a@example.org>"}, {}),
        ({"reply_to": "a@example.org\nBcc: b@example.org"}, {}),
        ({"headers": {"X\r\nBcc": "b@example.org"}}, {}),
        ({"headers": {"bcc": "b@example.org"}}, {}),
        ({"attachments": [Attachment("a", b"", "text/plain\r\nBcc: b@example.org")]}, {}),
        ({}, {"to": "a@example.org>\r\nRCPT TO:<b@example.org"}),
        ({}, {"unsubscribe_url": "https://example.org/\r\nBcc: b@example.org"}),
    ],
)
def test_unsafe_header_field_raises_invalid_input(fields, overrides):
    with pytest.raises(InvalidInput):
        encode_message(Email("Report", "Hello", **fields), **overrides)


def test_unsubscribe_header_is_not_folded_encoded_or_duplicated():
    expected_url = f"{UNSUBSCRIBE_URL}?a=%3Fb"
    message = Email("Report", "Hello", headers={"list-unsubscribe": "<https://example.org>"})
    raw = encode_message(message, unsubscribe_url=f"{UNSUBSCRIBE_URL}?a=?b")
    assert (
        f"\r\nList-Unsubscribe: <{expected_url}>\r\nList-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n".encode()
        in raw
    )
    assert len(parse_message(raw).get_all("List-Unsubscribe")) == 1


def test_standard_headers_are_set():
    message = parse_message(
        encode_message(Email("Report", html="<p>Hi</p>", reply_to="help@example.org"), to="zoe@Straße.example")
    )
    assert (message["To"], message["Reply-To"]) == ("zoe@xn--strae-oqa.example", "help@example.org")
    assert (message["Message-ID"], message["Date"]) == (f"<{REF}@example.org>", "Fri, 14 Aug 2026 05:30:00 +0000")
    assert message.get_content_type() == "text/html"


def test_attachment_content_type_is_guessed_from_filename():
    files = [Attachment(name, b"x") for name in ("a.pdf", "a.csv.gz", "a.eml", "a")]
    content_types = [
        part.get_content_type()
        for part in parse_message(encode_message(Email("R", "Hi", attachments=files))).iter_attachments()
    ]
    assert content_types == ["application/pdf", *["application/octet-stream"] * 3]
