import html
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from duebook import Duebook, InvalidInput
from duebook.web import create_app, serve
from tests.support.mail import MailServer
from tests.support.servers import find_free_port, wait_until
from tests.web.harness import API_HEADERS, DUE_NOW, TOKEN, ServerHarness, is_healthy

CONFIG = """
[channels.mail]
type = "smtp"
url = "{url}"
sender = "reports@example.org"

[notices.report]
channel = "mail"
tz = "UTC"
subject = "Hello"
text = "Hello"
"""


@contextmanager
def start_serve_command(directory, mail, port):
    (directory / "duebook.toml").write_text(CONFIG.format(url=mail.url))
    (directory / ".env").write_text(f"DUEBOOK_API_TOKEN={TOKEN}\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("DUEBOOK")}
    arguments = [sys.executable, "-m", "duebook", "serve", "--port", str(port)]
    with subprocess.Popen(arguments, cwd=directory, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_sigterm_waits_for_the_send_in_flight(tmp_path):
    port = find_free_port()
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=API_HEADERS, trust_env=False)
    with MailServer() as mail, start_serve_command(tmp_path, mail, port) as process, client:
        mail.delay = 1
        wait_until(lambda: is_healthy(client))
        client.put("/v1/schedules/report/a", json=DUE_NOW)
        wait_until(lambda: mail.accepted)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
        assert f"serving on http://127.0.0.1:{port}" in process.stderr.read()
    with Duebook.from_file(tmp_path / "duebook.toml") as book:
        assert [delivery.state for delivery in book.deliveries()] == ["submitted"]


def test_shutdown_waits_for_the_tick_response(sqlite_server):
    sqlite_server.enqueue(*map(str, range(40)))
    sqlite_server.unblocked.clear()
    with ThreadPoolExecutor(1) as pool:
        tick = pool.submit(sqlite_server.request_json, "POST", "/tick")
        wait_until(lambda: sqlite_server.sent)
        sqlite_server.book.stop()
        wait_until(lambda: not is_healthy(sqlite_server.anonymous))
        sqlite_server.unblocked.set()
        assert (tick.result()["unfinished"], tick.result()["submitted"]) == (True, len(sqlite_server.sent))
    assert {delivery.state for delivery in sqlite_server.book.deliveries()} == {"submitted", "queued"}


def test_no_work_mode_scans_without_sending(sqlite_server):
    sqlite_server.request_json("PUT", "/schedules/report/a", DUE_NOW)
    wait_until(lambda: sqlite_server.fetch_all("/deliveries"))
    # A worker that sends would claim the first delivery before it records the second.
    sqlite_server.request_json("PUT", "/schedules/report/b", DUE_NOW)
    wait_until(lambda: len(sqlite_server.fetch_all("/deliveries")) == 2)
    assert [delivery["state"] for delivery in sqlite_server.fetch_all("/deliveries")] == ["queued", "queued"]
    assert sqlite_server.sent == []


def raise_clock_error():
    raise RuntimeError("the clock failed")


def test_server_exits_with_the_error_of_its_worker(sqlite_url, monkeypatch):
    with ServerHarness(sqlite_url, work=True) as server:
        monkeypatch.setattr(server.book.clock, "now", raise_clock_error)
        with pytest.raises(RuntimeError, match="the clock failed"):
            server.serve_future.result(30)
        assert not is_healthy(server.anonymous)


def test_serve_raises_the_startup_error_of_its_worker(tmp_path):
    (tmp_path / "duebook.db").write_text("not a SQLite database" * 100)
    book = Duebook(f"sqlite:///{tmp_path}/duebook.db", channels={}, notices={})
    with book, pytest.raises(InvalidInput, match="file is not a database"):
        serve(book, port=0, token=TOKEN)


def test_port_in_use_error_names_the_option(sqlite_server):
    with pytest.raises(InvalidInput, match="--port"):
        serve(sqlite_server.book, port=sqlite_server.port, token=TOKEN)


@pytest.mark.parametrize("shares_lifespan", [True, False])
def test_app_mounted_in_fastapi_runs_its_worker(sqlite_url, monkeypatch, shares_lifespan):
    harness = ServerHarness(sqlite_url)
    app = create_app(harness.book, token=TOKEN)
    host_app = FastAPI(lifespan=app.lifespan if shares_lifespan else None)
    host_app.mount("/v1/due", app)
    with TestClient(host_app, headers=API_HEADERS) as client:
        assert client.put("/v1/due/v1/schedules/report/a%2Fb", json=DUE_NOW).json()["id"] == "a/b"
        wait_until(lambda: harness.sent)
        assert client.get("/v1/due/v1/openapi.json").json()["servers"] == [{"url": "/v1/due"}]
        assert client.get("/v1/due/healthz").status_code == 200

        monkeypatch.setattr(harness.book.clock, "now", raise_clock_error)
        wait_until(lambda: client.get("/v1/due/healthz").status_code == 503)


def test_dashboard_links_and_cookie_use_the_mount_prefix(sqlite_server):
    host_app = FastAPI()
    host_app.mount("/due", create_app(sqlite_server.book, token=TOKEN, work=False))
    client = TestClient(host_app)
    assert client.get("/due").url.path == "/due/login"
    overview = client.post("/due/login", data={"token": TOKEN})
    assert (overview.url.path, [cookie.path for cookie in client.cookies.jar]) == ("/due/", ["/due"])
    for link in re.findall(r'href="([^"#]+)"', overview.text):
        response = client.get(str(overview.url.join(html.unescape(link))))
        assert (response.status_code, response.url.path[:5], response.history) == (200, "/due/", []), link
