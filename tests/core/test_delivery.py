"""Sending queued jobs: retries, replays, leases, rate limits and the circuit breaker."""

import asyncio
import logging
import threading
import time
from contextlib import contextmanager

import pytest

from duebook import Email, InvalidInput, LedgerUnavailable, Notice, NotReady, Schedule
from duebook.channels import Deferred, Down, Function, InDoubt, Rejected, Throttled
from duebook.db.queue import LeaseLost, mark_sending
from duebook.db.transitions import Release, apply_transitions

KEY = "report:a:2026-08-14"


def release_jobs(tx, jobs):
    apply_transitions(tx, map(Release, jobs))


def test_retry_sends_the_stored_message_to_the_current_address(harness):
    rendered_keys = []
    harness.configure(render=lambda due: rendered_keys.append(due.key) or Email(f"draft {len(rendered_keys)}"))
    harness.add_schedules("a")
    harness.scripted_results["a"] = [Deferred("later")]
    assert harness.run_tick("05:31") == []
    harness.add_schedules("a", to="new@example.org")
    assert harness.run_tick("05:36") == ["draft 1"]
    assert (rendered_keys, harness.received[0].to) == ([KEY], "new@example.org")
    (proof,) = harness.book.proofs()
    assert (proof.attempts, proof.to, proof.message) == (2, "new@example.org", None)
    assert [(each.kind, each.detail) for each in proof.history] == [("attempt failed", "later")]


def test_delivery_fails_after_max_attempts(harness):
    harness.configure(max_attempts=3)
    harness.add_schedules("a")
    harness.scripted_results["a"] = [Deferred("later")] * 9
    for hour in range(10, 15):
        harness.run_tick(f"{hour}:00")
    assert (len(harness.attempted), harness.book.delivery(KEY).state) == (3, "failed")


def test_short_throttle_delays_sending_and_uses_no_attempt(harness):
    harness.configure({"concurrency": 1}, max_attempts=1)
    harness.add_schedules("a", "b", "c")
    harness.scripted_results["a"] = [Throttled("slow down", 0.3)]
    assert len(harness.run_tick("05:31")) == 3
    assert harness.received[-1].id == "a"
    assert {delivery.attempts for delivery in harness.book.deliveries()} == {1}


def test_long_throttle_applies_to_every_worker(harness):
    harness.add_schedules("a")
    harness.scripted_results["a"] = [Throttled("slow down", 3600)]
    harness.run_tick("05:31")
    harness.configure()
    assert harness.run_tick("06:30") == []
    assert harness.run_tick("06:32") == ["a 2026-08-14"]


def test_open_circuit_breaker_uses_no_attempts_and_probes_once_per_tick(harness):
    harness.configure({"concurrency": 1}, max_attempts=1)
    harness.add_schedules(*"abcdef")
    harness.scripted_results = {id: [Down("bad key")] * 9 for id in "abcdef"}
    assert harness.run_tick("05:31") + harness.run_tick("05:36") == []
    assert harness.summary.trouble == ["channel out is down: bad key"]
    assert len(harness.attempted) == 2
    harness.scripted_results = {}
    assert len(harness.run_tick("05:37")) == 6


def test_circuit_breaker_opens_after_repeated_in_doubt_results(harness):
    harness.add_schedules(*map(str, range(200)))
    harness.scripted_results = {str(n): [InDoubt("500")] for n in range(200)}
    harness.run_tick("05:31")
    assert 0 < harness.summary.unknown < 30


def test_dead_address_fails_and_is_suppressed(harness):
    harness.add_schedules("a")
    harness.scripted_results["a"] = [Rejected("no such user", dead_address=True)]
    assert harness.run_tick("05:31") + harness.run_tick("2026-08-15T05:31:00Z") == []
    assert list(harness.get_states().values()) == ["failed", "skipped"]
    assert harness.book.lift("A@example.org")
    assert harness.run_tick("2026-08-16T05:31:00Z") == ["a 2026-08-16"]


