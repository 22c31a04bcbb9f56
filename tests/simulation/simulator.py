"""Deterministic simulation: run a seeded sequence of random actions, and check the result with the oracle.

To trace one seed: python -m tests.simulation.simulator SEED [RECIPIENT_COUNT [DATABASE_URL]]
"""

import asyncio
import datetime as dt
import logging
import random
import sys
import tempfile
from contextlib import contextmanager

from msgspec.structs import replace

from tests.simulation.deployment import LEASE_SECONDS, Deployment
from tests.simulation.fakes import ERROR_RESPONSES
from tests.simulation.invariants import find_invariant_violations
from tests.simulation.oracle import GuaranteeViolation
from tests.simulation.runtime import VirtualRuntime, current_process
from tests.simulation.workload import DUE_TIME_STEP_SECONDS, LOCAL_TIMES, TIME_ZONES, Workload
from tests.support.state import use_temporary_state_directory

HOUR_SECONDS = 3600
_PENDING_STATES = ("queued", "claimed", "sending")
# Each is a few days before a DST transition in one of `TIME_ZONES`.
_START_DATES = ("2027-03-10", "2027-03-25", "2027-04-01", "2027-09-30", "2027-10-28", "2027-11-03")
# The keys are methods of `Simulator`.
_ACTION_WEIGHTS = {
    "start_ticks": 10, "start_worker": 2, "advance_time": 14, "edit_schedule": 14, "edit_batch": 3,
    "edit_during_send": 5, "add_schedules": 1, "deploy_config": 2, "toggle_pause": 2, "toggle_suppression": 1,
    "kill_worker": 2, "suspend_worker": 4, "step_clock": 2, "randomize_fault_rates": 3, "post_events": 2,
    "resolve_deliveries": 2, "prune_ledger": 1,
}  # fmt: skip


