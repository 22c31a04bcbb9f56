"""Iterate over schedules, deliveries and proofs. Each page is read in its own transaction."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec
from msgspec.structs import asdict, replace

from duebook import templates
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.deliveries import SENT_STATES, DeliveryId, DeliveryRow, get_ids, resolve_keys
from duebook.db.history import list_history
from duebook.db.listing import FIRST_POSITION, list_deliveries
from duebook.db.messages import load_messages
from duebook.db.schedules import PAGE_SIZE, list_schedules
from duebook.errors import InvalidInput
from duebook.results import Delivery, DeliveryFilter, HistoryEvent, Proof, SavedSchedule, to_datetime
from duebook.scheduling.validation import validate_identifier


def iterate_schedules(app: AppContext, notice: str | None, tenant: str | None, after: str) -> Iterator[SavedSchedule]:
    tenant, after = tenant and validate_identifier("tenant", tenant), after and validate_identifier("after", after)
    for name in sorted(config.name for config in app.select_notices(notice)):
        last_id = after
        for limit in _generate_page_sizes():
            with app.database.read() as tx:
                rows = list_schedules(tx, name, tenant=tenant, after=last_id, limit=limit)
            yield from (row.to_result() for row in rows)
            if len(rows) < limit:
                break
            last_id = rows[-1].id


def iterate_deliveries(app: AppContext, filter: DeliveryFilter, after: str | None) -> Iterator[Delivery]:
    return _iterate_pages(app, filter, after, lambda _, rows: [row.to_result() for row in rows])


def iterate_proofs(app: AppContext, filter: DeliveryFilter, after: str | None) -> Iterator[Proof]:
    return _iterate_pages(app, filter, after, build_proofs)


def build_proofs(tx: Transaction, rows: Sequence[DeliveryRow], *, include_unsent: bool = False) -> list[Proof]:
    """A message that is stored only for a retry proves nothing, and is omitted unless `include_unsent` is set."""
    history = defaultdict(list)
    for event in list_history(tx, get_ids(rows)):
        history[event.delivery_id].append(HistoryEvent(to_datetime(event.at), event.kind, event.detail))
    stored = load_messages(tx, get_ids(row for row in rows if include_unsent or row.state in SENT_STATES))
    messages = {id: msgspec.to_builtins(templates.decode_outgoing(each).message) for id, each in stored.items()}
    return [
        Proof(**asdict(row.to_result()), history=history[row.delivery_id], message=messages.get(row.delivery_id))
        for row in rows
    ]


def _iterate_pages[T](
    app: AppContext,
    filter: DeliveryFilter,
    after: str | None,
    convert: Callable[[Transaction, list[DeliveryRow]], list[T]],
) -> Iterator[T]:
    if len(configs := app.select_notices(filter.notice)) == 1 and filter.id is not None:
        filter = replace(filter, notice=configs[0].name)
    position = _resolve_position(app, after) if after else FIRST_POSITION
    for limit in _generate_page_sizes():
        with app.database.read() as tx:
            rows, next_position = list_deliveries(tx, filter, position, limit)
            results = convert(tx, rows)
        yield from results
        if not next_position:
            return
        position = next_position


def _resolve_position(app: AppContext, key: str) -> DeliveryId:
    with app.database.read() as tx:
        if ids := resolve_keys(tx, [key]):
            return ids[0]
    raise InvalidInput("after", key, "is not a key of this ledger; start again without it")


def _generate_page_sizes() -> Iterator[int]:
    """Start small, because most callers read only the first few rows."""
    size = 128
    while True:
        yield size
        size = min(size * 3, PAGE_SIZE)
