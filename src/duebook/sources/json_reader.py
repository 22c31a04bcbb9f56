"""Read JSON and JSON Lines."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import msgspec

from duebook.errors import NO_VALUE, InvalidInput, format_option
from duebook.limits import JSON_BYTES
from duebook.sources.spellings import is_address_column
from duebook.sources.table import BOM, Records

_DECODER = msgspec.json.Decoder()


def read_json(stream: BinaryIO, encoding: str) -> Records:
    """Decode all of `stream` in memory. Records are numbered by position, since the decoder reports no lines."""
    content = stream.read(JSON_BYTES + 1)
    if len(content) > JSON_BYTES:
        remedy = f"exceeds {JSON_BYTES >> 20} MiB; use JSON Lines, with {format_option('format', 'jsonl')}"
        raise InvalidInput("JSON", NO_VALUE, remedy)
    try:
        # Accepts any sequence of JSON values: one document, or the output of `duebook schedules --json`.
        documents = _DECODER.decode_lines(content.decode(encoding).lstrip(BOM))
    except (msgspec.DecodeError, RecursionError) as error:
        raise _make_syntax_error("JSON", error) from None
    return enumerate(map(_check_record, (*_get_items(document) for document in documents)), 1)


def read_json_lines(lines: Iterable[str]) -> Records:
    for line_number, line in enumerate(lines, 1):
        try:
            yield line_number, _check_record(_DECODER.decode(line.lstrip(BOM)))
        except (ValueError, RecursionError) as error:
            if not line.lstrip(BOM).strip():
                continue
            if not line.endswith("\n"):  # the file may be truncated, so reject all of it
                raise _make_syntax_error("JSON", error).add_location(f"line {line_number}") from None
            yield line_number, _make_syntax_error("row", error)


def _make_syntax_error(field: str, error: Exception) -> InvalidInput:
    remedy = f"is truncated or invalid ({error}); export strict JSON, without NaN, comments or trailing commas"
    return InvalidInput(field, NO_VALUE, remedy)


def _get_items(document: object) -> list[Any]:
    """Return the items of a list, or of the only list of objects in a wrapper such as {"people": […]}."""
    if isinstance(document, dict):
        keys = [key for key, item in document.items() if isinstance(item, list) and item and isinstance(item[0], dict)]
        if len(keys) == 1 and not any(is_address_column(key) for key in document if key != keys[0]):
            document = document[keys[0]]
    return document if isinstance(document, list) else [document]


def _check_record(value: object) -> dict[str, Any] | InvalidInput:
    if isinstance(value, dict):
        return value
    return InvalidInput("row", NO_VALUE, 'must be an object, such as {"to": "zoe@example.org"}')
