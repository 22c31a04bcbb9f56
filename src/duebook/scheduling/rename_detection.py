"""Block a new notice that appears to be an existing one under another name, because it would repeat its messages."""

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.blocks import Block, insert_blocks
from duebook.db.notices import NoticeRow, list_notices
from duebook.db.renames import end_rename_check, has_deliveries
from duebook.db.schedules import find_schedules, list_schedules

SUSPECTED_RENAME = "suspected rename"


def check_for_rename(app: AppContext, tx: Transaction, notice: NoticeRow) -> None:
    """The check repeats until `notice` has a delivery, because its schedules may be saved one at a time."""
    if not notice.needs_rename_check:
        return
    candidates = [row for row in list_notices(tx).values() if row.name not in app.notices and not row.renamed_to]
    old = next((row for row in candidates if _is_same_audience(tx, notice, row)), None)
    if old:
        reason = (
            f"it has the recipients of {old.name}, which is no longer configured. If it is the same notice, set "
            f'renamed_from = "{old.name}" to keep the history and unsubscribes; resume it only if it is a different one'
        )
        insert_blocks(tx, [Block.for_notice(notice.name, SUSPECTED_RENAME, reason, f"resume {notice.name}")])
    if old or not candidates or has_deliveries(tx, notice.name):
        end_rename_check(tx, notice.name)


def _is_same_audience(tx: Transaction, new: NoticeRow, old: NoticeRow) -> bool:
    if not list_schedules(tx, old.name, after="", limit=1):
        return False
    if new.source_hash and new.source_hash == old.source_hash:
        return True
    sample = list_schedules(tx, new.name, after="")
    matches = find_schedules(tx, [(old.name, row.id) for row in sample])
    return 2 * sum(not row.removed_at for row in matches) > len(sample)
