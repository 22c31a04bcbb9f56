"""Save many schedules in one transaction, with guards against a mass mailing and a mass removal."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from heapq import nsmallest
from typing import Literal

from msgspec import Struct

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.column_types import refresh_column_types
from duebook.db.notices import set_source_state
from duebook.db.schedules import lock_imports, split_by_data_size
from duebook.errors import NO_VALUE, InvalidInput, NeedsConsent
from duebook.models import Row
from duebook.notice_config import NoticeConfig
from duebook.results import Changes
from duebook.scheduling.replan import block_replanning
from duebook.scheduling.save import ScheduleWriter
from duebook.scheduling.source_guards import SourceGuards
from duebook.scheduling.spool import Spool, ValidRow, spool_rows

_MAX_PAST_STEPS = 100
_MAX_REPORTED_PROBLEMS = 100


class ImportOptions(Struct, frozen=True, kw_only=True):
    label: str = "the list"
    """Names the source in messages."""
    is_sync: bool = False
    """The rows are the whole source. They replace the saved values, and are checked for damage."""
    removes_absent: bool = False
    source_version: str | None = None
    skip_invalid: bool = False
    past: Literal["send", "skip"] | None = None
    yes: bool = False
    dry_run: bool = False
    progress: Callable[[int], None] | None = None


class InvalidRows(InvalidInput):
    """An import had invalid rows, so nothing was saved."""

    def __init__(self, label: str, changes: Changes) -> None:
        count = f"{changes.invalid:,} bad row{'s' if changes.invalid > 1 else ''}"
        remedy = f"has {count}, so nothing was saved. Correct them, or pass --skip-invalid (skip_invalid=True)"
        super().__init__(label, NO_VALUE, "\n  ".join([remedy, *changes.problems]))
        self.problems = changes.problems


class _Rollback(Exception):
    pass


def import_rows(app: AppContext, config: NoticeConfig, rows: Iterable[Row], options: ImportOptions) -> Changes:
    with spool_rows(rows, config) as spool, suppress(_Rollback), app.database.write(idle_timeout=False) as tx:
        changes = _Import(app, tx, config, options, spool).run()
        if options.dry_run:
            raise _Rollback
    app.settings_registered |= not options.dry_run
    return changes


def import_rows_in_transaction(
    app: AppContext, tx: Transaction, config: NoticeConfig, rows: Iterable[Row], options: ImportOptions
) -> Changes:
    with spool_rows(rows, config) as spool:
        return _Import(app, tx, config, options, spool).run()


def describe_sync_problems(changes: Changes, label: str) -> str | None:
    """Return what an operator must resolve after a sync, if anything."""
    problems = []
    if changes.withheld:
        problems.append(
            f"{label} lacks {changes.withheld:,} of the schedules, so none was removed, "
            "and they are blocked; if that is meant, run `duebook sync --yes`"
        )
    if changes.invalid:
        problems.append(f"{label}: {changes.invalid:,} of its rows could not be saved; {changes.problems[0]}")
    elif not (
        changes.added or changes.changed or changes.unchanged or changes.removed or changes.withheld or changes.erased
    ):
        problems.append(f"{label} has no rows")
    return ". ".join(problems) or None


class _Import:
    def __init__(
        self, app: AppContext, tx: Transaction, config: NoticeConfig, options: ImportOptions, spool: Spool
    ) -> None:
        self._tx, self._config, self._options, self._spool = tx, config, options, spool
        lock_imports(tx, config.name)
        kept_fields = frozenset() if options.is_sync else spool.absent_fields
        self._writer = ScheduleWriter(
            app,
            tx,
            config,
            include_past_steps=options.past != "skip",
            is_sync=options.is_sync,
            kept_fields=kept_fields,
            merges_data=bool(kept_fields),
        )
        self._guards = SourceGuards(tx, config, app.database.get_hasher(tx), spool)

    def run(self) -> Changes:
        options, guards, spool = self._options, self._guards, self._spool
        block_replanning(self._tx, self._config.name)
        if options.is_sync:
            guards.compare_with_saved()
        row_count = spool.rejected.row_count
        for rows in spool.valid:
            row_count += len(rows)
            rows = guards.drop_erased(rows)
            self._save_rows(guards.drop_damaged(rows) if options.is_sync and not options.yes else rows)
            if options.progress:
                options.progress(row_count)
        for rejected in spool.rejected:
            guards.block_rejected(rejected)
        withheld_count = self._remove_vanished() if options.removes_absent else 0
        changes = self._build_changes(withheld_count)
        if not options.removes_absent:
            self._require_valid_rows(changes)
        if not options.dry_run:
            self._guard_past_steps()
            if changes.added or changes.changed or changes.removed:
                refresh_column_types(self._tx, self._config.name)
        if options.removes_absent:
            guards.record_rejected()
            error = describe_sync_problems(changes, options.label)
            set_source_state(self._tx, self._config.name, version=options.source_version, error=error)
        return changes

    def _save_rows(self, rows: list[ValidRow]) -> None:
        saved = self._guards.match_schedules(rows)
        self._guards.release_returned(saved.values())
        former_ids = {id: schedule.id for id, schedule in saved.items() if schedule.id != id}
        for page in split_by_data_size(
            rows, lambda row: saved[row.fields.id].data_size if row.fields.id in saved else 0
        ):
            errors: dict[int, InvalidInput] = {}
            self._writer.save([row.fields for row in page], errors.__setitem__, former_ids)
            self._spool.rejected.append([page[index].reject(error) for index, error in errors.items()])

    def _remove_vanished(self) -> int:
        """Return the number of withheld removals."""
        if self._guards.should_withhold_removals() and not self._options.yes:
            return self._guards.block_vanished()
        for ids in self._guards.iterate_vanished_ids():
            self._writer.remove(ids)
        self._guards.release_erased()
        return 0

    def _build_changes(self, withheld_count: int) -> Changes:
        counts, rejected = self._writer.counts, self._spool.rejected
        problems = nsmallest(_MAX_REPORTED_PROBLEMS, ((row.line, row.message) for rows in rejected for row in rows))
        return Changes(
            added=counts["added"],
            changed=counts["changed"],
            unchanged=counts["unchanged"],
            removed=counts["removed"],
            due_at_once=counts["due_at_once"],
            never_due=counts["never_due"],
            invalid=rejected.row_count,
            problems=[message for _, message in problems],
            withheld=withheld_count,
            blocked=self._guards.blocked_count,
            erased=self._guards.erased_count,
        )

    def _require_valid_rows(self, changes: Changes) -> None:
        if not self._spool.row_count:
            raise InvalidInput(self._options.label, NO_VALUE, "has no rows; check that it is the right file")
        has_no_effect = changes.invalid == self._spool.row_count and not changes.blocked
        if changes.invalid and (has_no_effect or not self._options.skip_invalid):
            raise InvalidRows(self._options.label, changes)

    def _guard_past_steps(self) -> None:
        if (count := self._writer.counts["past_step"]) > _MAX_PAST_STEPS and not self._options.past:
            remedy = (
                f"would make {count:,} reminders due at once whose time has passed, and another system "
                "may have sent them, so nothing was saved. Pass --send-past or --skip-past (past='send' or 'skip')"
            )
            raise NeedsConsent(self._options.label, NO_VALUE, remedy)
