"""Read Excel workbooks."""

import datetime as dt
import io
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, BinaryIO
lazy from zipfile import ZipFile

lazy from openpyxl.cell.read_only import EMPTY_CELL

from duebook import limits
from duebook.errors import NO_VALUE, InvalidInput, format_option, require_extra, suggest_name
from duebook.models import File
from duebook.sources.table import HEADER_SEARCH_ROWS, NumberedRow, Table, build_table, find_header

_MAX_UNCHECKED_PART_BYTES = 16 * 1024 * 1024
_MAX_COMPRESSION_RATIO = 100  # a sheet of real rows compresses by 10 to 30


@contextmanager
def open_workbook(stream: BinaryIO, file: File) -> Iterator[Table]:
    with require_extra("xlsx"):
        from openpyxl import load_workbook

    # openpyxl warns about styles and extensions, which are not read.
    with _translate_errors(), warnings.catch_warnings(action="ignore"):
        archive = stream if stream.seekable() else io.BytesIO(stream.read(limits.WORKBOOK_PART_BYTES))
        _check_archive_size(archive)
        workbook = load_workbook(archive, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        header, rows = build_table(_read_sheet(_select_sheet(workbook.worksheets, file)), file.map)
        # Unlike in CSV, extra cells cannot come from an unquoted delimiter, so they are ignored.
        yield Table(header, ((line, cells[: len(header)]) for line, cells in rows))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise
    except Exception:  # zipfile, zlib, the XML parser and openpyxl share no base exception
        remedy = "is not an xlsx workbook, or is corrupt or encrypted; save it again as xlsx or CSV"
        raise InvalidInput("file", NO_VALUE, remedy) from None


def _check_archive_size(archive: BinaryIO) -> None:
    """Check the declared sizes, which `zipfile` enforces. Sheets are streamed, and other XML is read into memory."""
    with ZipFile(archive) as zip_file:
        parts = [part for part in zip_file.infolist() if "/media/" not in part.filename]
    if sum(part.file_size for part in parts) > limits.WORKBOOK_BYTES:
        raise _make_limit_error(f"exceeds {limits.WORKBOOK_BYTES >> 20} MiB when decompressed")
    for part in parts:
        if "/worksheets/" not in part.filename and part.file_size > limits.WORKBOOK_PART_BYTES:
            raise _make_limit_error(f"has over {limits.WORKBOOK_PART_BYTES >> 20} MiB of text or styles")
        if part.file_size > max(_MAX_UNCHECKED_PART_BYTES, part.compress_size * _MAX_COMPRESSION_RATIO):
            raise _make_limit_error(f"expands to over {_MAX_COMPRESSION_RATIO} times its size when decompressed")


def _make_limit_error(reason: str) -> InvalidInput:
    return InvalidInput("workbook", NO_VALUE, f"{reason}; delete unused rows and columns, or save the sheet as CSV")


def _select_sheet(sheets: list[Any], file: File) -> Any:
    if file.sheet is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == file.sheet.strip().casefold():
                return sheet
        raise InvalidInput("sheet", file.sheet, suggest_name(file.sheet, [sheet.title for sheet in sheets]))
    scores = {
        sheet: find_header(islice(_read_sheet(sheet), HEADER_SEARCH_ROWS), file.map)[0]
        for sheet in sheets
        if sheet.sheet_state == "visible"
    }
    if not scores:
        raise InvalidInput("file", NO_VALUE, f"has no visible sheet; set {format_option('sheet', 'NAME')}")
    titles = [sheet.title for sheet, score in scores.items() if score.is_conclusive]
    if len(titles) > 1:
        remedy = f"each has an address column; select one with {format_option('sheet', titles[0])}"
        raise InvalidInput("sheets", ", ".join(titles), remedy)
    return max(scores, key=scores.__getitem__)


def _read_sheet(sheet: Any) -> Iterator[NumberedRow]:
    with _translate_errors():
        sheet.reset_dimensions()  # some exporters declare too small a range, which would drop rows
        cell_count = 0
        for row_number, row in enumerate(sheet.iter_rows(), 1):
            cell_count += len(row)  # openpyxl pads each row up to its last cell, and yields missing rows
            if row_number > limits.WORKBOOK_ROWS:
                raise _make_limit_error(f"has a cell beyond row {limits.WORKBOOK_ROWS:,}")
            if cell_count > limits.WORKBOOK_CELLS:
                raise _make_limit_error(f"has over {limits.WORKBOOK_CELLS:,} cells, including empty ones")
            cells = ["" if cell is EMPTY_CELL else _get_display_value(cell) for cell in row]
            if cells.count("") < len(cells):
                yield row_number, cells


def _get_display_value(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int | float):
        pattern = cell.number_format
        if len(pattern) > 1 and not pattern.strip("0") and value == int(value):  # zero-padded, as in "000"
            return f"{int(value):0{len(pattern)}}"
        return float(f"{value:.15g}") if isinstance(value, float) else value  # Excel displays 15 digits
    return _format_temporal(value)


def _format_temporal(value: dt.date | dt.time | dt.timedelta) -> str:
    """Excel stores a date as a datetime at midnight, and a time as a duration or a datetime at its 1900 epoch."""
    if isinstance(value, dt.timedelta):
        return "{:02}:{:02}".format(*divmod(round(value.total_seconds() / 60), 60))
    if isinstance(value, dt.datetime):
        if value.date() <= dt.date(1900, 1, 1):
            value = value.time()
        elif value.time() == dt.time():
            value = value.date()
    if isinstance(value, dt.time | dt.datetime):
        return value.isoformat(timespec="seconds" if value.second else "minutes")
    return value.isoformat()