@pytest.mark.parametrize(
    ("channel", "notice", "expected_attempts", "expected_state"),
    [
        ({}, {}, 1, "unknown"),
        ({}, {"on_unknown": "send-again"}, 2, "unknown"),
        ({"idempotent": True}, {}, 3, "submitted"),
    ],
)
def test_in_doubt_send_is_replayed_only_if_idempotent_or_configured(
    harness, channel, notice, expected_attempts, expected_state
):
    harness.configure(channel, subject="{{ data.n }}", **notice)
    harness.add_schedules("a", data={"n": 1})
    harness.scripted_results["a"] = [InDoubt("timeout"), ConnectionError("reset")]
    harness.run_tick("05:31")
    harness.add_schedules("a", to="new@example.org", data={"n": 2})
    harness.run_tick("06:00")
    harness.run_tick("07:00")
    assert (len(harness.attempted), harness.book.delivery(KEY).state) == (expected_attempts, expected_state)
    assert len({(each.ref, each.to, each.message.subject) for each in harness.attempted}) == 1


@pytest.mark.parametrize(
    "abort_replay",
    [
        lambda harness: harness.book.remove("report", "a"),
        lambda harness: harness.book.suppress("a@example.org"),
        lambda harness: harness.move_clock("09:00"),
        lambda harness: harness.scripted_results["a"].append(Rejected("no")),
        lambda harness: harness.configure(),  # the channel no longer deduplicates
    ],
)
def test_aborted_replay_leaves_the_delivery_unknown(harness, abort_replay):
    harness.configure({"idempotent": True}, expire_after="1h")
    harness.add_schedules("a")
    harness.scripted_results["a"] = [InDoubt("timeout")]
    harness.run_tick("05:31")
    harness.move_clock("05:40")
    abort_replay(harness)
    assert harness.run_tick(harness.now) == []
    assert harness.book.delivery(KEY).state == "unknown"


@pytest.mark.parametrize(("is_marked", "expected_state"), [(False, "submitted"), (True, "unknown")])
def test_crash_makes_only_marked_jobs_unknown(harness, is_marked, expected_state):
    harness.add_schedules("a")
    harness.move_clock("05:31")
    harness.abandon_claim(mark_as_sending=is_marked)
    assert harness.run_tick("2026-08-14T05:31:50Z") == []
    harness.run_tick("05:33")
    assert (harness.book.delivery(KEY).state, harness.book.delivery(KEY).attempts) == (expected_state, 1)


def test_replay_after_a_crash_ignores_edits_since_the_claim(harness):
    harness.configure({"idempotent": True}, subject="Balance {{ data.n }}")
    harness.add_schedules("a", data={"n": 1})
    harness.move_clock("05:31")
    harness.abandon_claim(mark_as_sending=True)
    harness.add_schedules("a", to="new@example.org", data={"n": 2})
    harness.add_schedules("a", to="newer@example.org", data={"n": 3})
    assert harness.run_tick("05:35") == ["Balance 1"]
    assert [proof.to for proof in harness.book.proofs()] == [harness.received[0].to] == ["a@example.org"]
    assert harness.run_tick("2026-08-15T05:31:00Z") == ["Balance 3"]


def test_released_job_uses_the_edited_schedule(harness):
    harness.configure({"idempotent": True}, subject="Balance {{ data.n }}")
    harness.add_schedules("a", data={"n": 1})
    harness.move_clock("05:31")
    jobs = harness.abandon_claim(mark_as_sending=True)
    harness.add_schedules("a", data={"n": 2})
    with harness.book.database.write() as tx:
        release_jobs(tx, jobs)
    harness.abandon_claim(mark_as_sending=True)
    assert harness.run_tick("05:35") == ["Balance 2"]


def test_expiry_extended_by_an_edit_applies_to_a_claimed_job(harness):
    harness.add_schedules("a")
    harness.move_clock("05:31")
    jobs = harness.abandon_claim(mark_as_sending=False)
    harness.add_schedules("a", at="18:00")
    with harness.book.database.write() as tx:
        release_jobs(tx, jobs)
    assert harness.run_tick("2026-08-15T06:00:00Z") == ["a 2026-08-14"]


@pytest.mark.parametrize("notice", ["report", None])
def test_requeued_jobs_expire_while_paused(harness, notice):
    def send(outgoing):
        harness.book.pause(notice)
        return Down("no connection")

    harness.configure(Function(send, concurrency=1), expire_after="1h")
    harness.add_schedules("a", "b")
    harness.run_tick("05:31")
    harness.run_tick("05:32")
    assert set(harness.get_states().values()) == {"queued"}
    harness.run_tick("09:00")
    assert set(harness.get_states().values()) == {"expired"}


