import sqlite3
from contextlib import closing

import psycopg
import pytest

from duebook import sources
from duebook.errors import InvalidInput
from duebook.models import Query, Schedule
from tests.support.servers import find_free_port


def open_connection(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    return psycopg.connect(url, autocommit=True)


@pytest.fixture
def app_database(database):
    with open_connection(database) as connection:
        connection.execute("create table people (id integer, contact text, renews date, plan text, seats numeric)")
        connection.execute("insert into people values (7, 'zoe@example.org', '2027-03-04', null, 3)")
    return database


def read_schedules(database, query, **options):
    return [row.schedule for row in sources.read_rows(Query(database, query, **options), "report")]


def test_query_rows_are_parsed_as_schedules(app_database):
    schedules = read_schedules(
        app_database, "select * from people where contact like '%@%';", map={"contact": "to", "renews": "deadline"}
    )
    assert schedules == [
        Schedule("report", "7", "zoe@example.org", deadline="2027-03-04", data={"plan": None, "seats": 3})
    ]
    assert sources.get_version(Query(app_database, "select 1")) is None


@pytest.mark.parametrize(
    "query",
    [
        "delete from people returning contact as email",
        "with gone as (delete from people returning *) select contact as email from gone",
        "select contact as email from people; commit; delete from people",
        "vacuum into 'copy.db'",
        "attach 'copy.db' as other",
        "select absent from people",
        "",
    ],
)
def test_query_is_read_only(app_database, query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="query"):
        read_schedules(app_database, query)
    assert len(read_schedules(app_database, "select contact as email from people")) == 1
    assert not (tmp_path / "copy.db").exists()


def test_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(InvalidInput, match=r"absent\.db"):
        read_schedules(f"sqlite:///{tmp_path}/absent.db", "select 1")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{}/app",
        "postgresql://me:a@hunter2@127.0.0.1:{}/app",
        "postgresql://me:hunter2/a@127.0.0.1:{}/app",
        "postgresql://me:hunter2%zz@127.0.0.1:{}/app",
        "postgresql://127.0.0.1:{}/app?password=hunter2",
        "mysql://me:hunter2@127.0.0.1:{}/app",
    ],
)
def test_errors_omit_the_password(url):
    with pytest.raises(InvalidInput) as exc_info:
        read_schedules(url.format(find_free_port()), "select 1")
    assert "hunter2" not in f"{exc_info.value} {exc_info.value!r}"
