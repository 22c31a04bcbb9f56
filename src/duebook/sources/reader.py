"""Read any source as a stream of rows."""

import logging
import stat
from collections.abc import Iterator
from contextlib import nullcontext
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from duebook.errors import InvalidInput, error_location
from duebook.models import File, Query, Row, Schedule
from duebook.sources.activity import check_expression_columns
from duebook.sources.cell_formats import apply_cell_formats
from duebook.sources.check_marks import scan_check_marks
from duebook.sources.columns import check_mapped_columns, make_conflict_error, make_no_address_error
from duebook.sources.files import STDIN_PATH, open_file
from duebook.sources.query_reader import open_query
from duebook.sources.row_parser import RowParser
from duebook.sources.spellings import EXACT_ADDRESS_ALIASES, canonicalize_name, make_unique_keys
from duebook.sources.table import Records, Table, UnterminatedCells, find_overflow
from duebook.sources.target import TargetNotice, is_deadline_rule
from duebook.util.addresses import AddressKind
from duebook.util.read_only_database import redact_url

log = logging.getLogger("duebook")

_MAX_CACHED_PARSERS = 1000


def read_rows(
    source: str | File | Query,
    notice: str,
    *,
    carries: AddressKind = "any",
    when: str | None = None,
    required: bool = False,
) -> Iterator[Row]:
    """Yield each row, with `error` set if it is invalid. An unreadable source raises, possibly after some rows.

    `when` and `required` are the notice's settings, which determine what counts as an opt-out.
    """
    target = TargetNotice(notice, carries, required, is_deadline_rule(when))
    source = File(source) if isinstance(source, str) else source
    with (
        error_location(get_label(source)),
        open_query(source) if isinstance(source, Query) else open_file(source) as content,
    ):
        if isinstance(content, Table):
            yield from apply_cell_formats(_parse_table(content, source, target), source)
        else:
            yield from apply_cell_formats(_parse_records(content, source, target), source)


def _parse_table(table: Table, source: File | Query, notice: TargetNotice) -> Iterator[Row]:
    check_mapped_columns(table.header, source.map)
    parser = RowParser(table.header, source, notice)
    if parser.address_column is None:
        raise make_no_address_error(table.header, notice.carries)
    check_expression_columns(table.header, source)
    absent_fields = parser.absent_fields if isinstance(source, File) else frozenset()
    named_column_count = max(number for number, name in enumerate(table.header, 1) if name)
    active_index = parser.activity.active_index
    scan = nullcontext((False, table.rows)) if active_index is None else scan_check_marks(table.rows, active_index)
    with scan as (has_only_marks, rows):
        parser.activity.uses_check_marks = has_only_marks
        for line, cells in rows:
            row = parser.parse_row(line, cells)
            row.absent_fields = absent_fields
            if isinstance(cells, UnterminatedCells):
                if cells.unpadded_count < named_column_count:
                    log.warning("%s, line %d is ignored: it lacks cells and a line ending", get_label(source), line)
                    return
                row.is_unterminated, row.last_field = True, parser.get_field_name(named_column_count - 1)
            yield row


def _parse_records(records: Records, source: File | Query, notice: TargetNotice) -> Iterator[Row]:
    """Keys can differ between records, so the header checks run last, on the union of all keys."""
    parsers: dict[tuple[str, ...], RowParser] = {}
    all_keys: dict[str, None] = {}
    address_key: str | None = None
    for line, record in records:
        if isinstance(record, InvalidInput):
            yield Row(line, Schedule(notice.name), record)
            continue
        header = tuple(record)
        if (parser := parsers.get(header)) is None:
            if len(parsers) == _MAX_CACHED_PARSERS:
                parsers.clear()
            with error_location(f"line {line}"):
                parser = parsers[header] = RowParser(header, source, notice)
                address_key = _merge_address_keys(address_key, parser.address_column)
            all_keys |= dict.fromkeys(header)
        yield parser.parse_row(line, list(record.values()))
    if all_keys:
        check_mapped_columns(list(all_keys), source.map)
        check_expression_columns(list(all_keys), source)
        if address_key is None:
            raise make_no_address_error(list(all_keys), notice.carries)


def _merge_address_keys(first: str | None, key: str | None) -> str | None:
    """Reject conflicting keys, so that a record without "email" is not sent to its "manager_email"."""
    if first and key and first != key and not EXACT_ADDRESS_ALIASES.issuperset(map(canonicalize_name, (first, key))):
        raise make_conflict_error("to", first, key)
    return first or key


def read_table(source: str | File) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and cells of each row, keyed by normalized column name: sent_at for "Sent At"."""
    source = File(source) if isinstance(source, str) else source
    with error_location(get_label(source)), open_file(source) as content:
        if isinstance(content, Table):
            keys = make_unique_keys(content.header)
            for line, cells in content.rows:
                if error := find_overflow(cells, len(keys)):
                    raise error.add_location(f"line {line}")
                yield line, {key: cell for key, cell in zip(keys, cells, strict=False) if key}
            return
        for line, record in content:
            if isinstance(record, InvalidInput):
                raise record.add_location(f"line {line}")
            yield line, dict(zip(make_unique_keys(list(record)), record.values(), strict=True))


def get_version(source: str | File | Query) -> str | None:
    """Return a hash of the file's metadata and options, or None if `source` is not a regular file."""
    source = File(source) if isinstance(source, str) else source
    if isinstance(source, Query) or source.path == STDIN_PATH:
        return None
    try:
        status = Path(source.path).stat()
    except OSError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    metadata = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, msgspec.structs.astuple(source)
    return sha256(repr(metadata).encode()).hexdigest()[:32]


def get_label(source: str | File | Query) -> str:
    """Return the name of `source` for error messages, without credentials."""
    if isinstance(source, Query):
        return f"the query on {redact_url(source.database)}"
    path = source if isinstance(source, str) else source.path
    return "standard input" if path == STDIN_PATH else path
