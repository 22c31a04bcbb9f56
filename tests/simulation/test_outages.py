"""Simulate a provider that rejects every message with replies that blame the message."""

import asyncio

import pytest

from duebook.channels import Deferred, Down, Rejected, Throttled
from duebook.delivery import circuit_breaker
from tests.simulation.deployment import LEASE_SECONDS
from tests.simulation.oracle import GuaranteeViolation
from tests.simulation.simulator import HOUR_SECONDS, run_scenario

OUTAGE_RESPONSES = (
    Rejected("sender is not verified"), Deferred("insufficient storage"), Down("relay denied", may_be_recipient=True),
    Throttled("try later", may_be_recipient=True),
)  # fmt: skip


async def run_outage(simulator):
    """With crashes and failed commits, no delivery may fail. `run_scenario` then checks that each is received once."""
    simulator.uses_broker = False
    simulator.workload.add_recipients("check", simulator.recipient_count)
    await simulator.run_until_success(lambda book: book.ascan())
    await asyncio.sleep(7 * HOUR_SECONDS)
    await simulator.run_until_success(lambda book: book.ascan())
    simulator.commit_fault_rate = 0.02
    simulator.provider.request_hook = lambda outgoing: simulator.random.choice(OUTAGE_RESPONSES)
    for _ in range(8):
        simulator.start_process(lambda book: book.atick("20s"))
        await simulator.join_processes()
        await asyncio.sleep(simulator.random.choice((LEASE_SECONDS + 1, 600)))
    simulator.provider.request_hook = None
    for delivery in simulator.reader.proofs():
        # `attempts` would also count those of a poison suspect whose worker crashed.
        is_charged = delivery.state == "failed" or any(event.kind == "attempt failed" for event in delivery.history)
        simulator.oracle.require(not is_charged, f"{delivery.key} was charged for an outage")


@pytest.mark.parametrize("seed", range(5))
def test_outage_fails_no_delivery(tmp_path, seed):
    counts = run_scenario(f"sqlite:///{tmp_path}/duebook.db", run_outage, seed=seed, recipient_count=40)
    assert counts["received"] >= 30


def test_simulation_detects_a_breaker_that_blames_each_message(tmp_path, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "find_scope", lambda evidence: "message")
    with pytest.raises(GuaranteeViolation, match="charged for an outage"):
        run_scenario(f"sqlite:///{tmp_path}/duebook.db", run_outage, seed=0, recipient_count=40)
