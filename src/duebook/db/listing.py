"""Keyset pagination over the deliveries that match a filter."""

import datetime as dt
from collections.abc import Iterator
from typing import get_args

from duebook.db.deliveries import PENDING_STATES, UNRESOLVED_STATES, DeliveryId, DeliveryRow, find_deliveries_by_key
from duebook.db.schedules import PAGE_SIZE, find_schedule
from duebook.db.transaction import Transaction
from duebook.errors import InvalidInput, suggest_name
from duebook.models import State
from duebook.results import DeliveryFilter
from duebook.util.text import sanitize_text

FIRST_POSITION: DeliveryId = (0, "")

_MIN_DATE, _MAX_DATE = dt.date(2, 1, 1), dt.date(9998, 12, 31)


def list_deliveries(
    tx: Transaction, filter: DeliveryFilter, after: DeliveryId = FIRST_POSITION, limit: int = PAGE_SIZE
) -> tuple[list[DeliveryRow], DeliveryId | None]:
    """Return a page, which may be short or empty, and the `after` of the next page, or None after the last."""
    _validate_filter(filter)
    first = _parse_date("since", filter.cohort or filter.since or str(_MIN_DATE))
    last = _parse_date("until", filter.cohort or filter.until or str(_MAX_DATE))
    if filter.keys is not None:
        rows = sorted(find_deliveries_by_key(tx, filter.keys), key=lambda row: (row.occurrence, row.schedule))
        return [row for row in rows if str(first) <= row.cohort <= str(last) and _matches_fields(row, filter)], None

    schedule = None
    if filter.id is not None:
        if not (schedule := find_schedule(tx, filter.notice or "", filter.id)):
            return [], None
        statement = "listing.page_of_schedule"
    elif filter.state in PENDING_STATES:
        statement = "listing.page_pending"
    elif filter.state in UNRESOLVED_STATES:
        statement = "listing.page_unresolved"
    else:
        statement = "listing.page_by_outcome" if filter.state else "listing.page_by_day"
    margin = dt.timedelta(days=1)  # an occurrence named by its UTC instant can be a day off its local date
    rows = tx.fetch_all(
        DeliveryRow,
        statement,
        schedule_number=schedule and schedule.number,
        notice=filter.notice,
        tenant=filter.tenant,
        state="queued" if filter.state in PENDING_STATES else filter.state,
        first_cohort=str(first),
        last_cohort=str(last),
        day=after[1][:10] or str(first - margin),
        last_day=str(last + margin),
        schedule=after[0],
        occurrence=after[1],
        limit=limit,
    )
    next_position = rows[-1].delivery_id if len(rows) == limit else None
    return [row for row in rows if filter.state in (None, row.state)], next_position


def iterate_delivery_pages(tx: Transaction, filter: DeliveryFilter) -> Iterator[list[DeliveryRow]]:
    after: DeliveryId | None = FIRST_POSITION
    while after:
        page, after = list_deliveries(tx, filter, after)
        yield page


def _validate_filter(filter: DeliveryFilter) -> None:
    if filter.state is not None and filter.state not in get_args(State):
        raise InvalidInput("state", filter.state, suggest_name(filter.state, get_args(State)))
    for field, value in (("id", filter.id), ("tenant", filter.tenant)):
        if value is not None and sanitize_text(value) != value:
            raise InvalidInput(field, value, "use one line of text")
    if filter.id is not None and filter.notice is None:
        raise InvalidInput("id", filter.id, "name its notice too")


def _parse_date(field: str, text: str) -> dt.date:
    try:
        return min(max(dt.date.fromisoformat(text), _MIN_DATE), _MAX_DATE)
    except ValueError:
        raise InvalidInput(f"cohort or {field}", text, "write a date as 2026-08-14") from None


def _matches_fields(row: DeliveryRow, filter: DeliveryFilter) -> bool:
    return all(getattr(filter, field) in (None, getattr(row, field)) for field in ("notice", "id", "tenant", "state"))
