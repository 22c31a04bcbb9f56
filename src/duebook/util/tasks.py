"""Small asyncio utilities."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_CANCEL_TIMEOUT_SECONDS = 2


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    """Return when `event` is set, or after `timeout` seconds."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


async def cancel_tasks(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel `tasks` and wait briefly for them to exit. Application code may ignore a cancellation."""
    if cancelled := [task for task in tasks if task.cancel()]:
        await asyncio.wait(cancelled, timeout=_CANCEL_TIMEOUT_SECONDS)


def is_current_task_cancelled() -> bool:
    """Distinguish the cancellation of this task from the cancellation of a future that it awaited."""
    return (task := asyncio.current_task()) is not None and task.cancelling() > 0
