"""The parts that run the deterministic simulation."""

import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from soak.results import PartResult
from tests.simulation.oracle import GuaranteeViolation
from tests.simulation.runtime import COMMIT_FAULTS
from tests.simulation.simulator import run_simulation
from tests.simulation.sweep import create_sqlite_database, sweep_commits
from tests.support.servers import Postgres

_DELIVERY_COUNT = 1_000_000
_RECIPIENT_COUNTS = (6, 6, 6, 6, 6, 20, 3000)  # small runs cover more interleavings; large runs fill the batches
_MAX_ERROR_COUNT = 5
_DISABLE_FSYNC = "fsync=off"  # only workers crash in these parts, never the database server

type DatabaseFactory = Callable[[], AbstractContextManager[str]]


def run_seeds(directory: Path, scale: float, first_seed: int = 0) -> PartResult:
    """Run consecutive seeds until the provider has received `_DELIVERY_COUNT * scale` messages."""
    result = PartResult()
    with Postgres(_DISABLE_FSYNC) as server:
        for seed in itertools.count(first_seed):
            recipient_count = min(_RECIPIENT_COUNTS[seed % len(_RECIPIENT_COUNTS)], 6 + int(10_000 * scale))
            with server.database() if seed % 4 == 2 else create_sqlite_database(directory) as url:
                label = f"{url.partition(':')[0]}, {recipient_count} recipients"
                _run_and_record(result, label, partial(run_simulation, url, seed, recipient_count=recipient_count))
            result.fault_counts["seeds"] += 1
            if result.received_count >= _DELIVERY_COUNT * scale or len(result.errors) >= _MAX_ERROR_COUNT:
                break
    return result


def run_commit_sweeps(directory: Path, scale: float) -> PartResult:
    """Inject each fault at each commit. The sweep is exhaustive, so it ignores `scale`."""
    result = PartResult()
    with Postgres(_DISABLE_FSYNC) as server:
        configurations: list[tuple[str, DatabaseFactory, bool]] = [
            ("sqlite with a broker", partial(create_sqlite_database, directory), True),
            ("postgresql", server.database, False),
        ]
        for (label, create_database, uses_broker), fault in itertools.product(configurations, COMMIT_FAULTS):
            run = partial(sweep_commits, create_database, fault, uses_broker=uses_broker)
            _run_and_record(result, f"{label}, {fault}", run)
    return result


def _run_and_record(result: PartResult, label: str, run: Callable[[], Counter[str]]) -> None:
    try:
        counts = run()
    except GuaranteeViolation as error:
        result.errors.append(f"{label}, {error}")
        return
    result.expected_count += counts.pop("expected", 0)
    result.received_count += counts.pop("received", 0)
    result.unknown_count += counts.pop("unknown", 0)
    result.fault_counts += counts
