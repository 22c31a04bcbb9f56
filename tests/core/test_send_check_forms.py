"""The query and HTTP forms of `check`, and their configuration."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest
import standardwebhooks

from duebook import Duebook, HttpCheck, InvalidInput, Query, Schedule
from duebook.context import AppContext
from duebook.send_check import build_send_check
from duebook.send_check.connections import MAX_CONNECTIONS, ConnectionPool, PostgresConnection
from duebook.testing import Rehearsal
from duebook.util.read_only_database import parse_database_url
from tests.support.providers import SIGNING_SECRET, Reply, StandIn

BALANCE_SUBJECT = "{{ id }} {{ data.balance }}"
BALANCE_QUERY = "select balance from invoices where id = :id and balance > 0"


class ApplicationDatabase:
    def __init__(self, url):
        self.url = url
        self.execute("create table invoices (id text, number integer, balance integer)")
        self.execute("insert into invoices values ('o''hara', 1, 120), ('b', 2, 0), ('c', 3, 5), ('c', 4, 6)")

    def execute(self, statement):
        module = sqlite3 if self.url.startswith("sqlite") else psycopg
        with closing(module.connect(self.url.removeprefix("sqlite:///"), autocommit=True)) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()


@pytest.fixture
def application(database, tmp_path):
    """The application's database, on the ledger's engine."""
    return ApplicationDatabase(f"sqlite:///{tmp_path}/app.db" if database.startswith("sqlite") else database)


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


def run_check(harness, check, id="o'hara", **notice):
    """Return the subject that was sent, or else the delivery's state and reason."""
    harness.configure(check=check, **{"subject": BALANCE_SUBJECT} | notice)
    harness.add_schedules(id, to="a@example.org")
    subjects = harness.run_tick("05:31")
    (delivery,) = harness.book.deliveries()
    return subjects[0] if subjects else f"{delivery.state}: {delivery.reason}"


@pytest.mark.parametrize(
    ("query", "id", "expected"),
    [
        (BALANCE_QUERY, "o'hara", "o'hara 120"),
        (BALANCE_QUERY, "b", "skipped: the check's query returned no row"),
        (BALANCE_QUERY, "x' or '1'='1", "skipped"),
        (BALANCE_QUERY, "c", "queued: check failed: ValueError: the query returned rows that differ"),
        ("select 1 as balance from invoices where id = :id", "c", "c 1"),
        ("select balance from invoices where id = :id order by balance desc limit 1; -- the :last", "c", "c 6"),
        ("select balance from invoices where number = :id and id like '%hara' and id <> :id", "1", "1 120"),
        ("/* :a; */ select ':b;' || :date || ' ' || :due_at as balance", "a", "a :b;2026-08-14 2026-08-14T05:30:00Z"),
        ("select coalesce(:tenant, 'none') as balance", "a", "a none"),
        ("select missing from invoices", "a", "queued: check failed: "),
    ],
)
def test_query_result(harness, application, query, id, expected):
    assert run_check(harness, Query(application.url, query), id).startswith(expected)


def test_decimal_column_is_a_number_in_any_locale(harness, application):
    check = Query(application.url, "select 1.200 as balance")
    harness.configure(check=check, subject="{{ data.balance | format_number }}")
    harness.add_schedules("a", locale="de")
    assert harness.run_tick("05:31") == ["1,2"]


def test_query_cannot_write(harness, application):
    query = "with deleted as (delete from invoices returning balance) select * from deleted"
    if application.url.startswith("postgres"):
        application.execute("create function wipe() returns int language sql as 'delete from invoices; select 1'")
        query = "select wipe()::int as balance"
    assert run_check(harness, Query(application.url, query)).startswith("queued: check failed")
    assert application.execute("select count(*) from invoices") == [(4,)]


def test_database_cancels_a_slow_query(application):
    query = "with recursive n(i) as (select 1 union all select 1 from n) select count(*) from n"
    check = build_send_check(Query(application.url, query), timeout_seconds=0.05)

    async def call_check():
        async with check.connect() as function:
            await function(None)

    with pytest.raises((sqlite3.OperationalError, psycopg.DatabaseError), match=r"interrupted|timeout"):
        asyncio.run(call_check())


def test_query_connections_are_pooled(harness, postgres):
    with postgres.database() as url:
        harness.configure(check=Query(url, "select pg_backend_pid() as pid"), subject="{{ data.pid }}")
        harness.add_schedules(*map(str, range(100)))
        process_ids = harness.run_tick("05:31")
    assert len(process_ids) == 100
    assert len(set(process_ids)) <= MAX_CONNECTIONS


def test_pool_replaces_a_connection_that_postgres_closed(postgres):
    with (
        postgres.database() as url,
        closing(ConnectionPool(lambda: PostgresConnection(parse_database_url(url), 5))) as pool,
    ):

        async def fetch_rows(statement):
            return await pool.fetch_rows(statement, [])

        _, [(process_id,)] = asyncio.run(fetch_rows("select pg_backend_pid()"))
        ApplicationDatabase(url).execute(f"select pg_terminate_backend({process_id}, 5000)")
        assert asyncio.run(fetch_rows("select 1 as one")) == (["one"], [(1,)])


