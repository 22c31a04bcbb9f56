"""The output types of the readers, and header detection. Cell values have JSON types."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from duebook.errors import NO_VALUE, InvalidInput
from duebook.sources.spellings import ALL_ALIASES, canonicalize_name, is_address_column, split_address_number

type NumberedRow = tuple[int, list[Any]]
type Records = Iterator[tuple[int, dict[str, Any] | InvalidInput]]

BOM = "\ufeff"
HEADER_SEARCH_ROWS = 50
_ADDRESS = re.compile(r"[^@]+@[^@\s]+\.[^@\s]+|\+\d[\d ().-]{6,}")


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[NumberedRow]  # each has at least as many cells as `header`


class UnterminatedCells(list[Any]):
    """The cells of a last row that has no line ending, and so may be truncated."""

    def __init__(self, cells: Iterable[Any]) -> None:
        super().__init__(cells)
        self.unpadded_count = len(self)


class HeaderScore(NamedTuple):
    """The highest-scoring row is the header."""

    has_address_column: bool = False
    known_name_count: int = 0
    name_count: int = 0

    @property
    def is_conclusive(self) -> bool:
        return self.has_address_column and self.known_name_count > 0


def find_header(rows: Iterable[NumberedRow], mapped_columns: Collection[str]) -> tuple[HeaderScore, int | None]:
    """Return the score and index of the header in `rows`, which may start with a title and notes."""
    mapped_names = set(map(canonicalize_name, mapped_columns))
    best_score, best_index = HeaderScore(), None
    for index, (_, cells) in enumerate(rows):
        if any(map(_is_address, cells)):
            if best_score.is_conclusive:
                break
            continue
        names = [canonicalize_name(cell) for cell in cells if cell and isinstance(cell, str)]
        score = HeaderScore(
            any(name in mapped_names or is_address_column(name) for name in names),
            sum(split_address_number(name)[0] in ALL_ALIASES or name in mapped_names for name in names),
            len(names),
        )
        if score > best_score:
            best_score, best_index = score, index
    return best_score, best_index


def build_table(rows: Iterator[NumberedRow], mapped_columns: Collection[str]) -> Table:
    first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    if not first_rows:
        raise InvalidInput("file", NO_VALUE, "is empty; it needs a header, such as Email,Time Zone, and rows")
    _, header_index = find_header(first_rows, mapped_columns)
    if header_index is None:
        raise InvalidInput("header", NO_VALUE, "is missing; start with the column names, such as Email,Time Zone")
    header = [str(cell) for cell in first_rows[header_index][1]]
    _check_preamble(first_rows[:header_index], header)
    return Table(header, _pad_rows(chain(first_rows[header_index + 1 :], rows), header))


def find_overflow(cells: Sequence[Any], column_count: int) -> InvalidInput | None:
    if not any(cells[column_count:]):
        return None
    remedy = f"has {len(cells)} cells for {column_count} columns; quote any value that contains the delimiter"
    return InvalidInput("row", NO_VALUE, remedy)


def _is_address(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) < 400 and bool(_ADDRESS.fullmatch(cell))


def _check_preamble(rows: list[NumberedRow], header: list[str]) -> None:
    """Reject data rows above the header, which result from sorting a sheet together with its header."""
    indexes = [index for index, name in enumerate(header) if is_address_column(name)]
    for line, cells in rows:
        if not str(cells[0]).endswith(":") and any(_is_address(cells[i]) for i in indexes if i < len(cells)):
            raise InvalidInput("row", NO_VALUE, "is above the header; move the header up", location=f"line {line}")


def _pad_rows(rows: Iterator[NumberedRow], header: list[str]) -> Iterator[NumberedRow]:
    column_count = len(header)
    for row in rows:
        cells = row[1]
        if len(cells) < column_count:
            cells += [""] * (column_count - len(cells))
        if cells != header:  # concatenated files repeat the header
            yield row
