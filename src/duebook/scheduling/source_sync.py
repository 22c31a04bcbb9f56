"""Import or sync a notice's schedules from a file, a query or a list."""

import os
from collections.abc import Iterable, Iterator
from hashlib import sha256

from msgspec.structs import replace

from duebook.context import AppContext
from duebook.db.ledger import get_ledger
from duebook.db.notices import list_notices, set_source_state
from duebook.errors import NO_VALUE, InvalidInput, NeedsConsent
from duebook.models import File, Query, Row, Schedule
from duebook.notice_config import NoticeConfig
from duebook.results import Changes
from duebook.scheduling.bulk_import import ImportOptions, describe_sync_problems, import_rows
from duebook.util.text import sanitize_text
lazy from duebook import sources

type Source = str | os.PathLike[str] | File | Query | Iterable[Schedule]


class RemovalsWithheld(NeedsConsent):
    """A sync saved its additions and edits, but removed nothing. `changes` has the counts."""

    def __init__(self, notice: str, changes: Changes) -> None:
        remedy = (
            f"would remove {changes.withheld:,} schedules. The rest was saved and none was removed; "
            "they are blocked until their rows return. If the removal is meant, pass --yes (yes=True)"
        )
        super().__init__("sync", notice, remedy)
        self.changes = changes


def import_source(app: AppContext, config: NoticeConfig, source: Source, options: ImportOptions) -> Changes:
    if not isinstance(source, str | os.PathLike | File | Query):
        return import_rows(app, config, (Row(line, each) for line, each in enumerate(source, start=1)), options)
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    return import_rows(app, config, read_stable_rows(config, source), replace(options, label=sources.get_label(source)))


def sync_source(app: AppContext, config: NoticeConfig, source: Source | None, options: ImportOptions) -> Changes:
    """Sync `source`, or the notice's own source if it is None."""
    if (source := config.notice.source if source is None else source) is None:
        raise InvalidInput("source", NO_VALUE, f"is not set for {config.name}; set it, or name a file")
    changes = import_source(app, config, source, replace(options, is_sync=True, removes_absent=True))
    if changes.withheld and not (options.dry_run or changes.invalid):
        raise RemovalsWithheld(config.name, changes)
    return changes


def sync_if_changed(app: AppContext, config: NoticeConfig) -> str | None:
    """Sync the notice's source, and return any error. A source that cannot be read leaves the schedules unchanged."""
    source = config.notice.source
    with app.database.read() as tx:
        notice, calendars_revision = list_notices(tx)[config.name], get_ledger(tx).calendars_revision
    if source is None or notice.fingerprint != config.fingerprint:
        return None
    try:
        if (version := _compute_version(config, source, calendars_revision)) == notice.source_version:
            return notice.source_error
        options = ImportOptions(is_sync=True, removes_absent=True, source_version=version)
        changes = import_source(app, config, source, options)
        return describe_sync_problems(changes, sources.get_label(source))
    except InvalidInput as error:
        message = sanitize_text(str(error))
        with app.database.write() as tx:
            set_source_state(tx, config.name, version=None, error=message)
        return message


def read_stable_rows(config: NoticeConfig, source: str | File | Query) -> Iterator[Row]:
    """Fail if the file changes while it is read, because its missing rows would count as removals."""
    version = sources.get_version(source)
    yield from _read_rows(config, source)
    if sources.get_version(source) != version:
        raise InvalidInput(sources.get_label(source), NO_VALUE, "changed while it was being read; try again")


def _read_rows(config: NoticeConfig, source: str | File | Query) -> Iterator[Row]:
    notice, carries = config.notice, config.channel.carries
    return sources.read_rows(source, config.name, carries=carries, when=notice.when, required=notice.required)


def _compute_version(config: NoticeConfig, source: str | File | Query, calendars_revision: int) -> str:
    """Hash the source, and everything else that could make an invalid row valid."""
    hasher = sha256(f"{config.fingerprint} {calendars_revision}".encode())
    if file_version := sources.get_version(source):
        hasher.update(file_version.encode(errors="replace"))
    else:
        for row in _read_rows(config, source):
            hasher.update(ascii((row.schedule, str(row.error))).encode())
    return hasher.hexdigest()
