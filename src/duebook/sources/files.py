"""Open a file with the reader for its format."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from duebook.errors import NO_VALUE, InvalidInput, format_option, suggest_name
from duebook.limits import LINE_CHARACTERS
from duebook.models import File
from duebook.sources.csv_reader import read_csv
from duebook.sources.json_reader import read_json, read_json_lines
from duebook.sources.table import BOM, Records, Table
from duebook.sources.xlsx_reader import open_workbook

STDIN_PATH = "-"

_FORMATS = ("csv", "tsv", "xlsx", "json", "jsonl")
_FORMATS_BY_SUFFIX = {f".{name}": name for name in _FORMATS} | {".ndjson": "jsonl", ".xlsm": "xlsx"}
_SAMPLE_CHARACTERS = 64 * 1024


@contextmanager
def open_file(file: File) -> Iterator[Table | Records]:
    """Read `file` in the format given by its `format` option or its suffix. The default is CSV."""
    format, encoding = _get_format(file), file.encoding or "utf-8"
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if file.path == STDIN_PATH else stack.enter_context(_open_path(file.path))
            if format == "xlsx":
                yield stack.enter_context(open_workbook(stream, file))
                return
            text = _wrap_stream(stream, encoding)
            stack.callback(text.detach)  # do not close standard input
            yield read_json(stream, encoding) if format == "json" else _read_lines(text, format, file)
    except OSError as error:
        raise InvalidInput("file", NO_VALUE, f"cannot be read ({error.strerror}); check the path") from None
    except UnicodeError:
        remedy = (
            f"is not {file.encoding or 'UTF-8'} text; save it as UTF-8, or set {format_option('encoding', 'cp1252')} "
            f"for Excel's plain CSV, or utf-16 for its Unicode text. A workbook needs {format_option('format', 'xlsx')}"
        )
        raise InvalidInput("file", NO_VALUE, remedy) from None
    except InvalidInput as error:
        if format is None:
            error.remedy += f". The input was parsed as CSV; for JSON, set {format_option('format', 'json')}"
        raise


def _get_format(file: File) -> str | None:
    suffix = Path(file.path).suffix.lower()
    if file.format not in (None, *_FORMATS):
        raise InvalidInput("format", file.format, suggest_name(str(file.format), _FORMATS))
    if file.dates not in (None, "dmy", "mdy"):
        raise InvalidInput("dates", file.dates, "must be dmy or mdy")
    if not file.format and suffix in (".xls", ".ods", ".numbers"):
        raise InvalidInput("format", suffix, "is not supported; save the sheet as xlsx or CSV")
    return file.format or _FORMATS_BY_SUFFIX.get(suffix)


def _open_path(path: str) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except ValueError:
        raise InvalidInput("file", path, "is not a valid path") from None


def _wrap_stream(stream: BinaryIO, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(stream, encoding)
    except LookupError, ValueError:
        raise InvalidInput("encoding", encoding, "is unknown; use a name such as cp1252 or utf-16") from None


def _read_lines(text: io.TextIOWrapper, format: str | None, file: File) -> Table | Records:
    lines = _iterate_lines(text)
    sample = [next(lines, "").lstrip(BOM) or "\n"]
    if "\0" in sample[0][:4]:  # UTF-16 without a byte-order mark can decode as UTF-8
        raise UnicodeError
    if format == "jsonl":
        return read_json_lines(chain(sample, lines))
    sample_characters = 0
    while sample_characters < _SAMPLE_CHARACTERS and (line := next(lines, "")):
        sample.append(line)
        sample_characters += len(line)
    return read_csv(sample, lines, file.map, "\t" if format == "tsv" else ",")


def _iterate_lines(text: io.TextIOWrapper) -> Iterator[str]:
    for line_number, line in enumerate(iter(partial(text.readline, LINE_CHARACTERS + 1), ""), 1):
        if len(line) > LINE_CHARACTERS:
            remedy = f"exceeds {LINE_CHARACTERS:,} characters; write one row per line"
            raise InvalidInput("row", NO_VALUE, remedy, location=f"line {line_number}")
        yield line
