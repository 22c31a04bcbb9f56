"""Message rendering, validation and serialization."""

from duebook.templates.due import Due, Usage
from duebook.templates.engine import redact_values
from duebook.templates.loader import Templates
from duebook.templates.serialization import decode_outgoing, encode_outgoing, hash_message
from duebook.templates.validation import validate_message

__all__ = [
    "Due",
    "Templates",
    "Usage",
    "decode_outgoing",
    "encode_outgoing",
    "hash_message",
    "redact_values",
    "validate_message",
]
