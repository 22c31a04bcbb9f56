"""Detect a column of check marks, in which an empty cell means no."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from tempfile import SpooledTemporaryFile

from duebook.sources.cells import CHECK_MARKS
from duebook.sources.table import NumberedRow

_MAX_BUFFER_BYTES = 1024 * 1024


@contextmanager
def scan_check_marks(rows: Iterator[NumberedRow], index: int) -> Iterator[tuple[bool, Iterator[NumberedRow]]]:
    """Yield whether column `index` has check marks and no other value, and an iterator that replaces `rows`.

    The scan stops at the first other value. Scanned rows are spooled, because standard input can be read only once.
    """
    with SpooledTemporaryFile(_MAX_BUFFER_BYTES) as spool:
        row_count, has_only_marks = 0, False
        for row in rows:
            pickle.dump(row, spool)
            row_count += 1
            if (cell := row[1][index]) not in ("", None):
                has_only_marks = str(cell).lower() in CHECK_MARKS
                if not has_only_marks:
                    break
        spool.seek(0)
        yield has_only_marks, chain((pickle.load(spool) for _ in range(row_count)), rows)
