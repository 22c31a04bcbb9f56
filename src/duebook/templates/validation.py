"""Validate a rendered message before it is sent. Errors never include message content."""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from duebook.errors import NO_VALUE, InvalidInput
from duebook.limits import MESSAGE_BYTES
from duebook.models import Attachment, Email, Message, Sms
from duebook.util.addresses import parse_mailbox
from duebook.util.mail_headers import check_header_name

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\n-\x1f\x7f\x85\u2028\u2029]+")

# msgspec cannot encode a str subclass, such as Django's SafeString, and `str()` returns that subclass unchanged.
_to_exact_str = str.__str__


def validate_message(message: object, default_sender: str | None) -> Message:
    """Return a validated copy of `message`, with its sender set and its attachments loaded."""
    if isinstance(message, Email):
        return _validate_email(message, default_sender)
    if isinstance(message, Sms):
        if _measure_text("text", message.text) > MESSAGE_BYTES:
            raise make_size_error()
        if message.sender:
            _measure_line("sender", message.sender)
        return Sms(_to_exact_str(message.text), _to_exact_str(message.sender) if message.sender else default_sender)
    raise InvalidInput("render", NO_VALUE, f"returned {type(message).__name__}; return an Email, Sms, Skip or NotReady")


def make_size_error() -> InvalidInput:
    return InvalidInput("message", NO_VALUE, f"exceeds {MESSAGE_BYTES >> 20} MiB; reduce it, or send a link")


def _validate_email(email: Email, default_sender: str | None) -> Email:
    text, html = email.text, email.html
    size = _measure_text("subject", email.subject)
    subject = _to_exact_str(email.subject)
    if text is not None:
        size += _measure_text("text", text)
        text = _to_exact_str(text)
    if html is not None:
        size += _measure_text("html", html)
        html = _to_exact_str(html)
    if not subject.isprintable():
        subject = _CONTROL_CHARACTERS.sub(" ", subject).strip()
    result = Email(subject, text, html, default_sender)
    if email.sender:
        _check_mailbox("sender", email.sender)
        result.sender = _to_exact_str(email.sender)
    if email.reply_to:
        _check_mailbox("reply_to", email.reply_to)
        result.reply_to = _to_exact_str(email.reply_to)
    if email.headers:
        size += _measure_headers(email.headers)
        result.headers = {_to_exact_str(name): _to_exact_str(value) for name, value in email.headers.items()}
    if size > MESSAGE_BYTES:
        raise make_size_error()
    if email.attachments:
        result.attachments = tuple(_load_attachments(email.attachments, MESSAGE_BYTES - size))
    return result


def _measure_text(field: str, text: object) -> int:
    """Check that `text` is an encodable string, and return its size in UTF-8 bytes."""
    if not isinstance(text, str):
        raise InvalidInput(field, NO_VALUE, f"must be a string, not {type(text).__name__}")
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(field, NO_VALUE, "contains an unpaired surrogate; remove it") from None


def _measure_line(field: str, text: str) -> int:
    size = _measure_text(field, text)
    if _CONTROL_CHARACTERS.search(text):
        raise InvalidInput(field, NO_VALUE, "must not contain a line break or control character")
    return size


def _check_mailbox(field: str, text: str) -> None:
    _measure_line(field, text)
    parse_mailbox(_to_exact_str(text), field)


def _measure_headers(headers: object) -> int:
    if not isinstance(headers, Mapping):
        raise InvalidInput("headers", NO_VALUE, "must be a dict of names and values")
    size = 0
    for name, value in headers.items():
        check_header_name(name)
        size += len(name) + _measure_line(f"header {name}", value)
    return size


def _load_attachments(items: object, remaining_bytes: int) -> Iterator[Attachment]:
    if not isinstance(items, Sequence) or isinstance(items, str | bytes | bytearray):
        raise InvalidInput("attachments", NO_VALUE, "must be a list")
    for number, item in enumerate(items, 1):
        if isinstance(item, str | os.PathLike):
            item = _read_attachment(Path(item), remaining_bytes)
        elif not isinstance(item, Attachment):
            item = Attachment(f"attachment-{number}", item)
        attachment = _validate_attachment(item)
        remaining_bytes -= len(attachment.content) + len(attachment.filename)
        if remaining_bytes < 0:
            raise make_size_error()
        yield attachment


def _read_attachment(path: Path, max_bytes: int) -> Attachment:
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
            return Attachment(path.name, path.read_bytes())
    except (OSError, ValueError) as error:
        # `path` may be content passed by mistake, so show it only if it looks like a file name.
        name = path.name if re.fullmatch(r"[^\n]+\.\w{1,5}", path.name) else NO_VALUE
        reason = getattr(error, "strerror", "invalid path")
        raise InvalidInput("attachment", name, f"cannot be read ({reason}); pass a file path or bytes") from None
    raise make_size_error() if stat.S_ISREG(status.st_mode) else InvalidInput("attachment", str(path), "is not a file")


def _validate_attachment(attachment: Attachment) -> Attachment:
    name, content, content_type = attachment.filename, attachment.content, attachment.content_type
    if not isinstance(content, bytes | bytearray | memoryview):
        remedy = f"must be bytes, a path, or an Attachment of bytes, not {type(content).__name__}"
        raise InvalidInput("attachment", NO_VALUE, remedy)
    if not 0 < _measure_line("attachment filename", name) <= 255:
        raise InvalidInput("attachment filename", name, "must be 1 to 255 bytes long")
    if content_type is not None:
        _measure_line("attachment content_type", content_type)
        content_type = _to_exact_str(content_type)
    return Attachment(_to_exact_str(name), bytes(content), content_type)
