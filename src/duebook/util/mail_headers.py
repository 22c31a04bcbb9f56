"""Validate the names of custom email headers."""

import re

from duebook.errors import InvalidInput

_VALID_NAME = re.compile(r"[!-9;-~]{1,76}")
_RESERVED_NAME = re.compile(
    r"to|cc|bcc|from|sender|reply-to|subject|date|message-id|mime-version|return-path|content-.*|resent-.*", re.I
)


def check_header_name(name: object) -> None:
    if not isinstance(name, str) or not _VALID_NAME.fullmatch(name):
        raise InvalidInput("header", name, "is not a valid header name; use letters, digits and hyphens")
    if _RESERVED_NAME.fullmatch(name):
        raise InvalidInput("header", name, "is reserved; set the corresponding field of the message instead")
