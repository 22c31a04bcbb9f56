"""The interface of a broker. It may duplicate or lose messages, because the ledger decides what is sent."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from msgspec import Struct


class BrokerError(RuntimeError):
    """The broker did not respond, or rejected a request. The message is safe to log."""


class BrokerMessage(Struct, frozen=True):
    """A message to publish. Its body contains only `keys`."""

    keys: tuple[str, ...]
    priority: int
    handoff: str
    """Opaque, at most 80 of `a-z 0-9 -`, and new each time a key is published: the broker's deduplication id."""


class Received(Struct):
    keys: Sequence[str]
    """A message without keys triggers a scan."""
    receipt: Any


class BrokerConnection(Protocol):
    """A broker that is open on one event loop. Any method may raise `BrokerError`; a later call reconnects."""

    async def publish(self, tickets: Sequence[BrokerMessage]) -> Sequence[BrokerMessage]:
        """Return the messages that the broker did not confirm."""

    async def receive(self, most: int, wait: float) -> Sequence[Received]:
        """Take up to `most` messages. Empty means that there were none for `wait` seconds."""

    async def ack(self, messages: Sequence[Received]) -> None: ...

    async def release(self, messages: Sequence[Received]) -> None:
        """Return `messages` to the queue for redelivery."""


@dataclass(kw_only=True)
class Broker:
    has_own_workers: ClassVar[bool] = False
    """The broker's workers call `book.deliver`, so Duebook only publishes."""
    keys_per_message_factor: ClassVar[int] = 4
    """A message has up to this multiple of the channel's `concurrency` in keys. It is acknowledged as a whole."""

    def connect(self) -> AbstractAsyncContextManager[BrokerConnection]:
        """Must not use the network: the first call on the connection does."""
        raise NotImplementedError
