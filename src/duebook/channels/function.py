"""A channel that calls the application's own code."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from duebook.channels.base import Channel
from duebook.errors import InvalidInput
from duebook.models import Accepted, Answer, InDoubt, Outgoing
from duebook.util.threads import ThreadPool

_ACCEPTED = Accepted()


@dataclass
class Function(Channel):
    """`call`, sync or async, receives the `Outgoing`, and returns None, the provider's id, or an `Answer`."""

    call: Callable[[Outgoing], Any] = field(repr=False)  # the repr of a partial includes its arguments
    _: KW_ONLY
    idempotent: bool = False

    replays_by_key_alone: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.call):
            raise InvalidInput("call", self.call, "give a function that takes the outgoing message")
        # Larger than `concurrency`, because several workers can share the channel.
        self._call = ThreadPool(4 * self.concurrency).make_async(self.call)

    @property
    def replay_window(self) -> float:
        return math.inf if self.idempotent else 0

    async def send(self, outgoing: Outgoing) -> Answer:
        result = await self._call(outgoing)
        if result is None:
            return _ACCEPTED
        if isinstance(result, str):
            return Accepted(result)
        if isinstance(result, Answer):
            return result
        if result is False:
            return InDoubt("the function returned False; return Rejected or Deferred to say that nothing was sent")
        return _ACCEPTED
