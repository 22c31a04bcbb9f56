"""The settings of a notice that affect how its source is read."""

import re

from msgspec import Struct

from duebook.util.addresses import AddressKind

_DEADLINE_KEYWORD = re.compile(r"\b(?:deadline|before|after)\b", re.IGNORECASE)


class TargetNotice(Struct, frozen=True):
    name: str
    carries: AddressKind
    is_required: bool
    has_deadline_rule: bool


def is_deadline_rule(when: str | None) -> bool:
    return when is not None and _DEADLINE_KEYWORD.search(when) is not None
