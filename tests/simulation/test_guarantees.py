from functools import partial

import pytest

from tests.simulation.runtime import COMMIT_FAULTS
from tests.simulation.simulator import run_simulation
from tests.simulation.sweep import create_sqlite_database, sweep_commits


@pytest.mark.parametrize("seed", range(4))
def test_guarantees_hold_for_random_actions_on_sqlite(tmp_path, seed):
    counts = run_simulation(f"sqlite:///{tmp_path}/duebook.db", seed, recipient_count=6, action_count=70)
    assert counts["received"] > 30


def test_guarantees_hold_for_random_actions_on_postgres(postgres):
    with postgres.database() as url:
        assert run_simulation(url, 6, recipient_count=6, action_count=50)["received"] > 30


def test_simulation_is_deterministic(tmp_path):
    first, second = (
        run_simulation(f"sqlite:///{tmp_path}/{index}.db", 7, recipient_count=4, action_count=30) for index in range(2)
    )
    assert first == second


@pytest.mark.parametrize("fault", COMMIT_FAULTS)
def test_guarantees_hold_with_fault_at_each_commit(tmp_path, fault):
    assert sweep_commits(partial(create_sqlite_database, tmp_path), fault, uses_broker=False)["swept commits"] > 15
