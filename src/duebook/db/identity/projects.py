"""Record that a project has had a ledger, so that a mistyped or deleted one is not replaced by an empty one."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from duebook.errors import InvalidInput
from duebook.util.files import get_state_directory, replace_atomically


class ProjectRecord:
    """A file in the state directory. If it is missing or unwritable, the project counts as new."""

    def __init__(self, project_path: Path) -> None:
        """`project_path` is the configuration file, or the module that defines the `Duebook`."""
        name, state_directory = sha256(os.fsencode(project_path.resolve())).hexdigest()[:32], get_state_directory()
        self._path = state_directory / "projects" / name if state_directory else None

    def require_new_project(self, label: str) -> None:
        """Call this if the database `label` has no ledger."""
        if previous_label := self._read_label():
            remedy = (
                f"holds no ledger, but this project had one at {previous_label}. An empty ledger would repeat messages "
                "and lack the unsubscribes. Correct `database`, restore a backup, or run `duebook migrate` to start "
                "a new ledger"
            )
            raise InvalidInput("database", label, remedy)

    def save_label(self, label: str) -> None:
        if self._path and self._read_label() != label:
            with suppress(OSError), replace_atomically(self._path) as temporary_path:
                temporary_path.write_bytes(os.fsencode(label))

    def delete_label(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _read_label(self) -> str | None:
        try:
            return os.fsdecode(self._path.read_bytes()) if self._path else None
        except OSError:
            return None
