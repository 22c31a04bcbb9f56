"""Pause and resume sending."""

from duebook.context import AppContext
from duebook.db.blocks import Block, delete_blocks
from duebook.db.notices import pause_sending, resume_sending
from duebook.scheduling.registration import lock_registered_notice
from duebook.scheduling.rename_detection import SUSPECTED_RENAME
from duebook.scheduling.trials import TRIAL_ENDED


def set_paused(app: AppContext, notice: str | None, *, is_paused: bool) -> None:
    config = None if notice is None else app.get_notice(notice)
    with app.database.write() as tx:
        if config:
            lock_registered_notice(app, tx, config)
        (pause_sending if is_paused else resume_sending)(tx, notice)
        if notice and not is_paused:  # only by name, so that the end of a ledger-wide pause is not taken as consent
            delete_blocks(tx, [Block.for_notice(notice, cause) for cause in (SUSPECTED_RENAME, TRIAL_ENDED)])
