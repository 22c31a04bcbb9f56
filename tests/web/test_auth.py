import datetime as dt
import logging
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from duebook import Duebook, InvalidInput
from duebook.channels.base import Channel, Unverified
from duebook.models import ProviderEvent
from duebook.results import Summary
from duebook.web import create_app
from duebook.web.auth import Credentials
from tests.support.servers import wait_until
from tests.web.harness import DUE_NOW, TICK_SECRET, TOKEN, ServerHarness

TICK_HEADERS = {"Authorization": f"Bearer {TICK_SECRET}"}


def sign_request(body, age_seconds=0):
    signed_at = dt.datetime.now(dt.UTC) - dt.timedelta(seconds=age_seconds)
    signature = Webhook(TICK_SECRET).sign("tick", signed_at, body)
    return {"webhook-id": "tick", "webhook-timestamp": str(int(signed_at.timestamp())), "webhook-signature": signature}


def test_non_public_routes_require_the_api_token(sqlite_server):
    paths = sqlite_server.request_json("GET", "/openapi.json")["paths"] | {"/v1/openapi.json": ["get"]}
    invalid_headers = ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é".encode()]
    for path, methods in paths.items():
        if path in ("/healthz", "/unsubscribe/{token}"):
            continue
        for method in methods:
            for authorization in invalid_headers + ([] if path == "/v1/tick" else [TICK_HEADERS["Authorization"]]):
                response = sqlite_server.anonymous.request(
                    method, re.sub("{.*?}", "app", path), headers={"Authorization": authorization}
                )
                assert response.status_code == 401, (method, path, authorization)


@pytest.mark.parametrize("token", [None, "", "  "])
def test_create_app_requires_a_token(monkeypatch, token):
    monkeypatch.delenv("DUEBOOK_API_TOKEN", raising=False)
    with pytest.raises(InvalidInput, match="DUEBOOK_API_TOKEN"):
        create_app(Duebook(channels={}, notices={}), token=token)


def test_empty_tick_secret_authorizes_no_request():
    credentials = Credentials(TOKEN, "")
    assert not credentials.verify_tick_secret({"authorization": "Bearer "}, b"")
    assert not credentials.verify_tick_secret(sign_request(""), b"")


def test_tick_accepts_a_signature_or_the_bearer_secret(sqlite_server):
    def request_tick(method, body, headers):
        return sqlite_server.anonymous.request(method, "/v1/tick", content=body, headers=headers).status_code

    assert request_tick("GET", "", TICK_HEADERS) == request_tick("POST", "", TICK_HEADERS) == 200
    assert request_tick("GET", "", sign_request("")) == 200
    assert request_tick("POST", "not JSON", sign_request("not JSON")) == 200
    assert request_tick("POST", "{ }", sign_request("{}")) == 401
    assert request_tick("POST", "{}", sign_request("{}", age_seconds=3600)) == 401
    for header in sign_request(""):
        for malformed in ("nan", "1e999", "v1,", "9" * 30):
            assert request_tick("POST", "", sign_request("") | {header: malformed}) == 401
    assert request_tick("POST", " " * 100_000, {}) == 413
    assert sqlite_server.request_json("GET", "/runs")["items"][0]["woken_by"].startswith("HTTP python-httpx")


def test_tick_budget_and_response_size_are_capped(sqlite_server, monkeypatch):
    budgets = []

    async def fake_tick(budget, woken_by):
        budgets.append(budget)
        return Summary(trouble=["\x01é" * 5000] * 50)

    monkeypatch.setattr(sqlite_server.book, "atick", fake_tick)
    assert len(sqlite_server.api.post("/tick", params={"budget": "3h"}).content) < 4096
    assert 800 < budgets[0] < 900


def test_concurrent_ticks_coalesce_and_send_every_delivery(server):
    server.enqueue(*(f"early-{n}" for n in range(20)))
    server.unblocked.clear()
    with ThreadPoolExecutor(9) as pool:
        first = pool.submit(server.api.post, "/tick")
        wait_until(lambda: len(server.sent) == 8)
        server.request_json("PUT", "/schedules/report/late", DUE_NOW)
        assert set(pool.map(lambda _: server.api.post("/tick").status_code, range(16))) == {202}
        assert len(server.sent) == 8, "sends in flight must not exceed one worker's concurrency"
        server.unblocked.set()
        assert first.result().json()["submitted"] == 21
    assert len({message.id for message in server.sent}) == len(server.sent) == 21


@pytest.mark.parametrize(
    "form", [{"data": {"List-Unsubscribe": "One-Click"}}, {"files": {"List-Unsubscribe": b"One-Click"}}]
)
def test_only_a_post_to_the_link_unsubscribes(sqlite_server, caplog, form):
    caplog.set_level(logging.DEBUG)
    sqlite_server.book.deliver(*sqlite_server.enqueue("a"))
    link = sqlite_server.sent[0].unsubscribe_url
    assert "<form" in sqlite_server.anonymous.get(link).text
    assert sqlite_server.anonymous.post(link + "0", **form).status_code == 404
    assert sqlite_server.book.suppressions() == []
    assert [sqlite_server.anonymous.post(link, **form).status_code for _ in range(2)] == [200, 200]
    (suppression,) = sqlite_server.book.suppressions()
    assert (suppression.address, suppression.notice) == ("zoe@example.org", "report")
    server_log = " ".join(record.getMessage() for record in caplog.records if not record.name.startswith("http"))
    assert link.rpartition("/")[2] not in server_log
    assert TOKEN not in server_log


class FakeProvider(Channel):
    async def events(self, callback):
        self.last_callback = callback
        if callback.body == b"offline":
            raise ConnectionError("no certificate")
        if callback.headers.get("x-signature") != "valid":
            raise Unverified("signature", "", "is invalid")
        return [ProviderEvent(kind="delivered", ref=callback.body.decode())]


def test_provider_events_are_verified_and_applied(sqlite_url):
    provider = FakeProvider()
    with ServerHarness(sqlite_url, channels={"mail": provider}, public_url="https://example.org/due/") as server:
        (key,) = server.enqueue("a")
        server.book.deliver(key)

        def post_event(body, signature, channel="mail"):
            path = f"/v1/events/{channel}?ref=a%20b+c&x"
            return server.anonymous.post(path, content=body, headers={"X-Signature": signature})

        ref = server.sent[0].ref
        assert post_event(ref, "invalid").status_code == post_event(ref, "valid", "other").status_code == 401
        assert post_event("offline", "valid").status_code == 503
        assert server.book.delivery(key).state == "submitted"
        assert post_event(ref, "valid").json() == {"count": 1}
        assert provider.last_callback.url == "https://example.org/due/v1/events/mail?ref=a%20b+c&x"
        assert server.book.delivery(key).state == "confirmed"
