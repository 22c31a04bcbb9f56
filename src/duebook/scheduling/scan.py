"""Record the occurrences that are due, one batch to a transaction. Any number of processes may scan concurrently."""

from collections import Counter
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from duebook import recurrence
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.deliveries import Cause
from duebook.db.notices import lock_notice, set_scanned_at
from duebook.db.plans import DuePlan, advance_plans, lock_due_plans, mark_plans_invalid
from duebook.db.transitions import Create, NewDelivery
from duebook.notice_config import NoticeConfig
from duebook.scheduling.encoding import decode_cursor, decode_timing, encode_json, get_next_due_time
from duebook.scheduling.enqueue import build_delivery, record_deliveries
from duebook.scheduling.rename_detection import check_for_rename
from duebook.scheduling.replan import needs_replanning, replan_page

RESTORED_REASON = "the ledger was restored from a backup, and this may have been sent after the backup was taken"

_FIRST_BATCH_SIZE = 250
"""Small, so that sending starts at once."""
_BATCH_SIZE = 5000


class ScanResult(NamedTuple):
    counts: Counter[str]
    """New deliveries by state, and schedules that are `invalid` or `due_at_once`."""
    is_finished: bool


class Scan:
    """One pass over one notice, up to the time of its first batch.

    With `restored_until`, it runs up to that time instead, and records each delivery as `unknown`.
    """

    def __init__(self, app: AppContext, config: NoticeConfig, *, restored_until: int = 0) -> None:
        self._app, self._config, self._restored_until = app, config, restored_until
        self._until = restored_until
        self._limit = _FIRST_BATCH_SIZE

    def run_batch(self, tx: Transaction) -> ScanResult:
        notice = lock_notice(tx, self._config.name, "shared")
        if not notice or notice.fingerprint != self._config.fingerprint:
            return ScanResult(Counter(), is_finished=True)
        check_for_rename(self._app, tx, notice)
        if needs_replanning(tx, notice):
            return ScanResult(replan_page(self._app, tx, self._config), is_finished=False)
        return self.run_batch_without_replanning(tx)

    def run_batch_without_replanning(self, tx: Transaction) -> ScanResult:
        self._until = self._until or int(tx.now)
        plans = lock_due_plans(tx, self._config.name, until=self._until, limit=self._limit)
        self._limit = _BATCH_SIZE
        if not plans:
            set_scanned_at(tx, self._config.name, self._until)
            return ScanResult(Counter(), is_finished=True)
        return ScanResult(self._advance_plans(tx, plans), is_finished=False)

    def _advance_plans(self, tx: Transaction, plans: list[DuePlan]) -> Counter[str]:
        # Schedules that are due together often have the same timing and cursor.
        evaluate = cache(partial(self._evaluate_plan, tx.now, self._app.get_calendars(tx)))
        creations: list[Create] = []
        advanced, errors = [], {}
        for plan in plans:
            try:
                deliveries, next_at, cursor = evaluate(plan.timing, plan.cursor)
            except (ValueError, ArithmeticError) as error:
                errors[plan.schedule] = error
                continue
            advanced.append((plan.schedule, next_at, cursor))
            for delivery in deliveries:
                creations.append(Create(plan.schedule, plan.tenant, delivery))
            if len(creations) >= _BATCH_SIZE:
                break
        advance_plans(tx, advanced)
        mark_plans_invalid(tx, errors)
        return record_deliveries(tx, self._config, creations) + Counter(invalid=len(errors))

    def _evaluate_plan(
        self, now: float, calendars: recurrence.Calendars, encoded_timing: str, cursor: str
    ) -> tuple[list[NewDelivery], int | None, str]:
        """Return the deliveries that are due, the next due time and the new cursor."""
        timing = decode_timing(encoded_timing)
        occurrences, new_cursor = recurrence.advance_cursor(
            timing,
            decode_cursor(cursor),
            self._until,
            calendars,
            latest_only=self._config.sends_latest_only,
            limit=_BATCH_SIZE,
        )
        deliveries = [build_delivery(self._config, timing, due, now, calendars) for due in occurrences]
        if self._restored_until:
            deliveries = [replace(d, state="unknown", cause=Cause.RESTORED, reason=RESTORED_REASON) for d in deliveries]
        return deliveries, get_next_due_time(new_cursor), encode_json(new_cursor)
