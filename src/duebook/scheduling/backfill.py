"""Record past occurrences that were never owed, at an operator's request."""

import datetime as dt
from collections.abc import Iterator
from itertools import batched, islice, takewhile

from duebook import recurrence
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.deliveries import find_states
from duebook.db.history import HistoryKind, insert_history
from duebook.db.schedules import PAGE_SIZE, ScheduleRow, find_schedules, iterate_address_pages
from duebook.db.transitions import Create, NewDelivery
from duebook.errors import InvalidInput, NotFound
from duebook.keys import parse_occurrence
from duebook.notice_config import NoticeConfig
from duebook.results import to_datetime
from duebook.scheduling.encoding import decode_cursor, decode_timing
from duebook.scheduling.enqueue import record_deliveries
from duebook.scheduling.registration import lock_registered_notice

_MAX_OCCURRENCES_PER_SCHEDULE = 10_000


def backfill_deliveries(
    app: AppContext,
    tx: Transaction,
    config: NoticeConfig,
    since: str,
    until: str | None,
    id: str | None,
    tenant: str | None,
) -> int:
    """Return the number recorded. `since` and `until` are inclusive, and in each schedule's zone."""
    pruned_before = lock_registered_notice(app, tx, config).pruned_before or 0
    calendars, created_count = app.get_calendars(tx), 0
    creations = (
        Create(row.number, row.tenant, delivery)
        for row in _lock_schedules(tx, config, id)
        if row.timing and not row.error and tenant in (None, row.tenant)
        for delivery in _build_deliveries(config, row, since, until, pruned_before, tx.now, calendars)
    )
    for batch in batched(creations, PAGE_SIZE, strict=False):
        by_id = {(each.schedule, each.delivery.occurrence): each for each in batch}
        for existing_id in find_states(tx, list(by_id)):
            del by_id[existing_id]
        created_count += record_deliveries(tx, config, list(by_id.values())).total()
        insert_history(tx, [(each, HistoryKind.BACKFILL, "recorded on request") for each in by_id])
    return created_count


def _lock_schedules(tx: Transaction, config: NoticeConfig, id: str | None) -> Iterator[ScheduleRow]:
    pages = [[id]] if id else ([row.id for row in page] for page in iterate_address_pages(tx, config.name))
    for ids in pages:
        if not (rows := find_schedules(tx, [(config.name, each) for each in ids], lock=True)):
            raise NotFound("id", id, f"is not a schedule of {config.name}")
        yield from rows


def _build_deliveries(
    config: NoticeConfig,
    row: ScheduleRow,
    since: str,
    until: str | None,
    pruned_before: float,
    now: float,
    calendars: recurrence.Calendars,
) -> Iterator[NewDelivery]:
    assert row.timing
    timing = decode_timing(row.timing)
    first = max(recurrence.resolve_instant(since, timing.tz), int(pruned_before) + 1)  # pruned ones are never due again
    last = min(now, (row.next_at or now + 1) - 1)
    if until:
        last = min(last, recurrence.resolve_instant(until if "T" in until else f"{until}T23:59:59", timing.tz))
    if timing.start == recurrence.format_instant(row.created_at):  # the start is only the time of the first save
        timing = recurrence.backdate_start(timing, first)

    in_range = takewhile(lambda each: each.at <= last, recurrence.iterate_occurrences(timing, first - 1, calendars))
    occurrences = list(islice(in_range, _MAX_OCCURRENCES_PER_SCHEDULE + 1))
    if len(occurrences) > _MAX_OCCURRENCES_PER_SCHEDULE:
        remedy = f"gives one schedule over {_MAX_OCCURRENCES_PER_SCHEDULE:,} occurrences; narrow it"
        raise InvalidInput("since", since, remedy)
    previous = recurrence.find_last_occurrence(timing, first, calendars) if occurrences else None
    last_pruned_date = str(to_datetime(pruned_before).date())  # an edit may have moved a pruned date to a later time
    last_interval_day = recurrence.get_last_interval_day(timing, decode_cursor(row.cursor))
    for each in occurrences:
        name = parse_occurrence(each.name)
        is_named_by_instant_in_ledger = dt.date.fromisoformat(name.date).toordinal() <= last_interval_day
        is_pruned = name.kind != "instant" and name.date <= last_pruned_date
        if (each.cutoff is None or each.cutoff > now) and not (is_pruned or is_named_by_instant_in_ledger):
            yield NewDelivery(
                notice=config.name,
                version=config.version,
                occurrence=each.name,
                cohort=each.cohort,
                due_at=each.at,
                expires_at=each.cutoff,
                since=previous.at if previous else first,
            )
        previous = each
