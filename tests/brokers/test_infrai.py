"""The Infrai client, cron jobs and queue, tested against the fake server."""

import time
from contextlib import asynccontextmanager
from email.utils import formatdate

import pytest

from duebook import limits
from duebook.brokers import BrokerError, BrokerMessage, Infrai
from duebook.brokers.infrai import Client, Cron, InfraiError, discovery
from duebook.brokers.infrai.cron import build_tick_url
from duebook.delivery.broker_relay import MAX_KEYS_PER_MESSAGE
from duebook.errors import InvalidInput
from tests.brokers.helpers import drain_keys, make_messages, run_async
from tests.support.infrai import API_KEY, OBJECT, STRING, ApiError, build_integer_schema, build_object_schema

CALLBACK_URL, SECRET = "https://app.example.org/v1/tick", "tick-secret"


@asynccontextmanager
async def open_cron(infrai, api_key=API_KEY):
    async with Client(api_key, infrai.url) as client:
        yield Cron(client)


def make_rate_limit_error(retry_after):
    return ApiError(429, "RATE_LIMITED", headers={"Retry-After": retry_after})


@run_async
async def test_tick_job_is_created_once_with_a_bearer_token_and_an_idempotency_key(infrai):
    async with open_cron(infrai) as cron:
        job, created = await cron.create_tick_job("https://app.example.org/", SECRET)
        assert (job.cron, job.tz, job.url, job.state, created) == ("*/5 * * * *", "UTC", CALLBACK_URL, "active", True)
        assert await cron.create_tick_job(CALLBACK_URL, SECRET) == (job, False)
    [request] = [request for request in infrai.requests if request.method == "POST"]
    assert request.body["headers"] == {"Authorization": f"Bearer {SECRET}"}
    assert request.body["timeout_seconds"] == 900
    assert request.body["idempotency_key"] == request.headers["Idempotency-Key"]
    assert SECRET not in repr(job)


@run_async
async def test_repeated_operations_use_distinct_idempotency_keys(infrai):
    async with open_cron(infrai) as cron:
        first, _ = await cron.create_tick_job(CALLBACK_URL, SECRET)
        await cron.delete_job(first.id)
        job, _ = await cron.create_tick_job(CALLBACK_URL, SECRET)
        for operation, state in [(cron.pause_job, "paused"), (cron.resume_job, "active"), (cron.pause_job, "paused")]:
            await operation(job.id)
            assert (await cron.get(job.id)).state == state


@run_async
async def test_jobs_and_runs_are_paginated(infrai):
    async with open_cron(infrai) as cron:
        jobs = [(await cron.create_tick_job(f"https://app{index}.example.org", SECRET))[0] for index in range(5)]
        for _ in range(5):
            await cron.trigger_job(jobs[0].id)
        assert [job async for job in cron.list_jobs()] == jobs
        assert [run["run_id"] async for run in cron.list_runs(jobs[0].id)] == [f"run_{index}" for index in range(5)]


@pytest.mark.parametrize("page", [{"items": [], "next_cursor": "again"}, {"jobs": []}, None, {"items": [{}]}])
@run_async
async def test_malformed_page_raises_an_error(infrai, page):
    infrai.cron_list = lambda request: page
    async with open_cron(infrai) as cron:
        with pytest.raises(InfraiError, match="cannot parse"):
            _ = [job async for job in cron.list_jobs()]


@pytest.mark.parametrize("as_date", [False, True])
@run_async
async def test_retry_honors_retry_after_and_reuses_the_idempotency_key(infrai, as_date):
    retry_at = int(time.time()) + 2
    infrai.jobs["j"] = {"job_id": "j"}
    infrai.injected_errors = [make_rate_limit_error(formatdate(retry_at, usegmt=True) if as_date else "1")]
    async with open_cron(infrai) as cron:
        await cron.pause_job("j")
    rejected, accepted = infrai.requests
    assert accepted.received_at >= (retry_at if as_date else rejected.received_at + 1) - 0.01
    assert accepted.headers["Idempotency-Key"] == rejected.headers["Idempotency-Key"]


@pytest.mark.parametrize(
    ("error", "attempt_count", "expected_message"),
    [
        (make_rate_limit_error("0"), 4, "HTTP 429; RATE_LIMITED"),
        (make_rate_limit_error("3600"), 1, "retry after 3600 s"),
        (ApiError(503, "UNAVAILABLE"), 4, "HTTP 503"),
        (
            ApiError(402, "INSUFFICIENT_CREDIT", "Empty", "Top up"),
            1,
            "INSUFFICIENT_CREDIT; Empty; Top up; request req-1",
        ),
        (ApiError(200, "NOT_OK"), 1, "NOT_OK"),
    ],
)
@run_async
async def test_attempts_are_bounded_and_the_api_error_is_reported(
    infrai, monkeypatch, error, attempt_count, expected_message
):
    monkeypatch.setattr("duebook.brokers.infrai.client._INITIAL_BACKOFF_SECONDS", 0)
    infrai.injected_errors = [error] * 10
    async with open_cron(infrai) as cron:
        with pytest.raises(InfraiError, match=expected_message):
            await cron.get("j")
    assert len(infrai.requests) == attempt_count


