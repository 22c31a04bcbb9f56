"""Behaviour under default settings: trials, clock skew, expiry, proof and personal data."""

import pytest

from duebook import Calendar
from duebook.channels import Folder
from duebook.util.text import redact_addresses

ONE_YEAR_AHEAD = "2027-08-14T06:00:00Z"


@pytest.fixture
def folder_channel(tmp_path):
    return Folder(tmp_path / "outbox")


def test_trial_deliveries_that_have_not_expired_are_sent_once(harness, folder_channel):
    harness.configure(folder_channel)
    harness.add_schedules("a", "removed")
    harness.run_tick("06:00")
    harness.run_tick("2026-08-15T06:00:00Z")
    harness.book.remove("report", "removed")
    harness.configure()
    assert harness.run_tick("2026-08-15T07:00:00Z") == ["a 2026-08-15"]
    assert harness.book.delivery("report:a:2026-08-15").reason is None
    harness.configure(text="Edited")
    assert harness.run_tick("2026-08-15T08:00:00Z") == []


def test_trial_reminder_of_a_moved_deadline_is_not_sent(harness, folder_channel):
    harness.configure(folder_channel, when="7d before deadline")
    harness.add_schedules("a", deadline="2026-08-20")
    harness.run_tick("06:00")
    harness.add_schedules("a", deadline="2027-08-20")
    harness.configure(when="7d before deadline")
    assert harness.run_tick("07:00") == []


@pytest.mark.parametrize(("schedule_count", "expected_count"), [(100, 100), (101, 0)])
def test_large_trial_is_blocked_until_resumed(harness, folder_channel, schedule_count, expected_count):
    harness.configure(folder_channel)
    harness.add_schedules(*map(str, range(schedule_count)))
    harness.run_tick("06:00")
    harness.configure()
    assert len(harness.run_tick("07:00")) == expected_count
    assert [alert.command for alert in harness.book.alerts()] == ([] if expected_count else ["duebook resume report"])
    harness.book.resume("report")
    harness.run_tick("07:01")
    assert len(harness.received) == schedule_count


def test_notice_that_has_sent_real_mail_is_not_a_trial(harness, folder_channel):
    harness.add_schedules("a")
    harness.run_tick("06:00")
    harness.configure(folder_channel)
    harness.run_tick("2026-08-15T06:00:00Z")
    harness.configure()
    assert harness.run_tick("2026-08-15T07:00:00Z") == []


@pytest.mark.parametrize("diversion", ["folder", "redirect_to"])
def test_explain_and_proof_say_that_the_recipient_got_nothing(harness, folder_channel, diversion):
    options = {"channel": folder_channel} if diversion == "folder" else {"settings": {"redirect_to": "qa@example.org"}}
    harness.configure(**options)
    harness.add_schedules("a")
    harness.run_tick("06:00")
    book = harness.configure()
    (explanation,), (proof,) = book.explain("report", "a"), book.proofs()
    for text in explanation.answer, explanation.timeline[-1].detail, proof.reason:
        assert diversion in text and "and not" in text


def test_corrected_clock_plans_again_and_repeats_nothing(harness, caplog):
    harness.add_schedules("daily")
    harness.add_schedules("steps", when="7d,1d before deadline", deadline="2026-08-22")
    harness.add_schedules("once", when="once", start="2026-08-15T07:00")
    harness.add_schedules("hourly", when="every 12h", end="2026-08-16")
    harness.run_tick("06:00")
    assert harness.run_tick(ONE_YEAR_AHEAD) == ["daily 2027-08-14"]
    harness.add_schedules("added")
    assert harness.run_tick("06:10") == []
    assert "the clock was more than a day ahead" in caplog.text
    assert harness.book.alerts() == []
    assert [subject.split()[0] for subject in harness.run_tick("2026-08-15T06:00:00Z")] == [
        "added", "daily", "hourly", "once", "steps",
    ]  # fmt: skip
    assert "daily 2027-08-14" not in harness.run_tick(ONE_YEAR_AHEAD)
    assert caplog.text.count("the clock was more than a day ahead") == 1


