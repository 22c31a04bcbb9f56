"""Block a schedule that its source leaves in doubt, and release it when the doubt is resolved."""

from collections.abc import Collection, Iterable
from enum import StrEnum
from functools import cached_property

from duebook.db import Transaction
from duebook.db.blocks import Block, delete_blocks, insert_blocks, summarize_blocks


class BlockCause(StrEnum):
    OPT_OUT = "opt_out"
    MISSING_ROW = "missing_row"
    TRUNCATED_ROW = "truncated_row"
    SWAPPED_ADDRESS = "swapped_address"


_REASONS = frozendict(
    {
        BlockCause.OPT_OUT: "its row may be an opt-out; remove the row, or map the column that decides",
        BlockCause.MISSING_ROW: "its row is missing from the source, and the removal needs confirmation",
        BlockCause.TRUNCATED_ROW: "its row is the last of the source, and appears to be truncated",
        BlockCause.SWAPPED_ADDRESS: "the source gives it the former address of another id",
    }
)


class SourceBlocks:
    """The blocks of one notice's schedules, which are identified by number."""

    def __init__(self, tx: Transaction, notice: str) -> None:
        self._tx, self._notice = tx, notice

    def block(self, numbers: Iterable[int], cause: BlockCause) -> None:
        # Consent does not override an opt-out, so that command only reports the rows.
        command = f"sync {self._notice} {'--dry-run' if cause is BlockCause.OPT_OUT else '--yes'}"
        insert_blocks(self._tx, [Block.for_schedule(self._notice, n, cause, _REASONS[cause], command) for n in numbers])

    def release(self, numbers: Collection[int], causes: Iterable[BlockCause] = BlockCause) -> None:
        if len(numbers) > 1:  # one query for the causes in use is cheaper than a delete for each schedule
            causes = [cause for cause in causes if cause in self._existing_causes]
        delete_blocks(self._tx, [Block.for_schedule(self._notice, n, cause) for cause in causes for n in numbers])

    @cached_property
    def _existing_causes(self) -> set[str]:
        return {group.cause for group in summarize_blocks(self._tx) if group.notice == self._notice}
