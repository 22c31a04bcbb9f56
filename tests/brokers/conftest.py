import uuid
from dataclasses import dataclass

import msgspec
import pytest
import redis
from confluent_kafka import Producer

from duebook import brokers
from tests.support.brokers import (
    RabbitMQ,
    TcpProxy,
    aws_client,
    kafka_cluster,
    moto_server,
    redis_server,
    set_aws_environment,
)
from tests.support.infrai import API_KEY, StandIn


@dataclass
class ProxiedQueue:
    """An empty queue behind `proxy`."""

    type: str
    settings: dict
    proxy: TcpProxy

    def make_broker(self, **overrides):
        return msgspec.convert(self.settings | overrides, getattr(brokers, brokers.TYPES[self.type]))


@pytest.fixture(scope="package")
def rabbitmq():
    with RabbitMQ() as server:
        yield server


@pytest.fixture(scope="package")
def redis_port():
    with redis_server() as port:
        yield port


@pytest.fixture(scope="package")
def moto_port():
    with moto_server() as port:
        yield port


@pytest.fixture(scope="package")
def kafka_port():
    with kafka_cluster() as port:
        yield port


@pytest.fixture
def infrai():
    with StandIn() as service:
        yield service


@pytest.fixture
def queue_name():
    return f"q-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def queue(request):
    """Parametrize indirectly with the prefix of a `*_queue` fixture."""
    return request.getfixturevalue(f"{request.param}_queue")


@pytest.fixture
def rabbitmq_queue(rabbitmq, queue_name):
    with TcpProxy(rabbitmq.port) as proxy:
        settings = {"url": f"amqp://guest:guest@127.0.0.1:{proxy.port}/", "queue": queue_name}
        yield ProxiedQueue("rabbitmq", settings, proxy)


@pytest.fixture
def create_sqs_queue(moto_port, monkeypatch):
    with TcpProxy(moto_port) as proxy:
        set_aws_environment(monkeypatch, proxy.port)

        def create_queue(queue_name, **attributes):
            response = aws_client("sqs", proxy.port).create_queue(QueueName=queue_name, Attributes=attributes)
            return ProxiedQueue("sqs", {"url": response["QueueUrl"]}, proxy)

        yield create_queue


@pytest.fixture
def sqs_queue(create_sqs_queue, queue_name):
    return create_sqs_queue(queue_name, VisibilityTimeout="4")


@pytest.fixture
def fifo_queue(create_sqs_queue, queue_name):
    return create_sqs_queue(f"{queue_name}.fifo", VisibilityTimeout="4", FifoQueue="true")


@pytest.fixture
def kafka_queue(kafka_port, queue_name):
    """Only the bootstrap connection uses the proxy, so an outage does not affect a connected client."""
    Producer({"bootstrap.servers": f"127.0.0.1:{kafka_port}"}).list_topics(queue_name, timeout=10)  # creates the topic
    options = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300, "message.timeout.ms": 2000}
    with TcpProxy(kafka_port) as proxy:
        settings = {"url": f"127.0.0.1:{proxy.port}", "topic": queue_name, "group": queue_name, "options": options}
        yield ProxiedQueue("kafka", settings, proxy)


@pytest.fixture
def infrai_queue(infrai, queue_name):
    with TcpProxy(infrai.port) as proxy:
        settings = {"url": f"http://127.0.0.1:{proxy.port}", "api_key": API_KEY, "queue": queue_name}
        yield ProxiedQueue("infrai", settings | {"visibility": 4}, proxy)


@pytest.fixture
def celery_queue(redis_port, queue_name):
    with redis.Redis("127.0.0.1", redis_port) as server:
        server.flushall()
    with TcpProxy(redis_port) as proxy:
        yield ProxiedQueue("celery", {"url": f"redis://127.0.0.1:{proxy.port}/0", "queue": queue_name}, proxy)
