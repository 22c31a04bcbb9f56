"""The scope of a failure is decided by evidence."""

import asyncio
from collections import Counter
from contextlib import closing

import pytest
from msgspec.structs import replace

from duebook import Duebook, Notice, Schedule
from duebook.channels import Accepted, Deferred, Down, Function, InDoubt, Rejected, Throttled
from duebook.delivery import dispatcher

OTHER_NOTICE = Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris", subject="{{ id }}", text="Hello")
NEXT_DAY = "2026-08-15T05:31:00Z"
UNKNOWN_MAILBOX = Rejected("550 5.1.1", dead_address=True)


def configure_provider(harness, get_answer, **channel):
    async def send(outgoing):
        harness.attempted.append(outgoing)
        if (answer := get_answer(outgoing.to)) is None:
            harness.received.append(outgoing)
        return answer

    harness.configure(Function(send, **channel))


def add_recipients(harness, *domains):
    schedules = [Schedule("report", f"u{index:03}", f"u{index}@{domain}") for index, domain in enumerate(domains)]
    harness.book.import_("report", schedules)


def count_states(harness):
    return Counter(harness.get_states().values())


def get_alert_names(harness):
    return [alert.alert for alert in harness.book.alerts()]


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("answer", [Rejected("550 blocked"), Deferred("452 no storage")])
def test_run_of_failures_opens_the_circuit_and_charges_no_attempt(harness, answer, concurrency):
    configure_provider(harness, lambda to: answer, concurrency=concurrency)
    add_recipients(harness, *["example.org"] * 60)
    for instant in ("05:31", "05:32", "05:40"):
        harness.run_tick(instant)
        assert {(each.state, each.attempts) for each in harness.book.deliveries()} == {("queued", 0)}
        assert get_alert_names(harness) == ["channel-down"]
    assert len({outgoing.to for outgoing in harness.attempted}) == len(harness.attempted) < 60
    configure_provider(harness, lambda to: None)
    assert len(harness.run_tick("05:41")) == 60
    assert get_alert_names(harness) == []


def test_short_run_is_final_at_the_end_of_the_drain(harness):
    configure_provider(harness, lambda to: Rejected("554 content refused"))
    add_recipients(harness, *["example.org"] * 9)
    harness.run_tick("05:31")
    assert count_states(harness) == {"failed": 9}
    assert harness.summary.trouble == []


def test_failures_in_separate_drains_add_up(harness):
    """As when a job system calls `deliver` with one key at a time."""
    configure_provider(harness, lambda to: Rejected("550 blocked"))
    add_recipients(harness, *["example.org"] * 30)
    harness.move_clock("05:31").scan()
    for index, delivery in enumerate(list(harness.book.deliveries())):
        harness.move_clock(f"06:{index:02}").deliver(delivery.key)
    assert count_states(harness) == {"failed": 9, "queued": 21}


def test_failure_after_an_acceptance_is_the_fault_of_its_message(harness):
    configure_provider(harness, lambda to: None if to.startswith("later") else Rejected("554 content refused"))
    add_recipients(harness, *["example.org"] * 15)
    harness.add_schedules("later", at="08:00")
    harness.run_tick("05:31")
    assert harness.run_tick("06:01") == ["later 2026-08-14"]
    assert count_states(harness) == {"failed": 15, "submitted": 1}


def test_adjacent_recipients_that_all_fail_do_not_stop_the_others(harness):
    """As when a class has left a school, and its mailboxes are deleted on one day."""
    configure_provider(harness, lambda to: None)
    add_recipients(harness, *["example.org"] * 200)
    harness.run_tick("05:31")
    configure_provider(harness, lambda to: UNKNOWN_MAILBOX if 20 <= int(to[1:].partition("@")[0]) < 80 else None)
    assert len(harness.run_tick(NEXT_DAY)) == 140
    assert (len(harness.book.suppressions()), harness.summary.trouble) == (60, [])


def test_unknown_mailboxes_that_were_accepted_before_are_not_suppressed(harness):
    configure_provider(harness, lambda to: None)
    add_recipients(harness, *["example.org"] * 30)
    harness.run_tick("05:31")
    configure_provider(harness, lambda to: UNKNOWN_MAILBOX)
    harness.run_tick(NEXT_DAY)
    assert count_states(harness) == {"submitted": 30, "queued": 30}
    assert harness.book.suppressions() == []


def test_unknown_mailboxes_that_were_never_accepted_are_suppressed(harness):
    configure_provider(harness, lambda to: UNKNOWN_MAILBOX if to.endswith("dead.example") else None)
    add_recipients(harness, *["dead.example"] * 25, "example.org")
    assert len(harness.run_tick("05:31")) == 1
    assert len(harness.book.suppressions()) == 25


