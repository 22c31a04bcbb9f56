"""Read CSV and TSV."""

import importlib.util
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from types import ModuleType

from duebook.errors import NO_VALUE, InvalidInput
from duebook.limits import COLUMNS, DATA_BYTES, LINE_CHARACTERS
from duebook.sources.table import (
    HEADER_SEARCH_ROWS,
    HeaderScore,
    NumberedRow,
    Table,
    UnterminatedCells,
    build_table,
    find_header,
)


def read_csv(sample: list[str], rest: Iterable[str], mapped_columns: Collection[str], default_delimiter: str) -> Table:
    """Parse the lines of `sample` and `rest`, with the delimiter that gives `sample` the best header score."""

    def score_delimiter(delimiter: str) -> HeaderScore:
        rows: list[NumberedRow] = []
        with suppress(InvalidInput):
            rows.extend(islice(_parse_rows(sample, delimiter), HEADER_SEARCH_ROWS))
        return find_header(rows, mapped_columns)[0]

    delimiter = max(dict.fromkeys(default_delimiter + ",;\t|"), key=score_delimiter)
    return build_table(_parse_rows(chain(sample, rest), delimiter), mapped_columns)


@cache
def _load_csv_module() -> ModuleType:
    """Load a separate instance of `csv`'s C module, so that its `field_size_limit` does not affect the host process."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(DATA_BYTES)
    return module


def _parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[NumberedRow]:
    row_lines: list[str] = []

    def make_row_error(remedy: str) -> InvalidInput:
        return InvalidInput("row", NO_VALUE, remedy, location=f"line {line_number}")

    def record_lines() -> Iterator[str]:
        row_characters = 0
        for line in chain(lines, "\n"):  # the extra line exposes an unclosed quote on the last line
            if row_lines:  # each line is within the limit, but a row can have many
                row_characters += len(line)
                if row_characters > LINE_CHARACTERS:
                    raise make_row_error(f"exceeds {LINE_CHARACTERS:,} characters; check it for an unclosed quote")
            else:
                row_characters = len(line)
            row_lines.append(line)
            yield line

    csv, line_number, strip = _load_csv_module(), 1, str.strip
    try:
        for raw_cells in csv.reader(record_lines(), delimiter=delimiter, skipinitialspace=True):
            if len(row_lines) > 1:  # an unclosed quote merges rows, so parse a multiline row again in strict mode
                trimmed_lines = [re.sub(rf'" +(?=[{delimiter}\n]|$)', '"', line) for line in row_lines]
                list(csv.reader(trimmed_lines, delimiter=delimiter, skipinitialspace=True, strict=True))
            if len(raw_cells) > COLUMNS:
                raise make_row_error(f"has more than {COLUMNS:,} cells; check the file's line endings")
            cells = list(map(strip, raw_cells))
            if any(cells):
                yield line_number, cells if row_lines[-1][-1] == "\n" else UnterminatedCells(cells)
            line_number += len(row_lines)
            row_lines.clear()
    except csv.Error:
        remedy = f'has an unclosed quote, or a cell over {DATA_BYTES >> 10} KiB; escape a quote in a value as ""'
        raise make_row_error(remedy) from None
