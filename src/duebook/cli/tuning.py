"""Process-wide performance settings, which only the command line may change."""

import asyncio
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

lazy import uvloop

from duebook.util.async_bridge import loop_factory

# A database thread needs the GIL briefly between statements. By default it waits 5 ms each time the event loop is busy.
_SWITCH_INTERVAL_SECONDS = 0.0001
# A batch allocates thousands of tuples that reference counting frees, so frequent collections find nothing.
_GC_THRESHOLD = 50_000


@contextmanager
def tune_process() -> Iterator[None]:
    previous_interval, previous_thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    gc.set_threshold(_GC_THRESHOLD)
    try:
        with loop_factory.set(_create_event_loop):
            yield
    finally:
        sys.setswitchinterval(previous_interval)
        gc.set_threshold(*previous_thresholds)


def _create_event_loop() -> asyncio.AbstractEventLoop:
    return uvloop.new_event_loop() if find_spec("uvloop") else asyncio.new_event_loop()
