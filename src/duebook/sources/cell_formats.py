"""Apply a source's `types`, `decimal` and `dates` options to the data of its rows."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, get_args

from duebook.data_types import parsing
from duebook.data_types.cell_format import CellFormat, attach_formats
from duebook.errors import InvalidInput, format_option, suggest_name
from duebook.models import ColumnType, File, Query, Row
from duebook.sources.spellings import normalize_header
from duebook.templates.locales import find_decimal_separator

_COLUMN_TYPES = get_args(ColumnType)
_MAX_SUGGESTED_KEYS = 1000


def apply_cell_formats(rows: Iterable[Row], source: File | Query) -> Iterator[Row]:
    """Check each cell against its declared type, and attach the options that its meaning depends on."""
    if not (source.types or source.decimal or source.dates):
        yield from rows
        return
    _validate_options(source)
    targets = {_normalize_key(column): target for column, target in source.map.items() if target.startswith("data.")}
    columns = {_normalize_key(targets.get(_normalize_key(column), column)): column for column in source.types}
    find_column = lru_cache(_MAX_SUGGESTED_KEYS)(lambda key: columns.get(_normalize_key(key)))
    unmatched_columns, keys = set(source.types), set[str]()
    for row in rows:
        formats, data = {}, row.schedule.data or {}
        for key, cell in data.items():
            unmatched_columns.discard(column := find_column(key))
            if cell_format := _build_format(cell, source.types.get(column or ""), source):
                formats[key] = cell_format
                row.error = row.error or _validate_cell(key, cell, cell_format, row.schedule.locale)
        if formats:
            row.schedule.data = attach_formats(data, formats)
        if unmatched_columns and len(keys) < _MAX_SUGGESTED_KEYS:
            keys.update(data or ("",))
        yield row
    if unmatched_columns and keys:
        column = min(unmatched_columns)
        raise InvalidInput("types", column, f"matches no data column; {suggest_name(column, filter(None, keys))}")


def _normalize_key(name: str) -> str:
    return normalize_header(name.removeprefix("data.")) or name


def _validate_options(source: File | Query) -> None:
    if source.decimal not in (None, ".", ","):
        raise InvalidInput("decimal", source.decimal, "must be '.' or ','")
    if not isinstance(source.types, Mapping):
        raise InvalidInput("types", source.types, 'must map each column to its type, as in {"vip": "bool"}')
    for column, column_type in source.types.items():
        if column_type not in _COLUMN_TYPES:
            raise InvalidInput(
                "types", f"{column}={column_type}", f"the type must be one of {', '.join(_COLUMN_TYPES)}"
            )


def _build_format(cell: object, column_type: ColumnType | None, source: File | Query) -> CellFormat | None:
    if isinstance(cell, list | dict):
        needs_decimal = needs_dates = True
    else:
        needs_decimal = isinstance(cell, str) and (column_type == "number" or parsing.is_ambiguous_number(cell))
        needs_dates = isinstance(cell, str) and parsing.is_year_last_date(cell)
    decimal, dates = source.decimal if needs_decimal else None, source.dates if needs_dates else None
    return CellFormat(column_type, decimal, dates) if column_type or decimal or dates else None


def _validate_cell(key: str, cell: Any, cell_format: CellFormat, locale: str | None) -> InvalidInput | None:
    text = "" if cell is None else str(cell).strip()
    try:
        match cell_format.type if text else None:
            case "bool" if parsing.parse_boolean(text) is None:
                return InvalidInput(key, cell, "is declared as bool; use yes or no")
            case "number" if isinstance(cell, str | list | dict):
                parsing.parse_number(text, cell_format.decimal or find_decimal_separator(locale, text))
                if cell_format.decimal and not parsing.is_number(text, cell_format.decimal):
                    return InvalidInput(key, cell, f"does not match {format_option('decimal', cell_format.decimal)}")
            case "date":
                parsing.parse_date(text, cell_format.dates)
    except InvalidInput as error:
        return InvalidInput(key, cell, error.remedy)
    return None