def test_stored_message_gets_the_unsubscribe_link_of_the_new_address(harness):
    link = "{{ unsubscribe_url }}"
    harness.configure(settings={"public_url": "https://example.org"}, text=link, html=f'<a href="{link}">Stop</a>')
    harness.add_schedules("a")
    harness.scripted_results["a"] = [Deferred("later")]
    harness.run_tick("05:31")
    harness.add_schedules("a", to="new@example.org")
    harness.run_tick("05:36")
    (sent,) = harness.received
    token = sent.unsubscribe_url.rpartition("/")[2]
    assert (
        sent.message.text == sent.unsubscribe_url != harness.attempted[0].unsubscribe_url and token in sent.message.html
    )
    harness.book.unsubscribe(token)
    assert harness.run_tick("2026-08-15T05:31:00Z") == []


@pytest.mark.parametrize("build_result", [Down, lambda reason: Throttled(reason, 3600)])
def test_channel_error_omits_the_recipient_address(harness, caplog, build_result):
    harness.add_schedules("a")
    harness.scripted_results["a"] = [build_result("421 too much for <A@example.org>")]
    harness.run_tick("05:31")
    assert list(harness.execute_sql("SELECT reason FROM duebook.channels")) == [("421 too much for <the recipient>",)]
    assert "example.org" not in f"{harness.book.runs()} {caplog.text}"


def test_stale_fencing_token_cannot_write(harness):
    harness.add_schedules("a")
    harness.move_clock("05:31")
    stale_jobs = harness.abandon_claim(mark_as_sending=False)
    harness.book.pause()
    harness.run_tick("05:33")
    for write_jobs in (mark_sending, release_jobs):
        with pytest.raises(LeaseLost), harness.book.database.write() as tx:
            write_jobs(tx, stale_jobs)


def test_acceptance_after_lease_expiry_is_recorded(harness):
    async def send_slowly(outgoing):
        other_book.clock.move_to(other_book.clock.now() + 600)
        assert (await other_book.atick()).unknown == 1
        return "late-id"

    harness.add_schedules("a")
    harness.move_clock("05:31")
    other_book = harness.configure(Function(send_slowly))
    harness.configure(Function(send_slowly)).tick()
    assert (harness.book.delivery(KEY).state, harness.book.delivery(KEY).provider_id) == ("submitted", "late-id")


def test_lease_is_renewed_during_a_slow_send(harness):
    async def send_slowly(outgoing):
        await asyncio.sleep(3)

    harness.configure(Function(send_slowly), {"lease": "2s"})
    harness.add_schedules("a")
    harness.run_tick("05:31")
    assert harness.summary.counts() == {"recorded": 1, "submitted": 1}


def test_jobs_are_ordered_by_priority_then_expiry(harness):
    other_notices = {
        name: Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris", subject=name, **options)
        for name, options in {"urgent": {"priority": 5}, "brief": {"expire_after": "1h"}}.items()
    }
    harness.configure({"concurrency": 1}, other_notices=other_notices)
    for notice in ("report", "brief", "urgent"):
        harness.book.import_(notice, [Schedule(notice, id, to="a@example.org") for id in "ab"])
    harness.move_clock("05:31").scan()
    harness.book.drain()
    assert [each.notice for each in harness.received] == ["urgent"] * 2 + ["brief"] * 2 + ["report"] * 2


