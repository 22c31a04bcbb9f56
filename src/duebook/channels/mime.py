"""Encode a `Mail` as MIME. The standard library's `EmailMessage` is over ten times slower."""

from binascii import b2a_base64
from email.utils import formatdate
from functools import lru_cache
from urllib.parse import quote

from duebook.channels.mail import Mail, Mailbox
from duebook.channels.validation import LONE_SURROGATE_REMEDY
from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Attachment

_MAX_LINE_BYTES = 998
_ENCODED_WORD_BYTES = 39  # keeps a line with an encoded word within the 76 characters of RFC 2047
_BOUNDARY = b"=_duebook_"  # cannot occur in base64, so text that contains it is base64-encoded

type _Chunks = list[bytes]  # joined once, so that an attachment is not copied at each nesting level


def encode_mail(mail: Mail, timestamp: float) -> bytes:
    """Return the message with CRLF line endings. It is ASCII unless the local part of an address is not."""
    try:
        return b"".join([_format_headers(mail, timestamp).encode(), *_encode_body(mail)])
    except UnicodeEncodeError:
        raise InvalidInput("message", NO_VALUE, LONE_SURROGATE_REMEDY) from None


def format_message_id(mail: Mail) -> str:
    return f"<{mail.ref}@{mail.sender.address.rpartition('@')[2]}>"


def _format_headers(mail: Mail, timestamp: float) -> str:
    headers = (
        f"From: {_format_mailbox(mail.sender)}\r\nTo: {mail.to}\r\n{_format_header('Subject', mail.subject)}"
        f"Date: {_format_date(int(timestamp))}\r\nMessage-ID: {format_message_id(mail)}\r\nMIME-Version: 1.0\r\n"
    )
    if mail.reply_to:
        headers += f"Reply-To: {_format_mailbox(mail.reply_to)}\r\n"
    return headers + "".join([_format_header(name, value) for name, value in mail.headers.items()])


@lru_cache(maxsize=1)
def _format_date(timestamp: int) -> str:
    return formatdate(timestamp, usegmt=True).replace("GMT", "+0000")


@lru_cache(maxsize=256)
def _format_mailbox(mailbox: Mailbox) -> str:
    if _is_header_safe(mailbox.name) and len(f"Reply-To: {mailbox}") < _MAX_LINE_BYTES:
        return str(mailbox)
    return f"{_encode_words(mailbox.name)}\r\n <{mailbox.address}>"


def _format_header(name: str, value: str) -> str:
    if not _is_header_safe(value) or len(name) + len(value) + 2 > _MAX_LINE_BYTES:
        value = _encode_words(value)
    return f"{name}: {value}\r\n"


def _is_header_safe(text: str) -> bool:
    return text.isascii() and text.isprintable() and "=?" not in text and text == text.strip()


def _encode_words(text: str) -> str:
    data, words, start = text.encode(), [], 0
    while start < len(data):
        end = start + _ENCODED_WORD_BYTES
        while end < len(data) and data[end] & 0xC0 == 0x80:  # do not split a UTF-8 sequence
            end -= 1
        words.append(f"=?utf-8?b?{b2a_base64(data[start:end], newline=False).decode()}?=")
        start = end
    return "\r\n ".join(words)


def _encode_body(mail: Mail) -> _Chunks:
    texts = ((b"plain", mail.text), (b"html", mail.html))
    parts = [_encode_text(subtype, text) for subtype, text in texts if text is not None]
    body = _encode_multipart(b"alternative", parts) if len(parts) > 1 else parts[0]
    if mail.attachments:
        body = _encode_multipart(b"mixed", [body, *map(_encode_attachment, mail.attachments)])
    return body if body[-1].endswith(b"\r\n") or not body[-1] else [*body, b"\r\n"]


def _encode_multipart(subtype: bytes, parts: list[_Chunks]) -> _Chunks:
    boundary = _BOUNDARY + subtype
    chunks = [b'Content-Type: multipart/%b; boundary="%b"\r\n' % (subtype, boundary)]
    for part in parts:
        chunks += [b"\r\n--%b\r\n" % boundary, *part]
    return [*chunks, b"\r\n--%b--\r\n" % boundary]


def _encode_text(subtype: bytes, text: str) -> _Chunks:
    data = text.encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    is_7bit = text.isascii() and not _has_long_line(data) and b"\0" not in data and _BOUNDARY not in data
    data = data.replace(b"\n", b"\r\n")
    encoding, content = (b"7bit", data) if is_7bit else (b"base64", _encode_base64(data))
    headers = b"Content-Type: text/%b; charset=utf-8\r\nContent-Transfer-Encoding: %b\r\n\r\n" % (subtype, encoding)
    return [headers, content]


def _has_long_line(data: bytes) -> bool:
    start = 0
    while len(data) - start > _MAX_LINE_BYTES:
        start = data.rfind(b"\n", start, start + _MAX_LINE_BYTES + 1) + 1
        if not start:
            return True
    return False


def _encode_attachment(attachment: Attachment) -> _Chunks:
    headers = (
        f"Content-Type: {attachment.content_type}\r\nContent-Transfer-Encoding: base64\r\n"
        f"Content-Disposition: attachment;\r\n {_format_filename(attachment.filename)}\r\n\r\n"
    )
    return [headers.encode(), _encode_base64(attachment.content)]


def _format_filename(name: str) -> str:
    if _is_header_safe(name) and len(name) < 256 and '"' not in name and "\\" not in name:
        return f'filename="{name}"'
    segments = [quote(name[start : start + 60], safe="") for start in range(0, len(name), 60)]  # RFC 2231
    segments[0] = f"utf-8''{segments[0]}"
    if len(segments) == 1:
        return f"filename*={segments[0]}"
    return ";\r\n ".join(f"filename*{index}*={segment}" for index, segment in enumerate(segments))


def _encode_base64(data: bytes) -> bytes:
    return b2a_base64(data, wrapcol=76, newline=False).replace(b"\n", b"\r\n")