@pytest.mark.parametrize(
    "answer",
    [Throttled("421", may_be_recipient=True), Down("554 relay denied", may_be_recipient=True), Deferred("450")],
)
@pytest.mark.parametrize("domains", [["bad.example", "example.org"] * 60, ["bad.example"] * 60 + ["example.org"] * 60])
def test_failing_domain_does_not_delay_other_domains(harness, answer, domains):
    configure_provider(harness, lambda to: answer if to.endswith("bad.example") else None)
    add_recipients(harness, *domains)
    harness.move_clock("05:31").tick("3s")
    assert count_states(harness) == {"submitted": 60, "queued": 60}
    configure_provider(harness, lambda to: None)
    assert len(harness.run_tick("06:00")) == 60


def test_denial_for_every_recipient_opens_the_circuit_even_in_a_short_run(harness):
    configure_provider(harness, lambda to: Down("554 relay denied", may_be_recipient=True))
    add_recipients(harness, "example.org", "example.org")
    harness.run_tick("05:31")
    assert {(each.state, each.attempts) for each in harness.book.deliveries()} == {("queued", 0)}
    assert harness.summary.trouble == ["channel out is down: 554 relay denied"]


def test_lost_replies_and_rejections_count_together(harness):
    configure_provider(
        harness, lambda to: InDoubt("reset") if len(harness.attempted) % 2 else Rejected("no"), concurrency=1
    )
    add_recipients(harness, *["example.org"] * 40)
    harness.run_tick("05:31")
    assert count_states(harness) == {"unknown": 6, "queued": 34}  # the control probe is lost too


def test_opt_out_at_the_provider_skips_one_delivery(harness):
    configure_provider(harness, lambda to: Rejected("replied STOP", opted_out=True))
    add_recipients(harness, *["example.org"] * 12)
    harness.run_tick("05:31")
    assert count_states(harness) == {"skipped": 12}
    assert harness.book.suppressions() == []


def test_connection_outage_clears_with_nothing_queued(harness):
    configure_provider(harness, lambda to: Down("connection refused"))
    add_recipients(harness, "example.org")
    harness.run_tick("05:31")
    assert get_alert_names(harness) == ["channel-down"]
    harness.book.remove("report", "u000")
    harness.run_tick("05:32")
    assert get_alert_names(harness) == []


def test_rejections_of_one_notice_do_not_block_another_on_the_same_channel(harness):
    async def send(outgoing):
        return Rejected("550 content refused") if outgoing.notice == "report" else harness.received.append(outgoing)

    harness.configure(Function(send), priority=1, other_notices={"other": OTHER_NOTICE})
    add_recipients(harness, *["example.org"] * 200)
    harness.book.set(Schedule("other", "b", "b@example.org"))
    assert harness.run_tick("05:31") == ["b"]


def test_check_that_times_out_does_not_take_every_probe(harness):
    async def check(due):
        if has_recovered:
            events.append("check")
            await asyncio.sleep(60)

    async def send(outgoing):
        return events.append("send") if has_recovered else Down("connection refused")

    events, has_recovered = [], False
    harness.configure(Function(send), priority=1, check=check, check_timeout=0.1, other_notices={"other": OTHER_NOTICE})
    add_recipients(harness, *["example.org"] * 8)
    harness.book.set(Schedule("other", "b", "b@example.org"))
    harness.run_tick("05:31")
    has_recovered = True
    harness.run_tick("05:32")
    assert events[:2] == ["check", "send"]


def test_channel_that_is_down_is_polled_at_a_bounded_rate_during_another_send(harness, monkeypatch):
    async def send_slowly(outgoing):
        await asyncio.sleep(1)

    def record_claim(app, request, tx):
        claim_counts[request.channel] += 1
        return claim_jobs(app, request, tx)

    claim_counts, claim_jobs = Counter(), dispatcher.claim_jobs
    monkeypatch.setattr(dispatcher, "claim_jobs", record_claim)
    channels = {"out": Function(lambda outgoing: Down("refused")), "slow": Function(send_slowly)}
    notices = {"report": OTHER_NOTICE, "slow": replace(OTHER_NOTICE, channel="slow")}
    with closing(Duebook(harness.database_url, channels=channels, notices=notices, clock=harness.book.clock)) as book:
        book.set(Schedule("report", "a", "a@example.org"))
        book.set(Schedule("slow", "b", "b@example.org"))
        harness.move_clock("05:31")
        assert book.tick().submitted == 1
    assert claim_counts["out"] < 150  # one each 10 ms, during a send of one second


@pytest.mark.parametrize(
    ("answer", "state", "provider_id"),
    [
        (Accepted(123), "submitted", "123"),
        (Rejected(ValueError("x")), "failed", None),
        (Throttled(429, "900"), "queued", None),
    ],
)
def test_fields_of_an_answer_are_converted_to_their_types(harness, answer, state, provider_id):
    configure_provider(harness, lambda to: answer)
    add_recipients(harness, "example.org")
    harness.run_tick("05:31")
    assert [(each.state, each.provider_id) for each in harness.book.deliveries()] == [(state, provider_id)]
