"""Validate and normalize an email for every mail channel, which prevents header injection."""

import re
from collections.abc import Mapping
from typing import NamedTuple
lazy import mimetypes
lazy import unicodedata

from msgspec import Struct

from duebook.channels.validation import require_sender
from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Attachment, Email, Outgoing
from duebook.util.addresses import normalize_recipient, parse_mailbox
from duebook.util.mail_headers import check_header_name

REF_TAG = "duebook_ref"  # the metadata key under which a provider stores `ref` and returns it in events

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_HEADER_URL = re.compile(r"[!-;=?-~]{1,970}")
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}(; ?[\w-]{1,40}=[\w.+-]{1,60}){0,4}", re.ASCII)


class Mailbox(NamedTuple):
    name: str
    address: str

    def __str__(self) -> str:
        name = self.name.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{name}" <{self.address}>' if name else self.address


class Mail(Struct, gc=False):
    """A validated email. At least one of `text` and `html` is set, and every attachment has a `content_type`."""

    ref: str
    sender: Mailbox
    to: str
    reply_to: Mailbox | None
    subject: str
    text: str | None
    html: str | None
    headers: dict[str, str]
    attachments: list[Attachment]


def build_mail(outgoing: Outgoing, default_sender: str | None) -> Mail:
    """Convert `outgoing` to a `Mail`, or raise `InvalidInput` if it is not a valid email."""
    email = outgoing.message
    if not isinstance(email, Email):
        raise InvalidInput("message", NO_VALUE, "must be an Email for this channel, not an Sms")
    return Mail(
        ref=outgoing.ref,
        sender=_normalize_mailbox(require_sender(email.sender or default_sender), "sender"),
        to=_encode_domain(normalize_recipient(outgoing.to, "email")),
        reply_to=_normalize_mailbox(email.reply_to, "reply_to") if email.reply_to else None,
        subject=_sanitize_header(email.subject),
        text=email.text or (None if email.html else ""),
        html=email.html or None,
        headers=_build_headers(email.headers or {}, outgoing.unsubscribe_url),
        attachments=[_normalize_attachment(attachment) for attachment in email.attachments],
    )


def validate_sender(sender: str | None) -> None:
    if sender is not None:
        parse_mailbox(sender, "sender")


def _sanitize_header(value: str) -> str:
    return value if value.isprintable() else _CONTROL_CHARACTERS.sub(" ", value)


def _normalize_mailbox(text: str, field: str) -> Mailbox:
    name, address = parse_mailbox(text, field)
    return Mailbox(name, _encode_domain(address))


def _encode_domain(address: str) -> str:
    if address.isascii():
        return address
    # The "idna" codec implements IDNA 2003, which maps straße.example to a different domain, strasse.example.
    local_part, _, domain = address.rpartition("@")
    labels = unicodedata.normalize("NFKC", domain).lower().split(".")
    return f"{local_part}@" + ".".join(x if x.isascii() else f"xn--{x.encode('punycode').decode()}" for x in labels)


def _build_headers(custom_headers: Mapping[str, str], unsubscribe_url: str | None) -> dict[str, str]:
    headers = {}
    for name, value in custom_headers.items():
        check_header_name(name)
        if not (unsubscribe_url and name.lower().startswith("list-unsubscribe")):
            headers[name] = _sanitize_header(str(value))
    if unsubscribe_url:
        if not _HEADER_URL.fullmatch(unsubscribe_url):
            raise InvalidInput("unsubscribe_url", NO_VALUE, "must be at most 970 ASCII characters, without spaces")
        headers["List-Unsubscribe"] = f"<{unsubscribe_url.replace('=?', '=%3F')}>"  # "=?" would start an encoded word
        headers["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    return headers


def _normalize_attachment(attachment: object) -> Attachment:
    if not isinstance(attachment, Attachment):
        raise InvalidInput("attachments", NO_VALUE, "must contain only Attachment objects")
    filename = _sanitize_header(attachment.filename).strip() or "attachment"
    guessed_type, compression = mimetypes.guess_type(f"/{filename}")
    content_type = attachment.content_type or (None if compression else guessed_type) or "application/octet-stream"
    if not _MEDIA_TYPE.fullmatch(content_type):
        raise InvalidInput("content_type", content_type, "must be a media type, such as application/pdf")
    if content_type.lower().startswith(("multipart/", "message/")):  # RFC 2045 forbids base64 for these types
        content_type = "application/octet-stream"
    if content_type.lower().startswith("text/") and "charset=" not in content_type.lower():
        content_type += "; charset=utf-8" if _is_non_ascii_utf8(attachment.content) else ""  # the default is ASCII
    return Attachment(filename, attachment.content, content_type)


def _is_non_ascii_utf8(content: bytes) -> bool:
    try:
        return not content.decode().isascii()
    except UnicodeDecodeError:
        return False
