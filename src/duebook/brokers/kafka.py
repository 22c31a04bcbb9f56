"""Kafka: a retained log of delivery keys. Duebook is one consumer group, and other groups may replay the topic."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from duebook.brokers.base import Broker, BrokerConnection, BrokerError, BrokerMessage, Received
from duebook.brokers.batching import publish_in_batches
from duebook.brokers.encoding import encode_body, parse_keys
from duebook.brokers.error_handling import TIMEOUT_SECONDS, translate_errors
from duebook.errors import NO_VALUE, InvalidInput, require_extra
from duebook.util.threads import run_in_thread

_MAX_UNCONFIRMED_MESSAGES = 10_000
_JOIN_TIMEOUT_SECONDS = 60.0  # a rebalance blocks until the session of a crashed member expires
_POLL_INTERVAL_SECONDS = 0.02

_PRODUCER_DEFAULTS = {
    "enable.idempotence": True,
    "message.timeout.ms": int(TIMEOUT_SECONDS * 1000),
    "partitioner": "murmur2_random",
}
_CONSUMER_DEFAULTS = {
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": 1000,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
}
_CLASSIC_PROTOCOL_DEFAULTS = {"session.timeout.ms": 10_000}  # librdkafka rejects it with group.protocol = "consumer"


@dataclass
class Kafka(Broker):
    url: str
    """The bootstrap servers: `host:9092,other:9092`."""
    _: KW_ONLY
    topic: str = "duebook"
    group: str = "duebook"
    options: Mapping[str, str | int | bool] = field(default_factory=dict, repr=False)
    """librdkafka properties, such as `security.protocol` and `sasl.password`."""

    def __post_init__(self) -> None:
        if not self.url or "@" in self.url:
            raise InvalidInput("url", NO_VALUE, "must list servers as host:9092,other:9092; set credentials in options")

    def connect(self) -> AbstractAsyncContextManager[BrokerConnection]:
        return aclosing(_KafkaConnection(self))


class _GroupMember:
    """A consumer whose stored offset in each partition never advances past an unacknowledged message."""

    def __init__(self, kafka: Any, config: Mapping[str, Any], topic: str) -> None:
        self._kafka, self._topic = kafka, topic
        self._has_joined = False
        self._lagging_partitions: set[int] = set()
        self._unacked_offsets: dict[int, set[int]] = {}
        self._next_offsets: dict[int, int] = {}
        self._error: Any = None
        self.consumer = kafka.Consumer({**config, "error_cb": self._on_error})
        self.consumer.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke)

    @property
    def is_caught_up(self) -> bool:
        return self._has_joined and not self._lagging_partitions

    def poll_messages(self, limit: int) -> list[Received]:
        """Return up to `limit` prefetched messages without blocking."""
        messages: list[Received] = []
        while len(messages) < limit and (record := self.consumer.poll(0)) is not None:
            partition, offset = record.partition(), record.offset()
            if not (error := record.error()):
                self._lagging_partitions.add(partition)
                self._unacked_offsets[partition].add(offset)
                self._next_offsets[partition] = offset + 1
                messages.append(Received(parse_keys(record.value()), (partition, offset)))
            elif error.code() == self._kafka.KafkaError._PARTITION_EOF:
                self._lagging_partitions.discard(partition)
            else:
                self._error = error
        if self._error:
            raise ConnectionError(self._error.str())
        return messages

    def store_offsets(self, messages: Sequence[Received]) -> None:
        for partition, offsets in self._group_owned_offsets(messages).items():
            self._unacked_offsets[partition] -= offsets
            commit_offset = min(self._unacked_offsets[partition], default=self._next_offsets[partition])
            self.consumer.store_offsets(offsets=[self._kafka.TopicPartition(self._topic, partition, commit_offset)])

    def rewind_partitions(self, messages: Sequence[Received]) -> None:
        for partition, offsets in self._group_owned_offsets(messages).items():
            self._next_offsets[partition] = min(self._next_offsets[partition], *offsets)
            self.consumer.seek(self._kafka.TopicPartition(self._topic, partition, self._next_offsets[partition]))
            self._lagging_partitions.add(partition)

    def _group_owned_offsets(self, messages: Sequence[Received]) -> dict[int, set[int]]:
        """Group the offsets of `messages` by partition, omitting those that a rebalance has reassigned."""
        owned_offsets: dict[int, set[int]] = {}
        for partition, offset in (message.receipt for message in messages):
            if offset in self._unacked_offsets.get(partition, ()):
                owned_offsets.setdefault(partition, set()).add(offset)
        return owned_offsets

    def _on_assign(self, _: Any, assignments: list[Any]) -> None:
        self._has_joined = True
        for assignment in assignments:
            self._unacked_offsets[assignment.partition] = set()
            self._lagging_partitions.add(assignment.partition)

    def _on_revoke(self, _: Any, assignments: list[Any]) -> None:
        for assignment in assignments:
            self._unacked_offsets.pop(assignment.partition, None)
            self._lagging_partitions.discard(assignment.partition)
        self._has_joined = bool(self._unacked_offsets)

    def _on_error(self, error: Any) -> None:
        """Record fatal, connectivity and authentication errors. librdkafka recovers from the others."""
        codes = self._kafka.KafkaError
        if error.fatal() or error.code() in (codes._ALL_BROKERS_DOWN, codes._AUTHENTICATION):
            self._error = error


class _KafkaConnection:
    def __init__(self, broker: Kafka) -> None:
        with require_extra("kafka"):
            import confluent_kafka
        self._broker, self._kafka = broker, confluent_kafka
        self._secrets = [str(value) for name, value in broker.options.items() if name.endswith(("password", "secret"))]
        self._producer: Any = None
        self._member: _GroupMember | None = None

    async def publish(self, messages: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        return await publish_in_batches(self._publish_batch, messages, _MAX_UNCONFIRMED_MESSAGES)

    async def receive(self, most: int, wait: float) -> Sequence[Received]:
        try:
            async with translate_errors("kafka", self._secrets, timeout=_JOIN_TIMEOUT_SECONDS + wait):
                if not self._member:
                    self._member = _GroupMember(self._kafka, self._build_consumer_config(), self._broker.topic)
                member, deadline = self._member, time.monotonic() + wait
                while not (messages := member.poll_messages(most)):
                    # An empty poll implies an empty topic only once every assigned partition has reached EOF.
                    if member.is_caught_up and time.monotonic() >= deadline:
                        break
                    await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                return messages
        except BrokerError:
            await self.aclose()
            raise

    async def ack(self, messages: Sequence[Received]) -> None:
        async with translate_errors("kafka"):
            if self._member:
                self._member.store_offsets(messages)

    async def release(self, messages: Sequence[Received]) -> None:
        async with translate_errors("kafka"):
            if self._member:
                self._member.rewind_partitions(messages)

    async def aclose(self) -> None:
        """Commit the stored offsets and leave the consumer group. The next `receive` rejoins it."""
        member, self._member = self._member, None
        if member:
            with suppress(BrokerError):
                async with translate_errors("kafka"):
                    await run_in_thread(member.consumer.close)

    async def _publish_batch(self, messages: Sequence[BrokerMessage]) -> list[BrokerMessage]:
        async with translate_errors("kafka", self._secrets, timeout=2 * TIMEOUT_SECONDS):
            # Some errors leave a producer unusable, so it is reused only after a successful batch.
            producer, self._producer = self._producer, None
            if producer is None:
                producer = self._kafka.Producer(self._build_config(_PRODUCER_DEFAULTS))
            confirmed = await run_in_thread(self._produce_and_flush, producer, messages)
            self._producer = producer
            return confirmed

    def _produce_and_flush(self, producer: Any, messages: Sequence[BrokerMessage]) -> list[BrokerMessage]:
        errors: dict[BrokerMessage, Any] = {}
        for message in messages:
            producer.produce(
                self._broker.topic,
                key=message.keys[0],
                value=encode_body(message),
                on_delivery=lambda error, _, message=message: errors.update({message: error}),
            )
        producer.flush(1.5 * TIMEOUT_SECONDS)
        if confirmed := [message for message, error in errors.items() if error is None]:
            return confirmed
        raise ConnectionError(next((error.str() for error in errors.values()), "no message was confirmed"))

    def _build_consumer_config(self) -> dict[str, Any]:
        is_classic = self._broker.options.get("group.protocol", "classic") == "classic"
        protocol_defaults = _CLASSIC_PROTOCOL_DEFAULTS if is_classic else {}
        return self._build_config({**_CONSUMER_DEFAULTS, **protocol_defaults, "group.id": self._broker.group})

    def _build_config(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "bootstrap.servers": self._broker.url.removeprefix("kafka://"),
            "client.id": "duebook",
            "logger": logging.getLogger("duebook.kafka"),
            "log_level": 3,
            **defaults,
            **self._broker.options,
        }
