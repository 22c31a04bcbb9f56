"""Load sample ledgers, and inspect a database without Duebook."""

import json
import shutil
import sqlite3
from contextlib import closing

lazy import psycopg

from tests.formats.generate import SAMPLES_DIRECTORY


def is_sqlite(url):
    return url.startswith("sqlite")


def load_sample(url, format_number=1):
    """Copy a sample ledger into the empty database at `url`, and return its expected contents."""
    directory = SAMPLES_DIRECTORY / str(format_number)
    if is_sqlite(url):
        shutil.copy(directory / "ledger.sqlite", url.removeprefix("sqlite:///"))
        return json.loads((directory / "sqlite.json").read_bytes())
    with psycopg.connect(url) as connection:
        connection.execute((directory / "ledger.sql").read_bytes())
    return json.loads((directory / "postgres.json").read_bytes())


def select_expected_fields(actual, expected):
    """Drop the fields of `actual` that were added after `expected` was recorded."""
    if isinstance(expected, dict):
        return {key: select_expected_fields(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return list(map(select_expected_fields, actual, expected, strict=True))
    return actual


def fetch_rows(url, sql):
    if is_sqlite(url):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return connection.execute(sql.replace("duebook.", "duebook_")).fetchall()
    with psycopg.connect(url) as connection:
        return connection.execute(sql).fetchall()


def dump_tables(url):
    """Map each table's name to its sorted rows."""
    if is_sqlite(url):
        sql = "SELECT substr(name, 9) FROM sqlite_master WHERE type = 'table' AND name GLOB 'duebook*'"
    else:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'duebook'"
    return {
        name: sorted(fetch_rows(url, f"SELECT * FROM duebook.{name}"), key=repr) for (name,) in fetch_rows(url, sql)
    }
