"""Execute named statements. Only modules of this package call these methods."""

import copy
from collections import Counter
from typing import Any, Self

from msgspec import Struct

from duebook.db.statements import Rows, Session, get_statement


class Row(Struct, array_like=True, frozen=True, gc=False):
    """The base class of result rows. Its fields without a default are the query's columns, in order."""


class Transaction:
    """A statement with an empty `batch` is not executed."""

    def __init__(self, session: Session, now: float) -> None:
        self.session = session
        self.now = now
        self.creates_ledger = False
        self.count_changes: Counter[tuple[str, str, str, str]] = Counter()
        """Pending changes to `delivery_counts`, by cohort, notice, tenant and state."""

    def with_time(self, now: float) -> Self:
        """Return a view of this transaction in which the current time is `now`."""
        view = copy.copy(self)
        view.now = now
        return view

    def execute(self, name: str, batch: Rows | None = None, /, **parameters: Any) -> int:
        """Return the number of changed rows."""
        return self._execute(name, 0, batch, parameters)[0]

    def fetch_all[R: Row](
        self, row_type: type[R], name: str, batch: Rows | None = None, /, **parameters: Any
    ) -> list[R]:
        column_count = len(row_type.__struct_fields__) - len(row_type.__struct_defaults__)
        _, result = self._execute(name, column_count, batch, parameters)
        return self.session.dialect.decode_rows(row_type, result) if result else []

    def fetch_first[R: Row](self, row_type: type[R], name: str, /, **parameters: Any) -> R | None:
        return next(iter(self.fetch_all(row_type, name, **parameters)), None)

    def fetch_tuples(self, name: str, batch: Rows | None = None, /, **parameters: Any) -> Rows:
        """Return the driver's rows. On SQLite this is slower than `fetch_all`, but a column can hold bytes."""
        return self._execute(name, 0, batch, parameters)[1]

    def fetch_column[T](
        self, value_type: type[T], name: str, batch: Rows | None = None, /, **parameters: Any
    ) -> list[T]:
        return [value for (value,) in self.fetch_tuples(name, batch, **parameters)]

    def fetch_value[T](self, value_type: type[T], name: str, /, **parameters: Any) -> T:
        (value,) = self.fetch_column(value_type, name, **parameters)
        return value

    def _execute(
        self, name: str, column_count: int, batch: Rows | None, parameters: dict[str, Any]
    ) -> tuple[int, Rows]:
        dialect = self.session.dialect
        if batch is not None:
            if not batch:
                return 0, ()
            parameters |= dialect.encode_batch(batch)
        parameters["now"] = self.now
        return self.session.execute(get_statement(dialect, name, column_count), parameters)
