"""Compare an import's input with the saved schedules, so that a damaged or re-keyed source sends nothing wrong."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from duebook.db import Transaction
from duebook.db.rejected_rows import Rejection, delete_rejections, insert_rejections
from duebook.db.renames import list_notice_names
from duebook.db.schedules import (
    PAGE_SIZE,
    ErasedRow,
    ScheduleFields,
    ScheduleSummary,
    find_schedule,
    find_schedules,
    find_summaries,
    has_schedules,
    iterate_address_pages,
    list_erased,
    mark_left_source,
    split_by_data_size,
)
from duebook.db.staging import Signature
from duebook.errors import NO_VALUE, InvalidInput
from duebook.keys import KeyedHasher
from duebook.notice_config import NoticeConfig
from duebook.scheduling.identity import find_address_schedules, is_address_id
from duebook.scheduling.source_blocks import BlockCause, SourceBlocks
from duebook.scheduling.spool import RejectedRow, Spool, ValidRow
from duebook.util.addresses import canonicalize_address

_MAX_UNGUARDED_REMOVALS = 10
_MIN_SWAPPED_ADDRESSES = 3


class SourceGuards:
    """A guard rejects the rows that it doubts, and blocks their schedules. Each import decides afresh."""

    def __init__(self, tx: Transaction, config: NoticeConfig, hasher: KeyedHasher, spool: Spool) -> None:
        self._tx, self._config, self._notice, self._hasher = tx, config, config.name, hasher
        self._spool, self._staging, self._blocks = spool, spool.staging, SourceBlocks(tx, config.name)
        self._notice_names = list_notice_names(tx, config.name)
        self._had_schedules = has_schedules(tx, config.name)
        self._erased = {row.id: row for row in list_erased(tx, config.name)}
        self._unseen_erased_ids = {id for id, row in self._erased.items() if not row.has_left_source}
        self._saved_count = self._swapped_count = self._vanished_count = 0
        self.blocked_count = self.erased_count = 0

    def compare_with_saved(self) -> None:
        """For input that is the whole source, find the schedules that vanished and those that changed address."""
        for page in iterate_address_pages(self._tx, self._notice):
            incoming = self._staging.find_incoming([row.id for row in page])
            self._staging.insert_readdressed(
                [
                    (row.id, old_address, new_address)
                    for row in page
                    if (new_address := incoming.get(row.id))
                    and new_address != (old_address := canonicalize_address(row.to))
                ]
            )
            for ids in self._split_ids([row.id for row in page if row.id not in incoming]):
                rows = find_schedules(self._tx, [(self._notice, id) for id in ids])
                self._staging.insert_vanished({row.id: _build_signature(row) for row in rows})
            self._saved_count += len(page)
        self._swapped_count, self._vanished_count = self._staging.retain_swapped(), self._staging.count_vanished()

    # Rows that are not saved

    def drop_erased(self, rows: list[ValidRow]) -> list[ValidRow]:
        """An erased person stays erased until their row has left the source."""
        if not self._erased:
            return rows
        erased_ids = {row.fields.id for row in rows if self._match_erased(row.fields.id, row.fields.to)}
        erased_ids -= {each.id for each in find_summaries(self._tx, self._notice, erased_ids) if not each.is_removed}
        self.erased_count += len(erased_ids)
        return [row for row in rows if row.fields.id not in erased_ids]

    def drop_damaged(self, rows: list[ValidRow]) -> list[ValidRow]:
        """Return the rows that can be trusted. An unterminated row is ignored if many rows are missing after it."""
        rows, last_row = self._reject_swapped(rows), self._spool.unterminated_row
        if last_row and rows and rows[0].line == last_row.line:
            is_truncated = self._reject_truncated(rows[0], last_row.last_field)
            return [] if is_truncated or (self._vanished_count and self.should_withhold_removals()) else rows
        return rows

    def _reject_swapped(self, rows: list[ValidRow]) -> list[ValidRow]:
        """If only the address column was sorted or shifted, each recipient would get another's data."""
        if self._swapped_count < _MIN_SWAPPED_ADDRESSES:
            return rows
        ids = self._staging.find_readdressed([row.fields.id for row in rows])
        remedy = (
            f"belonged to another id, as in {self._swapped_count - 1:,} other rows, so the schedule is blocked. Check "
            "that the id and address columns are aligned; to accept the change, run `duebook sync --yes`"
        )
        self._spool.rejected.append(
            [
                row.reject(InvalidInput("to", row.fields.to, remedy), BlockCause.SWAPPED_ADDRESS)
                for row in rows
                if row.fields.id in ids
            ]
        )
        return [row for row in rows if row.fields.id not in ids]

    def _reject_truncated(self, row: ValidRow, last_field: str) -> bool:
        """Reject the unterminated `row` if its last cell, which sets `last_field`, is a prefix of the saved value."""
        fields = row.fields
        saved = find_schedule(self._tx, self._notice, fields.id)
        if not saved or saved.removed_at:  # the id itself may be truncated
            id = self._staging.find_vanished_by_prefix(fields.id, canonicalize_address(fields.to))
            saved = find_schedule(self._tx, self._notice, id) if id else None
        if not saved:
            return False
        value, saved_value = _get_cell_text(fields, last_field), _get_cell_text(saved, last_field)
        if value == saved_value or not saved_value.startswith(value):
            return False
        remedy = (
            "has no line ending and appears to be truncated, so its schedule is blocked. "
            "If it is complete, add the line ending, or run `duebook sync --yes`"
        )
        rejected = row.reject(InvalidInput("row", NO_VALUE, remedy), BlockCause.TRUNCATED_ROW)
        self._spool.rejected.append([replace(rejected, id=saved.id, to=saved.to)])
        self._delete_vanished(saved.id)
        return True

    # Identity

    def match_schedules(self, rows: Sequence[ValidRow]) -> dict[str, ScheduleSummary]:
        """Map the id of each row to the schedule that it updates, which may be saved under another id."""
        if not self._had_schedules:
            return {}
        matches = {each.id: each for each in find_summaries(self._tx, self._notice, [row.fields.id for row in rows])}
        new_rows = [row.fields for row in rows if row.fields.id not in matches and not self._find_erased(row.fields.id)]
        matches |= self._match_address_ids(new_rows)
        new_ids_by_vanished_id = {}
        for fields in new_rows if self._vanished_count else ():
            if fields.id not in matches and (id := self._staging.find_vanished(_build_signature(fields))):
                new_ids_by_vanished_id[id] = fields.id
                self._delete_vanished(id)
        vanished = find_summaries(self._tx, self._notice, new_ids_by_vanished_id)
        return matches | {new_ids_by_vanished_id[each.id]: each for each in vanished}

    def _match_address_ids(self, new_rows: Sequence[ScheduleFields]) -> dict[str, ScheduleSummary]:
        """Match schedules whose id is their address, unless the input still has that id."""
        candidates = find_address_schedules(self._tx, self._notice, [fields.to for fields in new_rows])
        taken_ids = set(self._staging.find_incoming([each.id for group in candidates.values() for each in group]))
        matches = {}
        for fields in new_rows if candidates else ():
            for saved in candidates.get(canonicalize_address(fields.to), ()):
                if saved.id not in taken_ids and self._can_continue(saved, fields):
                    matches[fields.id] = saved
                    taken_ids.add(saved.id)
                    self._delete_vanished(saved.id)
                    break
        return matches

    def _can_continue(self, saved: ScheduleSummary, fields: ScheduleFields) -> bool:
        return is_address_id(fields.id, fields.to) or (
            not saved.is_removed
            and all(
                name in self._spool.absent_fields or getattr(saved, name) == getattr(fields, name)
                for name in ("deadline", "tenant")
            )
        )

    # Schedules whose rows are missing

    def should_withhold_removals(self) -> bool:
        # A rejected row without a readable id could belong to any vanished schedule.
        is_unreliable = self._spool.has_unidentified_row or not self._spool.row_count
        limit = max(_MAX_UNGUARDED_REMOVALS, self._saved_count * self._config.notice.max_removal)
        return is_unreliable or self._vanished_count > limit

    def iterate_vanished_ids(self) -> Iterator[list[str]]:
        """Yield pages that are small enough to load."""
        after = ""
        while page := self._staging.list_vanished(after=after, limit=PAGE_SIZE):
            yield from self._split_ids(page)
            after = page[-1]

    def block_vanished(self) -> int:
        for ids in self.iterate_vanished_ids():
            self._block(find_summaries(self._tx, self._notice, ids), BlockCause.MISSING_ROW)
        return self._vanished_count

    def release_returned(self, schedules: Iterable[ScheduleSummary]) -> None:
        self._blocks.release([each.number for each in schedules], [BlockCause.MISSING_ROW])

    def release_erased(self) -> None:
        """Let the erased people whose rows have left the source be added again."""
        mark_left_source(self._tx, [self._erased[id].number for id in self._unseen_erased_ids])

    # Rejected rows

    def block_rejected(self, rows: Sequence[RejectedRow]) -> None:
        """Call this after saving, so that an opt-out wins over another row with the same id."""
        rows_by_cause = defaultdict(list)
        for row in rows:
            self._match_erased(row.id, row.to)
            if row.block_cause:
                rows_by_cause[row.block_cause].append(row)
        for cause, group in rows_by_cause.items():
            saved = {each.id: each for each in find_summaries(self._tx, self._notice, [r.id for r in group if r.id])}
            addresses = [row.to for row in group if row.to and row.id not in saved]
            by_address = find_address_schedules(self._tx, self._notice, addresses)
            self._block([*saved.values(), *[*each for each in by_address.values()]], cause)

    def record_rejected(self) -> None:
        """Replace the notice's record of rejected rows, which `explain` reads."""
        delete_rejections(self._tx, self._notice)
        for rows in self._spool.rejected:
            rejections = [
                (person, Rejection(row.line, row.summary)) for row in rows for person in {row.id, row.to} if person
            ]
            insert_rejections(self._tx, self._hasher, self._notice, rejections)

    def _block(self, schedules: Sequence[ScheduleSummary], cause: BlockCause) -> None:
        numbers = {each.number for each in schedules if not each.is_removed}
        self._blocks.block(numbers, cause)
        self.blocked_count += len(numbers)

    def _delete_vanished(self, id: str) -> None:
        self._vanished_count -= self._staging.delete_vanished(id)

    def _match_erased(self, id: str | None, to: str | None) -> bool:
        """Return whether the row is that of an erased person, and has been in the source ever since."""
        former_ids = {id, to, to and canonicalize_address(to)} if self._erased else set()
        matches = {
            row.id for each in former_ids if each and (row := self._find_erased(each)) and not row.has_left_source
        }
        self._unseen_erased_ids -= matches
        return bool(matches)

    def _find_erased(self, id: str) -> ErasedRow | None:
        for notice in self._notice_names if self._erased else ():
            if row := self._erased.get(self._hasher.build_erased_id(notice, id)):
                return row
        return None

    def _split_ids(self, ids: Sequence[str]) -> Iterator[list[str]]:
        sizes = {each.id: each.data_size for each in find_summaries(self._tx, self._notice, ids)}
        return split_by_data_size(ids, lambda id: sizes.get(id, 0))


def _build_signature(fields: ScheduleFields) -> Signature:
    return Signature(canonicalize_address(fields.to), fields.deadline, fields.tenant, hash(fields.data))


def _get_cell_text(fields: ScheduleFields, name: str) -> str:
    """`name` is a field, or `data.KEY`."""
    field, _, key = name.partition(".")
    value = msgspec.json.decode(fields.data, type=dict[str, Any]).get(key) if key else getattr(fields, field, None)
    return "" if value is None else str(value)
