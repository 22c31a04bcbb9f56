"""Validation of channel settings. Errors omit the values that may contain a secret."""

import os
import re
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

from duebook.errors import NO_VALUE, InvalidInput

if TYPE_CHECKING:
    type FilePath = str | os.PathLike[str]
else:
    FilePath = str  # msgspec validates TOML against the annotations, and does not support that union

LONE_SURROGATE_REMEDY = "contains a lone surrogate, which cannot be encoded as UTF-8"


def parse_url(url: str, field: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and url.isprintable():
            parts.hostname.encode("idna")
            return parts
    except ValueError, AttributeError, TypeError:
        pass
    raise InvalidInput(field, NO_VALUE, f"must be a URL such as {example}, with any password percent-encoded")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def validate_token(token: object, field: str) -> None:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput(field, NO_VALUE, "must be a non-empty ASCII string without whitespace")


def require_sender(sender: str | None) -> str:
    if not sender:
        raise InvalidInput("sender", NO_VALUE, "is missing; set it on the channel, the notice or the message")
    return sender
