import aio_pika
import pytest

from duebook.brokers import BrokerError, Celery
from tests.brokers.helpers import drain_keys, get_keys, make_message, make_messages, open_amqp_channel, run_async


@run_async
async def test_higher_priority_is_received_first(rabbitmq_queue):
    async with rabbitmq_queue.make_broker().connect() as connection:
        await connection.publish([make_message("low", -1), make_message("default"), make_message("high", 2)])
        assert await drain_keys(connection) == ["high", "default", "low"]


@run_async
async def test_messages_are_persistent_on_a_durable_queue(rabbitmq, rabbitmq_queue, queue_name):
    async with rabbitmq_queue.make_broker().connect() as connection, open_amqp_channel(rabbitmq) as channel:
        await connection.publish(make_messages(1))
        queue = await channel.declare_queue(queue_name, durable=True, arguments={"x-max-priority": 9})
        assert (await queue.get()).delivery_mode == aio_pika.DeliveryMode.PERSISTENT


@run_async
async def test_unroutable_message_is_not_confirmed(rabbitmq, rabbitmq_queue, queue_name):
    async with rabbitmq_queue.make_broker().connect() as connection, open_amqp_channel(rabbitmq) as channel:
        await connection.publish(make_messages(1))
        await channel.queue_delete(queue_name)
        with pytest.raises(BrokerError, match="NO_ROUTE"):
            await connection.publish([make_message("a")])
        await connection.publish([make_message("b")])
        assert await drain_keys(connection) == ["b"]


@run_async
async def test_publish_returns_the_messages_that_a_full_queue_rejects(rabbitmq, rabbitmq_queue, queue_name):
    messages = make_messages(5)
    async with rabbitmq_queue.make_broker().connect() as connection, open_amqp_channel(rabbitmq) as channel:
        await channel.declare_queue(queue_name, arguments={"x-max-length": 3, "x-overflow": "reject-publish"})
        assert await connection.publish(messages) == messages[3:]


@run_async
async def test_existing_quorum_queue_is_used_unchanged(rabbitmq, rabbitmq_queue, queue_name):
    async with rabbitmq_queue.make_broker().connect() as connection, open_amqp_channel(rabbitmq) as channel:
        await channel.declare_queue(queue_name, durable=True, arguments={"x-queue-type": "quorum"})
        assert not await connection.publish(make_messages(600))
        first = await connection.receive(1, 1)  # unacknowledged while the prefetch count increases
        remaining_keys = await drain_keys(connection)
        await connection.ack(first)
        assert sorted(get_keys(first) + remaining_keys) == get_keys(make_messages(600))


@run_async
async def test_consumer_recovers_from_a_lost_connection_and_a_deleted_queue(rabbitmq, rabbitmq_queue, queue_name):
    async with rabbitmq_queue.make_broker().connect() as connection, open_amqp_channel(rabbitmq) as channel:
        await connection.publish([make_message("a")])
        assert get_keys(await connection.receive(1, 1)) == ["a"]
        rabbitmq_queue.proxy.start_outage()
        with pytest.raises(BrokerError):
            await connection.receive(1, 0.1)
        rabbitmq_queue.proxy.end_outage()
        assert await drain_keys(connection) == ["a"]

        await channel.queue_delete(queue_name)
        await channel.declare_queue(queue_name)
        await connection.publish([make_message("b")])
        with pytest.raises(BrokerError, match="cancelled"):
            for _ in range(100):  # the server notifies consumers asynchronously
                await connection.receive(200, 0.1)
        assert await drain_keys(connection) == ["b"]


@run_async
async def test_authentication_error_omits_the_password(rabbitmq, rabbitmq_queue, caplog):
    caplog.set_level("INFO")
    async with rabbitmq_queue.make_broker(url=rabbitmq.url.replace(":guest", ":hunter2")).connect() as connection:
        with pytest.raises(BrokerError, match="ACCESS_REFUSED") as raised:
            await connection.publish(make_messages(1))
    assert "hunter2" not in f"{raised.value}{caplog.text}"


@run_async
async def test_celery_publishes_only_to_a_declared_queue(rabbitmq, queue_name):
    async with Celery(rabbitmq.url, queue=queue_name).connect() as connection, open_amqp_channel(rabbitmq) as channel:
        with pytest.raises(BrokerError, match="NOT_FOUND"):
            await connection.publish(make_messages(1))
        queue = await channel.declare_queue(queue_name, durable=True, arguments={"x-max-priority": 10})
        assert not await connection.publish([make_message("a", 2)])
        task = await queue.get()
        assert (task.headers["task"], task.priority) == ("duebook.deliver", 6)
