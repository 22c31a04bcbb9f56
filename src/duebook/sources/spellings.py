"""Column name normalization, and the aliases of each schedule field."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

type AliasTiers = tuple[frozenset[str], ...]


def _parse_tiers(*tiers: str) -> AliasTiers:
    return tuple(frozenset(tier.split()) for tier in tiers)


_EMAIL = "email emails emailaddress emailaddr emailid mail mailaddress emailadresse adresseemail courriel correo"
_PHONE = "phone phonenumber phoneno mobile mobilenumber mobilephone cell cellphone telephone tel msisdn"
_ID_PREFIXES = (
    "user customer client student learner pupil member subscriber account contact person employee patient "
    "recipient external subscription renewal shipment"
)

# Tiers are in priority order: a field uses the first that matches a column, and other matches become data.
# A leading "*" is a wildcard, so "*email" matches "Parent Email".
ADDRESS_TIERS: dict[str, AliasTiers] = {
    "email": _parse_tiers(f"to {_EMAIL}", "*email *emailaddress", "recipient sendto", "address"),
    "sms": _parse_tiers(f"to {_PHONE}", "*phone *phonenumber *mobile", "recipient sendto sms number"),
    "any": _parse_tiers("to", _EMAIL, "*email *emailaddress", _PHONE, "recipient sendto", "address"),
}
FIELD_TIERS: dict[str, AliasTiers] = {
    "id": _parse_tiers(
        "id scheduleid", "sourcedid", "uid identifier " + " ".join(f"{prefix}id" for prefix in _ID_PREFIXES.split())
    ),
    "tz": _parse_tiers("tz timezone tzid tzname timezonename timezoneid", "*timezone", "zone"),
    "when": _parse_tiers("when", "cron rrule recurrence sendfrequency", "frequency schedule"),
    "at": _parse_tiers("at sendat sendtime", "localtime timeofday preferredtime reporttime remindertime", "time"),
    "deadline": _parse_tiers(
        "deadline deadlinedate deadlineat",
        "due duedate dueon dueat renewaldate renewson renewsat expiry expirydate expirationdate expires "
        "expireson expiresat",
    ),
    "repeat": _parse_tiers("repeat"),
    "start": _parse_tiers("start", "startdate starts startsat startson startat"),
    "end": _parse_tiers("end", "enddate ends endsat endson endat"),
    "tenant": _parse_tiers("tenant tenantid"),
    "calendar": _parse_tiers("calendar"),
    "locale": _parse_tiers("locale", "language lang languagecode preferredlanguage"),
    "active": _parse_tiers("active isactive", "enabled isenabled"),
}
EXACT_ADDRESS_ALIASES = frozenset(f"to {_EMAIL} {_PHONE}".split())
_ADDRESS_ALIASES = frozenset(*tier for tiers in ADDRESS_TIERS.values() for tier in tiers)
_NUMBERED_NAME = re.compile(r"([a-z]+)([0-9]{1,2})([a-z]*?)(?:value)?")
ALL_ALIASES = _ADDRESS_ALIASES | {*tier for tiers in FIELD_TIERS.values() for tier in tiers}


@lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Convert `header` to snake case and strip its accents: "First Name" becomes first_name, "Prénom" prenom."""
    text = unicodedata.normalize("NFKD", header)
    text = unicodedata.normalize("NFC", re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", text))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def make_unique_keys(header: Sequence[str]) -> list[str]:
    """Return a key for each column. Duplicates get a numeric suffix, and an unnamed column gets ""."""
    keys: list[str] = []
    counts: dict[str, int] = {}
    for name in header:
        key = base = normalize_header(name) or name.strip()
        while key and key in counts:
            counts[base] += 1
            key = f"{base}_{counts[base]}"
        counts[key] = 1
        keys.append(key)
    return keys


def canonicalize_name(name: str) -> str:
    """Remove case, separators and a trailing parenthetical: "E-mail (required)" becomes email."""
    name = unicodedata.normalize("NFKC", name[:200])
    return normalize_header(re.sub(r"(?<=\S) ?\([^()]*\)\W*$", "", name)).replace("_", "")


def matches_alias(canonical_name: str, aliases: frozenset[str]) -> bool:
    return canonical_name in aliases or any(canonical_name.endswith(alias[1:]) for alias in aliases if alias[0] == "*")


def is_address_column(name: str) -> bool:
    return matches_alias(split_address_number(canonicalize_name(name))[0], _ADDRESS_ALIASES)


def split_address_number(canonical_name: str) -> tuple[str, int]:
    """Split a numbered address column, such as email1value, into ("email", 1). Any other name has the number 0."""
    match = _NUMBERED_NAME.fullmatch(canonical_name)
    if match and (stem := match[1] + match[3]) != "address" and matches_alias(stem, _ADDRESS_ALIASES):
        return stem, int(match[2])
    return canonical_name, 0
