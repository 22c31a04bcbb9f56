"""Apply `renamed_from`: the new name takes over the old notice, and the old name becomes a tombstone.

The new name may already have schedules. If an id exists under both names, the old schedule is kept, because it has the
history, unless the new one has been sent to.
"""

from collections.abc import Mapping
from itertools import batched
from typing import NamedTuple

from msgspec.structs import astuple, replace

from duebook import recurrence
from duebook.context import AppContext
from duebook.db import Transaction, renames
from duebook.db.blocks import Block, delete_blocks, insert_blocks
from duebook.db.deliveries import SENT_STATES, Cause, find_states, get_ids, lock_deliveries
from duebook.db.listing import iterate_delivery_pages
from duebook.db.retention import delete_details
from duebook.db.schedules import PAGE_SIZE, ScheduleFields, ScheduleRow, find_schedules
from duebook.db.transitions import Delete, Update, apply_transitions
from duebook.notice_config import NoticeConfig
from duebook.results import DeliveryFilter
from duebook.scheduling.removal import delete_schedule_blocks, force_remove_schedules
from duebook.scheduling.rename_detection import SUSPECTED_RENAME
from duebook.scheduling.save import ScheduleWriter

_TOMBSTONE = "renamed"


class SchedulePair(NamedTuple):
    old: ScheduleRow
    new: ScheduleRow


def rename_notice(app: AppContext, tx: Transaction, old: str, new: str) -> list[SchedulePair]:
    """Return the pairs whose new schedule was deleted, for `apply_newer_fields`. The caller has locked both notices."""
    delete_blocks(tx, [Block.for_notice(new, cause) for cause in (SUSPECTED_RENAME, _TOMBSTONE)])
    pairs = _pair_schedules(app, tx, old, new)
    attempted = _find_attempted_schedules(tx, new) if pairs else set()
    duplicates = [pair for pair in pairs if pair.new.number not in attempted]
    superseded = {pair.new.number: pair.old for pair in pairs if pair.new.number in attempted}
    delete_schedule_blocks(tx, [pair.new for pair in duplicates])
    _delete_schedules(tx, new, [pair.new.number for pair in duplicates])
    _skip_repeated_deliveries(tx, new, superseded)
    renames.set_schedule_ids(tx, {row.number: f"{row.id}~{old}" for row in superseded.values() if row.to})
    renames.move_notice(tx, old, new)
    force_remove_schedules(tx, list(superseded.values()), app.get_calendars(tx))
    reason = f"it was renamed to {new}; use that name in the configuration"
    insert_blocks(tx, [Block.for_notice(old, _TOMBSTONE, reason, "status")])
    return duplicates


def apply_newer_fields(app: AppContext, tx: Transaction, config: NoticeConfig, pairs: list[SchedulePair]) -> None:
    """Apply what was saved under the new name as an edit of the old schedule. A source does this at its next sync."""
    for batch in batched(() if config.notice.source else pairs, PAGE_SIZE, strict=False):
        writer = ScheduleWriter(app, tx, config)
        writer.remove([pair.old.id for pair in batch if pair.new.removed_at])
        # If an edit is invalid, such as a change of tenant, the old schedule stays as it is.
        writer.save([_get_fields(pair.new) for pair in batch if not pair.new.removed_at], on_error=lambda *_: None)


def _get_fields(row: ScheduleRow) -> ScheduleFields:
    """Unset `start` and `active` if they have their default values, so that the old schedule keeps its own."""
    fields = ScheduleFields(*astuple(row)[: len(ScheduleFields.__struct_fields__)])
    is_default_start = row.start == recurrence.format_instant(row.created_at)
    return replace(fields, start="" if is_default_start else row.start, active=None if row.active else False)


def _pair_schedules(app: AppContext, tx: Transaction, old: str, new: str) -> list[SchedulePair]:
    hasher, old_names, pairs = app.database.get_hasher(tx), renames.list_notice_names(tx, old), []
    for page in renames.lock_schedule_pages(tx, new):
        rows_by_id = {hasher.build_erased_id(name, row.id): row for row in page for name in old_names}
        rows_by_id |= {row.id: row for row in page}
        matches = find_schedules(tx, [(old, id) for id in rows_by_id], lock=True)
        pairs += [SchedulePair(row, rows_by_id[row.id]) for row in matches]
    return pairs


def _find_attempted_schedules(tx: Transaction, notice: str) -> set[int]:
    return {
        row.schedule
        for page in iterate_delivery_pages(tx, DeliveryFilter(notice=notice))
        for row in page
        if row.attempts or row.state not in ("queued", "expired", "skipped", "shadow")
    }


def _delete_schedules(tx: Transaction, notice: str, numbers: list[int]) -> None:
    """The old schedules' cursors have not advanced, so the next scan records whatever is still owed."""
    number_set = set(numbers)
    for page in iterate_delivery_pages(tx, DeliveryFilter(notice=notice)) if numbers else ():
        rows = lock_deliveries(tx, get_ids(row for row in page if row.schedule in number_set))
        apply_transitions(tx, map(Delete, rows))
        delete_details(tx, get_ids(rows))
    renames.delete_schedules(tx, numbers)


def _skip_repeated_deliveries(tx: Transaction, notice: str, old_by_new_number: Mapping[int, ScheduleRow]) -> None:
    for page in iterate_delivery_pages(tx, DeliveryFilter(notice=notice, state="queued")):
        ids_by_old_id = {
            (old_by_new_number[row.schedule].number, row.occurrence): row.delivery_id
            for row in page
            if row.schedule in old_by_new_number
        }
        old_states = find_states(tx, list(ids_by_old_id))
        ids = [ids_by_old_id[id] for id, old in old_states.items() if old.state in (*SENT_STATES, "unknown")]
        changes = {"cause": Cause.RENAMED, "reason": "it was sent under the notice's former name"}
        rows = [row for row in lock_deliveries(tx, ids) if row.state == "queued"]
        apply_transitions(tx, [Update.to_state(row, "skipped", **changes) for row in rows])
