"""Infer the type of each data column from its cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from duebook.data_types.cell_format import CellFormat, CellFormats
from duebook.data_types.parsing import list_number_values, parse_boolean
from duebook.models import ColumnType

_MAX_COLUMNS = 1000
_NULL_MARKERS = frozenset({"n/a", "#n/a", "na", "nan", "-", "\u2013", "\u2014", "?", "null", "none", "unknown", "tbd"})
_CODE_COLUMN = re.compile(r"(country|nationality|language|lang|locale|gender|sex|grade|initial)(_?(code|iso))?$", re.I)


class _ColumnStatistics:
    def __init__(self) -> None:
        self.boolean_count = self.number_count = self.text_count = self.null_marker_count = 0
        self.words: set[str] = set()
        self.has_only_codes = True

    def add_cells(self, text: str, count: int) -> None:
        if not (word := text.strip().lower()):
            return
        if word in _NULL_MARKERS:
            self.null_marker_count += count
            return
        self.has_only_codes &= len(word) <= 2 and word.isalpha()
        if parse_boolean(word) is not None:
            self.boolean_count += count
            self.words.add(word)
        elif list_number_values(word, "."):
            self.number_count += count
        else:
            self.text_count += count

    def infer_type(self, key: str) -> ColumnType | None:
        """Return None if each cell has the same meaning without a column type."""
        if not (self.boolean_count or self.number_count):
            return None
        # NO is also Norway, and F is also a gender and a grade.
        if self.has_only_codes and not {"y", "n"} <= self.words and (self.text_count or _CODE_COLUMN.search(key)):
            return "text"
        if self.text_count > self.boolean_count + self.number_count:
            return "text"
        if self.number_count and (self.words <= {"0", "1"} or self.number_count > self.boolean_count):
            return "number" if self.text_count or self.null_marker_count else None
        return "bool"


def infer_column_types(pages: Iterable[Iterable[Mapping[str, Any]]]) -> dict[str, ColumnType]:
    """Return the type that most string values of each key have. `pages` has the data of one notice's schedules."""
    columns = defaultdict[str, _ColumnStatistics](_ColumnStatistics)
    for page in pages:
        cell_counts = Counter(cell for data in page for cell in data.items() if type(cell[1]) is str)
        for (key, text), count in cell_counts.items():
            if key in columns or len(columns) < _MAX_COLUMNS:
                columns[key].add_cells(text, count)
    return {key: column_type for key, column in columns.items() if (column_type := column.infer_type(key))}


@lru_cache(maxsize=256)
def decode_column_formats(encoded_types: str) -> CellFormats:
    return frozendict({key: CellFormat(column_type) for key, column_type in msgspec.json.decode(encoded_types).items()})
