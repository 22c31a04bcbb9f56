import copy
import hashlib

import pytest

from duebook.errors import InvalidInput
from duebook.limits import MESSAGE_BYTES
from duebook.models import Attachment, Email, Outgoing, Sms
from duebook.templates import decode_outgoing, encode_outgoing, hash_message, validate_message

SENDER = "Acme <reports@example.org>"


def test_validation_returns_a_normalized_copy(tmp_path):
    (tmp_path / "bill.pdf").write_bytes(b"%PDF")
    email = Email("a\r\nBcc: b\u2028c\n", "text", attachments=[tmp_path / "bill.pdf", b"\xff"])
    original = copy.deepcopy(email)
    attachments = (
        Attachment("bill.pdf", b"%PDF"),
        Attachment("attachment-2", b"\xff"),
    )
    assert validate_message(email, SENDER) == Email("a Bcc: b c", "text", sender=SENDER, attachments=attachments)
    assert email == original


def test_message_sender_overrides_the_default():
    assert validate_message(Email("a", sender="me@example.org"), SENDER).sender == "me@example.org"
    assert validate_message(Sms("a"), "Acme") == Sms("a", "Acme")


@pytest.mark.parametrize(
    ("message", "pattern"),
    [
        (None, "NoneType"),
        ("confidential", "str"),
        (Email(None), "subject"),
        (Email("a", b"confidential"), "text"),
        (Email("a", html="confidential\ud800"), "html"),
        (Sms(7), "text"),
        (Email("a", sender="me@example.org\nBcc: x@example.org"), "sender"),
        (Email("a", reply_to="nobody"), "reply_to"),
        (Email("a", headers={"bcc": "x@example.org"}), "bcc"),
        (Email("a", headers={"Content-Type": "text/html"}), "Content-Type"),
        (Email("a", headers={"X: Y": "a"}), "X: Y"),
        (Email("a", headers={"X-Note": "confidential\r\nBcc: x"}), "X-Note"),
        (Email("a", headers={"X-Count": 1}), "X-Count"),
        (Email("a", headers=["X-Note"]), "headers"),
        (Email("a", attachments="bill.pdf"), "list"),
        (Email("a", attachments=["absent.pdf"]), "absent.pdf"),
        (Email("a", attachments=["confidential,1\nrows,2"]), "cannot be read"),
        (Email("a", attachments=["."]), "not a file"),
        (Email("a", attachments=[Attachment("a.csv", "confidential")]), "bytes"),
        (Email("a", attachments=[Attachment("a\n.csv", b"")]), "filename"),
        (Email("a", attachments=[Attachment("a", b"", "text/plain\nX: y")]), "content_type"),
    ],
)
def test_validation_error_names_the_field_and_omits_content(message, pattern):
    with pytest.raises(InvalidInput, match=pattern) as exc_info:
        validate_message(message, SENDER)
    assert "confidential" not in str(exc_info.value)


def test_size_limit_counts_bytes_across_all_parts(tmp_path):
    half_limit = MESSAGE_BYTES // 2 + 1
    with (tmp_path / "big").open("wb") as file:
        file.truncate(half_limit)
    for message in Email("a", "é" * half_limit), Email("a", "x" * half_limit, attachments=[tmp_path / "big"]):
        with pytest.raises(InvalidInput, match="25 MiB"):
            validate_message(message, None)


@pytest.mark.parametrize(
    "message",
    [Sms("é"), Email(""), Email("s", "t\0", "h", SENDER, "r@example.org", {"X-A": "b"}, [bytes(range(256))])],
)
def test_outgoing_message_round_trips(message):
    outgoing = Outgoing(
        "k", "r", "n", "i", "o", 1, "zoe@example.org", validate_message(message, None), {"a": [None]}, "u"
    )
    assert decode_outgoing(encode_outgoing(outgoing)) == outgoing


def test_message_hash_matches_the_documented_format():
    def hash_text(text):
        return hashlib.sha256(text.encode()).hexdigest()

    email = Email("Zoé", "a\nb", attachments=[Attachment("a.txt", b"x")])
    assert hash_message(email) == hash_text(f'["Zoé","a\\nb",null,"a.txt","{hash_text("x")}"]')
    assert hash_message(Sms("hi")) == hash_text('[null,"hi",null]')


class SafeString(str):
    def __str__(self):
        return self


@pytest.mark.parametrize(
    "make_message",
    [
        lambda cast: Sms(cast("text"), cast("Acme")),
        lambda cast: Email(
            *map(cast, ("subject", "text", "<p>", SENDER, "reply@example.org")),
            headers={cast("X-Note"): cast("a")},
            attachments=[Attachment(cast("a.txt"), b"a", cast("text/plain"))],
        ),
    ],
)
def test_str_subclass_is_serializable_in_every_field(make_message):
    message, expected = validate_message(make_message(SafeString), None), validate_message(make_message(str), None)
    outgoing = Outgoing("k", "r", "n", "i", "o", 1, "zoe@example.org", message, {})
    assert decode_outgoing(encode_outgoing(outgoing)).message == expected
    assert hash_message(message) == hash_message(expected)
