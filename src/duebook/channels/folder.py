"""A channel that writes each message to a file, for development."""

import os
import time
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
lazy import tempfile

from duebook.channels.base import Channel
from duebook.channels.mail import build_mail, validate_sender
from duebook.channels.validation import FilePath
from duebook.errors import InvalidInput
from duebook.models import Accepted, Answer, Down, Outgoing, Rejected
from duebook.util.threads import run_in_thread
lazy from duebook.channels.mime import encode_mail


@dataclass
class Folder(Channel):
    """Writes each message atomically to `{path}/{ref}.eml`, with mode 0600."""

    path: FilePath
    _: KW_ONLY
    sender: str = "duebook@localhost"

    carries = "email"

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not str(self.path) or "\0" in str(self.path):
            raise InvalidInput("path", self.path, "must be a directory path, such as outbox")
        validate_sender(self.sender)

    @property
    def looks_up(self) -> bool:
        return True

    async def send(self, outgoing: Outgoing) -> Answer:
        file = self._get_file_path(outgoing.ref)
        try:
            await run_in_thread(_write_atomically, file, encode_mail(build_mail(outgoing, self.sender), time.time()))
        except InvalidInput as error:
            return Rejected(str(error))
        except OSError as error:
            return Down(f"cannot write to {self.path}: {error.strerror}")
        return Accepted(file.name)

    async def lookup(self, ref: str, to: str) -> Accepted | None:
        file = self._get_file_path(ref)
        return Accepted(file.name) if file.exists() else None

    async def check(self) -> str | None:
        directory = Path(self.path).absolute()
        existing = next(path for path in (directory, *directory.parents) if os.access(path, os.F_OK))
        return None if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK) else f"cannot write to {self.path}"

    def _get_file_path(self, ref: str) -> Path:
        return Path(self.path, f"{ref}.eml")


def _write_atomically(file: Path, content: bytes) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=file.parent, prefix=".", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
        Path(temporary_path).replace(file)
    except OSError:
        Path(temporary_path).unlink(missing_ok=True)
        raise
