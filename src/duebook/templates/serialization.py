"""Serialize a message for retries, and hash it for proofs."""

from hashlib import sha256

import msgspec
from msgspec.structs import replace

from duebook.models import Attachment, Email, Message, Outgoing, Sms

_encode_json = msgspec.json.Encoder().encode


def encode_outgoing(outgoing: Outgoing) -> bytes:
    """Encode as MessagePack, which stores bytes unescaped. `data` is nested JSON, since its ints may exceed 64 bits."""
    return msgspec.msgpack.encode([_encode_json(outgoing.data), replace(outgoing, data={})])


def decode_outgoing(encoded: bytes) -> Outgoing:
    data, fields = msgspec.msgpack.decode(encoded)
    fields["data"] = msgspec.json.decode(data)
    parts = fields.pop("message")
    message_type = Sms if parts.pop("type") == "sms" else Email
    if "attachments" in parts:
        parts["attachments"] = msgspec.convert(parts["attachments"], tuple[Attachment, ...])
    return Outgoing(message=message_type(**parts), **fields)


def hash_message(message: Message) -> str:
    """Return the SHA-256 of a compact JSON array: subject, text, HTML, then each attachment's name and SHA-256."""
    if isinstance(message, Sms):
        return sha256(_encode_json([None, message.text, None])).hexdigest()
    parts = [message.subject, message.text, message.html]
    for attachment in message.attachments:
        assert isinstance(attachment, Attachment), "validate_message() loads paths"
        parts += attachment.filename, sha256(attachment.content).hexdigest()
    return sha256(_encode_json(parts)).hexdigest()
