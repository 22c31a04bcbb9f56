import asyncio
import functools
import uuid
from contextlib import asynccontextmanager

import aio_pika

from duebook.brokers import BrokerMessage


def run_async(test):
    @functools.wraps(test)
    def run_test(*args, **kwargs):
        return asyncio.run(test(*args, **kwargs))

    return run_test


@asynccontextmanager
async def open_amqp_channel(rabbitmq):
    """Yield a channel that bypasses the proxy, for declaring and inspecting queues."""
    async with await aio_pika.connect(rabbitmq.url) as connection:
        yield await connection.channel()


def make_messages(count):
    return [make_message(f"report:u{index:03}:2026-08-14") for index in range(count)]


def make_message(key, priority=0):
    return BrokerMessage((key,), priority, uuid.uuid4().hex)


def get_keys(messages):
    return [*message.keys for message in messages]


async def drain_keys(connection):
    """Receive and acknowledge messages until the queue is empty, and return their keys."""
    keys = []
    while messages := await connection.receive(200, 1):
        await connection.ack(messages)
        keys += get_keys(messages)
    return keys
