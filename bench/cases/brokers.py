"""Throughput from a tick to the last outcome, through each broker to a running consumer, on PostgreSQL.

RabbitMQ, Redis and Celery are real. The rates for Kafka, SQS and Infrai include the overhead of their test doubles.
"""

import logging
import os
import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

lazy from confluent_kafka import Producer

from bench.baselines import CELERY_WORKER_ARGUMENTS
from bench.harness import POSTGRES, Harness, flush_database, print_comparison, time_call
from bench.project import create_project
from bench.workload import DUE_IMMEDIATELY, Workload, build_schedule
from duebook import Duebook
from tests.support import brokers as servers
from tests.support import infrai

_TIMEOUT_SECONDS = 900
_CELERY_MODULE = """
from celery import Celery
from duebook import Duebook
from duebook.contrib.celery import register

app = Celery(broker="{url}")
register(app, Duebook.from_file("duebook.toml"))
"""


def measure_brokers(harness: Harness) -> None:
    rates = {"no broker": _measure_rate(harness, {})}
    for label, broker in _start_brokers():
        rates[label] = _measure_rate(harness, broker)
    print_comparison("Tick to a separate worker", rates, "no broker")


def _start_brokers() -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each broker's label and settings while its server is running."""
    with servers.RabbitMQ() as rabbitmq:
        yield "RabbitMQ", {"type": "rabbitmq", "url": rabbitmq.url}
    with servers.redis_server() as port:
        yield "Celery on Redis", {"type": "celery", "url": f"redis://127.0.0.1:{port}/0"}
    with servers.kafka_cluster() as port:
        Producer({"bootstrap.servers": f"127.0.0.1:{port}"}).list_topics("duebook", timeout=10)  # creates the topic
        yield "Kafka (mock cluster)", {"type": "kafka", "url": f"127.0.0.1:{port}"}
    with infrai.StandIn() as server:
        yield "Infrai (fake server)", {"type": "infrai", "url": server.url, "api_key": infrai.API_KEY}
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with (
        servers.moto_server() as port,
        mock.patch.dict(os.environ, servers.AWS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}"),
    ):
        queue = servers.aws_client("sqs", port).create_queue(QueueName="duebook")
        yield "SQS (moto)", {"type": "sqs", "url": queue["QueueUrl"]}


def _measure_rate(harness: Harness, broker: dict[str, Any]) -> float:
    count = harness.scale_count(1000 if broker.get("type") == "sqs" else 30_000)  # moto is slow with a long queue
    workload = Workload(settings={"tick": "queue"} | ({"broker": broker} if broker else {}), notice=DUE_IMMEDIATELY)
    consumer = f"celery -A tasks {CELERY_WORKER_ARGUMENTS}" if broker.get("type") == "celery" else "duebook work"
    with create_project(harness, POSTGRES, workload) as project:
        book = project.book
        book.set(build_schedule(count))
        (project.directory / "tasks.py").write_text(_CELERY_MODULE.format(url=broker.get("url")))
        with project.start_module(consumer):
            _tick_and_wait(book, 1)  # a warm-up, during which the consumer starts and joins its group
            book.import_("report", map(build_schedule, range(count)))
            flush_database(book.settings.database)
            return count / time_call(partial(_tick_and_wait, book, count + 1))


def _tick_and_wait(book: Duebook, expected_sent_count: int) -> None:
    book.tick()
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while (sent_count := book.status().totals.sent) < expected_sent_count:
        assert time.monotonic() < deadline, f"timed out with {sent_count} of {expected_sent_count} deliveries sent"
        time.sleep(0.05)
