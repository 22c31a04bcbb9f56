import json
from collections import Counter

import pytest

from duebook import Email, InvalidInput, Skip
from duebook.models import Deferred, InDoubt, Rejected
from tests.monitoring.conftest import AFTER_DUE

NO_TEMPLATE = {"subject": None, "text": None}


def test_cohort_counts_sum_to_owed_and_match_the_ledger(harness):
    def render(due):
        due.record_usage("small", 100, 7)
        return Skip("nothing new") if due.id == "idle" else Email("Report", "Hi")

    harness.configure({**NO_TEMPLATE, "render": render, "shadow": True, "live_tenants": ["north"]})
    harness.send_results = {"lost": InDoubt("?"), "bad": Rejected("no"), "slow": Deferred("later")}
    harness.save_schedules("lost", "bad", "slow", "idle", "a", "b", tenant="north")
    harness.save_schedules("c", tenant="south")
    harness.set_time("2026-08-15T05:31:00Z").tick()

    status = harness.book.status()
    assert [(cohort.cohort, cohort.tenant) for cohort in status.cohorts] == [
        (day, tenant) for day in ("2026-08-15", "2026-08-14") for tenant in ("north", "south")
    ]
    today = status.cohorts[0]
    assert (today.owed, today.sent, today.waiting, today.unknown, today.failed, today.skipped) == (6, 2, 1, 1, 1, 1)
    ledger_counts = Counter((delivery.cohort, delivery.tenant) for delivery in harness.book.deliveries())
    for cohort in status.cohorts:
        assert cohort.owed == ledger_counts[cohort.cohort, cohort.tenant]
        assert (
            cohort.owed
            == cohort.sent
            + cohort.waiting
            + cohort.unknown
            + cohort.skipped
            + cohort.expired
            + cohort.failed
            + cohort.shadow
        )
    assert (status.totals.owed, status.totals.expired, status.totals.shadow) == (14, 6, 2)
    (usage,) = status.usage
    assert (usage.model, usage.calls, usage.input_tokens, usage.output_tokens) == ("small", 6, 600, 42)
    assert harness.book.status(tenant="south").usage == []
    assert [cohort.owed for cohort in harness.book.status(by_tenant=False).cohorts] == [7, 7]
    lines = [json.loads(line) for line in harness.run_cli("status", "--cohort", "2026-08-15", "--json").splitlines()]
    assert [line["kind"] for line in lines] == ["cohort", "cohort", "usage"]
    assert "tokens in" in harness.run_cli("status")


def test_old_cohorts_are_shown_on_request_and_future_deadlines_always(harness):
    harness.save_schedules("a")
    harness.save_schedules("b", when="30d before deadline", deadline="2026-09-13")
    harness.set_time(AFTER_DUE).tick()
    harness.book.remove("report", "a")
    assert [cohort.cohort for cohort in harness.set_time("2026-09-01T00:00:00Z").status().cohorts] == ["2026-09-13"]
    assert [cohort.cohort for cohort in harness.book.status(until="2026-08-15").cohorts] == ["2026-08-14"]
    assert len(harness.book.status(since="2026-01-01").cohorts) == 2


@pytest.mark.parametrize(
    "filters", [{"notice": "reprot"}, {"since": "tuesday"}, {"since": "2026-08-02", "until": "2026-08-01"}]
)
def test_invalid_filter_is_rejected(harness, filters):
    harness.save_schedules("a")
    with pytest.raises(InvalidInput):
        harness.book.status(**filters)


def test_read_only_commands_do_not_create_a_ledger(harness):
    for arguments in (["status"], ["alerts"], ["explain", "report", "a"], ["forecast"], ["doctor"], ["status"]):
        harness.run_cli(*arguments, exit_code=2)
