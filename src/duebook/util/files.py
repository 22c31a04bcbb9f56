"""File identity, atomic writes and the user's state directory."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self
lazy import ctypes
lazy import struct

_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_MASK_AND_BTIME = "=I76xqI"


class FileId(NamedTuple):
    """Identifies a file across renames. It omits the device number, which changes between containers."""

    inode: int
    birth_time_ns: int | None
    """Distinguishes files when an inode is reused. None if the file system does not report it."""

    def matches(self, other: Self) -> bool:
        birth_times = {self.birth_time_ns, other.birth_time_ns} - {None}
        return self.inode == other.inode and len(birth_times) <= 1


def get_file_id(path: Path) -> FileId | None:
    """Return None if `path` does not exist or is not accessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    if sys.platform == "linux":
        return FileId(status.st_ino, _read_statx_birth_time_ns(path))
    return FileId(status.st_ino, int(getattr(status, "st_birthtime", 0) * 1e9) or None)


def get_state_directory() -> Path | None:
    """Return Duebook's XDG state directory, or None if the user has no home directory."""
    if (path := Path(os.environ.get("XDG_STATE_HOME", ""))).is_absolute():
        return path / "duebook"
    try:
        return Path.home() / ".local/state/duebook"
    except RuntimeError:
        return None


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file, which is flushed to disk and renamed to `path` if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(8)}")
    try:
        temporary_path.touch(mode=0o600, exist_ok=False)
        with temporary_path.open("r+b") as file:
            yield temporary_path
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _read_statx_birth_time_ns(path: Path) -> int | None:
    """Call libc, because portable builds of Python lack `os.statx`."""
    buffer, statx = ctypes.create_string_buffer(_STATX_BYTES), getattr(ctypes.CDLL(None), "statx", None)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer):
        return None
    mask, seconds, nanoseconds = struct.unpack_from(_STATX_MASK_AND_BTIME, buffer)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else None
