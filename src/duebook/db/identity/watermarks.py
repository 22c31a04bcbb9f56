"""Watermarks: files outside the ledger that record how far it had got. A missing one is never an error."""

import logging
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from duebook.db.identity.storage import Storage
from duebook.util.files import FileId, get_file_id, replace_atomically

log = logging.getLogger("duebook")


class Watermark(Struct, frozen=True):
    ledger_id: str
    generation: int
    """A generation that the ledger has committed, so only a restore makes the ledger's lower."""
    storage: Storage
    sends_until: float
    """No delivery that was due after this instant has been claimed by this watermark's writers."""
    covers_all_senders: bool
    """False once another host has used the ledger, because that host may have sent after `sends_until`."""
    is_copied: bool = False
    """The file was not written in place, but copied or unpacked along with a ledger."""


class _WatermarkFile(Struct):
    file_id: FileId | None
    watermark: Watermark


def read_watermark(path: Path, ledger_id: str) -> Watermark | None:
    try:
        content = msgspec.json.decode(path.read_bytes(), type=_WatermarkFile)
    except OSError, ValueError:
        return None
    if content.watermark.ledger_id != ledger_id:
        return None
    file_id = get_file_id(path)
    return replace(content.watermark, is_copied=not (file_id and content.file_id and file_id.matches(content.file_id)))


def write_watermark(path: Path, watermark: Watermark) -> None:
    """Do nothing if `path` is unwritable, or if another process has written a later generation."""
    if (existing := read_watermark(path, watermark.ledger_id)) and existing.generation >= watermark.generation:
        return
    try:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(_WatermarkFile(get_file_id(temporary_path), watermark)))
    except OSError as error:
        log.debug("cannot write the watermark %s: %s", path, error.strerror)
