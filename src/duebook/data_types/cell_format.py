"""The source options that determine the meaning of a cell.

One notice may import files with different options, so a cell's options are stored beside it in `data`, under a reserved
key. They then follow the cell through edits, replays and erasure. `decode_data` removes them before user code runs.
"""

from collections.abc import Mapping
from typing import Any, Literal
lazy from decimal import Decimal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from duebook.data_types.parsing import is_ambiguous_number
from duebook.models import ColumnType

_KEY_PREFIX = "__duebook_format__."


class CellFormat(Struct, frozen=True, omit_defaults=True, gc=False):
    type: ColumnType | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None


type CellFormats = Mapping[str, CellFormat]
"""By data key."""

DEFAULT_FORMAT = CellFormat()
NO_FORMATS: CellFormats = frozendict()


def attach_formats(data: Mapping[str, Any], formats: CellFormats) -> dict[str, Any]:
    return {**data, **{_KEY_PREFIX + key: cell_format for key, cell_format in formats.items()}}


def find_decimal_formats(data: Mapping[str, Any]) -> CellFormats:
    """JSON stores Decimal("1.200") as a string, which would be ambiguous without its decimal separator."""
    return {key: CellFormat(decimal=".") for key, value in data.items() if _has_ambiguous_decimal(value)}


def _has_ambiguous_decimal(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_ambiguous_decimal, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, Decimal) and is_ambiguous_number(str(value))


def merge_formats(column_formats: CellFormats, cell_formats: CellFormats) -> CellFormats:
    """Give each cell the inferred type of its column, unless it has a declared type."""
    if not cell_formats:
        return column_formats
    return {
        **column_formats,
        **{
            key: replace(cell_format, type=cell_format.type or column_formats.get(key, DEFAULT_FORMAT).type)
            for key, cell_format in cell_formats.items()
        },
    }


def decode_data_and_formats(encoded: str) -> tuple[dict[str, Any], CellFormats]:
    data = msgspec.json.decode(encoded)
    if _KEY_PREFIX not in encoded:
        return data, NO_FORMATS
    options = {key.removeprefix(_KEY_PREFIX): data.pop(key) for key in list(data) if key.startswith(_KEY_PREFIX)}
    try:
        return data, msgspec.convert(options, dict[str, CellFormat])
    except msgspec.ValidationError:  # the application used a reserved key
        return data, NO_FORMATS


def decode_data(encoded: str) -> dict[str, Any]:
    return decode_data_and_formats(encoded)[0]


def merge_data(old_encoded: str, new_encoded: str) -> dict[str, Any]:
    """Return the old data updated with the new. A replaced cell loses its old format."""
    old_data, old_formats = decode_data_and_formats(old_encoded)
    new_data, new_formats = decode_data_and_formats(new_encoded)
    kept_formats = {key: cell_format for key, cell_format in old_formats.items() if key not in new_data}
    return attach_formats(old_data | new_data, {**kept_formats, **new_formats})
