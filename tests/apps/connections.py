"""One async interface over every connection type that `connection=` accepts."""

import inspect
import sqlite3
from contextlib import asynccontextmanager, closing

import psycopg
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

CONNECTION_KINDS = {
    "sqlite": ["sqlite3", "pysqlite connection", "pysqlite session", "aiosqlite connection", "aiosqlite session"],
    "postgres": [
        "psycopg3", "async psycopg3", "psycopg connection", "psycopg session", "psycopg_async connection",
        "psycopg_async session", "asyncpg connection", "asyncpg session",
    ],
}  # fmt: skip


async def await_if_needed(result):
    return await result if inspect.isawaitable(result) else result


class ConnectionAdapter:
    def __init__(self, connection, *, is_async, make_statement=str):
        self.connection, self.is_async, self._make_statement = connection, is_async, make_statement

    async def execute(self, statement):
        return await await_if_needed(self.connection.execute(self._make_statement(statement)))

    async def commit(self):
        await await_if_needed(self.connection.commit())

    async def rollback(self):
        await await_if_needed(self.connection.rollback())

    async def call_book(self, book, method, *args):
        return await await_if_needed(getattr(book, "a" * self.is_async + method)(*args, connection=self.connection))


@asynccontextmanager
async def connect(kind, url, *, autocommit=False):
    if kind == "sqlite3":
        isolation_level = None if autocommit else ""
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=isolation_level)) as connection:
            connection.row_factory = lambda cursor, row: {"row": row}
            yield ConnectionAdapter(connection, is_async=False)
    elif kind == "psycopg3":
        with closing(psycopg.connect(url, autocommit=autocommit, row_factory=dict_row)) as connection:
            yield ConnectionAdapter(connection, is_async=False)
    elif kind == "async psycopg3":
        connection = await psycopg.AsyncConnection.connect(url, autocommit=autocommit, row_factory=dict_row)
        yield ConnectionAdapter(connection, is_async=True)
        await connection.close()
    else:
        driver, interface = kind.split()
        is_async = driver not in ("pysqlite", "psycopg")
        engine = (create_async_engine if is_async else sqlalchemy.create_engine)(
            url.replace(":", f"+{driver}:", 1), **({"isolation_level": "AUTOCOMMIT"} if autocommit else {})
        )
        session_class = AsyncSession if is_async else Session
        connection = session_class(engine) if interface == "session" else await await_if_needed(engine.connect())
        try:
            yield ConnectionAdapter(connection, is_async=is_async, make_statement=sqlalchemy.text)
        finally:
            await await_if_needed(connection.close())
            await await_if_needed(engine.dispose())
