"""Load named statements from sql/, and translate them to an engine's dialect.

In sql/FILE.sql, the line `-- name: NAME` starts the statement "FILE.NAME". Statements are SQL, with these extensions:

    :name                               a parameter; `:now` is always bound
    @name, @file.name                   the text of another named block
    batch(column type, ...)             the rows passed with the call, as a table named `batch`
    DELETE FROM t MATCHING batch(...)   delete the rows of `t` whose columns equal those of a batch row
    a == b                              equality, executed as a lookup of `b` in the index that starts with `a`
    FOR UPDATE ...                      a lock clause; dropped on SQLite, where a writer locks the whole file
    duebook.table                       a table in the schema `duebook`; `duebook_table` on SQLite
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct

type Rows = Sequence[Sequence[Any]]

BATCH_PATTERN = re.compile(r"\bbatch\(([^)]*)\)")
DELETE_PATTERN = re.compile(rf"DELETE FROM (\S+)\s+MATCHING {BATCH_PATTERN.pattern}")


class Dialect(Protocol):
    """Everything that differs between the engines."""

    @property
    def name(self) -> Literal["sqlite", "postgres"]: ...

    @property
    def ddl_placeholders(self) -> Mapping[str, str]:
        """The text that replaces each `{placeholder}` in a migration."""

    def __hash__(self) -> int: ...

    def translate(self, sql: str, column_count: int = 0) -> str:
        """Rewrite `sql` for this engine. With `column_count`, its result must be passed to `decode_rows`."""

    def encode_batch(self, batch: Rows) -> dict[str, str]:
        """Return the parameters that carry `batch`."""

    def decode_rows[R: Struct](self, row_type: type[R], result: Rows) -> list[R]: ...


class Session(Protocol):
    """A connection with an open transaction."""

    @property
    def dialect(self) -> Dialect: ...

    def execute(self, sql: str, parameters: Mapping[str, Any]) -> tuple[int, Rows]:
        """Return the number of changed rows, and the result rows."""


def parse_batch_columns(declaration: str) -> dict[str, str]:
    """Map each column name in `declaration` to its type."""
    return dict(column.split() for column in declaration.split(","))


@cache
def get_statement(dialect: Dialect, name: str, column_count: int) -> str:
    return dialect.translate(_expand_block(name), column_count)


@cache
def load_blocks(file: str) -> dict[str, str]:
    text = (Path(__file__).parent / "sql" / f"{file}.sql").read_text(encoding="utf-8")
    _, *parts = re.split(r"^-- name: (\w+)$", text, flags=re.MULTILINE)
    return {name: strip_comments(sql).rstrip(";") for name, sql in zip(parts[::2], parts[1::2], strict=True)}


def strip_comments(sql: str) -> str:
    return re.sub(r"('[^']*')|--.*", r"\1", sql).strip()


def _expand_block(name: str) -> str:
    file, _, block = name.partition(".")
    sql = load_blocks(file)[block]
    return re.sub(r"@(\w+\.)?(\w+)", lambda match: _expand_block((match[1] or f"{file}.") + match[2]), sql)
