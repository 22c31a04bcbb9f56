"""The inferred types of each notice's data columns."""

from collections.abc import Iterator
from typing import Any

import msgspec

from duebook.data_types.cell_format import CellFormats, decode_data
from duebook.data_types.inference import decode_column_formats, infer_column_types
from duebook.db.transaction import Row, Transaction

_PAGE_SIZE = 20  # small, because the data of one schedule may be 256 KiB
_MAX_SAMPLE_PAGES = 1000


class _DataRow(Row, frozen=True):
    id: str
    data: str


def load_column_formats(tx: Transaction, notice: str) -> CellFormats:
    """Return the format of each column that has an inferred type."""
    stored = tx.fetch_column(str, "column_types.get", notice=notice)
    return decode_column_formats(stored[0] if stored else _infer_encoded_types(tx, notice))


def refresh_column_types(tx: Transaction, notice: str) -> None:
    tx.execute("column_types.set", notice=notice, column_types=_infer_encoded_types(tx, notice))


def infer_missing_column_types(tx: Transaction) -> None:
    """Infer the types of the notices that were stored by format 1."""
    for notice in tx.fetch_column(str, "column_types.list_missing"):
        refresh_column_types(tx, notice)


def _infer_encoded_types(tx: Transaction, notice: str) -> str:
    return msgspec.json.encode(infer_column_types(_sample_data(tx, notice)), order="sorted").decode()


def _sample_data(tx: Transaction, notice: str) -> Iterator[list[dict[str, Any]]]:
    """Yield the data of every schedule, or of evenly spaced pages if there are more than `_MAX_SAMPLE_PAGES`."""
    gap = max(0, tx.fetch_value(int, "column_types.count_schedules", notice=notice) // _MAX_SAMPLE_PAGES - _PAGE_SIZE)
    after, offset = "", 0
    while page := tx.fetch_all(
        _DataRow, "column_types.page_data", notice=notice, after=after, limit=_PAGE_SIZE, offset=offset
    ):
        yield [decode_data(row.data) for row in page]
        after, offset = page[-1].id, gap