class Simulator(Deployment):
    def __init__(self, database_url, runtime, recipient_count):
        self.recipient_count, self.is_small = recipient_count, recipient_count < 100
        super().__init__(database_url, runtime, runtime.random.choice((2, 4)) if self.is_small else 32)
        self.workload, self.pruned_keys = Workload(self), set()
        self.uses_broker = self.random.random() < 0.3

    async def run_actions(self, action_count, boosted_action, trace):
        for notice in self.notices:
            self.workload.add_recipients(notice, self.recipient_count)
        await self.randomize_fault_rates()
        weights = [weight * (8 if action == boosted_action else 1) for action, weight in _ACTION_WEIGHTS.items()]
        for action in self.random.choices(list(_ACTION_WEIGHTS), weights, k=action_count):
            trace(f"{dt.datetime.fromtimestamp(self.runtime.now(), dt.UTC):%F %T.%f} {action}")
            await getattr(self, action)()
            await asyncio.sleep(self.random.choice((0.005, 0.02, 0.1, 1)))
            if self.is_small and self.random.random() < 0.1:
                self.oracle.violations += find_invariant_violations(self.reader)
            if self.oracle.violations:
                return

    async def start_ticks(self, process_count=None):
        for _ in range(process_count or self.random.choice((1, 1, 2, 3))):
            self.start_process(self._run_tick)

    async def start_worker(self):
        book = self.start_process(lambda book: book.arun()).book
        asyncio.get_running_loop().call_later(self.random.choice((0.05, 2, LEASE_SECONDS + 5)), book.stop)

    async def advance_time(self):
        durations = (LEASE_SECONDS + 1, 600, *(hours * HOUR_SECONDS for hours in (2, 5, 9, 26)))
        await asyncio.sleep(self.random.choice(durations))
        if self.random.random() < 0.7:
            await self.start_ticks()

    async def edit_schedule(self):
        """Edit one of the first 4 schedules of a notice, so that edits accumulate."""
        recipient = self.random.choice(self._choose_notice_recipients()[:4])
        self.workload.edit_recipient(recipient, self.random.choice((1, 1, 2, 3)))

    async def edit_batch(self):
        recipients = self._choose_notice_recipients()
        for recipient in (sample := self.random.sample(recipients, len(recipients) // 3 + 1)):
            self.workload.mutate_recipient(recipient)
        self.workload.save_recipients(sample)

    async def edit_during_send(self):
        """Edit a schedule while its request is in flight, and then fail the request."""

        def edit_and_fail(outgoing):
            if outgoing.notice == "check":
                return None
            self.provider.request_hook = None
            recipient = self.workload.recipients[outgoing.notice][int(outgoing.id.removeprefix("p"))]
            self.workload.edit_recipient(recipient, self.random.choice((1, 2, 3)))
            return self.random.choice(ERROR_RESPONSES)

        await asyncio.sleep(3 * HOUR_SECONDS)
        await self._tick_with_hook(edit_and_fail, 5)

    async def add_schedules(self):
        self.workload.add_recipients(self.random.choice(list(self.notices)), self.random.choice((1, 3)))

    async def deploy_config(self):
        """Stop all processes, change one notice's defaults and subject, and enable or disable the broker."""
        for process in self.processes:
            self.random.choice((process.kill, process.book.stop))()
        while self.processes:  # repeat the request for processes that are suspended or still starting
            await asyncio.sleep(0.5)
            for process in self.processes:
                process.resume()
                process.book.stop()
        await self._skip_imminent_due_time()
        name = self.random.choice(list(self.notices))
        old = self.notices[name]
        change = self.random.choice(({"at": self.random.choice(LOCAL_TIMES)}, {"tz": self.random.choice(TIME_ZONES)}))
        new = replace(old, **change, version=old.version + 1, subject=old.subject and f"Version {old.version + 1}")
        self.notices, self.uses_broker = self.notices | {name: new}, self.random.random() < 0.3
        if (new.at, new.tz) != (old.at, old.tz):
            self.workload.update_models(self.workload.recipients[name], is_notice_change=True)
        await self.run_until_success(lambda book: book.ascan())

    async def toggle_pause(self):
        if self.oracle.paused_at:
            self._resume_notices()
        else:
            notice = self.random.choice((None, *self.notices))
            self.run_command(lambda book: book.pause(notice))
            self.oracle.paused_at |= dict.fromkeys([notice] if notice else self.notices, self.runtime.now())

    async def toggle_suppression(self):
        recipient = self.random.choice(self._choose_notice_recipients())
        if self.oracle.suppressed_at.pop(recipient.to, None):
            self.run_command(lambda book: book.lift(recipient.to))
        else:
            self.run_command(lambda book: book.suppress(recipient.to))
            self.oracle.suppressed_at[recipient.to] = self.runtime.now()
            self.oracle.ever_suppressed.add((recipient.notice, recipient.id))

    async def kill_worker(self):
        """Kill a worker at about the time when the provider accepts its message."""

        def kill_sender(outgoing):
            self.provider.request_hook = None
            self.counts["crash"] += 1
            asyncio.get_running_loop().call_later(self.provider.latency_seconds * 0.9, current_process.get().kill)

        await asyncio.sleep(3 * HOUR_SECONDS)
        await self._tick_with_hook(kill_sender, 5)

    async def suspend_worker(self):
        """Suspend a sending worker until its lease expires, and resume it while another sends on the same channel."""
        suspended, channel = None, self.random.choice(("plain", "plain", *self.channels))

        def suspend_sender(outgoing):
            nonlocal suspended
            if self.notices[outgoing.notice].channel == channel:
                self.provider.request_hook = None
                suspended = current_process.get()
                suspended.suspend()
                self.record_interruption("suspension")

        def resume_on_other_sender(outgoing):
            is_same_channel = self.notices[outgoing.notice].channel == channel
            if suspended and is_same_channel and current_process.get() is not suspended:
                suspended.resume()

        await asyncio.sleep(15 * HOUR_SECONDS)
        await self._tick_with_hook(suspend_sender, LEASE_SECONDS + 2, process_count=1)
        original_latency = self.provider.latency_seconds
        self.provider.latency_seconds = 1 if original_latency else 0
        await self._tick_with_hook(resume_on_other_sender, 5)
        self.provider.latency_seconds = original_latency
        if suspended:
            suspended.resume()

    async def step_clock(self):
        if self.random.random() < 0.5:
            self.runtime.wall_clock_offset += self.random.choice((LEASE_SECONDS * 2, HOUR_SECONDS, 30 * HOUR_SECONDS))
        else:
            # Later edits depend on what was due before the rollback, so bring the ledger and the model up to date.
            await self._skip_imminent_due_time()
            await self.run_until_success(lambda book: book.ascan())
            for model in self.oracle.models.values():
                model.advance_to(self.runtime.now())
            for process in self.processes:
                process.saw_clock_rollback = True
            self.oracle.scan_intervals.clear()
            self.runtime.wall_clock_offset -= self.random.choice((2, LEASE_SECONDS * 2, HOUR_SECONDS))
        self.record_interruption("clock step", len(self.processes))
        await asyncio.sleep(1)

    async def randomize_fault_rates(self):
        factor = 1 if self.is_small else 0.2
        self.commit_fault_rate = self.random.choice((0, 0.01, 0.04)) * factor
        self.provider.fault_rate = self.random.choice((0, 0.05, 0.3)) * factor**3
        self.provider.latency_seconds = self.random.choice((0.001, 0.05, 1)) if self.is_small else 0
        self.broker.fault_rate = self.random.choice((0, 0.1, 0.3)) * factor
        self.runtime.database_latency_seconds = self.random.choice((0.002, 0.02, 0.05))

    async def post_events(self):
        """Record provider events out of order, with duplicates and omissions."""
        events = self.provider.events
        sample = self.random.choices(events, k=len(events))
        self.run_command(lambda book: book.record_events(*sample))
        del events[: len(events) // 2]

    async def resolve_deliveries(self):
        """Reconcile, or act as an operator: retry failed deliveries, and resolve unknowns from the provider's log."""
        if self.random.random() < 0.3:
            self.start_process(lambda book: book.areconcile())
            return
        for delivery in [*self.reader.deliveries(state="unknown"), *self.reader.deliveries(state="failed")][:6]:
            if delivery.key not in self.provider.in_flight:
                self._check_outcome(delivery)
                self.oracle.find_expected(delivery.key).is_manually_requeued = True
                self.run_command(lambda book, delivery=delivery: self._resolve_delivery(book, delivery))

    async def prune_ledger(self):
        await self.join_processes()
        before = self._load_deliveries()
        await self.run_until_success(lambda book: book.aprune(), retain="2d")
        for key in before.keys() - self._load_deliveries().keys():
            state = before[key].state
            self.oracle.require(state not in (*_PENDING_STATES, "unknown"), f"{key} was pruned in state {state}")
            self._check_outcome(before[key])
            self.pruned_keys.add(key)

    async def drain_and_verify(self):
        """Disable fault injection, and require that every due delivery reaches a final state without an operator."""
        until = self.runtime.now()
        self.commit_fault_rate = self.provider.fault_rate = self.broker.fault_rate = 0
        self._resume_notices()
        for _ in range(4):
            await self.join_processes()
            await self.run_until_success(self._run_tick)
            if not any(next(self.reader.deliveries(state=state), None) for state in _PENDING_STATES):
                break
            await asyncio.sleep(2 * HOUR_SECONDS)
        deliveries = self._load_deliveries()
        for key, delivery in deliveries.items():
            self.oracle.require(key not in self.pruned_keys, f"{key} was recorded again after it was pruned")
            self._check_outcome(delivery)
        self.oracle.check_totals(deliveries.keys() | self.pruned_keys, until)
        self.oracle.violations += find_invariant_violations(self.reader)
        self.counts.update(
            expected=len(deliveries) + len(self.pruned_keys),
            received=len(self.oracle.received_keys),
            unknown=sum(delivery.state == "unknown" for delivery in deliveries.values()),
        )

    async def _run_tick(self, book):
        started_at = self.runtime.now()
        if not (await book.atick()).unfinished and not current_process.get().saw_clock_rollback:
            self.oracle.scan_intervals.append((started_at, self.runtime.now()))
        if self.uses_broker:
            await book.adrain()

    async def _tick_with_hook(self, request_hook, seconds, process_count=None):
        self.provider.request_hook = request_hook
        await self.start_ticks(process_count)
        await asyncio.sleep(seconds)
        self.provider.request_hook = None

    def _resume_notices(self):
        self.run_command(lambda book: book.resume())
        self.oracle.paused_at.clear()

    def _resolve_delivery(self, book, delivery):
        if book.delivery(delivery.key).state != delivery.state:
            return
        if delivery.state == "failed":
            book.retry(keys=[delivery.key])
        else:
            book.resolve(keys=[delivery.key], sent=delivery.key in self.oracle.received_keys)

    def _check_outcome(self, delivery):
        self.oracle.check_outcome(delivery, is_unknown_bounded=self.notices[delivery.notice].channel != "idempotent")

    def _load_deliveries(self):
        return {delivery.key: delivery for delivery in self.reader.deliveries()}

    def _choose_notice_recipients(self):
        return self.workload.recipients[self.random.choice(("report", "report", "renewal", "renewal", "check"))]

    async def _skip_imminent_due_time(self):
        """Ensure that no occurrence becomes due between a change to the model and the same change to the ledger."""
        if (remaining_seconds := -self.runtime.now() % DUE_TIME_STEP_SECONDS) < 120:
            await asyncio.sleep(remaining_seconds + 1)


def run_scenario(database_url, scenario, *, seed, recipient_count):
    """Await `scenario(simulator)`, then drain and verify. Return the counts, or raise `GuaranteeViolation`."""
    start_time = dt.datetime.fromisoformat(f"{_START_DATES[seed % len(_START_DATES)]}T09:20:00.5Z")
    runtime = VirtualRuntime(random.Random(seed), start_time.timestamp())

    async def main():
        simulator = Simulator(database_url, runtime, recipient_count)
        with simulator.reader:
            await scenario(simulator)
            if not simulator.oracle.violations:
                await simulator.drain_and_verify()
            for process in simulator.processes:
                process.kill()
            await simulator.join_processes()
        return simulator

    with _seed_random_and_disable_logging(seed):
        simulator = runtime.run(main())
    if violations := simulator.oracle.violations:
        raise GuaranteeViolation(f"seed {seed}: {'; '.join(violations[:5])}")
    return simulator.counts


def run_simulation(
    database_url, seed, *, recipient_count=10, action_count=100, boosted_action=None, trace=lambda line: None
):
    """Run random actions on `recipient_count` schedules per notice. `boosted_action` has 8 times its usual weight."""
    return run_scenario(
        database_url,
        lambda simulator: simulator.run_actions(action_count, boosted_action, trace),
        seed=seed,
        recipient_count=recipient_count,
    )


@contextmanager
def _seed_random_and_disable_logging(seed):
    state = random.getstate()
    random.seed(seed)  # the worker's jitter uses the global generator
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        random.setstate(state)


if __name__ == "__main__":
    with use_temporary_state_directory():
        seed, recipient_count, url = [*sys.argv[1:], None, None][:3]
        url = url or f"sqlite:///{tempfile.mkdtemp()}/duebook.db"
        print(url)
        print(run_simulation(url, int(seed), recipient_count=int(recipient_count or 10), trace=print))
