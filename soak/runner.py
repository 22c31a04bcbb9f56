"""Run one part in a pool process. A forkserver process cannot import functions from `__main__.py`."""

import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import pytest

from soak.results import PartResult, format_table
from tests.support.state import use_temporary_state_directory

type Part = Callable[[Path, float], PartResult]


def run_part(name: str, part: Part, scale: float) -> PartResult:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind the stack, which stops the part's servers
    started_at = time.monotonic()
    with use_temporary_state_directory(), tempfile.TemporaryDirectory(prefix="duebook-soak-") as directory:
        try:
            result = part(Path(directory), scale)
        except Exception, pytest.skip.Exception:  # a missing server is a failure here, not a skip
            result = PartResult(errors=[traceback.format_exc()])
    result.elapsed_seconds = time.monotonic() - started_at
    print(format_table({name: result}).partition("\n")[2], file=sys.stderr)
    return result
