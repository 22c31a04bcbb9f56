"""CLI commands and HTTP routes. Bulk operations are in rows per second, and single requests are durations."""

import json
import sqlite3
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPConnection
from statistics import median
from typing import Any

from bench.cases.operations import Rates, compare_sizes
from bench.harness import ENGINES, Harness, print_duration, time_call
from bench.project import API_TOKEN, Project, create_project
from bench.workload import DUE_IMMEDIATELY, Workload, build_schedule
from tests.support.brokers import listening
from tests.support.servers import find_free_port, wait_until

_BULK_COMMANDS = (
    "import report people.csv", "sync report people.csv", "sync report", "scan", "work --drain",
    "schedules --json", "ledger --json", "proof --csv", "shadow compare sent.csv --notice report",
)  # fmt: skip
_SINGLE_COMMANDS = ("status", "ledger", "explain report u1", "forecast", "doctor", "preview report u1")
_FULL_COUNT = 50_000
_REQUEST_COUNT = 100
_CONTENT = {"subject": "Your report", "text": "Hello {{ id }}"}


def measure_commands(harness: Harness) -> None:
    source = {"database": "sqlite:///app.db", "query": "SELECT id, email FROM people"}
    workload = Workload(notice=DUE_IMMEDIATELY | {"source": source}, content=_CONTENT)
    compare_sizes(harness, _measure_command_rates, _FULL_COUNT, workload)
    count = harness.scale_count(_FULL_COUNT)
    for engine in ENGINES:
        with create_project(harness, engine, workload) as project:
            _write_sources(project, count)
            project.run_command("sync report")
            project.run_command("tick")
            for arguments in _SINGLE_COMMANDS:
                seconds = time_call(partial(project.run_command, arguments), harness.round_count)
                print_duration(f"duebook {arguments}, {count:,} schedules, {engine}", seconds)


def _measure_command_rates(project: Project, count: int) -> Rates:
    _write_sources(project, count)
    for arguments in _BULK_COMMANDS:
        yield f"duebook {arguments}", count / project.run_command(arguments).seconds


def _write_sources(project: Project, count: int) -> None:
    rows, today = [(f"u{index}", f"u{index}@example.org") for index in range(count)], f"{datetime.now(UTC):%F}"
    (project.directory / "people.csv").write_text("id,email\n" + "".join(f"{id},{to}\n" for id, to in rows))
    (project.directory / "sent.csv").write_text("id,date\n" + "".join(f"{id},{today}\n" for id, _ in rows))
    with closing(sqlite3.connect(project.directory / "app.db")) as connection, connection:
        connection.execute("CREATE TABLE people (id, email)")
        connection.executemany("INSERT INTO people VALUES (?, ?)", rows)


class _ApiClient:
    """Uses one persistent `http.client` connection, whose overhead is small compared with the server's."""

    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection

    def send_request(self, request_line: str, body: Any = None, authorization: str = f"Bearer {API_TOKEN}") -> bytes:
        encoded_body = None if body is None else json.dumps(body).encode()
        self._connection.request(*request_line.split(), encoded_body, {"Authorization": authorization})
        response = self._connection.getresponse()
        content = response.read()
        assert response.status < 300, content
        return content

    def fetch_all_pages(self, path: str) -> None:
        cursor = ""
        while cursor is not None:
            cursor = json.loads(self.send_request(f"GET {path}?limit=1000{cursor and f'&after={cursor}'}"))["next"]


@contextmanager
def _start_server(project: Project) -> Iterator[_ApiClient]:
    port = find_free_port()
    with (
        project.start_module(f"duebook serve --no-work --port {port}"),
        closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):
        wait_until(lambda: listening(port))
        yield _ApiClient(connection)


def measure_routes(harness: Harness) -> None:
    # This channel only receives events, so its URL is never connected.
    postmark = {"type": "postmark", "api_key": "none", "events_secret": "secret", "base_url": "http://127.0.0.1:9"}
    workload = Workload(settings={"channels": {"events": postmark}}, notice=DUE_IMMEDIATELY, content=_CONTENT)
    compare_sizes(harness, _measure_route_rates, _FULL_COUNT, workload)
    count = harness.scale_count(_FULL_COUNT)
    for engine in ENGINES:
        with create_project(harness, engine, workload) as project, _start_server(project) as client:
            project.book.import_("report", map(build_schedule, range(count)))
            client.send_request("POST /v1/scan")
            for label, send in _build_single_requests(project, client).items():
                seconds = median(time_call(partial(send, index)) for index in range(_REQUEST_COUNT))
                print_duration(f"{label}, {count:,} schedules, {engine}", seconds)


def _measure_route_rates(project: Project, count: int) -> Rates:
    rows = [{"id": f"u{index}", "to": f"u{index}@example.org"} for index in range(count)]
    with _start_server(project) as client:
        yield "POST /v1/import", count / time_call(partial(client.send_request, "POST /v1/import/report", rows))
        client.send_request("POST /v1/scan")
        for path in ("/v1/schedules", "/v1/deliveries"):
            yield f"GET {path}, all pages", count / time_call(partial(client.fetch_all_pages, path))
        for path in ("/v1/proof.csv", "/v1/alerts", "/metrics"):
            yield f"GET {path}, all queued", count / time_call(partial(client.send_request, f"GET {path}"))


def _build_single_requests(project: Project, client: _ApiClient) -> dict[str, Callable[[int], object]]:
    """Return functions of a schedule's index, by label."""
    book, send = project.book, client.send_request
    keys = [delivery.key for delivery in book.deliveries()]
    with book.database.read() as tx:
        hasher = book.database.get_hasher(tx)

    def post_bounce(index: int) -> None:
        event = {"RecordType": "Bounce", "Inactive": True, "Email": f"{index}@example.org"}
        send("POST /v1/events/events", event, f"Basic {b64encode(b'postmark:secret').decode()}")

    def post_unsubscribe(index: int) -> None:
        token = hasher.sign_unsubscribe_token("report", hasher.hash_address(f"u{index}@example.org"))
        send(f"POST /unsubscribe/{token}")

    future_schedule = {"to": "a@example.org", "start": "2099-01-01"}
    return {
        "GET /healthz": lambda index: send("GET /healthz"),
        "GET /v1/schedules/{notice}/{id}": lambda index: send(f"GET /v1/schedules/report/u{index}"),
        "GET /v1/deliveries": lambda index: send(f"GET /v1/deliveries?after={keys[index]}"),
        "GET /v1/status": lambda index: send("GET /v1/status"),
        "GET /v1/explain": lambda index: send(f"GET /v1/explain/report/u{index}"),
        "GET /v1/preview": lambda index: send(f"GET /v1/preview/report/u{index}"),
        "POST /v1/deliveries/{key}/deliver": lambda index: send(f"POST /v1/deliveries/{keys[index]}/deliver"),
        "POST /v1/events": post_bounce,
        "POST /unsubscribe": post_unsubscribe,
        "PUT /v1/schedules/{notice}/{id}": lambda index: send(f"PUT /v1/schedules/report/p{index}", future_schedule),
        "book.set": lambda index: book.set(build_schedule(len(keys) + index, start="2099-01-01")),
        "DELETE /v1/schedules/{notice}/{id}": lambda index: send(f"DELETE /v1/schedules/report/p{index}"),
        "DELETE /v1/people": lambda index: send(f"DELETE /v1/people/u{index}@example.org"),
    }
