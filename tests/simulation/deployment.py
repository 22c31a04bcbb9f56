"""A simulated deployment: one database, its configuration, and the lifecycle of the processes that use it."""

import asyncio
from collections import Counter

from msgspec.structs import replace

from duebook import Duebook, Email, Notice, NotReady, Skip
from duebook.errors import LedgerUnavailable
from tests.simulation.fakes import FakeBroker, FakeProvider, IdempotentChannel, KeyedChannel, PlainChannel
from tests.simulation.model import COUNTDOWN_RULE
from tests.simulation.oracle import RENDER_SKIP_REASON, Oracle
from tests.simulation.runtime import COMMIT_FAULTS, Process, ProcessKilled, current_process

LEASE_SECONDS = 30


class Deployment:
    def __init__(self, database_url, runtime, concurrency):
        self.database_url, self.runtime, self.random = database_url, runtime, runtime.random
        self.oracle = Oracle(runtime.now)
        self.provider, self.broker = FakeProvider(runtime, self.oracle), FakeBroker(self.random)
        self.commit_fault_rate, self.uses_broker = 0.0, False
        self.processes, self.counts = [], Counter()
        rate_limit = self.random.choice((None, None, f"{concurrency**2 * 5}/s"))
        self.channels = {
            "plain": PlainChannel(provider=self.provider, concurrency=concurrency, rate=rate_limit),
            "keyed": KeyedChannel(provider=self.provider, concurrency=concurrency),
            "idempotent": IdempotentChannel(provider=self.provider, concurrency=concurrency),
        }
        # A process marks up to 2 * `concurrency` jobs as `sending` per channel. The bound covers "plain" and "keyed".
        self._max_unknown_per_process = 2 * concurrency * 2
        channel_names = self.random.sample(sorted(self.channels), 3)
        base = Notice(channel="", tz="Europe/Paris", at="07:30", max_attempts=3, subject="Hello", text="{{ key }}")
        self.notices = {
            "report": replace(
                base, channel=channel_names[0], when="daily", expire_after=self.random.choice((None, "6h")),
                subject=None, text=None, render=self._render_report,
            ),
            "check": replace(base, channel=channel_names[1], when="every 6h", catch_up="all"),
            "renewal": replace(base, channel=channel_names[2], when=COUNTDOWN_RULE, priority=1),
        }  # fmt: skip
        self.reader = self._create_process(lambda: None).book
        """A `Duebook` without fault injection, for assertions."""
        self.reader.migrate()

    def choose_commit_fault(self):
        return self.random.choice(COMMIT_FAULTS) if self.random.random() < self.commit_fault_rate else None

    def start_process(self, entry_point, **settings):
        process = self._create_process(self._choose_and_count_fault, **settings)
        process.start(entry_point)
        process.main_task.add_done_callback(lambda _: self._reap_process(process))
        self.processes.append(process)
        return process

    async def run_until_success(self, entry_point, **settings):
        """Run `entry_point` in a new process, and restart it after each crash or error."""
        while not self.oracle.violations:
            await asyncio.wait([task := self.start_process(entry_point, **settings).main_task])
            if not task.cancelled() and not task.exception():
                return

    def run_command(self, command):
        """Retry the synchronous `command(book)` until it succeeds. Virtual time does not advance."""
        while True:
            with self._create_process(self._choose_and_count_fault).book as book:
                try:
                    return command(book)
                except ProcessKilled, LedgerUnavailable:
                    continue

    async def join_processes(self):
        """Resume suspended processes, and wait until all processes have exited."""
        for process in self.processes:
            process.resume()
        while self.processes:
            await asyncio.wait([process.main_task for process in self.processes])
            await asyncio.sleep(0)

    def record_interruption(self, fault_name, process_count=1):
        """Count a fault that can expire the leases of `process_count` processes."""
        self.counts[fault_name] += 1
        self.oracle.interruption_times.append(self.runtime.now())
        self.oracle.max_unknown_count += self._max_unknown_per_process * process_count

    def _choose_and_count_fault(self):
        if fault := self.choose_commit_fault():
            self.counts["crash" if fault.startswith("crash") else "failed commit"] += 1
            self.oracle.interruption_times.append(self.runtime.now())
        return fault

    def _create_process(self, choose_fault, **settings):
        if self.uses_broker:
            settings |= {"broker": self.broker, "tick": "queue"}
        book = Duebook(
            self.database_url, channels=self.channels, notices=self.notices, lease=f"{LEASE_SECONDS}s", **settings
        )
        return Process(book, self.runtime.now(), choose_fault)

    def _reap_process(self, process):
        error = None if process.main_task.cancelled() else process.main_task.exception()
        if process.is_killed or error:
            self.oracle.max_unknown_count += self._max_unknown_per_process
        is_expected_exit = process.is_killed or isinstance(error, LedgerUnavailable | None)
        self.oracle.require(is_expected_exit, f"a process raised {error!r}")
        self.processes.remove(process)
        process.kill()
        process.book.close()

    async def _render_report(self, due):
        """Return a different text on each call, so that a replay that renders again is detected."""
        if self.random.random() < self.provider.fault_rate:
            await current_process.get().simulate_io(self.random.choice((0.01, 1, 8)))
            faults = self.oracle.injected_faults[due.key]
            match self.random.randrange(4):
                case 0:
                    faults.add(Skip)
                    return Skip(RENDER_SKIP_REASON)
                case 1:
                    faults.add(Exception)
                    raise RuntimeError("injected render error")
                case 2:
                    faults.add(Exception)
                    return NotReady("1m")
        return Email(subject="Report", text=f"Nonce: {self.random.random()}")
