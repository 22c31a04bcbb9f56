"""Make text from providers and from application code safe to store and log."""

import re

_MAX_CHARACTERS = 500
_URL_SECRETS = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=\?)[^\s'\"=]*=[^\s'\"]*")
_ADDRESSES = re.compile(r"""[^\s"<>]{1,320}@[^\s"<>]+|['"]?\+\d[\d ().-]{5,}\d['"]?""")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


def sanitize_text(text: str) -> str:
    """Truncate `text`, and replace each run of control characters with a space."""
    return _CONTROL_CHARACTERS.sub(" ", text[:_MAX_CHARACTERS])


def redact_addresses(text: str) -> str:
    """Replace each email address and international phone number in `text` with a placeholder."""
    return _ADDRESSES.sub("[address]", text)


def format_exception(error: BaseException) -> str:
    """Return the type and message of `error`, with URL credentials and query strings redacted."""
    return f"{type(error).__name__}: {_URL_SECRETS.sub('***', str(error)[:2000])}"
