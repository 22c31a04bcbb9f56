"""Runs the HTTP service on a loopback port, with a channel that records messages."""

import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx

from duebook import Duebook, Notice
from duebook.channels import Function
from duebook.web import serve
from tests.support.servers import find_free_port, wait_until

TOKEN, TICK_SECRET = "token-" + "t" * 30, "whsec_" + "B" * 32
API_HEADERS = {"Authorization": f"Bearer {TOKEN}"}
DUE_NOW = {"to": "zoe@example.org", "when": "every 24h"}
DUE_LATER = {"to": "zoe@example.org", "when": "yearly on 02-29", "at": "07:30"}


def quote_segment(text):
    return quote(text, safe="")


def is_healthy(client):
    try:
        return client.get("/healthz").status_code == 200
    except httpx.TransportError:
        return False


class ServerHarness:
    """Sends block while `unblocked` is clear, and return the entry of `send_results` for the schedule id."""

    def __init__(self, database, *, work=False, book=None, channels=None, **settings):
        self.sent, self.send_results, self.unblocked = [], {}, threading.Event()
        self.unblocked.set()
        self.port, self.work = find_free_port(), work
        self.url = f"http://127.0.0.1:{self.port}"
        notice = Notice(channel="app", tz="UTC", subject="Hello", text="A private body")
        self.book = book or Duebook(
            database,
            channels={"app": Function(self._send, rate="500/s")} | (channels or {}),
            notices={"report": notice, "report-2": notice},
            **{"public_url": self.url} | settings,
        )
        self.anonymous = httpx.Client(base_url=self.url, trust_env=False, timeout=30)
        self.api = httpx.Client(base_url=f"{self.url}/v1", headers=API_HEADERS, trust_env=False, timeout=30)

    def __enter__(self):
        self._executor = ThreadPoolExecutor(1)
        self.serve_future = self._executor.submit(
            serve, self.book, port=self.port, token=TOKEN, tick_secret=TICK_SECRET, work=self.work
        )
        wait_until(lambda: self.serve_future.result() if self.serve_future.done() else is_healthy(self.anonymous))
        return self

    def __exit__(self, *_):
        self.unblocked.set()
        self.api.close()
        self.anonymous.close()
        self.book.stop()
        self._executor.shutdown()
        self.book.close()

    def _send(self, outgoing):
        self.sent.append(outgoing)
        self.unblocked.wait(30)
        return self.send_results.pop(outgoing.id, None)

    def request_json(self, method, path, body=None, **params):
        response = self.api.request(method, path, json=body, params=params)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def assert_problem(self, status, method, path, body=None, **params):
        response = self.api.request(method, path, json=body, params=params)
        assert response.status_code == status, response.text
        assert response.headers["content-type"] == "application/problem+json"
        return response.json()

    def enqueue(self, *ids, **fields):
        """Queue one delivery for each of `ids`, and return their keys in the same order."""
        self.request_json("POST", "/import/report", [DUE_NOW | {"id": id} | fields for id in ids])
        self.book.scan()
        keys = {delivery.id: delivery.key for delivery in self.book.deliveries()}
        return [keys[id] for id in ids]

    def fetch_all(self, path, **params):
        """Follow the pagination cursors of `path`, and return the items of all pages."""
        items = []
        while (page := self.request_json("GET", path, **params))["next"]:
            items, params["after"] = items + page["items"], page["next"]
        return items + page["items"]
