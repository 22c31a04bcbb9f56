"""Helpers that verify and parse provider callbacks."""

import datetime as dt
from base64 import b64decode
from contextlib import suppress
from typing import Literal

from duebook.channels.answers import sanitize_reason
from duebook.channels.base import Unverified
from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import ProviderEvent

type EventKind = Literal["accepted", "delivered", "bounced", "complained"]


def build_signature_error() -> Unverified:
    return Unverified("signature", NO_VALUE, "is missing or invalid")


def build_event(
    kind: EventKind,
    *,
    ref: str,
    provider_id: str,
    address: str,
    is_permanent: bool,
    timestamp: str = "",
    detail: str,
    is_account_error: bool = False,
) -> ProviderEvent:
    """Build an event from a callback's fields, which are "" if absent. The two flags apply only to bounces."""
    return ProviderEvent(
        kind=kind,
        ref=ref or None,
        provider_id=provider_id or None,
        address=address or None,
        dead_address=is_permanent and kind == "bounced",
        account_error=is_account_error and kind == "bounced",
        at=_parse_timestamp(timestamp),
        detail=sanitize_reason(detail),
    )


def decode_signing_key(secret: str, field: str) -> bytes:
    """Decode a Standard Webhooks secret, whose prefix and padding are optional."""
    with suppress(ValueError, AttributeError):
        if key := b64decode(secret.removeprefix("whsec_").rstrip("="), validate=True, padded=False):
            return key
    raise InvalidInput(field, NO_VALUE, "must be whsec_ followed by base64, such as from `openssl rand -base64 32`")


def _parse_timestamp(text: str) -> float | None:
    try:
        if text.isdigit():
            return float(text)
        parsed = dt.datetime.fromisoformat(text)
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or dt.UTC).timestamp()