@run_async
async def test_api_key_is_redacted_from_errors(infrai):
    async with open_cron(infrai, "ifr_wrong") as cron:
        with pytest.raises(InfraiError, match=r"no project has Bearer \*\*\*"):
            await cron.get("j")


@pytest.mark.parametrize(
    "url",
    [
        *("", "app.example.org", "http://app.example.org", "https://me:pw@app.example.org", "https://a b.example.org"),
        *("https://localhost", "https://app.localhost.", "https://intranet", "https://db.internal", "https://[::1]"),
        *("https://127.0.0.1", "https://127.1", "https://10.0.0.8", "https://[::ffff:10.0.0.8]", "https://[oops"),
        "https://app.example.org:port",
    ],
)
def test_callback_url_must_be_public_https(url):
    with pytest.raises(InvalidInput, match=r"^callback"):
        build_tick_url(url)


@pytest.mark.parametrize(("secret", "timeout"), [("", 900), ("two\nlines", 900), (SECRET, 901), (SECRET, 0)])
@run_async
async def test_invalid_job_is_rejected_before_any_request(infrai, secret, timeout):
    async with open_cron(infrai) as cron:
        with pytest.raises(InvalidInput):
            await cron.create_tick_job(CALLBACK_URL, secret, timeout=timeout)
    assert infrai.requests == []


@run_async
async def test_create_uses_the_body_variant_that_matches_the_discovery_schema(infrai):
    strings = dict.fromkeys(("schedule", "url", "name", "timezone", "idempotency_key"), STRING)
    schema = build_object_schema("schedule", "url", timeout_seconds=build_integer_schema(1, 900), **strings)
    infrai.capabilities["cron.create"]["params"] = schema
    async with open_cron(infrai) as cron:
        with pytest.raises(InfraiError, match="`headers` is sent"):  # the job would omit its token
            await cron.create_tick_job(CALLBACK_URL, SECRET)
        schema["properties"]["headers"] = OBJECT
        job, _ = await cron.create_tick_job(CALLBACK_URL, SECRET)
    assert (job.record["schedule"], job.cron, job.url) == ("*/5 * * * *", "*/5 * * * *", CALLBACK_URL)


@run_async
async def test_check_reports_each_mismatch_without_authenticating(infrai):
    del infrai.capabilities["cron.resume"]
    infrai.capabilities["cron.pause"]["path"] = "/v1/cron/{id}/pause"
    infrai.capabilities["queue.ack"]["params"] = build_object_schema("queue", "receipt", queue=STRING, receipt=STRING)
    infrai.capabilities["queue.consume"]["params"]["properties"]["max_messages"] = build_integer_schema(1, 5)
    infrai.capabilities["queue.publish"]["params"]["properties"]["payload"] = STRING
    infrai.capabilities["queue.create"]["params"] = None
    async with Client(API_KEY, infrai.url) as client:
        results = await discovery.check_routes(client)
    assert {result.capability: result.problems for result in results if result.problems} == {
        "cron.resume": ["the discovery API does not list the capability"],
        "cron.pause": ["expected the route POST /v1/cron/pause/{id}, but found POST /v1/cron/{id}/pause"],
        "queue.ack": [
            "`receipt` is required, but is not sent",
            "`message_id` is sent, but is not in the schema",
        ],
        "queue.consume": ["`max_messages` must be at most 5"],
        "queue.publish": ["`payload` must be of type string"],
        "queue.create": ["`params` has no schema, so the request was not validated"],
    }
    assert not any(request.headers["Authorization"] for request in infrai.requests)


@run_async
async def test_maximum_length_keys_fit_in_one_message(infrai_queue):
    longest = [
        f"{'n' * 100}:{'😀' * limits.ID_CHARACTERS}:2026-08-14T05:30:00Z-{n}h" for n in range(MAX_KEYS_PER_MESSAGE)
    ]
    async with infrai_queue.make_broker().connect() as connection:
        assert not await connection.publish([BrokerMessage(tuple(longest), 0, "handoff")])
        assert await drain_keys(connection) == longest


@run_async
async def test_no_request_is_sent_before_retry_after_expires(infrai, infrai_queue):
    infrai.injected_errors = [make_rate_limit_error("3600")]
    async with infrai_queue.make_broker().connect() as connection:
        for _ in range(3):
            with pytest.raises(BrokerError, match=r"3600 s|3599 s"):
                await connection.publish(make_messages(1))
    assert len(infrai.requests) == 1


def test_remote_http_url_is_rejected():
    with pytest.raises(InvalidInput, match="HTTPS"):
        Infrai("http://api.example.org", api_key=API_KEY)
