"""Assign columns to schedule fields. An ambiguous column name is an error."""

from collections.abc import Mapping, Sequence

from duebook.errors import NO_VALUE, InvalidInput, suggest_name
from duebook.sources.spellings import (
    ADDRESS_TIERS,
    FIELD_TIERS,
    canonicalize_name,
    matches_alias,
    normalize_header,
    split_address_number,
)
from duebook.util.addresses import AddressKind

_MAP_TARGETS = ("to", *FIELD_TIERS, "data")
_DATE_ALIASES = frozenset({"date", "appointmentdate", "eventdate"}).union(*FIELD_TIERS["deadline"])


def resolve_map(header: Sequence[str], column_map: Mapping[str, str]) -> dict[int, str]:
    """Return the targets in `column_map` by column index. A target is a field name, "data" or "data.NAME"."""
    targets = {}
    for column, target in column_map.items():
        target = target.strip()
        if target.lower() not in _MAP_TARGETS and not (target.startswith("data.") and target != "data."):
            raise InvalidInput("map", f"{column}={target}", f"use COLUMN=FIELD; {suggest_name(target, _MAP_TARGETS)}")
        for index in _find_indexes(header, column):
            targets[index] = target if "." in target else target.lower()
    return targets


def check_mapped_columns(header: Sequence[str], column_map: Mapping[str, str]) -> None:
    for column in column_map:
        if not _find_indexes(header, column):
            raise InvalidInput("map", column, f"matches no column; {suggest_name(column, filter(None, header))}")


def _find_indexes(header: Sequence[str], column: str) -> list[int]:
    key = normalize_header(column) or None
    exact_matches = [index for index, name in enumerate(header) if name == column]
    return exact_matches or [index for index, name in enumerate(header) if normalize_header(name) == key]


def assign_fields(header: Sequence[str], column_map: Mapping[str, str], carries: AddressKind) -> dict[str, int]:
    """Return the column index of each field that has one. `column_map` takes precedence over aliases."""
    targets, mapped_fields = resolve_map(header, column_map), {target.strip().lower() for target in column_map.values()}
    candidates = {
        index: canonicalize_name(name)
        for index, name in enumerate(header)
        if index not in targets and not name.startswith("data.")
    }
    candidates = _select_first_addresses(candidates)
    field_indexes = {}
    for field, tiers in {"to": ADDRESS_TIERS[carries], **FIELD_TIERS}.items():
        indexes = [index for index, target in targets.items() if target == field]
        for tier in () if field in mapped_fields else tiers:
            if indexes := [index for index, name in candidates.items() if matches_alias(name, tier)]:
                _check_unambiguous(field, header[indexes[0]], header)
                break
        if len(indexes) > 1:
            raise make_conflict_error(field, header[indexes[0]], header[indexes[1]])
        if indexes:
            field_indexes[field] = indexes[0]
    if "deadline" not in field_indexes and "repeat" not in mapped_fields:  # only a deadline can repeat
        field_indexes.pop("repeat", None)
    return field_indexes


def _select_first_addresses(names: Mapping[int, str]) -> dict[int, str]:
    """Of the address columns in `names` that differ only by number, keep the one with the lowest number."""
    split_names = {index: split_address_number(name) for index, name in names.items()}
    lowest_numbers = dict(sorted(split_names.values(), reverse=True))
    return {
        index: stem if number <= 1 else names[index]  # "Email 2" alone is a secondary address
        for index, (stem, number) in split_names.items()
        if number == lowest_numbers[stem]
    }


def _check_unambiguous(field: str, column: str, header: Sequence[str]) -> None:
    """Reject a name that may describe a contract or an appointment, since a wrong guess would change send times."""
    name = canonicalize_name(column)
    if field in ("start", "end"):
        is_ambiguous = name != field
    else:
        is_generic = name in ("time", "frequency", "schedule")
        is_ambiguous = is_generic and not _DATE_ALIASES.isdisjoint(map(canonicalize_name, header))
    if is_ambiguous:
        remedy = f"may be the field {field!r} or data; set {option(column, field)} or {option(column, 'data')}"
        raise InvalidInput("column", column, remedy)


def option(column: str, target: str) -> str:
    """Format a `map` entry both as a command-line flag and as TOML."""
    return f'--map "{column[:80]}={target}" (or map = {{ "{column[:80]}" = "{target}" }})'


def make_conflict_error(field: str, first: str, second: str) -> InvalidInput:
    remedy = f"could be the column {first!r} or {second!r}; rename one, or set {option(first, field)}"
    return InvalidInput(field, NO_VALUE, remedy)


def make_no_address_error(header: Sequence[str], carries: AddressKind) -> InvalidInput:
    suggestion = "Phone" if carries == "sms" else "Email"
    remedy = f"include no address column; name one {suggestion}, or set {option('COLUMN', 'to')}"
    return InvalidInput("columns", ", ".join(filter(None, header)), remedy)
