"""RabbitMQ: persistent, mandatory messages with publisher confirms, on one durable queue."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

lazy from aio_pika.abc import AbstractConnection, AbstractIncomingMessage, AbstractQueue

from duebook.brokers.base import Broker, BrokerConnection, BrokerError, BrokerMessage, Received
from duebook.brokers.batching import publish_in_batches
from duebook.brokers.encoding import compute_amqp_priority, encode_body, parse_keys
from duebook.brokers.error_handling import TIMEOUT_SECONDS, extract_passwords, translate_errors
from duebook.errors import NO_VALUE, InvalidInput, require_extra
from duebook.util.tasks import wait_for_event

_MAX_UNCONFIRMED_MESSAGES = 500
_MAX_PREFETCH_COUNT = 0xFFFF
_CLOSE_TIMEOUT_SECONDS = 2.0


@dataclass
class Rabbitmq(Broker):
    """An existing `queue` is used unchanged. A missing one is declared as a classic priority queue."""

    url: str = field(repr=False)
    _: KW_ONLY
    queue: str = "duebook"

    def __post_init__(self) -> None:
        if not self.url.startswith(("amqp://", "amqps://")):
            raise InvalidInput("url", NO_VALUE, "must be an AMQP URL, such as amqps://user:password@host/vhost")
        if not 0 < len(self.queue.encode()) < 256:
            raise InvalidInput("queue", self.queue, "must be 1 to 255 bytes long")

    def connect(self) -> AbstractAsyncContextManager[BrokerConnection]:
        return aclosing(_RabbitmqConnection(self))


class _Session:
    """One AMQP connection and its prefetched messages. When it closes, the server requeues the unacknowledged ones."""

    def __init__(self, connection: AbstractConnection, queue: AbstractQueue) -> None:
        self.connection, self.queue = connection, queue
        self._buffer: deque[AbstractIncomingMessage] = deque()
        self._wake_event = asyncio.Event()
        self._consumer_tag, self._prefetch_count = "", 0
        queue.channel.close_callbacks.add(lambda *_: self._wake_event.set())

    async def receive_messages(self, limit: int, timeout: float) -> list[AbstractIncomingMessage]:
        await self._ensure_consumer(prefetch_count=4 * limit)  # later batches arrive while this one is processed
        if not self._buffer:
            self._wake_event.clear()
            await wait_for_event(self._wake_event, timeout)
        if len(self._buffer) < limit:
            await self._check_consumer()
        return [self._buffer.popleft() for _ in range(min(limit, len(self._buffer)))]

    async def _ensure_consumer(self, prefetch_count: int) -> None:
        """A consumer's prefetch count is fixed, so replace the consumer when `prefetch_count` differs widely."""
        if self._prefetch_count / 4 <= prefetch_count <= self._prefetch_count * 2:
            return
        if self._consumer_tag:
            await self.queue.cancel(self._consumer_tag)
        await self.queue.channel.set_qos(prefetch_count=min(prefetch_count, _MAX_PREFETCH_COUNT))
        self._consumer_tag, self._prefetch_count = await self.queue.consume(self._on_message), prefetch_count

    async def _check_consumer(self) -> None:
        """Raise if the connection or the queue is gone. The round trip also lets in-flight messages arrive."""
        await self.queue.declare()
        channel: Any = await self.queue.channel.get_underlay_channel()
        if self._consumer_tag not in channel.consumers:
            raise ConnectionError("the server cancelled the consumer")

    async def _on_message(self, message: AbstractIncomingMessage) -> None:
        self._buffer.append(message)
        self._wake_event.set()


class _RabbitmqConnection:
    def __init__(self, broker: Rabbitmq) -> None:
        with require_extra("rabbitmq"):
            import aio_pika
        self._broker, self._aio_pika = broker, aio_pika
        self._session: _Session | None = None
        self._session_lock = asyncio.Lock()

    async def publish(self, messages: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        return await publish_in_batches(self._publish_batch, messages, _MAX_UNCONFIRMED_MESSAGES)

    async def receive(self, most: int, wait: float) -> Sequence[Received]:
        async with self._acquire_session(TIMEOUT_SECONDS + wait) as session:
            return [Received(parse_keys(item.body), item) for item in await session.receive_messages(most, wait)]

    async def ack(self, messages: Sequence[Received]) -> None:
        async with translate_errors("rabbitmq"):
            for message in messages:
                await message.receipt.ack()

    async def release(self, messages: Sequence[Received]) -> None:
        async with translate_errors("rabbitmq"):
            for message in messages:
                await message.receipt.nack(requeue=True)

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await _close_connection(session.connection)

    async def _publish_batch(self, messages: Sequence[BrokerMessage]) -> list[BrokerMessage]:
        async with self._acquire_session(TIMEOUT_SECONDS) as session:
            results = await asyncio.gather(
                *(self._publish_message(session, message) for message in messages), return_exceptions=True
            )
            if confirmed := [result for result in results if isinstance(result, BrokerMessage)]:
                return confirmed
            raise ConnectionError(f"no message was confirmed: {results[0]!r}")

    async def _publish_message(self, session: _Session, message: BrokerMessage) -> BrokerMessage:
        amqp_message = self._aio_pika.Message(
            encode_body(message).encode(),
            content_type="application/json",
            delivery_mode=self._aio_pika.DeliveryMode.PERSISTENT,
            priority=compute_amqp_priority(message),
            message_id=message.handoff,
        )
        await session.queue.channel.default_exchange.publish(amqp_message, self._broker.queue, mandatory=True)
        return message

    @asynccontextmanager
    async def _acquire_session(self, timeout: float) -> AsyncIterator[_Session]:
        """Yield an open session. Any failure in the block closes it, so that the next call reconnects."""
        try:
            async with translate_errors("rabbitmq", extract_passwords(self._broker.url), timeout=timeout):
                async with self._session_lock:
                    if not self._session or self._session.queue.channel.is_closed:
                        await self.aclose()
                        self._session = await self._open_session()
                    session = self._session
                yield session
        except BrokerError:
            await self.aclose()
            raise

    async def _open_session(self) -> _Session:
        connection = await self._aio_pika.connect(self._broker.url, client_properties={"connection_name": "duebook"})
        try:
            try:
                channel = await connection.channel(on_return_raises=True)
                queue = await channel.declare_queue(self._broker.queue, passive=True)
            except self._aio_pika.exceptions.ChannelNotFoundEntity:  # the failed declaration closes the channel
                channel = await connection.channel(on_return_raises=True)
                queue = await channel.declare_queue(self._broker.queue, durable=True, arguments={"x-max-priority": 9})
        except BaseException:
            await _close_connection(connection)
            raise
        return _Session(connection, queue)


async def _close_connection(connection: AbstractConnection) -> None:
    with suppress(BrokerError):
        async with translate_errors("rabbitmq", timeout=_CLOSE_TIMEOUT_SECONDS):
            await connection.close()
