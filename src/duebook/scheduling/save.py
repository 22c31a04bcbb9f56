"""Save and remove schedules in batches."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import compress
from operator import ne
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from duebook import recurrence
from duebook.context import AppContext
from duebook.data_types.cell_format import merge_data
from duebook.db import Transaction
from duebook.db.deliveries import disable_replays
from duebook.db.history import SCHEDULE_EVENT, HistoryKind, insert_history
from duebook.db.plans import Plan
from duebook.db.queue import lock_schedule_jobs, save_replay_fields, set_cancel_reasons
from duebook.db.renames import list_notice_names
from duebook.db.schedules import (
    ScheduleFields,
    ScheduleRow,
    find_schedules,
    insert_former_addresses,
    insert_schedules,
    mark_left_source,
    mark_schedules_removed,
    update_schedules,
)
from duebook.errors import InvalidInput, NotFound, suggest_name
from duebook.keys import KeyedHasher
from duebook.models import Schedule
from duebook.notice_config import NoticeConfig, TimingDefaults
from duebook.results import SavedSchedule
from duebook.scheduling.encoding import encode_plan
from duebook.scheduling.identity import is_address_id, resolve_id
from duebook.scheduling.registration import lock_registered_notice
from duebook.scheduling.reschedule import TimingEdit, apply_timing_edits, classify_cursor
from duebook.scheduling.returning import apply_returning_edits, is_returning
from duebook.scheduling.source_blocks import SourceBlocks
from duebook.scheduling.validation import encode_data, validate_identifier, validate_schedule

_TIMING_FIELDS = frozenset(("tz", "when", "at", "deadline", "repeat", "start", "end", "calendar", "active"))
_MESSAGE_FIELDS = frozenset(("to", "locale", "data"))
_PERSONAL_FIELDS = frozenset(("id", "to", "data"))
_UPDATABLE_FIELDS = frozenset(Schedule.__struct_fields__) - {"notice", "id"}
_INACTIVE_PLAN = encode_plan(None, recurrence.Cursor())


def save_schedule(app: AppContext, schedule: Schedule, connection: object) -> SavedSchedule:
    config = app.get_notice(schedule.notice)
    fields = validate_schedule(schedule, config)
    with app.database.write(connection) as tx:
        writer = ScheduleWriter(app, tx, config)
        if is_address_id(fields.id, fields.to):
            fields = replace(fields, id=resolve_id(tx, config, fields.id))
        writer.save([fields])
        row = _get_schedule_by_saved_id(tx, config, fields.id)
    app.settings_registered = True
    return row.to_result()


def update_schedule(
    app: AppContext, notice: str, id: str, values: Mapping[str, Any], connection: object
) -> SavedSchedule:
    config = app.get_notice(notice)
    if unknown_names := values.keys() - _UPDATABLE_FIELDS:
        raise InvalidInput("field", min(unknown_names), suggest_name(min(unknown_names), _UPDATABLE_FIELDS))
    with app.database.write(connection) as tx:
        writer = ScheduleWriter(app, tx, config, kept_fields=_UPDATABLE_FIELDS - values.keys())
        old = _get_schedule_by_saved_id(tx, config, resolve_id(tx, config, id), lock=True)
        writer.save([validate_schedule(Schedule(notice, old.id, **{"to": old.to, **values}), config)])
        row = _get_schedule_by_saved_id(tx, config, old.id)
    app.settings_registered = True
    return row.to_result()


def remove_schedule(app: AppContext, notice: str, id: str, connection: object) -> bool:
    config, id = app.get_notice(notice), validate_identifier("id", id)
    with app.database.write(connection) as tx:
        writer = ScheduleWriter(app, tx, config)
        writer.remove([resolve_id(tx, config, id)])
    app.settings_registered = True
    return bool(writer.counts["removed"])


def get_schedule(tx: Transaction, config: NoticeConfig, id: str) -> ScheduleRow:
    return _get_schedule_by_saved_id(tx, config, resolve_id(tx, config, id))


def _get_schedule_by_saved_id(tx: Transaction, config: NoticeConfig, id: str, *, lock: bool = False) -> ScheduleRow:
    row = next(iter(find_schedules(tx, [(config.name, id)], lock=lock)), None)
    if not row or row.removed_at:
        hint = "`duebook sync` loads its source" if config.notice.source else "`duebook schedules` lists them"
        raise NotFound("id", id, f"is not a schedule of {config.name}; {hint}")
    return row


class _Addition(Struct, gc=False):
    fields: ScheduleFields
    plan: Plan
    labels: tuple[str, ...]


class _Change(Struct, gc=False):
    fields: ScheduleFields
    old: ScheduleRow
    changed_fields: list[str]
    timing_edit: TimingEdit | None


def _raise_error(index: int, error: InvalidInput) -> None:
    raise error


class ScheduleWriter:
    """Saves one notice's schedules in one transaction, and counts the results.

    An existing schedule keeps its values of `kept_fields`, and with `merges_data` also the keys of its data.
    """

    def __init__(
        self,
        app: AppContext,
        tx: Transaction,
        config: NoticeConfig,
        *,
        include_past_steps: bool = True,
        is_sync: bool = False,
        kept_fields: frozenset[str] = frozenset(),
        merges_data: bool = False,
    ) -> None:
        notice = lock_registered_notice(app, tx, config)
        self._app, self._tx, self._config, self._include_past_steps = app, tx, config, include_past_steps
        self._defaults = msgspec.json.decode(notice.defaults, type=TimingDefaults)
        self._has_erased, self._is_sync = notice.has_erased, is_sync
        # An omitted `active` or `start` is kept in any case, by `_fill_defaults`.
        self._kept_fields, self._merges_data = kept_fields & _UPDATABLE_FIELDS - {"active", "start"}, merges_data
        self._blocks = SourceBlocks(tx, config.name)
        self._calendars = app.get_calendars(tx)
        self._build_first_plan = lru_cache(10_000)(
            partial(_build_first_plan, int(tx.now), self._calendars, include_past_steps)
        )
        self._now_text = recurrence.format_instant(tx.now)
        self.counts: Counter[str] = Counter()

    def save(
        self,
        batch: Sequence[ScheduleFields],
        on_error: Callable[[int, InvalidInput], None] = _raise_error,
        former_ids: Mapping[str, str] = frozendict(),
    ) -> None:
        """The ids in `batch` must be distinct. `on_error` gets each invalid row before anything is written.

        `former_ids` maps a new id to the id of the schedule that it continues.
        """
        existing = self._lock_schedules([fields.id for fields in batch], former_ids)
        additions, changes, confirmed_numbers = [], [], []
        for index, given in enumerate(batch):
            old = existing.get(given.id)
            try:
                fields = self._fill_defaults(given, old)
                self._validate_given_fields(given, fields, old)
                if old is None:
                    additions.append(self._build_addition(fields))
                elif (changed_fields := _diff_fields(fields, old)) or old.removed_at or old.error:
                    changes.append(_Change(fields, old, changed_fields, self._build_edit(fields, old, changed_fields)))
                else:
                    self.counts["unchanged"] += 1
                    self._count_never_due(old)
            except InvalidInput as error:
                on_error(index, error)
            else:
                # Only the whole source or an explicit `active` lifts a block. Other input may lack the opt-out column.
                if old and (self._is_sync or given.active is not None):
                    confirmed_numbers.append(old.number)
        self._blocks.release(confirmed_numbers)
        self._apply_changes(changes)
        self._apply_additions(additions)

    def remove(self, ids: Sequence[str]) -> None:
        rows = [row for row in self._lock_schedules(ids).values() if not row.removed_at]
        numbers = [row.number for row in rows]
        mark_schedules_removed(self._tx, numbers)
        if self._is_sync:
            mark_left_source(self._tx, numbers)
        insert_history(self._tx, [((row.number, SCHEDULE_EVENT), HistoryKind.REMOVED, "") for row in rows])
        edits = [TimingEdit(row, None, row.tenant, deactivation_reason="the schedule was removed") for row in rows]
        apply_timing_edits(self._tx, self._config, edits, self._calendars)
        self._blocks.release(numbers)
        self.counts["removed"] += len(rows)

    @cached_property
    def _hasher(self) -> KeyedHasher:
        return self._app.database.get_hasher(self._tx)

    def _lock_schedules(
        self, ids: Sequence[str], former_ids: Mapping[str, str] = frozendict()
    ) -> dict[str, ScheduleRow]:
        notice, ids_by_stored_id = self._config.name, {former_ids.get(id, id): id for id in ids}
        if self._has_erased:  # a person who returns inherits their old deliveries, so that none is due again
            ids_by_stored_id |= {
                self._hasher.build_erased_id(name, id): id for name in list_notice_names(self._tx, notice) for id in ids
            }
        rows = find_schedules(self._tx, [(notice, id) for id in ids_by_stored_id], lock=True)
        return {ids_by_stored_id[row.id]: row for row in rows}

    def _fill_defaults(self, fields: ScheduleFields, old: ScheduleRow | None) -> ScheduleFields:
        active = fields.active
        if old and old.removed_at and active is None and is_returning(old, self._tx.now):
            active = old.active
        if old and not old.removed_at:
            fields = self._keep_saved_values(fields, old)
            if old.tenant != fields.tenant:
                remedy = f"differs from {old.tenant or None!r}, which has this id; use another id, or remove it first"
                raise InvalidInput("tenant", fields.tenant or None, remedy)
            if active is None and not (old.stopped_at and old.deadline != fields.deadline):
                active = old.active
        if old and old.stopped_at and self._is_sync and old.deadline == fields.deadline:
            active = False  # the source does not know that `check` stopped the schedule
        return replace(fields, active=active is not False, start=fields.start or (old.start if old else self._now_text))

    def _keep_saved_values(self, fields: ScheduleFields, old: ScheduleRow) -> ScheduleFields:
        if self._kept_fields:
            fields = replace(fields, **{name: getattr(old, name) for name in self._kept_fields})
        if self._merges_data and fields.data != old.data:
            fields = replace(fields, data=encode_data(merge_data(old.data, fields.data)))
        return fields

    def _validate_given_fields(self, given: ScheduleFields, fields: ScheduleFields, old: ScheduleRow | None) -> None:
        """Reject a row that omits a required `start`, or sets a value with no effect. A stored value stays valid."""
        has_start = given.start or (old and not old.removed_at and old.when == fields.when)
        if not has_start and (when := fields.when or self._defaults.when):
            recurrence.validate_missing_start(when)
        if fields.at and not (old and old.at == fields.at):
            recurrence.validate_at_is_used(self._defaults.build_timing(fields))
        if fields.repeat and not fields.deadline:
            recurrence.validate_repeat_is_used(self._defaults.build_timing(fields))

    def _build_addition(self, fields: ScheduleFields) -> _Addition:
        timing = self._defaults.build_timing(fields)
        if fields.active:
            return _Addition(fields, *self._build_first_plan(timing))
        recurrence.validate_timing(timing, self._calendars)
        return _Addition(fields, _INACTIVE_PLAN, ())

    def _build_edit(self, fields: ScheduleFields, old: ScheduleRow, changed_fields: list[str]) -> TimingEdit | None:
        if not (old.removed_at or old.error) and _TIMING_FIELDS.isdisjoint(changed_fields):
            return None
        timing = self._defaults.build_timing(fields)
        recurrence.validate_timing(timing, self._calendars)
        return TimingEdit(old, timing if fields.active else None, fields.tenant, self._include_past_steps)

    def _count_never_due(self, row: ScheduleRow) -> None:
        """Count `row`, whose timing is unchanged, if it has no upcoming occurrence."""
        if row.next_at is None and row.active:
            self.counts["never_due"] += 1

    def _apply_additions(self, additions: Sequence[_Addition]) -> None:
        inserted_count = insert_schedules(self._tx, self._config.name, [(each.fields, each.plan) for each in additions])
        self.counts["added"] += inserted_count
        self.counts.update(*each.labels for each in additions)
        if inserted_count < len(additions):  # another process inserted some first, so they are edits now
            self.counts["unchanged"] -= inserted_count
            self.save([each.fields for each in additions])

    def _apply_changes(self, changes: Sequence[_Change]) -> None:
        tx = self._tx
        if self._config.renders_replays:
            save_replay_fields(tx, (c.old.number for c in changes if not _MESSAGE_FIELDS.isdisjoint(c.changed_fields)))
        readdressed = [change.old for change in changes if "to" in change.changed_fields and change.old.to]
        insert_former_addresses(tx, {old.number: self._hasher.hash_address(old.to) for old in readdressed})
        _stop_replays(tx, [change.old.number for change in changes if "id" in change.changed_fields])
        update_schedules(tx, {change.old.number: change.fields for change in changes})
        insert_history(tx, [((change.old.number, SCHEDULE_EVENT), *_describe_change(change)) for change in changes])
        for change in changes:
            if not change.timing_edit:
                self._count_never_due(change.old)
        edits = [change.timing_edit for change in changes if change.timing_edit]
        returning = [edit for edit in edits if edit.schedule.active and is_returning(edit.schedule, tx.now)]
        others = [edit for edit in edits if not (edit.schedule.active and is_returning(edit.schedule, tx.now))]
        self.counts.update(apply_returning_edits(tx, self._config, returning, self._calendars))
        self.counts.update(apply_timing_edits(tx, self._config, others, self._calendars))
        self.counts.update("added" if change.old.removed_at else "changed" for change in changes)


def _stop_replays(tx: Transaction, schedules: Sequence[int]) -> None:
    """An idempotency key is derived from the id, so a provider would not drop a replay under a new id."""
    jobs = [job for job in lock_schedule_jobs(tx, schedules) if job.sending_at or job.in_doubt_count]
    set_cancel_reasons(tx, {job.delivery_id: "the schedule's id changed during a send" for job in jobs})
    disable_replays(tx, schedules)


def _build_first_plan(
    now: int, calendars: recurrence.Calendars, include_past_steps: bool, timing: recurrence.Timing
) -> tuple[Plan, tuple[str, ...]]:
    recurrence.validate_timing(timing, calendars)
    cursor = recurrence.reschedule_cursor(None, timing, None, now, calendars, include_past_steps=include_past_steps)
    return encode_plan(timing, cursor), classify_cursor(cursor, now)


def _diff_fields(fields: ScheduleFields, old: ScheduleRow) -> list[str]:
    new_values = astuple(fields)
    old_values = astuple(old)[: len(new_values)]
    return (
        []
        if new_values == old_values
        else list(compress(fields.__struct_fields__, map(ne, new_values, old_values, strict=True)))
    )


def _describe_change(change: _Change) -> tuple[HistoryKind, str]:
    old, new = change.old, change.fields
    if old.removed_at:
        return HistoryKind.ADDED_AGAIN, ""
    return HistoryKind.EDITED, "; ".join(
        f"{name} changed" if name in _PERSONAL_FIELDS else f"{name}: {getattr(old, name)} to {getattr(new, name)}"
        for name in change.changed_fields
    )
