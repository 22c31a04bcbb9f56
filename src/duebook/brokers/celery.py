"""Celery: deliveries run on the application's own workers, as the task that `duebook.contrib.celery` registers."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from duebook.brokers.base import Broker, BrokerConnection, BrokerError, BrokerMessage, Received
from duebook.brokers.batching import publish_in_batches
from duebook.brokers.encoding import build_body, compute_amqp_priority
from duebook.brokers.error_handling import TIMEOUT_SECONDS, extract_passwords, translate_errors
from duebook.errors import NO_VALUE, InvalidInput, require_extra
from duebook.util.threads import run_in_thread

TASK_NAME = "duebook.deliver"
_TASKS_PER_CONNECTION = 50
_TRANSPORT_DEFAULTS = frozendict(
    confirm_publish=True, max_retries=0, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
)
_PUBLISH_ONLY_ERROR = "celery: the connection is publish-only; Celery's workers consume the tasks"


@dataclass
class Celery(Broker):
    url: str = field(repr=False)
    """The Celery application's `broker_url`."""
    _: KW_ONLY
    queue: str = "celery"
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The Celery application's `broker_transport_options`."""

    has_own_workers: ClassVar[bool] = True
    keys_per_message_factor: ClassVar[int] = 8  # amortizes the channel connection that each task opens

    def __post_init__(self) -> None:
        if "://" not in self.url:
            raise InvalidInput("url", NO_VALUE, "must be Celery's broker_url, such as redis://localhost:6379/0")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[BrokerConnection]:
        with require_extra("celery"):
            import celery
        with celery.Celery(broker=self.url, set_as_current=False, fixups=[]) as app:
            yield _CeleryConnection(self, app)


class _CeleryConnection:
    def __init__(self, broker: Celery, app: Any) -> None:
        self._broker, self._app = broker, app

    async def publish(self, messages: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        return await publish_in_batches(self._publish_batch, messages, _TASKS_PER_CONNECTION)

    async def receive(self, most: int, wait: float) -> Sequence[Received]:
        raise BrokerError(_PUBLISH_ONLY_ERROR)

    async def ack(self, messages: Sequence[Received]) -> None:
        raise BrokerError(_PUBLISH_ONLY_ERROR)

    async def release(self, messages: Sequence[Received]) -> None:
        raise BrokerError(_PUBLISH_ONLY_ERROR)

    async def _publish_batch(self, messages: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        async with translate_errors("celery", extract_passwords(self._broker.url)):
            await run_in_thread(self._send_tasks, messages)
        return messages

    def _send_tasks(self, messages: Sequence[BrokerMessage]) -> None:
        options = {**_TRANSPORT_DEFAULTS, **self._broker.options}
        with self._app.connection_for_write(self._broker.url, transport_options=options) as connection:
            is_amqp = connection.transport.driver_type == "amqp"
            if is_amqp:  # RabbitMQ confirms and then discards a task whose queue does not exist
                connection.default_channel.queue_declare(self._broker.queue, passive=True)
            for message in messages:
                self._app.send_task(
                    TASK_NAME,
                    kwargs=build_body(message),
                    queue=self._broker.queue,
                    priority=compute_amqp_priority(message) if is_amqp else None,  # Redis defaults to the highest
                    connection=connection,
                    declare=[],  # only the workers know the queue's arguments, so they declare it
                    retry=False,
                    ignore_result=True,
                    kwargsrepr=f"{len(message.keys)} keys",  # workers log this, and a key may contain an address
                )
