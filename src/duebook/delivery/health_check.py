"""Close the circuit of a channel that has recovered, but has no job to probe it with."""

import asyncio
from contextlib import suppress
from functools import partial

from duebook.db import Transaction
from duebook.db.channels import allow_probe, close_circuit, list_channels
from duebook.delivery.worker_context import WorkerContext

_CHECK_TIMEOUT_SECONDS = 10


async def clear_recovered_channels(context: WorkerContext) -> None:
    for name in await context.read(partial(_list_idle_down_channels, context)):
        error: str | None = "the check did not finish"
        with suppress(Exception):
            async with (
                asyncio.timeout(_CHECK_TIMEOUT_SECONDS),
                context.app.settings.channels[name].connect() as connection,
            ):
                error = await connection.check()
        if error is None:
            await context.write(partial(_reset_circuit, name))


def _list_idle_down_channels(context: WorkerContext, tx: Transaction) -> list[str]:
    """A successful connection does not disprove an outage that was inferred from rejections."""
    app, rows = context.app, list_channels(tx).values()
    names = {row.name for row in rows if row.status == "down" and not row.is_inferred} & app.settings.channels.keys()
    if names:
        queue_heads = app.get_queue_heads(tx)
        names -= {app.notices[heads.notice].notice.channel for heads in queue_heads if heads.first_sort_key is not None}
    return sorted(names)


def _reset_circuit(channel: str, tx: Transaction) -> None:
    allow_probe(tx, channel)
    close_circuit(tx, channel)
