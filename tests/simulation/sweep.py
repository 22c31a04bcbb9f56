"""Exhaustive fault injection: repeat a one-day scenario, with the fault at the first commit, then the second, etc."""

import asyncio
import itertools
import tempfile
from collections import Counter
from contextlib import contextmanager

from tests.simulation.simulator import HOUR_SECONDS, run_scenario


class _SingleFaultScenario:
    def __init__(self, fault, commit_number, uses_broker):
        self.fault, self.commit_number, self.uses_broker = fault, commit_number, uses_broker
        self.commit_count = 0

    async def __call__(self, simulator):
        simulator.uses_broker, simulator.choose_commit_fault = self.uses_broker, self._choose_fault
        for notice in simulator.notices:
            simulator.workload.add_recipients(notice, 2)
        await asyncio.sleep(24 * HOUR_SECONDS)
        await simulator.start_ticks(process_count=1)
        await simulator.join_processes()
        simulator.choose_commit_fault = lambda: None

    def _choose_fault(self):
        self.commit_count += 1
        return self.fault if self.commit_count == self.commit_number else None


def sweep_commits(create_database, fault, *, uses_broker):
    """Return the summed counts of all runs. `create_database()` is a context manager that yields a database URL."""
    counts = Counter()
    for commit_number in itertools.count(1):
        scenario = _SingleFaultScenario(fault, commit_number, uses_broker)
        with create_database() as url:
            counts += run_scenario(url, scenario, seed=0, recipient_count=2)
        if scenario.commit_count < commit_number:
            break
        counts["swept commits"] += 1
    return counts


@contextmanager
def create_sqlite_database(parent_directory):
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        yield f"sqlite:///{directory}/duebook.db"
