"""Register a process's settings in the ledger. If processes disagree, the one that started last wins."""

from collections.abc import Mapping

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.column_types import infer_missing_column_types
from duebook.db.ledger import get_ledger, set_environment
from duebook.db.notices import (
    NoticeRow,
    insert_notice,
    list_notices,
    lock_notice,
    record_heartbeat,
    set_source_hash,
    update_settings,
)
from duebook.errors import InvalidInput, error_location
from duebook.notice_config import NoticeConfig
from duebook.scheduling.calendars import save_calendars
from duebook.scheduling.clock_recovery import recover_from_clock_skew
from duebook.scheduling.encoding import encode_json
from duebook.scheduling.rename_detection import check_for_rename
from duebook.scheduling.replan import restart_replanning
lazy from duebook.scheduling import renames, trials


def register_settings(app: AppContext, tx: Transaction, *, long_running: bool = False) -> None:
    """Register the settings of a worker, and check each notice for clock skew and a rename before it sends."""
    if owner := _find_other_environment(app, tx):
        environment = f"names {app.settings.environment!r}" if app.settings.environment else "names none"
        remedy = (
            f"owns this ledger, and this process {environment}, so it sends nothing. Set environment = {owner!r}; "
            "or, if this ledger is a copy that should send, run `duebook adopt --yes`"
        )
        raise InvalidInput("environment", owner, remedy)
    for row in _register_notices(app, tx).values():
        if row.name in app.notices and row.fingerprint == app.notices[row.name].fingerprint:
            recover_from_clock_skew(app, tx, row)
            check_for_rename(app, tx, row)
    infer_missing_column_types(tx)
    if long_running:
        for name, config in sorted(app.notices.items()):
            record_heartbeat(tx, name, fingerprint=config.fingerprint, started_at=app.started_at)


def lock_registered_notice(app: AppContext, tx: Transaction, config: NoticeConfig) -> NoticeRow:
    """Return the notice's registered settings, and block changes to them until `tx` ends.

    A process registers only on its first save, so that an old web process does not undo a deploy with each sign-up.
    """
    if not app.settings_registered and not _find_other_environment(app, tx):
        _register_notices(app, tx)
    while not (row := lock_notice(tx, config.name, "shared")):
        save_calendars(tx, app.settings.calendars)
        _rename_and_register_notice(app, tx, config)
    if row.renamed_to:
        remedy = f'was renamed to {row.renamed_to}; use that name, or undo it with renamed_from = "{row.renamed_to}"'
        raise InvalidInput("notice", config.name, remedy)
    return row


def _find_other_environment(app: AppContext, tx: Transaction) -> str | None:
    owner = get_ledger(tx).environment
    if owner is None and app.settings.environment:
        set_environment(tx, app.settings.environment, overwrite=False)
        owner = get_ledger(tx).environment
    return owner if owner != app.settings.environment else None


def _register_notices(app: AppContext, tx: Transaction) -> dict[str, NoticeRow]:
    """Register each notice, unless a newer process with other settings for it is still running. Return all rows."""
    rows = list_notices(tx)
    outdated = [
        config
        for name, config in sorted(app.notices.items())
        if _should_register(app, tx, config, rows.get(name)) or _should_rename(app, tx, config, rows)
    ]
    if not outdated:
        return rows
    save_calendars(tx, app.settings.calendars)
    for config in outdated:
        _rename_and_register_notice(app, tx, config)
    return list_notices(tx)


def _should_register(app: AppContext, tx: Transaction, config: NoticeConfig, row: NoticeRow | None) -> bool:
    if row is None:
        return True
    return not (row.fingerprint == config.fingerprint or row.renamed_to or _has_newer_owner(app, tx, row))


def _should_rename(app: AppContext, tx: Transaction, config: NoticeConfig, rows: Mapping[str, NoticeRow]) -> bool:
    old, new = rows.get(config.notice.renamed_from or ""), rows.get(config.name)
    if not old or old.renamed_to:
        return False
    if new and new.renamed_to:  # renaming to a tombstone undoes an earlier rename
        return new.renamed_to == old.name and not _has_newer_owner(app, tx, old)
    return True


def _has_newer_owner(app: AppContext, tx: Transaction, row: NoticeRow) -> bool:
    is_owner_alive = row.owner_seen_at is not None and abs(tx.now - row.owner_seen_at) < app.lease_seconds
    return is_owner_alive and row.owner_started_at > app.started_at


def _rename_and_register_notice(app: AppContext, tx: Transaction, config: NoticeConfig) -> None:
    pairs = []
    if (old := config.notice.renamed_from) and _should_rename(app, tx, config, list_notices(tx)):
        list_notices(tx, lock=True)
        if _should_rename(app, tx, config, list_notices(tx)):  # another process may have done it during the wait
            pairs = renames.rename_notice(app, tx, old, config.name)
    _register_notice(app, tx, config)
    if pairs:
        renames.apply_newer_fields(app, tx, config, pairs)


def _register_notice(app: AppContext, tx: Transaction, config: NoticeConfig) -> None:
    defaults, was_trial = encode_json(config.defaults), False
    if not insert_notice(tx, config.name, fingerprint=config.fingerprint, defaults=defaults, started_at=app.started_at):
        row = lock_notice(tx, config.name, "exclusive")
        if not (row and _should_register(app, tx, config, row)):
            return
        if config.defaults.calendar:  # a mistyped name would make every schedule invalid
            with error_location(f"notices.{config.name}"):
                app.get_calendars(tx)(config.defaults.calendar)
        update_settings(tx, config.name, fingerprint=config.fingerprint, defaults=defaults, started_at=app.started_at)
        if row.defaults not in (defaults, row.planned_defaults):
            restart_replanning(tx, config.name)
        was_trial = row.is_trial
    set_source_hash(tx, config.name, config.source_hash)
    trials.update_trial(tx, config, was_trial=was_trial)
