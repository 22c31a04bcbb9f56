"""Identifiers: occurrence names, delivery keys, provider refs and keyed hashes."""

import hmac
import re
from functools import lru_cache
from hashlib import blake2b
from typing import Literal

from msgspec import Struct

from duebook.errors import InvalidInput

_MAX_KEY_CHARACTERS = 1000
_OCCURRENCE = re.compile(r"(\d{4}-\d\d-\d\d)(T\d\d:\d\d:\d\dZ)?([-+]\d+(?:mo|[dhms]))?", re.ASCII)
# An id may contain colons, so the notice is matched from the start and the occurrence from the end.
_KEY = re.compile(rf"([^:\x00]+):([^\x00\ud800-\udfff]+?):({_OCCURRENCE.pattern}(?:~[\w.-]+)?)", re.ASCII)
_OPAQUE_KEY_PREFIX = "#"  # no notice name starts with it
_SCHEDULE_NUMBER = re.compile(r"[0-9]{1,18}")
_REF = re.compile(r"(\d{4}-\d\d-\d\d)-([0-9a-f]{1,15})-[0-9a-f]{24}", re.ASCII)

type OccurrenceKind = Literal["date", "instant", "step"]


class OccurrenceName(Struct, frozen=True, gc=False):
    """The parts of a name such as `2026-08-14`, `2026-08-14T05:30:00Z` or, for a deadline step, `2027-03-01-7d`."""

    kind: OccurrenceKind
    date: str
    instant: str | None
    """The date with its UTC time, if the name has a time."""
    step_suffix: str | None
    """The offset from the deadline, such as `-7d`. In a step's name, `date` and `instant` are the deadline's."""


@lru_cache(maxsize=16_384)
def parse_occurrence(occurrence: str) -> OccurrenceName:
    """Split an occurrence name into its parts, ignoring any resend suffix."""
    if not (match := _OCCURRENCE.fullmatch(strip_resend_suffix(occurrence))):
        raise InvalidInput("occurrence", occurrence, "give a name such as 2026-08-14, as `duebook ledger` shows it")
    date, time, step_suffix = match.groups()
    kind: OccurrenceKind = "step" if step_suffix else "instant" if time else "date"
    return OccurrenceName(kind, date, time and date + time, step_suffix)


def strip_resend_suffix(occurrence: str) -> str:
    """Return `occurrence` without the `~` suffix that `send-again` appends."""
    return occurrence.partition("~")[0]


def is_step(occurrence: str) -> bool:
    """Return whether `occurrence` names a step of a deadline rule."""
    return parse_occurrence(occurrence).kind == "step"


def parse_key(key: str) -> tuple[str, str, str]:
    """Split a delivery key into its notice, schedule id and occurrence name."""
    if len(key) > _MAX_KEY_CHARACTERS or not (match := _KEY.fullmatch(key)):
        raise InvalidInput("key", key, "write it as notice:id:occurrence, as `duebook ledger` shows it")
    return match[1], match[2], match[3]


def build_opaque_key(notice: str, schedule: int, occurrence: str) -> str:
    """Return a key for brokers. It has the schedule's number in place of its id, which may be an address."""
    return f"{_OPAQUE_KEY_PREFIX}{notice}:{schedule}:{occurrence}"


def parse_opaque_key(key: str) -> tuple[int, str] | None:
    """Return the schedule number and occurrence name in `key`, or None if it is not an opaque key."""
    notice, id, occurrence = parse_key(key)
    is_opaque = notice.startswith(_OPAQUE_KEY_PREFIX) and _SCHEDULE_NUMBER.fullmatch(id)
    return (int(id), occurrence) if is_opaque else None


def parse_ref(ref: str) -> tuple[str, int] | None:
    """Return the occurrence date and schedule number in `ref`, which locate its delivery without an index on refs."""
    match = _REF.fullmatch(ref)
    return (match[1], int(match[2], 16)) if match else None


class KeyedHasher:
    """Computes BLAKE2b hashes keyed with one ledger's hexadecimal `secret`. Their values are stored and mailed."""

    def __init__(self, secret: str) -> None:
        self._initial_state = blake2b(key=bytes.fromhex(secret), digest_size=12)

    def build_ref(self, schedule: int, occurrence: str, key: str) -> str:
        """Return the identifier that a provider sees in place of `key`. `schedule` is the schedule's number."""
        return f"{occurrence[:10]}-{schedule:x}-{self._hash_text(key)}"

    def hash_address(self, address: str) -> str:
        """Return the case-insensitive hash of `address`."""
        return self._hash_text(f"\0address\0{address.lower()}")

    def build_erased_id(self, notice: str, id: str) -> str:
        """Return the pseudonym that replaces `id` when its schedule is erased."""
        return "erased-" + self._hash_text(f"\0id\0{notice}\0{id}")

    def sign_unsubscribe_token(self, notice: str, address_hash: str) -> str:
        """Return a signed token that unsubscribes the address with `address_hash` from `notice`."""
        payload = f"{notice}.{address_hash}"
        return f"{payload}." + self._hash_text(f"\0unsubscribe\0{payload}")

    def verify_unsubscribe_token(self, token: str) -> tuple[str, str] | None:
        """Return the notice and address hash in `token`, or None if its signature is invalid."""
        notice, _, address_hash = token.rpartition(".")[0].rpartition(".")
        is_valid = token.isascii() and hmac.compare_digest(token, self.sign_unsubscribe_token(notice, address_hash))
        return (notice, address_hash) if is_valid else None

    def _hash_text(self, text: str) -> str:
        state = self._initial_state.copy()
        state.update(text.encode())
        return state.hexdigest()
