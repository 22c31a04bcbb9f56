"""Infrai's hosted queue."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import msgspec

from duebook.brokers.base import Broker, BrokerConnection, BrokerMessage, Received
from duebook.brokers.batching import publish_in_batches, run_concurrently
from duebook.brokers.encoding import build_body, parse_keys
from duebook.brokers.error_handling import TIMEOUT_SECONDS
from duebook.brokers.infrai import contract
from duebook.brokers.infrai.client import Client, suppress_status, translate_parse_errors, validate_credentials
from duebook.errors import NO_VALUE, InvalidInput

_MAX_CONCURRENCY = 4
_POLL_INTERVAL_SECONDS = 2.0


@dataclass
class Infrai(Broker):
    url: str = contract.API_URL
    _: KW_ONLY
    api_key: str = field(repr=False)
    queue: str = "duebook"
    visibility: int = contract.VISIBILITY_TIMEOUT_SECONDS
    """The visibility timeout: seconds until an unacknowledged message is redelivered."""

    def __post_init__(self) -> None:
        if not self.api_key:
            raise InvalidInput("api_key", NO_VALUE, 'must be the project key, as in api_key = "${INFRAI_API_KEY}"')
        if self.visibility < 1:
            raise InvalidInput("visibility", self.visibility, "must be at least 1 second")
        validate_credentials(self.url, self.api_key)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[BrokerConnection]:
        async with Client(self.api_key, self.url, max_wait_seconds=TIMEOUT_SECONDS) as client:
            yield _InfraiConnection(self, client)


class _InfraiConnection:
    def __init__(self, broker: Infrai, client: Client) -> None:
        self._queue, self._visibility_seconds, self._client = broker.queue, broker.visibility, client

    async def publish(self, messages: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        return await publish_in_batches(self._publish_batch, messages, batch_size=1, concurrency=_MAX_CONCURRENCY)

    async def receive(self, most: int, wait: float) -> Sequence[Received]:
        deadline = time.monotonic() + wait
        while not (messages := await self._poll_queue(most)) and (remaining := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(remaining, _POLL_INTERVAL_SECONDS))
        return messages

    async def ack(self, messages: Sequence[Received]) -> None:
        await self._update_messages("queue.ack", messages)

    async def release(self, messages: Sequence[Received]) -> None:
        await self._update_messages("queue.nack", messages)

    async def _publish_batch(self, messages: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        [message] = messages
        body = contract.build_publish_body(self._queue, build_body(message))
        await self._call_api("queue.publish", body, idempotency_key=message.handoff)
        return messages

    async def _poll_queue(self, limit: int) -> list[Received]:
        body = contract.build_consume_body(self._queue, limit, self._visibility_seconds)
        data = await self._call_api("queue.consume", body)
        with translate_parse_errors("queue.consume"):
            messages = msgspec.convert(msgspec.convert(data, contract.Page).entries, list[contract.Message])
        return [Received(parse_keys(message.payload), message.message_id) for message in messages]

    async def _update_messages(self, capability: str, messages: Sequence[Received]) -> None:
        async def update_message(message: Received) -> None:
            with suppress_status(contract.NOT_FOUND):  # the lease expired, and another consumer acknowledged it
                await self._client.call_api(capability, contract.build_ack_body(self._queue, message.receipt))

        await run_concurrently(update_message, messages, _MAX_CONCURRENCY)

    async def _call_api(self, capability: str, body: contract.Json, idempotency_key: str = "") -> Any:
        """If the queue does not exist, create it and retry once."""
        with suppress_status(contract.NOT_FOUND):
            return await self._client.call_api(capability, body, idempotency_key=idempotency_key)
        with suppress_status(contract.CONFLICT):
            await self._client.call_api("queue.create", contract.build_queue_body(self._queue))
        return await self._client.call_api(capability, body)  # reusing the idempotency key could replay the 404
