"""Decide whether a ledger is the original, a restored backup or a copy. These are pure functions."""

from collections.abc import Sequence
from enum import Enum, auto

from duebook.db.identity.storage import FileStorage, PostgresStorage, Storage
from duebook.db.identity.watermarks import Watermark

_MAX_REPLICATION_LAG_SECONDS = 60
"""A promoted standby that lacks more than this, such as a delayed replica, is treated as a backup."""


class LedgerKind(Enum):
    ORIGINAL = auto()
    FAILOVER = auto()
    RESTORED = auto()
    COPY = auto()


def classify_ledger(
    recorded: Storage, current: Storage, generation: int, watermarks: Sequence[Watermark], *, original_exists: bool
) -> LedgerKind:
    """`recorded` and `generation` are stored in the ledger, and `current` is where it is now."""
    match recorded, current:
        case FileStorage(), FileStorage() if not original_exists:
            return _classify_file(recorded, current, generation, watermarks)
        case PostgresStorage(), PostgresStorage() if not original_exists:
            return _classify_postgres(recorded, current, generation, watermarks)
    return LedgerKind.COPY


def _classify_file(
    recorded: FileStorage, current: FileStorage, generation: int, watermarks: Sequence[Watermark]
) -> LedgerKind:
    if recorded.file_id and current.file_id and not recorded.file_id.matches(current.file_id):
        # A new file is a move or a restore only if this host was the ledger's last sender.
        watermarks = [each for each in watermarks if not each.is_copied and each.generation >= generation]
        if not watermarks:
            return LedgerKind.COPY
    return LedgerKind.RESTORED if any(each.generation > generation for each in watermarks) else LedgerKind.ORIGINAL


def _classify_postgres(
    recorded: PostgresStorage, current: PostgresStorage, generation: int, watermarks: Sequence[Watermark]
) -> LedgerKind:
    # pg_upgrade creates a cluster, with its own timelines and database OIDs, but keeps the rows in place.
    is_new_cluster = _has_changed(recorded.system_id, current.system_id)
    is_new_timeline = not is_new_cluster and _has_changed(recorded.timeline, current.timeline)
    is_new_database = not is_new_cluster and _has_changed(recorded.database_oid, current.database_oid)
    is_reloaded = is_new_database or _has_changed(recorded.marker_version, current.marker_version)
    ahead = [each for each in watermarks if each.generation > generation]

    if is_new_timeline and not is_reloaded and _is_promoted_standby(recorded, current, ahead):
        return LedgerKind.FAILOVER
    if not (ahead or is_reloaded or is_new_timeline):
        return LedgerKind.ORIGINAL
    if is_reloaded and not (is_new_cluster or is_new_timeline or is_new_database):
        is_other_database = False
    elif is_reloaded and is_new_cluster and not ahead:
        is_other_database = True
    else:  # at another address, the original may still be running, as when staging is cloned from a snapshot
        last_storage = max(ahead, key=lambda each: each.generation).storage if ahead else recorded
        is_other_database = last_storage.location != current.location
    if is_other_database:
        return LedgerKind.COPY
    is_up_to_date = any(each.generation == generation and each.covers_all_senders for each in watermarks)
    return LedgerKind.ORIGINAL if is_up_to_date and not ahead else LedgerKind.RESTORED


def _is_promoted_standby(recorded: PostgresStorage, current: PostgresStorage, ahead: Sequence[Watermark]) -> bool:
    """A standby was running at the ledger's last write, whereas a server that recovered a backup started later."""
    lost_writes = [each.storage.observed_at for each in ahead if isinstance(each.storage, PostgresStorage)]
    lag_seconds = max(lost_writes, default=0) - recorded.observed_at
    return (current.server_started_at or 0) <= recorded.observed_at and lag_seconds <= _MAX_REPLICATION_LAG_SECONDS


def _has_changed(recorded: object, current: object) -> bool:
    """A property that could not be read counts as unchanged."""
    return recorded is not None and current is not None and recorded != current