def test_one_notice_can_resume_after_a_global_pause(harness):
    harness.configure(other_notices={"other": Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris")})
    harness.add_schedules("a")
    harness.book.set(Schedule("other", to="a@example.org"))
    harness.book.pause()
    harness.book.resume("report")
    assert harness.run_tick("05:31") == ["a 2026-08-14"]
    harness.book.resume()
    assert len(harness.run_tick("05:32")) == 1


def test_queued_jobs_expire_while_paused(harness):
    harness.configure(expire_after="90m")
    harness.add_schedules("a")
    harness.book.pause("report")
    harness.run_tick("05:31")
    harness.run_tick("07:01")
    assert harness.book.delivery(KEY).reason == "it was more than 90m late"


def test_quiet_hours_defer_a_send_without_extending_its_expiry(harness):
    harness.configure(quiet="07:00-09:00", expire_after="1h")
    harness.add_schedules("a")
    harness.add_schedules("b", at="08:30")
    assert harness.run_tick("06:31") == []
    assert harness.run_tick("07:00") == ["b 2026-08-14"]
    assert harness.book.delivery(KEY).state == "expired"


def test_not_ready_uses_no_attempt_and_fails_after_a_day(harness):
    harness.configure(render=lambda due: NotReady("10m"), when="weekly on fri", max_attempts=1)
    harness.add_schedules("a")
    for instant in ("05:31", "12:00", "2026-08-15T05:00:00Z"):
        harness.run_tick(instant)
        assert harness.book.delivery(KEY).state == "queued"
    harness.run_tick("2026-08-15T05:32:00Z")
    assert harness.book.delivery(KEY).state == "failed"


def test_render_timeout_fails_one_job_and_keeps_its_usage(harness):
    release_event = threading.Event()

    def render(due):
        due.record_usage("small", 10, 2)
        if due.id == "a":
            release_event.wait(30)
        return Email(due.id)

    harness.configure(render=render, render_timeout="1s", max_attempts=1)
    harness.add_schedules(*"abc")
    assert harness.run_tick("05:31") == ["b", "c"]
    release_event.set()
    assert "longer than 1s" in harness.book.delivery(KEY).reason
    assert list(harness.execute_sql("SELECT count(*), sum(input_tokens) FROM duebook.usage")) == [(3, 30)]


def test_slow_render_is_revalidated_before_sending_and_not_repeated(harness):
    rendered_ids = []

    async def render(due):
        rendered_ids.append(due.id)
        await harness.book.asuppress("a@example.org")
        await asyncio.sleep(1.2)
        return Email(due.id)

    harness.configure(settings={"lease": "2s"}, render=render)
    harness.add_schedules("a", "b")
    assert harness.run_tick("05:31") == ["b"]
    assert sorted(rendered_ids) == ["a", "b"]


def test_undefined_variable_blocks_the_send_and_the_body_is_not_logged(harness, caplog):
    caplog.set_level(logging.DEBUG, "duebook")
    harness.configure(text="private words {{ data.name }}", max_attempts=1)
    harness.add_schedules("a")
    assert harness.run_tick("05:31") == []
    assert "name" in harness.book.delivery(KEY).reason
    assert KEY in caplog.text and "private words" not in caplog.text


def test_concurrency_bounds_the_sends_in_flight(harness):
    in_flight, in_flight_counts = set(), []

    async def send(outgoing):
        in_flight.add(outgoing.key)
        in_flight_counts.append(len(in_flight))
        await asyncio.sleep(0.05)
        in_flight.remove(outgoing.key)

    harness.configure(Function(send, concurrency=3))
    harness.add_schedules(*"abcdefghijkl")
    harness.run_tick("05:31")
    assert (max(in_flight_counts), len(in_flight_counts)) == (3, 12)


def test_tick_does_not_wait_for_the_rate_limiter_beyond_its_budget(harness):
    harness.configure({"rate": "1/h"})
    harness.add_schedules("a", "b")
    assert len(harness.run_tick("05:31")) == 1 and harness.summary.unfinished
    assert len(harness.run_tick("06:00")) == 0
    assert len(harness.run_tick("06:33")) == 1


def test_stop_finishes_sends_in_flight_and_releases_other_jobs(harness):
    def send(outgoing):
        harness.book.stop()
        time.sleep(0.05)
        harness.received.append(outgoing)

    harness.configure(Function(send, concurrency=2))
    harness.add_schedules(*map(str, range(30)))
    harness.move_clock("05:31").run()
    states = list(harness.get_states().values())
    assert set(states) == {"submitted", "queued"} and states.count("submitted") == len(harness.received)


def test_deliver_is_idempotent(harness):
    harness.add_schedules("a", "b:c")
    harness.move_clock("05:31").scan()
    for _ in range(2):
        assert [each.state for each in harness.book.deliver("report:b:c:2026-08-14")] == ["submitted"]
    assert [each.id for each in harness.received] == ["b:c"]


def test_another_environment_cannot_send_until_it_adopts_the_ledger(harness):
    harness.configure(settings={"environment": "production"})
    harness.add_schedules("a")
    for settings in ({}, {"environment": "staging", "redirect_to": "me@example.org"}):
        harness.configure(settings=settings)
        with pytest.raises(InvalidInput, match="production"):
            harness.run_tick("05:31")
    harness.book.adopt()
    harness.run_tick("05:32")
    assert [each.to for each in harness.received] == ["me@example.org"]


@pytest.mark.parametrize("when", ["daily", "7d before deadline"])
def test_edit_during_a_deferred_send_loses_no_delivery(harness, when):
    def send(outgoing):
        harness.attempted.append(outgoing)
        if len(harness.attempted) > 1:
            return harness.received.append(outgoing)
        harness.book.remove("report", "a") if when == "daily" else harness.add_schedules("a", deadline="2026-08-22")
        return Deferred("later")

    harness.configure(Function(send), when=when)
    harness.add_schedules("a", deadline="2026-08-21")
    harness.run_tick("05:31")
    harness.add_schedules("a", deadline="2026-08-22")
    harness.run_tick("06:00")
    harness.run_tick("2026-08-15T05:00:00Z" if when == "daily" else "2026-08-15T06:00:00Z")
    assert len(harness.received) == 1


def test_unknown_reminder_is_not_replayed_after_its_deadline_changes(harness):
    harness.configure({"idempotent": True}, when="7d before deadline", max_attempts=1)
    harness.add_schedules("a", deadline="2026-08-21")
    harness.scripted_results["a"] = [InDoubt("500")]
    harness.run_tick("05:31")
    harness.add_schedules("a", deadline="2027-08-21")
    assert harness.book.reconcile().replayed == 0


def test_edit_that_delays_the_next_occurrence_extends_the_queued_expiry(harness):
    harness.add_schedules("a")
    harness.book.pause()
    harness.run_tick("05:31")
    harness.add_schedules("a", at="18:00")
    harness.book.resume()
    assert harness.run_tick("2026-08-15T10:00:00Z") == ["a 2026-08-14"]


def test_stored_message_is_deleted_after_a_retry_to_a_new_address(harness):
    harness.configure({"idempotent": True})
    harness.add_schedules("a")
    harness.scripted_results["a"] = [Deferred("later")]
    harness.run_tick("05:31")
    harness.add_schedules("a", to="new@example.org")
    assert len(harness.run_tick("06:00")) == 1
    assert list(harness.execute_sql("SELECT * FROM duebook.messages")) == []


def test_rate_limiter_does_not_burst_after_an_event_loop_stall(harness):
    start_times = []

    async def send(outgoing):
        start_times.append(time.monotonic())
        if len(start_times) == 3:
            time.sleep(0.4)  # block the event loop while rate limiter slots are reserved

    harness.configure(Function(send, rate="20/s"))
    harness.add_schedules(*"abcdefghij")
    harness.run_tick("05:31")
    assert min(later - earlier for earlier, later in zip(start_times, start_times[3:], strict=False)) > 0.1


def test_deliver_counts_only_recorded_keys_as_duplicates(harness):
    harness.add_schedules("a")
    harness.move_clock("05:31").scan()
    keys = KEY, "report:a:2026-08-13", "report:a:2026-08-15", "report:missing:2026-08-14"
    for expected_count in (0, 1):
        assert [delivery.key for delivery in harness.book.deliver(*keys)] == [KEY]
        assert harness.execute_sql("SELECT sum(duplicates) FROM duebook.hourly_stats")[0][0] == expected_count
    assert len(harness.received) == 1


@pytest.mark.parametrize("idempotent", [False, True])
def test_lost_commit_acknowledgement_counts_model_usage_once(harness, monkeypatch, idempotent):
    def render(due):
        for _ in range(2):  # identical calls are still separate calls
            due.record_usage("small", 10, 2)
        return Email("Report")

    @contextmanager
    def write_and_lose_acknowledgement(*args, **options):
        """Raise after the first commit that stores usage."""
        with write(*args, **options) as tx:
            yield tx
            has_usage = tx.session.execute(tx.session.dialect.translate("SELECT 1 FROM duebook.usage"), {})[1]
        if has_usage and not acknowledgement_lost.is_set():
            acknowledgement_lost.set()
            raise LedgerUnavailable("the connection closed during COMMIT")

    harness.configure({"idempotent": idempotent}, render=render)
    harness.add_schedules("a")
    write, acknowledgement_lost = harness.book.database.write, threading.Event()
    monkeypatch.setattr(harness.book.database, "write", write_and_lose_acknowledgement)
    assert harness.run_tick("05:31") == ["Report"]
    assert acknowledgement_lost.is_set()
    (usage,) = harness.book.status().usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (2, 20, 4)
    assert harness.book.delivery(KEY).state == "submitted"
