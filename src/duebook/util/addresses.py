"""Parse, normalize and compare email addresses and phone numbers."""

import re
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from typing import Literal

lazy import idna
lazy import phonenumbers

from duebook.errors import InvalidInput

type AddressKind = Literal["email", "sms", "any"]

_MAX_INPUT_CHARACTERS = 2048
_MAX_EMAIL_CHARACTERS = 254

# These character classes are negated, because a range that spans Unicode takes milliseconds to compile.
_ATOM = r'[^\x00-\x20"(),.:;<>@\[\\\]\x7f]++'
_LABEL = r"(?!-)[^\x00-,./:-@\[-`{-\x7f]{1,63}+(?<!-)"  # letters, digits, hyphens and non-ASCII
_EMAIL = re.compile(rf"(?=[^@]{{1,64}}@){_ATOM}(?:\.{_ATOM})*+@(?:(?:{_LABEL}\.)++(?!\d+$){_LABEL}|localhost)")
_NAME_ADDR = re.compile(r'(?:"(?P<quoted>(?:[^"\\]|\\.)*+)"\s*+|(?P<unquoted>[^<>]*+))<(?P<address>[^<>]*+)>')
_ESCAPE = re.compile(r"\\(.)")
_E164 = re.compile(r"\+[1-9][0-9]{6,14}")
_PHONE_PUNCTUATION = re.compile(r"\(0\)|[\s().\-/\u2010-\u2015]")
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Whitespace, and the zero-width and directional characters that pasted text often includes.
_PADDING = " \t\r\n\u00a0\u200b\u200e\u200f\u202a\u202c\u202d\u202f\u3000\ufeff"


def normalize_recipient(text: str, carries: AddressKind) -> str:
    """Return the single address in `text`, without display name or padding."""
    if carries != "sms" and isinstance(text, str) and _is_email(text):
        return text
    line = _clean_line(text, "to")
    if carries == "sms":
        return normalize_phone_number(line, "to")
    if carries == "email":
        return _require_mailbox(line, "to")[1]
    mailbox = _split_mailbox(line)
    return mailbox[1] if mailbox else line


@lru_cache(maxsize=1024)
def parse_mailbox(text: str, field: str) -> tuple[str, str]:
    """Split `Acme <reports@acme.example>` into its display name, which may be empty, and its address."""
    return _require_mailbox(_clean_line(text, field), field)


def normalize_phone_number(text: str, field: str) -> str:
    """Return `text` in E.164 format. It must include the country code."""
    number = _PHONE_PUNCTUATION.sub("", text).removeprefix("tel:").removeprefix("sms:")
    if number.startswith("00"):
        number = f"+{number[2:]}"
    if not _E164.fullmatch(number):
        raise InvalidInput(field, text, "must be one phone number with its country code, such as +12025550123")
    country_code, trunk_prefix = _get_calling_prefixes(number[:4])
    if trunk_prefix and number.startswith(country_code + trunk_prefix):
        with suppress(phonenumbers.NumberParseException):  # the library knows where a trunk prefix is significant
            return phonenumbers.format_number(phonenumbers.parse(number), phonenumbers.PhoneNumberFormat.E164)
    return number


def canonicalize_address(address: str) -> str:
    """Return the form in which addresses are compared: lowercase with an ASCII domain, or E.164."""
    local_part, at_sign, domain = address.lower().rpartition("@")
    if at_sign and not address.isascii():
        return f"{unicodedata.normalize('NFC', local_part)}@{_encode_domain(domain)}"
    if not at_sign and address.startswith("+"):
        with suppress(InvalidInput):
            return normalize_phone_number(address, "to")
    return address.lower()


def list_spellings(address: str) -> set[str]:
    """Return the lowercase forms in which `address` may have been stored or hashed."""
    canonical = canonicalize_address(address)
    spellings = {address.lower(), canonical}
    local_part, at_sign, domain = canonical.rpartition("@")
    if at_sign and "xn--" in domain:
        with suppress(UnicodeError):
            spellings.add(f"{local_part}@{idna.decode(domain)}")
    elif _E164.fullmatch(canonical):
        country_code, trunk_prefix = _get_calling_prefixes(canonical[:4])
        spellings.add(country_code + trunk_prefix + canonical.removeprefix(country_code))
    return spellings


@lru_cache(maxsize=1024)
def _encode_domain(domain: str) -> str:
    try:
        return idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        return domain


@cache
def _get_calling_prefixes(leading_digits: str) -> tuple[str, str]:
    """Return the country code in `leading_digits` and its trunk prefix, such as `+44` and `0` for `+442`."""
    for length in range(2, len(leading_digits) + 1):
        region = phonenumbers.region_code_for_country_code(int(leading_digits[:length]))
        if trunk_prefix := phonenumbers.ndd_prefix_for_region(region, True):
            return leading_digits[:length], trunk_prefix
    return "", ""


def _clean_line(text: str, field: str) -> str:
    if not isinstance(text, str):
        raise InvalidInput(field, text, "must be a string")
    if len(text) > _MAX_INPUT_CHARACTERS:
        raise InvalidInput(field, text, f"must have at most {_MAX_INPUT_CHARACTERS} characters")
    line = text.strip(_PADDING)
    if not line:
        raise InvalidInput(field, text, "is empty; specify an address")
    if _CONTROL_CHARACTER.search(line):
        raise InvalidInput(field, text, "must not contain a line break or control character")
    return line


def _require_mailbox(line: str, field: str) -> tuple[str, str]:
    if mailbox := _split_mailbox(line):
        return mailbox
    if line.count("@") > 1:
        raise InvalidInput(field, line, "must be one email address, not several")
    raise InvalidInput(field, line, "must be an email address, such as zoe@example.org")


def _split_mailbox(line: str) -> tuple[str, str] | None:
    name, address = "", line
    if match := _NAME_ADDR.fullmatch(line):
        address = match["address"].strip(_PADDING)
        name = _ESCAPE.sub(r"\1", match["quoted"]) if match["quoted"] is not None else match["unquoted"].strip()
    if address[:7].lower() == "mailto:":
        address = address[7:].partition("?")[0]
    if match and "@" in (match["unquoted"] or "") and name.lower() != address.lower():
        return None  # a list of addresses
    return (name, address) if _is_email(address) else None


def _is_email(text: str) -> bool:
    # A mail client would decode an RFC 2047 encoded word, "=?…?=", into a different address.
    return (
        len(text) <= _MAX_EMAIL_CHARACTERS and bool(_EMAIL.fullmatch(text)) and text.isprintable() and "=?" not in text
    )
