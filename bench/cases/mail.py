"""The throughput of `duebook tick` when it renders, encodes and sends a 10 KB email."""

from functools import partial

from bench.baselines import measure_celery_rate
from bench.harness import ENGINES, SQLITE, Harness, print_comparison, print_rate
from bench.http_sink import start_http_sink
from bench.message import HTML, SENDER, SUBJECT, TEXT
from bench.project import measure_tick_rate
from bench.smtp_sink import start_smtp_sink
from bench.workload import Workload
from tests.support.providers import API_KEY, SIGNING_SECRET

_CONTENT = {"subject": SUBJECT, "text": TEXT, "html": HTML}


def measure_smtp(harness: Harness) -> None:
    count = harness.scale_count(10_000)
    measurements = {engine: partial(_measure_smtp_rate, harness, engine, count) for engine in ENGINES}
    celery_measurement = partial(measure_celery_rate, harness.scale_count(3000))
    rates = harness.measure_interleaved({"Celery": celery_measurement, **measurements})
    print_comparison("SMTP mail", rates, "Celery")


def measure_query_check(harness: Harness) -> None:
    for engine in ENGINES:
        measure_rate = partial(_measure_smtp_rate, harness, engine, harness.scale_count(10_000))
        measurements = {"no check": measure_rate, "query check": partial(measure_rate, has_query_check=True)}
        print_comparison(f"SMTP mail, {engine}", harness.measure_interleaved(measurements), "no check")


def measure_providers(harness: Harness) -> None:
    count = harness.scale_count(10_000)
    for channel_type in ("webhook", "resend", "postmark", "sendgrid", "ses"):
        with start_http_sink(channel_type) as url:
            workload = Workload(channel={"type": channel_type} | _build_settings(channel_type, url), content=_CONTENT)
            print_rate(f"HTTP mail, {channel_type}, {SQLITE}", measure_tick_rate(harness, SQLITE, count, workload))


def _measure_smtp_rate(harness: Harness, engine: str, count: int, *, has_query_check: bool = False) -> float:
    with start_smtp_sink(count) as sink:
        channel = {"type": "smtp", "url": f"smtp://127.0.0.1:{sink.port}", "sender": SENDER}
        workload = Workload(channel=channel, content=_CONTENT, has_query_check=has_query_check)
        rate = measure_tick_rate(harness, engine, count, workload)
        sink.wait_for_rate()  # verifies that every message arrived
        return rate


def _build_settings(channel_type: str, url: str) -> dict[str, str]:
    if channel_type == "webhook":
        return {"url": url, "secret": SIGNING_SECRET}
    aws_credentials = {"region": "eu-west-1", "access_key_id": "testing", "secret_access_key": API_KEY}
    return {"base_url": url, "sender": SENDER} | (aws_credentials if channel_type == "ses" else {"api_key": API_KEY})
