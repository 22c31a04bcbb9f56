"""A check that is a function of the application."""

from contextlib import AbstractAsyncContextManager, nullcontext

from duebook.send_check.base import CheckFunction


class FunctionSendCheck:
    max_concurrency: int | None = None

    def __init__(self, function: CheckFunction) -> None:
        self._function = function
        self.fingerprint: str = getattr(function, "__qualname__", "function")

    def connect(self) -> AbstractAsyncContextManager[CheckFunction]:
        return nullcontext(self._function)
