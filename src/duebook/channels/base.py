"""The interface of a channel, built in or user-defined."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Accepted, Answer, InDoubt, Outgoing, ProviderEvent, Throttled
from duebook.util.text import format_exception


class Connection(Protocol):
    """A channel that is open on one event loop. Up to `concurrency` sends run on it concurrently."""

    async def send(self, outgoing: Outgoing) -> Answer:
        """Make exactly one attempt, and return its result. An exception counts as `InDoubt`."""

    async def lookup(self, ref: str, to: str) -> Accepted | None:
        """Query the provider for the message `ref`. None does not prove that it was not accepted."""

    async def check(self) -> str | None:
        """Test the connection and the account without sending. Return a description of the error, or None."""


class Callback(Struct, frozen=True):
    """An HTTP request from a provider, not yet verified."""

    url: str
    """The full public URL, with its query."""
    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes


class Unverified(InvalidInput):
    """A callback failed signature verification."""


@dataclass(kw_only=True)
class Channel:
    """Sends messages through one provider. Override `send`, or `connect` to keep sockets open between sends."""

    rate: str | None = None
    concurrency: int = 8

    carries: ClassVar[Literal["email", "sms", "any"]] = "any"
    """The type of address and message that the channel accepts."""
    replays_by_key_alone: ClassVar[bool] = False
    """Deduplication ignores the body, so a templated message need not be stored before it is sent."""

    @property
    def replay_window(self) -> float:
        """The number of seconds for which the provider deduplicates sends with the same `ref`."""
        return 0

    @property
    def looks_up(self) -> bool:
        """Whether `lookup` can find a message."""
        return False

    @property
    def confirms(self) -> bool:
        """Whether provider events are set up, so that a submitted message should become confirmed."""
        return False

    @property
    def default_sender(self) -> str | None:
        """The sender of a message if neither it nor its notice has one."""
        return getattr(self, "sender", None)

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        """Must not use the network: `send` connects, and reports a connection error as its result."""
        return nullcontext(self)

    async def send(self, outgoing: Outgoing) -> Answer:
        raise NotImplementedError

    async def lookup(self, ref: str, to: str) -> Accepted | None:
        return None

    async def check(self) -> str | None:
        return None

    async def events(self, callback: Callback) -> list[ProviderEvent]:
        """Verify the signature of `callback` and parse its events, or raise `Unverified`."""
        raise Unverified("channel", NO_VALUE, "is not set up to receive events")


async def send_once(connection: Connection, outgoing: Outgoing) -> Answer:
    """Call `connection.send`. After an exception or an invalid result, the provider may have the message."""
    try:
        return _normalize_answer(await connection.send(outgoing))
    except Exception as error:
        return InDoubt(f"the channel raised {format_exception(error)}")


def _normalize_answer(answer: object) -> Answer:
    """An application's channel may pass on its provider's values, such as a numeric id or an exception."""
    if not isinstance(answer, Answer):
        return InDoubt(f"the channel returned {type(answer).__name__}, which is not an answer")
    if isinstance(answer, Accepted):
        return answer if answer.provider_id is None else Accepted(str(answer.provider_id))
    if isinstance(answer, Throttled) and answer.retry_after is not None:
        answer = replace(answer, retry_after=float(answer.retry_after))
    return replace(answer, reason=str(answer.reason))