def test_delivery_that_a_wrong_clock_expired_is_queued_again(harness):
    harness.enqueue_deliveries(1)
    harness.book.pause()
    harness.run_tick(ONE_YEAR_AHEAD)
    harness.book.resume()
    assert harness.run_tick("06:00") == ["0 2026-08-14"]
    assert harness.get_states() == {"0 2026-08-14": "submitted"}


@pytest.mark.parametrize("wrong_time", ["1999-01-01T00:00:00Z", "2026-08-15T00:00:00Z"])
def test_clock_that_is_behind_repeats_nothing(harness, wrong_time):
    harness.add_schedules("a")
    harness.move_clock("2026-08-19T06:00:00Z")
    harness.add_schedules("b")
    harness.run_tick("2026-08-20T06:00:00Z")
    states = harness.get_states()
    harness.run_tick(wrong_time)
    harness.run_tick("2026-08-20T07:00:00Z")
    assert len({outgoing.key for outgoing in harness.received}) == len(harness.received)
    assert harness.get_states().keys() == states.keys()


@pytest.mark.parametrize(
    ("fields", "expected_expiry"),
    [
        ({"end": "2026-08-14"}, "2026-08-15T05:30"),
        ({"when": "monthly on 14", "end": "2026-08-14"}, "2026-09-14T05:30"),
        ({"when": "RRULE:FREQ=DAILY;INTERVAL=2;COUNT=1", "start": "2026-08-14"}, "2026-08-16T05:30"),
        ({"when": "once", "start": "2026-08-14T07:30"}, "2026-08-21T05:30"),
        ({"when": "every 3d", "start": "2026-08-14", "end": "2026-08-14"}, "2026-08-17T05:30"),
        ({"calendar": "school"}, "2026-08-15T05:30"),
        ({"when": "on deadline", "deadline": "2026-08-14"}, "2026-08-21T05:30"),
        ({"when": "1d,30d after deadline", "deadline": "2026-08-13"}, "2026-08-21T05:30"),
        ({"when": "1d,3d after deadline", "deadline": "2026-08-13"}, "2026-08-16T05:30"),
        ({"when": "30d before deadline", "deadline": "2026-09-13"}, "2026-09-13T05:30"),
    ],
)
def test_default_expiry(harness, fields, expected_expiry):
    harness.configure(settings={"calendars": {"school": Calendar(terms=["2026-08-01/2026-08-14"])}})
    harness.add_schedules("a", **fields)
    harness.move_clock("06:00").scan()
    assert [each.expires_at.strftime("%FT%R") for each in harness.book.deliveries()] == [expected_expiry]


@pytest.mark.parametrize("options", [{}, {"required": True}, {"catch_up": "all"}, {"expire_after": "400d"}])
def test_default_expiry_applies_only_without_a_policy(harness, options):
    harness.configure(when="on deadline", **options)
    harness.add_schedules("a", deadline="2026-08-14")
    assert len(harness.run_tick(ONE_YEAR_AHEAD)) == (1 if options else 0)
    assert next(harness.book.deliveries()).reason == (None if options else "it was more than 7d late")


@pytest.mark.parametrize(("keep_message", "has_message"), [(None, True), (False, False)])
def test_required_notice_keeps_its_message(harness, keep_message, has_message):
    harness.configure(required=True, keep_message=keep_message)
    harness.add_schedules("a")
    harness.run_tick("06:00")
    assert bool(next(harness.book.proofs()).message) == has_message


def test_broker_key_resolves_without_the_id(harness):
    harness.enqueue_deliveries(1)
    (delivery,) = harness.book.deliver("#report:1:2026-08-14")
    assert (delivery.key, delivery.state) == ("report:0:2026-08-14", "submitted")


def test_errors_keep_no_address(harness, tmp_path):
    source = tmp_path / "people.csv"
    source.write_text("email\nzoe@example.org\nzoe@example.org\n")
    harness.configure(source=str(source)).tick()
    assert "[address]" in harness.book.runs()[0].error and "zoe" not in harness.book.runs()[0].error
    harness.book.erase("zoe@example.org")
    assert "zoe" not in str(harness.book.alerts())


@pytest.mark.parametrize("address", ["o'neil@example.org", "zoë@exämple.org", "+14155550123", "+33 6 12 34 56 78"])
def test_redact_addresses(address):
    assert redact_addresses(f"id {address!r} on line 12").replace('"', "") == "id [address] on line 12"
