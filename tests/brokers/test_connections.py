"""The behavior that every implementation of `BrokerConnection` shares."""

import subprocess
import sys

import pytest

from duebook.brokers import BrokerError, Celery, Infrai, Kafka, Rabbitmq, Sqs
from duebook.brokers.batching import publish_in_batches
from duebook.brokers.encoding import encode_body, parse_keys
from duebook.brokers.error_handling import extract_passwords, translate_errors
from duebook.errors import InvalidInput
from tests.brokers.helpers import drain_keys, get_keys, make_message, make_messages, run_async

CONSUMABLE_QUEUES = ["rabbitmq", "sqs", "fifo", "kafka", "infrai"]
DEEPLY_NESTED_JSON = '{"a":' * 100_000


@pytest.mark.parametrize("queue", CONSUMABLE_QUEUES, indirect=True)
@run_async
async def test_released_messages_are_redelivered_and_acknowledged_messages_are_not(queue):
    messages = [
        *make_messages(33),
        make_message('report:zoë "\uffff😀:2026-08-14', priority=1000),
        make_message("low:a:1", priority=-1000),
    ]
    async with queue.make_broker().connect() as connection:
        assert not await connection.publish(messages)
        first = await connection.receive(5, 1)
        assert 0 < len(first) <= 5
        await connection.release(first)
        assert sorted(await drain_keys(connection)) == sorted(get_keys(messages))
    async with queue.make_broker().connect() as connection:
        assert get_keys(await connection.receive(5, 1)) == []


@pytest.mark.parametrize("queue", [*CONSUMABLE_QUEUES, "celery"], indirect=True)
@run_async
async def test_connection_raises_during_an_outage_and_then_recovers(queue):
    broker = queue.make_broker()
    queue.proxy.start_outage()
    async with broker.connect() as connection:
        with pytest.raises(BrokerError, match=f"^{queue.type}: "):
            await connection.publish(make_messages(300))
        with pytest.raises(BrokerError, match=f"^{queue.type}: "):
            await connection.receive(10, 1)
        queue.proxy.end_outage()
        assert not await connection.publish([make_message("after:a:1")])
        if not broker.has_own_workers:
            assert get_keys(await connection.receive(10, 1)) == ["after:a:1"]


@run_async
async def test_publish_stops_at_the_first_error_and_returns_the_unconfirmed_messages():
    messages, attempted_batches = make_messages(50), []

    async def publish_batch(batch):
        attempted_batches.append(batch)
        if len(attempted_batches) == 2:
            raise BrokerError("connection lost")
        return batch

    assert await publish_in_batches(publish_batch, messages, batch_size=10) == messages[10:]
    assert len(attempted_batches) == 2


@run_async
async def test_url_password_is_redacted_from_errors():
    url = "amqp://app:p%40ss@mq.example.org/"
    with pytest.raises(BrokerError) as raised:
        async with translate_errors("rabbitmq", extract_passwords(url)):
            raise OSError(f"{url} refused p@ss")
    assert str(raised.value) == "rabbitmq: OSError: amqp://app:***@mq.example.org/ refused ***"


@pytest.mark.parametrize(
    "body",
    ["tick", "", None, b"\xff", "[]", "{}", '{"keys": "a"}', '{"keys": [1]}', {"wake": 1}, DEEPLY_NESTED_JSON],
    ids=lambda body: repr(body)[:24],
)
def test_unrecognized_body_has_no_keys(body):
    assert parse_keys(body) == []


def test_body_contains_only_the_keys():
    assert encode_body(make_message("report:u1:2026-08-14", priority=3)) == '{"keys":["report:u1:2026-08-14"]}'


def test_repr_omits_secrets():
    brokers = [
        Rabbitmq("amqp://app:hunter2@mq.example.org/"),
        Celery("redis://:hunter2@cache.example.org", options={"password": "hunter2"}),
        Kafka("kafka.example.org:9092", options={"sasl.password": "hunter2"}),
        Infrai(api_key="hunter2"),
    ]
    assert "hunter2" not in repr(brokers)


@pytest.mark.parametrize("broker_class", [Rabbitmq, Sqs, Celery, Kafka, lambda url: Infrai(url, api_key="key")])
@pytest.mark.parametrize("url", ["", "app:hunter2@example.org"])
def test_invalid_url_is_rejected_and_omitted_from_the_error(broker_class, url):
    with pytest.raises(InvalidInput, match=r"^url: ") as raised:
        broker_class(url)
    assert "hunter2" not in str(raised.value)


def test_importing_a_broker_does_not_import_its_client_library():
    script = "import sys; from duebook.brokers import *; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "duebook.brokers.kafka" in imported
    assert not {"boto3", "aio_pika", "confluent_kafka", "celery", "aiohttp"} & set(imported)
