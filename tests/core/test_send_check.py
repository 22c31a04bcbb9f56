"""A notice's `check` in the worker: its results, its values, its failures and `Stop`."""

import asyncio
import datetime as dt
from decimal import Decimal

import pytest

from duebook import Email, InvalidInput, Notice, NotReady, Schedule, Skip, Stop
from duebook.channels import Deferred, InDoubt

BALANCE_SUBJECT = "{{ id }} {{ data.balance }}"
NEXT_DAY = "2026-08-15T05:31:00Z"


def get_delivery(harness, id="a"):
    return harness.book.delivery(f"report:{id}:2026-08-14")


def list_check_alerts(harness):
    return [alert for alert in harness.book.alerts() if alert.subject == "report check"]


def raise_connection_error(due):
    raise ConnectionError("cannot reach https://user:hunter2@app.example.org")


@pytest.mark.parametrize(
    ("result", "expected_state", "expected_reason"),
    [
        (None, "submitted", None),
        (True, "submitted", None),
        ({}, "submitted", None),
        (False, "skipped", "check returned False"),
        (Skip("paid"), "skipped", "paid"),
        (Stop("closed"), "skipped", "closed"),
        (NotReady("1h"), "queued", "check is not ready"),
        (1, "queued", "check failed: TypeError: it returned int"),
        (0, "queued", "check failed: TypeError: it returned int"),
        ("send", "queued", "check failed: TypeError: it returned str"),
        (Skip, "queued", "check failed: TypeError"),
        ({"value": object()}, "queued", "check failed: InvalidInput: data: must be serializable"),
        ({"value": "x" * 300_000}, "queued", "check failed: InvalidInput: data: is 300,012 bytes"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_result_determines_state(harness, result, expected_state, expected_reason):
    harness.configure(check=lambda due: result)
    harness.add_schedules("a")
    assert len(harness.run_tick("05:31")) == (expected_state == "submitted")
    delivery = get_delivery(harness)
    assert delivery.state == expected_state
    assert delivery.reason.startswith(expected_reason) if expected_reason else delivery.reason is None
    assert harness.book.schedule("report", "a").active != isinstance(result, Stop)


def test_values_apply_to_one_message(harness):
    async def check(due):
        return {"balance": Decimal("1.50"), "paid_on": dt.date(2026, 8, 1)}

    harness.configure(check=check, subject="{{ data.name }} {{ data.balance }} {{ data.paid_on }}")
    harness.add_schedules("a", data={"name": "Ana", "balance": 9})
    assert harness.run_tick("05:31") == ["Ana 1.50 2026-08-01"]
    assert harness.book.schedule("report", "a").data == {"name": "Ana", "balance": 9}


def test_retry_renders_again_only_if_values_changed(harness):
    balances, rendered_ids = {"a": 120, "b": 50}, []

    def render(due):
        rendered_ids.append(due.id)
        return Email(f"{due.id} {due.data['balance']}", "Hello")

    harness.configure(check=lambda due: {"balance": balances[due.id]}, render=render)
    harness.add_schedules("a", "b")
    harness.scripted_results = {"a": [Deferred("busy")] * 2, "b": [Deferred("busy")]}
    assert harness.run_tick("05:31") == []
    balances["a"] = 20
    assert harness.run_tick("06:00") == ["b 50"]
    assert harness.run_tick("07:00") == ["a 20"]
    assert sorted(rendered_ids) == ["a", "a", "b"]


def test_retry_of_template_uses_current_values(harness):
    balances = iter([120, 20, 120])
    harness.configure(check=lambda due: {"balance": next(balances)}, subject=BALANCE_SUBJECT)
    harness.add_schedules("a")
    harness.scripted_results = {"a": [Deferred("busy")] * 2}
    for instant in ("05:31", "06:00", "07:00"):
        harness.run_tick(instant)
    assert [each.message.subject for each in harness.attempted] == ["a 120", "a 20", "a 120"]


@pytest.mark.parametrize("options", [{"channel": {"idempotent": True}}, {"on_unknown": "send-again"}])
def test_replay_sends_stored_message_without_check(harness, options):
    results = [{"balance": 120}, Stop("paid")]
    harness.configure(check=lambda due: results.pop(0), subject=BALANCE_SUBJECT, **options)
    harness.add_schedules("a")
    harness.scripted_results = {"a": [InDoubt("no response")]}
    assert harness.run_tick("05:31") + harness.run_tick("06:00") == ["a 120"]
    assert results == [Stop("paid")]


@pytest.mark.parametrize(("result", "expected_state"), [({"balance": 120}, "submitted"), (Skip("paid"), "unknown")])
def test_replay_without_stored_message_runs_check(harness, result, expected_state):
    harness.configure({"idempotent": True}, check=lambda due: result, subject=BALANCE_SUBJECT)
    harness.add_schedules("a", data={"balance": 1})
    harness.move_clock("05:31")
    harness.abandon_claim(mark_as_sending=True)
    assert harness.run_tick("06:00") == (["a 120"] if expected_state == "submitted" else [])
    assert get_delivery(harness).state == expected_state


def test_message_is_stored_before_a_replayable_send(harness):
    stored_rows = []

    def count_stored_messages(outgoing):
        stored_rows.extend(harness.execute_sql("SELECT occurrence FROM duebook.messages"))

    harness.send = count_stored_messages
    harness.configure({"idempotent": True}, check=lambda due: {"balance": 1})
    harness.add_schedules("a")
    harness.run_tick("05:31")
    assert len(stored_rows) == 1


@pytest.mark.parametrize("schedule_count", [1, 3, 25])
def test_outage_alerts_and_uses_no_attempts(harness, schedule_count):
    harness.configure(check=raise_connection_error, max_attempts=1)
    harness.add_schedules(*map(str, range(schedule_count)))
    for instant in ("05:31", "06:00", "07:00"):
        assert harness.run_tick(instant) == []
        assert "fails for every delivery" in harness.summary.trouble[0]
    assert {(each.state, each.attempts) for each in harness.book.deliveries()} == {("queued", 0)}
    (alert,) = list_check_alerts(harness)
    assert (alert.alert, alert.count) == ("stuck", schedule_count)
    assert "ConnectionError" in alert.problem
    assert "hunter2" not in alert.problem
    harness.configure(check=lambda due: True, max_attempts=1)
    assert len(harness.run_tick("07:15")) == schedule_count
    assert list_check_alerts(harness) == harness.summary.trouble == []


def test_outage_that_starts_during_a_tick_uses_no_attempts(harness):
    results = [True] * 5

    async def check(due):
        return results.pop()

    harness.configure(check=check, max_attempts=1)
    harness.add_schedules(*map(str, range(30)))
    assert len(harness.run_tick("05:31") + harness.run_tick("06:00")) == 5
    assert {each.attempts for each in harness.book.deliveries(state="queued")} == {0}
    assert [alert.count for alert in list_check_alerts(harness)] == [25]


@pytest.mark.parametrize("broken_ids", [["0"], ["29"], [str(index) for index in range(0, 30, 2)]])
def test_failure_for_some_deliveries_uses_their_attempts(harness, broken_ids):
    async def check(due):
        return raise_connection_error(due) if due.id in broken_ids else None

    harness.configure(check=check, max_attempts=2)
    harness.add_schedules(*map(str, range(30)))
    assert len(harness.run_tick("05:31")) == 30 - len(broken_ids)
    for instant in ("06:00", "07:00"):
        assert harness.summary.trouble == list_check_alerts(harness) == []
        assert harness.run_tick(instant) == []
    assert sorted(each.id for each in harness.book.deliveries(state="failed")) == sorted(broken_ids)


def test_timeout_is_a_failure(harness):
    async def check(due):
        await asyncio.Event().wait()

    harness.configure(check=check, check_timeout="0.05s")
    harness.add_schedules("a")
    assert harness.run_tick("05:31") == []
    assert get_delivery(harness).reason == "check failed: TimeoutError: it took longer than 0.05s"


@pytest.mark.parametrize(
    ("change_ledger", "expected_state"),
    [
        (lambda book: None, "submitted"),
        (lambda book: book.pause("report"), "queued"),
        (lambda book: book.suppress("a@example.org"), "skipped"),
        (lambda book: book.remove("report", "a"), "skipped"),
        (lambda book: book.clock.move_to(book.clock.now() + 40), "expired"),
    ],
    ids=["unchanged", "paused", "suppressed", "removed", "expired"],
)
def test_slow_check_is_revalidated(harness, change_ledger, expected_state):
    checked_keys = []

    def check(due):
        checked_keys.append(due.key)
        harness.book.clock.move_to(harness.book.clock.now() + 8)
        change_ledger(harness.book)

    harness.configure(check=check, expire_after="100s")
    harness.add_schedules("a")
    assert len(harness.run_tick("05:31")) == (expected_state == "submitted")
    assert (get_delivery(harness).state, len(checked_keys)) == (expected_state, 1)


def test_slow_check_sends_to_the_current_address(harness):
    def check(due):
        harness.book.clock.move_to(harness.book.clock.now() + 8)
        harness.book.set(Schedule("report", "a", "new@example.org"))

    harness.configure(check=check)
    harness.add_schedules("a")
    harness.run_tick("05:31")
    assert [each.to for each in harness.received] == ["new@example.org"]


def test_stop_skips_other_queued_deliveries(harness):
    results = [Stop("delivered")]
    harness.configure(check=lambda due: results.pop() if results else NotReady(), when="every 1h", catch_up="all")
    harness.add_schedules("a")
    assert harness.run_tick("10:00") + harness.run_tick(NEXT_DAY) == []
    deliveries = list(harness.book.deliveries())
    assert len(deliveries) > 1
    assert {(each.state, each.reason) for each in deliveries} == {("skipped", "delivered")}


class TestStoppedSchedule:
    ROW = frozendict(notice="report", id="a", to="a@example.org", deadline="2026-08-21")

    @pytest.fixture(autouse=True)
    def stop_schedule(self, harness):
        results = [Stop("paid")]
        harness.configure(check=lambda due: results.pop() if results else None, when="7d,6d before deadline")
        harness.book.set(Schedule(**self.ROW))
        assert harness.run_tick("05:31") == []
        assert harness.summary.skipped == 1

    @pytest.mark.parametrize(
        ("method", "changes", "expected_active"),
        [
            ("sync", {}, False),
            ("sync", {"active": True}, False),
            ("sync", {"active": True, "data": {"name": "Ana"}}, False),
            ("set", {"data": {"name": "Ana"}}, False),
            ("set", {"active": True}, True),
            ("import_", {"active": True}, True),
            ("sync", {"deadline": "2026-08-22"}, True),
            ("set", {"deadline": "2026-08-22"}, True),
            ("set", {"deadline": "2026-08-22", "active": False}, False),
        ],
    )
    def test_save(self, harness, method, changes, expected_active):
        schedule = Schedule(**self.ROW | changes)
        for _ in range(2):
            getattr(harness.book, method)(*[schedule] if method == "set" else ["report", [schedule]])
            assert harness.book.schedule("report", "a").active is expected_active
        assert len(harness.run_tick(NEXT_DAY)) == expected_active

    def test_restart_clears_the_stop(self, harness):
        harness.book.set(Schedule(**self.ROW, active=True))
        for active in (False, True):
            harness.book.sync("report", [Schedule(**self.ROW, active=active)])
            assert harness.book.schedule("report", "a").active is active

    def test_explain(self, harness):
        (explanation,) = harness.move_clock(NEXT_DAY).explain("report", "a", date="2026-08-15")
        assert "stopped by its check" in explanation.answer
        assert "active = true" in explanation.standing[0]
        assert ("stopped", "paid") in [(event.kind, event.detail) for event in explanation.timeline]


def test_stop_is_ignored_if_deadline_changed_during_check(harness):
    def check(due):
        harness.book.set(Schedule("report", "a", "a@example.org", deadline="2027-08-21"))
        return Stop("paid")

    harness.configure(check=check, when="7d before deadline")
    harness.add_schedules("a", deadline="2026-08-21")
    assert harness.run_tick("05:31") == []
    assert harness.book.schedule("report", "a").active


@pytest.mark.parametrize(
    ("result", "expected_outcome"),
    [({"balance": 7}, "message"), (Stop("paid"), "skipped"), (NotReady(), "not ready"), ("yes", "failed")],
)
def test_preview_runs_check_and_saves_nothing(harness, result, expected_outcome):
    harness.configure(check=lambda due: result, subject=BALANCE_SUBJECT)
    harness.add_schedules("a")
    preview = harness.book.preview("report", "a")
    assert preview.outcome == expected_outcome
    assert (preview.message and preview.message.subject) == ("a 7" if expected_outcome == "message" else None)
    assert harness.book.schedule("report", "a").active


def test_shadow_mode_does_not_run_check(harness):
    checked = []
    harness.configure(check=checked.append, shadow=True)
    harness.add_schedules("a")
    assert harness.run_tick("05:31") == checked == []
    assert get_delivery(harness).state == "shadow"


def test_hung_check_does_not_delay_another_notice(harness):
    async def check(due):
        while not harness.received:
            await asyncio.sleep(0.01)

    other = Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris", subject="other", text="Hello")
    harness.configure({"concurrency": 1}, other_notices={"other": other}, check=check, priority=1)
    harness.add_schedules(*map(str, range(20)))
    harness.book.set(Schedule("other", "b", "b@example.org"))
    assert len(harness.run_tick("05:31")) == 21
    assert harness.received[0].notice == "other"


@pytest.mark.parametrize("check", ["app:check", {"url": "https://example.org"}, False])
def test_invalid_check_is_rejected(harness, check):
    with pytest.raises(InvalidInput, match="check: must be a function, a Query or an HttpCheck"):
        harness.configure(check=check)
