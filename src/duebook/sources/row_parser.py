"""Convert rows of cells to schedules."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from duebook.errors import InvalidInput
from duebook.models import File, Query, Row, Schedule
from duebook.recurrence import normalize_repeat
from duebook.sources.activity import ActivityRules
from duebook.sources.cells import Unreadable, identifier, moment, parse_boolean, parse_time, text
from duebook.sources.columns import assign_fields, option, resolve_map
from duebook.sources.header_zones import apply_zone, find_zone_name, merge_zone
from duebook.sources.spellings import FIELD_TIERS, canonicalize_name, make_unique_keys
from duebook.sources.table import find_overflow
from duebook.sources.target import TargetNotice

_LANGUAGE_TAG = re.compile(r"[A-Za-z]{2}([-_][A-Za-z0-9]{2,8})*")
_DATE_FIELDS = ("deadline", "start", "end")


class RowParser:
    """Parses the rows under `header`. Columns are resolved once, here, to keep `parse_row` fast."""

    def __init__(self, header: Sequence[str], source: File | Query, notice: TargetNotice) -> None:
        self._notice, self._column_count = notice.name, len(header)
        targets = resolve_map(header, source.map)
        field_indexes = assign_fields(header, source.map, notice.carries)
        self.address_column = header[field_indexes["to"]] if "to" in field_indexes else None
        # A column such as "Due Date" or "Language" sets its field and also stays in `data`, for templates.
        inferred_fields = {
            field
            for field, index in field_indexes.items()
            if field in ("deadline", "locale")
            and index not in targets
            and canonicalize_name(header[index]) not in FIELD_TIERS[field][0]
        }
        if "repeat" in field_indexes and field_indexes["repeat"] not in targets and "data" not in header:
            inferred_fields.add("repeat")
        parsers: dict[str, Callable[[Any], Any]] = {
            "id": identifier,
            "at": parse_time,
            "active": parse_boolean,
            "repeat": _parse_repeat,
            "locale": _parse_language_tag if "locale" in inferred_fields else text,
            **dict.fromkeys(_DATE_FIELDS, partial(moment, getattr(source, "dates", None))),
        }
        for field in field_indexes.keys() & _DATE_FIELDS:
            if zone_name := find_zone_name(header[field_indexes[field]]):
                parsers[field] = partial(_parse_zoned_moment, parsers[field], zone_name, field)
        self._at_zone_name = find_zone_name(header[field_indexes["at"]]) if "at" in field_indexes else None
        self._fields = [(index, field, parsers.get(field, text)) for field, index in field_indexes.items()]
        self._validators: list[tuple[int, Callable[[Any], InvalidInput | None]]] = []
        self._data_object_index: int | None = None
        used_indexes = {index for field, index in field_indexes.items() if field not in inferred_fields}
        for index in range(len(header)):
            if index not in targets and self._register_special_column(header, index):
                used_indexes.add(index)
        data_indexes = [index for index in range(len(header)) if index not in used_indexes]
        keys = make_unique_keys([header[index].removeprefix("data.") for index in data_indexes])
        self._data_columns = [
            (targets.get(index, "").partition(".")[2] or key, index)
            for index, key in zip(data_indexes, keys, strict=True)
            if key
        ]
        self.activity = ActivityRules(header, source, notice, field_indexes, targets)
        present_fields = {"notice", *field_indexes}
        if self._data_columns or self._data_object_index is not None:
            present_fields.add("data")
        if self._at_zone_name:
            present_fields.add("tz")
        if source.active:
            present_fields.add("active")
        self.absent_fields = frozenset(Schedule.__struct_fields__) - present_fields

    def _register_special_column(self, header: Sequence[str], index: int) -> bool:
        """Register column `index` if it needs validation or unpacking. Return whether to exclude it from `data`."""
        name, canonical_name = header[index], canonicalize_name(header[index])
        if name == "notice":
            self._validators.append((index, partial(_validate_notice, self._notice)))
            return True
        if canonical_name == "data" and self._data_object_index is None:
            self._data_object_index = index
            return True
        return name in ("next_due_at", "problem") and "next_due_at" in header  # from `duebook schedules --json`

    def get_field_name(self, index: int) -> str:
        """Return the field that column `index` sets, or `data.KEY`, or "" if it sets neither."""
        names = {each: field for each, field, _ in self._fields} | {
            each: f"data.{key}" for key, each in self._data_columns
        }
        return names.get(index, "data" if index == self._data_object_index else "")

    def parse_row(self, line: int, cells: Sequence[Any]) -> Row:
        schedule = Schedule(self._notice)
        first_error = None if len(cells) == self._column_count else find_overflow(cells, self._column_count)
        for index, field, parse_cell in self._fields:
            cell = cells[index]
            if cell != "" and cell is not None:
                try:
                    setattr(schedule, field, parse_cell(cell))
                except Unreadable as error:
                    first_error = first_error or InvalidInput(field, cell, str(error))
        if self._at_zone_name and schedule.at:
            try:
                schedule.tz = merge_zone(schedule.tz, self._at_zone_name)
            except Unreadable as error:
                first_error = first_error or InvalidInput("at", schedule.at, str(error))
        for index, validate_cell in self._validators:
            first_error = first_error or validate_cell(cells[index])
        data = {key: cells[index] for key, index in self._data_columns}
        if self._data_object_index is not None:
            data |= _parse_data_object(cells[self._data_object_index])
        schedule.data = data or None
        row = Row(line, schedule, first_error)
        self.activity.apply_to_row(row, cells)
        return row


def _parse_zoned_moment(
    parse_cell: Callable[[Any], str | None], zone_name: str, field: str, cell: object
) -> str | None:
    return apply_zone(parse_cell(cell), zone_name, field)


def _parse_repeat(cell: object) -> str | None:
    try:
        return normalize_repeat(value) if (value := text(cell)) else None
    except InvalidInput as error:
        raise Unreadable(f"{error.remedy}; if the column is data, set {option('repeat', 'data')}") from None


def _parse_language_tag(cell: object) -> str | None:
    """Accept only a tag such as "fr", because a Language column may also hold a subject such as "French"."""
    return cell if isinstance(cell, str) and _LANGUAGE_TAG.fullmatch(cell) else None


def _validate_notice(notice: str, cell: object) -> InvalidInput | None:
    if cell in (notice, "", None):
        return None
    return InvalidInput("notice", cell, f"must be {notice!r}; remove the row, or set {option('notice', 'data')}")


def _parse_data_object(cell: object) -> dict[str, Any]:
    """Return the object in a `data` cell, decoding JSON text. Any other value is stored under the key "data"."""
    if isinstance(cell, dict):
        return cell
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(cell, type=dict[str, Any])
    return {} if cell is None or cell == "" else {"data": cell}
