"""Import a previous sender's log as sent deliveries, so that the cutover sends no duplicates."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from duebook import recurrence
from duebook.admin import legacy_log, occurrences
from duebook.admin.legacy_log import Match
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.counts import CountPartition, flush_counts
from duebook.db.deliveries import SENT_STATES, Cause, get_ids, lock_deliveries
from duebook.db.history import HistoryKind, insert_history
from duebook.db.plans import advance_plans
from duebook.db.schedules import find_schedules
from duebook.db.transitions import Create, NewDelivery, Update
from duebook.delivery.provider_events import apply_sent_updates
from duebook.keys import is_step
from duebook.models import File
from duebook.notice_config import NoticeConfig
from duebook.scheduling.encoding import decode_cursor, encode_json
from duebook.scheduling.enqueue import record_deliveries
from duebook.scheduling.registration import lock_registered_notice

_MAX_PROBLEMS = 100


class Imported(Struct):
    """The record counts of `import_sent`."""

    added: int = 0
    """New deliveries, recorded as sent."""
    settled: int = 0
    """Existing unsent deliveries that were marked as sent."""
    already_sent: int = 0
    unmatched: int = 0
    problems: list[str] = []
    """The reasons for the first 100 unmatched records."""


def import_sent(app: AppContext, source: str | File, notice: str | None) -> Imported:
    """Idempotent. Each page has its own transaction, so workers are blocked only briefly."""
    log, result = legacy_log.read_log(app, source, notice), Imported()
    with app.database.read():  # raises if there is no ledger, which a write would create
        unmatched: list[Match] = []
    for name, rows in log.items():
        for page in legacy_log.iterate_pages(rows):
            with app.database.write() as tx:
                config = app.notices[name]
                lock_registered_notice(app, tx, config)
                ids = sorted((name, row.id) for row in legacy_log.find_candidate_schedules(tx, config, page))
                locked = find_schedules(tx, ids, lock=True)
                matches = list(legacy_log.match_records(app, tx, config, page, locked))
                _mark_sent(app, tx, config, matches, result)
                _record_steps(app, tx, matches)
                flush_counts(tx, CountPartition.IMPORTED)
            unmatched += [each for each in matches if not each.occurrence]
    result.unmatched = len(unmatched)
    reported = sorted(unmatched, key=lambda each: each.record.line)[:_MAX_PROBLEMS]
    result.problems = [f"line {each.record.line}, {each.record.person}: {each.problem}" for each in reported]
    return result


def _mark_sent(
    app: AppContext, tx: Transaction, config: NoticeConfig, matches: Sequence[Match], result: Imported
) -> None:
    matched = [(m.schedule, m.occurrence, m.record) for m in matches if m.schedule and m.occurrence]
    reasons = {
        (row.number, due.name): f"the old sender sent it, {record.sent_at or record.date}"
        for row, due, record in matched
    }
    existing = lock_deliveries(tx, list(reasons))
    unsent = [delivery for delivery in existing if delivery.state not in (*SENT_STATES, "sending")]
    apply_sent_updates(
        app,
        tx,
        [
            Update.to_state(e, "submitted", cause=Cause.IMPORTED, reason=reasons[e.delivery_id], address=None)
            for e in unsent
        ],
    )
    existing_ids = set(get_ids(existing))
    new = {
        name: Create(
            row.number,
            row.tenant,
            NewDelivery(
                notice=config.name,
                version=config.version,
                occurrence=due.name,
                cohort=due.cohort,
                due_at=due.at,
                since=due.at,
                state="submitted",
                cause=Cause.IMPORTED,
                reason=reasons[name],
            ),
        )
        for row, due, _ in matched
        if (name := (row.number, due.name)) not in existing_ids
    }
    record_deliveries(tx, config, list(new.values()))
    events = [(name, HistoryKind.IMPORTED, "from the old sender's log") for name in new]
    insert_history(tx, events + [(e.delivery_id, HistoryKind.IMPORTED, f"it was {e.state}") for e in unsent])
    result.added += len(new)
    result.settled += len(unsent)
    result.already_sent += len(matched) - len(new) - len(unsent)


def _record_steps(app: AppContext, tx: Transaction, matches: Sequence[Match]) -> None:
    """Add imported deadline steps to the cursors, so that a small deadline change does not repeat them."""
    cursors: dict[int, tuple[int | None, recurrence.Cursor]] = {}
    for _, row, _, due, _ in matches:
        if row and due and is_step(due.name) and (timing := occurrences.find_timing(app.notices[row.notice], row)):
            _, cursor = cursors.get(row.number) or (None, decode_cursor(row.cursor))
            if due.name not in (step.name for step in cursor.steps):
                steps = recurrence.record_step(cursor.steps, due, timing)
                cursors[row.number] = row.next_at, replace(cursor, steps=steps)
    advance_plans(tx, [(number, at, encode_json(cursor)) for number, (at, cursor) in cursors.items()])
