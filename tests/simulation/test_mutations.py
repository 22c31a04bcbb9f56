"""Mutation tests: disable one safeguard at a time, and require that the simulation detects it."""

import re
import sqlite3

import pytest
from msgspec.structs import replace

from duebook import recurrence
from duebook.db.sqlite import SqliteSession
from duebook.delivery import write_batch
from duebook.scheduling import enqueue
from tests.simulation.oracle import GuaranteeViolation
from tests.simulation.simulator import run_simulation


def patch_sql(monkeypatch, pattern, replacement):
    execute = SqliteSession.execute
    monkeypatch.setattr(
        SqliteSession, "execute", lambda self, sql, values: execute(self, re.sub(pattern, replacement, sql), values)
    )


def remove_unique_key(monkeypatch):
    """Remove both the primary key and the existence check before the insert."""
    patch_sql(monkeypatch, r",\s*PRIMARY KEY \(day, schedule, occurrence\)\s*\) WITHOUT ROWID", ")")
    monkeypatch.setattr(enqueue, "find_states", lambda tx, ids: {})


def remove_fencing_token(monkeypatch):
    patch_sql(monkeypatch, r"AND o\.lease_token = batch\.lease_token", "")
    patch_sql(monkeypatch, r", lease_token(\) IN \(SELECT .*), CAST\(lease_token AS bigint\)", r"\1")


def remove_sending_mark(monkeypatch):
    monkeypatch.setattr(write_batch, "mark_sending", lambda tx, jobs: None)


def remove_edit_rule(monkeypatch):
    """Discard the pending occurrence on an edit, so that the next one is the first that matches the new rule."""
    reschedule_cursor = recurrence.reschedule_cursor

    def reschedule_without_pending(old, new, cursor, *args, **options):
        return reschedule_cursor(old, new, cursor and replace(cursor, next=None), *args, **options)

    monkeypatch.setattr(recurrence, "reschedule_cursor", reschedule_without_pending)


def find_violation(database_url, seed, boosted_action):
    """Return the error message of one simulation, or "" if it passes."""
    try:
        run_simulation(database_url, seed, recipient_count=20, action_count=30, boosted_action=boosted_action)
    except (GuaranteeViolation, sqlite3.IntegrityError) as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("apply_mutation", "boosted_action", "expected_violation"),
    [
        (remove_unique_key, "edit_batch", "recorded once"),
        (remove_fencing_token, "suspend_worker", "received twice"),
        (remove_sending_mark, "kill_worker", "received twice"),
        (remove_edit_rule, "edit_batch", "was never recorded"),
    ],
)
def test_simulation_detects_mutation(tmp_path, monkeypatch, apply_mutation, boosted_action, expected_violation):
    apply_mutation(monkeypatch)
    violations = (find_violation(f"sqlite:///{tmp_path}/{seed}.db", seed, boosted_action) for seed in range(30))
    assert any(expected_violation in violation for violation in violations)
