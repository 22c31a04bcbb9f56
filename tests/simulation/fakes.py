"""A fake provider, its channels and a fake broker, with fault injection."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass

from duebook.brokers.base import Broker, BrokerError, Received
from duebook.channels.base import Channel
from duebook.models import Accepted, Deferred, Down, InDoubt, ProviderEvent, Rejected, Throttled
from tests.simulation.runtime import current_process

_DAY_SECONDS = 86400
ERROR_RESPONSES = (
    Throttled("rate limited", 2), Throttled("rate limited"), Down("connection refused"), Deferred("temporary failure"),
    Deferred("temporary failure"), Rejected("permanent failure"), InDoubt("request timed out"),
)  # fmt: skip


class FakeProvider:
    def __init__(self, runtime, oracle):
        self.runtime, self.oracle, self.random = runtime, oracle, runtime.random
        self.fault_rate, self.latency_seconds = 0.0, 0.01
        self.accepted = {}
        """The acceptance time and the payload, by ref."""
        self.in_flight = Counter()
        """The number of open requests, by delivery key."""
        self.events = []
        self.request_hook = None
        """Called with the `Outgoing` at the start of each request. It may return an error response to force."""

    async def send(self, outgoing, replay_window):
        process = current_process.get()
        if process.is_killed:
            raise asyncio.CancelledError
        self.oracle.check_send(outgoing, process, may_be_replay=bool(replay_window))
        forced_error = self.request_hook and self.request_hook(outgoing)
        self.in_flight[outgoing.key] += 1
        try:
            await process.simulate_io(self.random.random() * self.latency_seconds)
            response = self._handle_request(outgoing, replay_window, forced_error)
            await process.simulate_io(self.random.random() * self.latency_seconds)
        finally:
            self.in_flight[outgoing.key] -= 1
            if not self.in_flight[outgoing.key]:
                del self.in_flight[outgoing.key]
        return response

    def _handle_request(self, outgoing, replay_window, forced_error):
        has_fault = forced_error or self.random.random() < self.fault_rate
        if forced_error or (has_fault and self.random.random() < 0.8):
            response = forced_error or self.random.choice(ERROR_RESPONSES)
        else:
            self._accept_message(outgoing, replay_window)
            response = InDoubt("response lost") if has_fault else Accepted(f"id-{outgoing.ref}")
        if has_fault:
            self.oracle.injected_faults[outgoing.key].add(type(response))
        return response

    def _accept_message(self, outgoing, replay_window):
        now, payload = self.runtime.now(), (outgoing.to, outgoing.message.text)
        accepted_at, accepted_payload = self.accepted.get(outgoing.ref, (None, None))
        if replay_window and accepted_at and now - accepted_at < replay_window:
            is_valid_replay = payload == accepted_payload or replay_window > _DAY_SECONDS
            self.oracle.require(is_valid_replay, f"{outgoing.key} was replayed with a different payload")
            return
        self.accepted[outgoing.ref] = now, payload
        self.oracle.record_receipt(outgoing.key)
        if self.random.random() < self.fault_rate:
            kind = self.random.choice(("accepted", "delivered", "bounced"))
            self.events.append(ProviderEvent(kind=kind, ref=outgoing.ref))


@dataclass(kw_only=True)
class PlainChannel(Channel):
    """Has no deduplication, like SMTP."""

    provider: FakeProvider

    async def send(self, outgoing):
        return await self.provider.send(outgoing, self.replay_window)


class KeyedChannel(PlainChannel):
    """Deduplicates by idempotency key for one day, requires an identical payload, and supports lookup."""

    replay_window, looks_up, confirms = _DAY_SECONDS, True, True

    async def lookup(self, ref, to):
        is_found = ref in self.provider.accepted and self.provider.random.random() < 0.5
        return Accepted(f"id-{ref}") if is_found else None


class IdempotentChannel(PlainChannel):
    """Deduplicates by idempotency key without a time limit, and ignores the payload of a replay."""

    replay_window, replays_by_key_alone = float("inf"), True


class FakeBroker(Broker):
    """Drops, duplicates and reorders messages, and fails requests, each with the probability `fault_rate`."""

    def __init__(self, random):
        self.random, self.queue, self.fault_rate = random, [], 0.0

    @asynccontextmanager
    async def connect(self):
        yield self

    async def publish(self, messages):
        await current_process.get().simulate_io(0.005)
        for message in messages:
            self.queue += [message.keys] * (self.random.choice((0, 2, 3)) if self._should_inject_fault() else 1)
        self._maybe_raise_error()
        return [message for message in messages if self._should_inject_fault()] if self._should_inject_fault() else []

    async def receive(self, limit, timeout):
        await current_process.get().simulate_io(0.005 if self.queue else timeout)
        if self._should_inject_fault():
            self.random.shuffle(self.queue)
        batch, self.queue = self.queue[:limit], self.queue[limit:]
        self._maybe_raise_error()
        return [Received(list(keys), keys) for keys in batch]

    async def ack(self, messages):
        await self.release([message for message in messages if self._should_inject_fault()])

    async def release(self, messages):
        self.queue += [message.receipt for message in messages]

    def _should_inject_fault(self):
        return self.random.random() < self.fault_rate

    def _maybe_raise_error(self):
        if self._should_inject_fault():
            raise BrokerError("request timed out")
