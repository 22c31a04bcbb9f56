"""Delete deliveries that are older than the `retain` setting."""

from functools import partial

from duebook.db.listing import FIRST_POSITION
from duebook.db.notices import list_notices
from duebook.db.retention import prune_page
from duebook.delivery.worker_context import WorkerContext
from duebook.errors import NO_VALUE, InvalidInput

_PRUNE_INTERVAL_SECONDS = 3600


async def prune_deliveries(context: WorkerContext, *, is_periodic: bool) -> int:
    """Return the number deleted. A periodic call skips notices that were pruned within the last hour."""
    if not context.app.retain_seconds:
        remedy = 'is not set, so the ledger keeps everything; set it, as in retain = "400d"'
        raise InvalidInput("retain", NO_VALUE, remedy)
    before, pruned_count = context.app.clock.now() - context.app.retain_seconds, 0
    for name, row in (await context.read(list_notices)).items():
        is_recent = is_periodic and before - (row.pruned_before or 0) < _PRUNE_INTERVAL_SECONDS
        after = None if is_recent or name not in context.app.notices else FIRST_POSITION
        while after and not context.is_stopping:
            ids = await context.write(partial(prune_page, notice=name, before=before, after=after))
            pruned_count += len(ids)
            after = ids[-1] if ids else None
    return pruned_count
