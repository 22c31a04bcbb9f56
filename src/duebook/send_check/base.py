"""The interface of a send-time check."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from duebook.templates import Due

type CheckFunction = Callable[[Due], Any]
"""Sync or async. It returns what an application's `check` function may return."""


class SendCheck(Protocol):
    fingerprint: str
    """Identifies the check. It is equal on all hosts, and contains no secret."""
    max_concurrency: int | None
    """A limit on concurrent calls, in addition to the one that the channel's `concurrency` implies."""

    def connect(self) -> AbstractAsyncContextManager[CheckFunction]:
        """Return the function to call for each delivery. Its connections are opened on demand, and closed on exit."""