def test_missing_sqlite_file_is_not_created(harness, tmp_path):
    assert "unable to open" in run_check(harness, Query(f"sqlite:///{tmp_path}/missing.db", BALANCE_QUERY))
    assert not (tmp_path / "missing.db").exists()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply(200, {"action": "send", "data": {"balance": 7}}), "o'hara 7"),
        (Reply(200, {"action": "skip"}), "skipped: check returned skip"),
        (Reply(200, {"action": "stop", "reason": "paid"}), "skipped: paid"),
        (Reply(200, {"action": "retry", "retry_in": "10m"}), "queued: check is not ready"),
        (Reply(429, headers={"Retry-After": "600"}), "queued: check is not ready"),
        (Reply(500, {"action": "send"}), "queued: check failed: ConnectionError: HTTP 500"),
        (Reply(307, headers={"Location": "/other"}), "queued: check failed: ConnectionError: HTTP 307"),
        (Reply(200), "queued: check failed: ValueError"),
        (Reply(200, {"action": "SEND"}), "queued: check failed: ValueError"),
        (Reply(200, {"action": "send", "data": [1]}), "queued: check failed: ValueError"),
        (Reply(200, {"action": "send", "reason": "x" * 3_000_000}), "queued: check failed: ValueError"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_http_response(harness, server, reply, expected):
    server.replies = [reply]
    assert run_check(harness, HttpCheck(server.url, SIGNING_SECRET)).startswith(expected)
    assert len(server.calls) == 1
    assert harness.book.schedule("report", "o'hara").active != (expected == "skipped: paid")


def test_http_request_is_signed_and_retried_after_the_delay(harness, server):
    server.default_reply = Reply(429, headers={"Retry-After": "1200"})
    run_check(harness, HttpCheck(server.url, SIGNING_SECRET), "a")
    harness.run_tick("05:50")
    harness.run_tick("05:52")
    payloads = [standardwebhooks.Webhook(SIGNING_SECRET).verify(call.body, call.headers) for call in server.calls]
    expected = {"key": "report:a:2026-08-14", "notice": "report", "id": "a", "occurrence": "2026-08-14", "tenant": None}
    assert payloads == [expected] * 2
    assert len({call.headers["webhook-id"] for call in server.calls}) == 2


def test_http_failure_logs_no_secret(harness, server, caplog):
    caplog.set_level("DEBUG")
    server.default_reply = Reply(403, b"/hunter2 is forbidden")
    check = HttpCheck(f"{server.url}/hunter2", SIGNING_SECRET)
    output = run_check(harness, check) + caplog.text + repr(check) + repr(harness.book.alerts())
    assert "HTTP 403" in output
    assert "hunter2" not in output
    assert SIGNING_SECRET not in output


def load_book(directory, check):
    (directory / "duebook.toml").write_text(
        f"""
        channels.mail = {{ type = "folder", path = "outbox" }}
        [notices.report]
        channel = "mail"
        when = "daily"
        at = "09:00"
        tz = "UTC"
        subject = "{{{{ data.balance | default('none') }}}}"
        text = "Hello"
        check = {check}
        """
    )
    return Duebook.from_file(directory / "duebook.toml")


@pytest.mark.parametrize(
    ("check", "expected_error"),
    [
        ('"https://example.org/hunter2"', 'check: must be "module:name"'),
        ('"missing:check"', "cannot be imported"),
        ('{ query = "select 1" }', "check: database: is missing"),
        ('{ database = "mysql://u:hunter2@db", query = "select 1" }', "check: database: must be a URL"),
        ('{ database = "sqlite:///a.db", query = "select :ids" }', "did you mean 'id'"),
        ('{ database = "sqlite:///a.db", query = "delete from t" }', "must be a single SELECT"),
        ('{ database = "sqlite:///a.db", query = "select 1; select 2" }', "must be a single SELECT"),
        ('{ url = "https://example.org/hunter2" }', "check: secret: is missing"),
        ('{ url = "https://example.org", secret = "hunter2!" }', "check: secret: must be whsec_"),
        (f'{{ url = "http://example.org/hunter2", secret = "{SIGNING_SECRET}" }}', "must use https://"),
    ],
)
def test_invalid_configuration(tmp_path, check, expected_error):
    with pytest.raises(InvalidInput, match=expected_error) as error:
        load_book(tmp_path, check)
    assert "hunter2" not in str(error.value)


def test_fingerprint_covers_the_query_but_not_its_location(tmp_path):
    def compute_fingerprint(database, query):
        book = load_book(tmp_path, f'{{ database = "{database}", query = "{query}" }}')
        return AppContext(book.settings, book.database).notices["report"].fingerprint

    fingerprint = compute_fingerprint("sqlite:///a.db", "select 1")
    assert fingerprint == compute_fingerprint("sqlite:///b.db", "select 1")
    assert fingerprint != compute_fingerprint("sqlite:///a.db", "select 2")


@pytest.mark.parametrize(("checks", "expected_subject"), [({}, "none"), ({"report": lambda due: {"balance": 3}}, "3")])
def test_rehearsal_replaces_a_remote_check(tmp_path, server, checks, expected_subject):
    book = load_book(tmp_path, f'{{ url = "{server.url}", secret = "{SIGNING_SECRET}" }}')
    with Rehearsal(book, now="2026-08-14T00:00Z", checks=checks) as rehearsal:
        book.set(Schedule("report", "a", "a@example.org"))
        assert [each.message.subject for each in rehearsal.run_for("1d")] == [expected_subject]
    assert server.calls == []
