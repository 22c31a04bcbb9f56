"""Translate statements for SQLite."""

import re
from functools import cache
from typing import Any, Final

import msgspec
from msgspec import Struct

from duebook.db.statements import BATCH_PATTERN, DELETE_PATTERN, Dialect, Rows, parse_batch_columns

_LOCK_CLAUSE = re.compile(r"\bFOR (UPDATE|NO KEY UPDATE|KEY SHARE|SHARE)( OF \w+)?( SKIP LOCKED)?")


class _SqliteDialect:
    name: Final = "sqlite"
    ddl_placeholders = frozendict(
        schema="",
        prefix="duebook_",
        serial="INTEGER PRIMARY KEY AUTOINCREMENT",
        number="INTEGER",
        name="TEXT",
        bytes="BLOB",
        uncompressed_messages="",
        clustered="WITHOUT ROWID",
        clustered_with_room="WITHOUT ROWID",
    )

    def translate(self, sql: str, column_count: int = 0) -> str:
        sql = BATCH_PATTERN.sub(_translate_batch, DELETE_PATTERN.sub(_translate_delete, sql))
        # An error rolls back the whole transaction, so a statement needs no journal of its own.
        sql = re.sub(r"^(INSERT|UPDATE) ", r"\1 OR FAIL ", sql)
        sql = _LOCK_CLAUSE.sub("", sql).replace("duebook.", "duebook_")
        if not column_count:
            return sql
        # Return one JSON value, because the driver reacquires the GIL for each row.
        columns = ", ".join(f"c{index}" for index in range(column_count))
        return f"WITH result({columns}) AS ({sql}) SELECT json_group_array(json_array({columns})) FROM result"

    def encode_batch(self, batch: Rows) -> dict[str, str]:
        return {"batch": msgspec.json.encode(batch).decode()}

    def decode_rows[R: Struct](self, row_type: type[R], result: Rows) -> list[R]:
        rows: list[R] = _get_decoder(row_type).decode(result[0][0])
        return rows


SQLITE: Dialect = _SqliteDialect()


def _translate_batch(match: re.Match[str]) -> str:
    columns = (f"value ->> '$[{index}]' AS {name}" for index, name in enumerate(parse_batch_columns(match[1])))
    return f"(SELECT {', '.join(columns)} FROM json_each(:batch)) AS batch"


def _translate_delete(match: re.Match[str]) -> str:
    # SQLite applies the affinity of a row value's first column to all of them, and uses the whole key only for text.
    columns = dict(sorted(parse_batch_columns(match[2]).items(), key=lambda column: column[1] != "text"))
    values = ", ".join(f"CAST({name} AS {type_})" for name, type_ in columns.items())
    return f"DELETE FROM {match[1]} WHERE ({', '.join(columns)}) IN (SELECT {values} FROM batch({match[2]}))"


@cache
def _get_decoder(row_type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[row_type], strict=False)
