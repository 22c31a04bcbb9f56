"""Keep Duebook's watermarks and project records out of the user's home directory."""

import os
import tempfile
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def use_temporary_state_directory():
    with tempfile.TemporaryDirectory(prefix="duebook-state-") as path, patch.dict(os.environ, XDG_STATE_HOME=path):
        yield


def build_minimal_env(**variables):
    """Return an environment that has only `variables` and the current state directory."""
    return {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"], **variables}
