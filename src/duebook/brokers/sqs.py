"""Amazon SQS, with a standard or FIFO queue."""

import asyncio
import math
import re
import threading
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import KW_ONLY, dataclass
from itertools import batched
from typing import Any, ClassVar

from duebook.brokers.base import Broker, BrokerConnection, BrokerError, BrokerMessage, Received
from duebook.brokers.batching import publish_in_batches, run_concurrently
from duebook.brokers.encoding import encode_body, parse_keys
from duebook.brokers.error_handling import TIMEOUT_SECONDS, translate_errors
from duebook.errors import NO_VALUE, InvalidInput, require_extra
from duebook.util.threads import run_in_thread

_MAX_BATCH_SIZE = 10
_MAX_CONCURRENCY = 16
_MAX_LONG_POLL_SECONDS = 20
_QUEUE_URL = re.compile(r"https?://[^/@\s]+/\S+")
_AWS_HOST = re.compile(r"\bsqs(?:-fips)?\.(?P<region>[a-z0-9-]+)\.(?P<vpc>vpce\.)?(?:amazonaws\.com|api\.aws)")


@dataclass
class Sqs(Broker):
    """The queue at `url` must exist. Credentials come from boto3's default provider chain."""

    url: str
    _: KW_ONLY
    region: str | None = None
    """Required only if neither `url` nor the AWS configuration specifies a region."""

    keys_per_message_factor: ClassVar[int] = 1  # the default visibility timeout is only 30 seconds

    def __post_init__(self) -> None:
        if not _QUEUE_URL.fullmatch(self.url):
            remedy = "must be a queue URL, such as https://sqs.eu-west-1.amazonaws.com/123456789012/duebook"
            raise InvalidInput("url", NO_VALUE, remedy)

    def connect(self) -> AbstractAsyncContextManager[BrokerConnection]:
        return aclosing(_SqsConnection(self))


class _SqsConnection:
    def __init__(self, broker: Sqs) -> None:
        with require_extra("aws"):
            import boto3
            from botocore.config import Config
        self._broker, self._boto3 = broker, boto3
        self._client_config = Config(
            connect_timeout=TIMEOUT_SECONDS / 3,
            read_timeout=TIMEOUT_SECONDS + _MAX_LONG_POLL_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=3 * _MAX_CONCURRENCY,
        )
        self._client: Any = None
        self._client_lock = threading.Lock()

    async def publish(self, messages: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        return await publish_in_batches(self._publish_batch, messages, _MAX_BATCH_SIZE, _MAX_CONCURRENCY)

    async def receive(self, most: int, wait: float) -> Sequence[Received]:
        # A short poll samples only some servers, so only a long poll can show that the queue is empty.
        messages = await self._poll_queue(most, min(max(1, math.ceil(wait)), _MAX_LONG_POLL_SECONDS))
        concurrency = 2 if messages else 0
        with suppress(BrokerError):  # still return the messages already received
            while limits := range(most - len(messages), 0, -_MAX_BATCH_SIZE)[:concurrency]:
                batches = await asyncio.gather(*(self._poll_queue(limit, 0) for limit in limits))
                messages += [*batch for batch in batches]
                concurrency = min(2 * concurrency, _MAX_CONCURRENCY) if all(batches) else 0
        return messages

    async def ack(self, messages: Sequence[Received]) -> None:
        await self._update_messages("delete_message_batch", messages)

    async def release(self, messages: Sequence[Received]) -> None:
        await self._update_messages("change_message_visibility_batch", messages, VisibilityTimeout=0)

    async def aclose(self) -> None:
        if self._client:
            self._client.close()

    async def _publish_batch(self, messages: Sequence[BrokerMessage]) -> list[BrokerMessage]:
        entries = [{"Id": str(index), **self._build_entry(message)} for index, message in enumerate(messages)]
        response = await self._call_api("send_message_batch", Entries=entries)
        return [messages[int(entry["Id"])] for entry in response.get("Successful", ())]

    def _build_entry(self, message: BrokerMessage) -> dict[str, str]:
        entry = {"MessageBody": encode_body(message)}
        if self._broker.url.endswith(".fifo"):  # one group per message avoids head-of-line blocking
            entry |= {"MessageGroupId": message.handoff, "MessageDeduplicationId": message.handoff}
        return entry

    async def _poll_queue(self, limit: int, wait_seconds: int) -> list[Received]:
        batch_size = min(limit, _MAX_BATCH_SIZE)
        response = await self._call_api("receive_message", MaxNumberOfMessages=batch_size, WaitTimeSeconds=wait_seconds)
        return [Received(parse_keys(item["Body"]), item["ReceiptHandle"]) for item in response.get("Messages", ())]

    async def _update_messages(self, operation: str, messages: Sequence[Received], **fields: int) -> None:
        async def update_batch(batch: Sequence[Received]) -> None:
            entries = [{"Id": str(index), "ReceiptHandle": item.receipt, **fields} for index, item in enumerate(batch)]
            response = await self._call_api(operation, Entries=entries)
            for failure in response.get("Failed", ()):
                if not failure["SenderFault"]:  # a sender fault is an expired receipt: the message is visible again
                    raise BrokerError(f"sqs: {operation} failed with {failure['Code']}")

        await run_concurrently(update_batch, batched(messages, _MAX_BATCH_SIZE, strict=False), _MAX_CONCURRENCY)

    async def _call_api(self, operation: str, **parameters: Any) -> Any:
        parameters["QueueUrl"] = self._broker.url
        async with translate_errors("sqs", timeout=TIMEOUT_SECONDS + parameters.get("WaitTimeSeconds", 0)):
            return await run_in_thread(lambda: getattr(self._get_client(), operation)(**parameters))

    def _get_client(self) -> Any:
        with self._client_lock:
            if not self._client:
                origin = "/".join(self._broker.url.split("/")[:3])
                aws_host = _AWS_HOST.search(origin)
                self._client = self._boto3.Session().client(
                    "sqs",
                    region_name=self._broker.region or (aws_host and aws_host["region"]),
                    endpoint_url=None if aws_host and not aws_host["vpc"] else origin,
                    config=self._client_config,
                )
            return self._client
