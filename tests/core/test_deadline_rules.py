"""Recurring deadlines, `once` and unusable fields, through the ledger."""

import pytest

from duebook import Schedule
from duebook.channels import Deferred, Rejected
from duebook.errors import InvalidInput


def test_templates_get_the_deadline_and_number_of_the_cycle(harness):
    harness.configure(when="1d before deadline", repeat="yearly", subject="{{ deadline }} {{ cycle }} {{ days_left }}")
    harness.add_schedules("a", deadline="1990-08-16")
    harness.add_schedules("b", deadline="1990-08-16", repeat="never")
    assert harness.run_tick("2026-08-15T05:31:00Z") == ["2026-08-16 36 1"]
    assert harness.run_tick("2027-08-15T05:31:00Z") == ["2027-08-16 37 1"]
    (explanation,) = harness.book.explain("report", "a", date="2026-08-15")
    assert "2026-08-16-1d" in explanation.answer and "repeating every year" in explanation.rule


def test_default_status_includes_an_old_cohort_while_its_steps_are_recent(harness):
    harness.configure(when="30d after deadline")
    harness.add_schedules("a", deadline="2026-07-15")
    assert harness.run_tick("05:31") == ["a 2026-07-15+30d"]
    assert [(each.cohort, each.sent) for each in harness.book.status().cohorts] == [("2026-07-15", 1)]
    harness.run_tick("2026-08-21T05:31:00Z")
    assert harness.book.status().cohorts == []


def test_other_rules_get_the_next_deadline(harness):
    harness.configure(subject="{{ deadline }} {{ cycle }}")
    harness.add_schedules("a", deadline="2026-06-14", repeat="monthly")
    assert harness.run_tick("05:31") + harness.run_tick("2026-08-15T05:31:00Z") == ["2026-08-14 2", "2026-09-14 3"]


def test_simultaneous_steps_of_two_cycles_are_both_sent(harness):
    harness.configure(when="7d,0d before deadline", repeat="weekly")
    harness.book.import_("report", [Schedule("report", "a", "a@example.org", deadline="2026-08-07")], past="skip")
    assert harness.run_tick("05:31") == ["a 2026-08-14-0d", "a 2026-08-21-7d"]


def test_advancing_the_saved_deadline_keeps_the_queued_step_of_a_current_cycle(harness):
    harness.configure(when="7d before deadline", repeat="monthly")
    harness.add_schedules("a", deadline="2026-07-21")
    harness.scripted_results["a"] = [Deferred("later")]
    assert harness.run_tick("05:31") == []
    harness.book.import_("report", [Schedule("report", "a", "a@example.org", deadline="2026-08-21")], past="skip")
    assert harness.run_tick("06:31") == ["a 2026-08-21-7d"]


def test_retry_sends_a_step_of_a_later_cycle(harness):
    harness.configure(when="7d before deadline", repeat="yearly")
    harness.add_schedules("a", deadline="1990-08-21")
    harness.scripted_results["a"] = [Rejected("policy")]
    assert harness.run_tick("05:31") == []
    harness.book.retry(notice="report", state="failed", cohort="2026-08-21")
    assert harness.run_tick("05:32") == ["a 2026-08-21-7d"]


def test_adding_repeat_to_a_notice_makes_no_past_step_due(harness):
    harness.configure(when="7d,1d before deadline")
    harness.add_schedules("a", deadline="1990-08-17")
    harness.configure(when="7d,1d before deadline", repeat="yearly")
    assert harness.run_tick("12:00") == []
    assert harness.run_tick("2026-08-16T05:31:00Z") == ["a 2026-08-17-1d"]


def test_postponed_deadline_fires_again_after_a_failed_delivery(harness):
    harness.configure(when="on deadline", at=None)
    harness.add_schedules("a", deadline="2026-08-14T10:00Z")
    harness.scripted_results["a"] = [Rejected("policy")]
    assert harness.run_tick("10:01") == []
    harness.add_schedules("a", deadline="2026-08-14T15:00Z")
    assert harness.run_tick("15:01") == ["a 2026-08-14T15:00:00Z-0d"]


def test_import_counts_schedules_that_will_never_be_due(harness):
    harness.configure(when="on deadline")
    schedules = [
        Schedule("report", id, f"{id}@example.org", deadline="1985-03-01", **fields)
        for id, fields in {"past": {}, "recurring": {"repeat": "yearly"}, "inactive": {"active": False}}.items()
    ]
    assert [harness.book.import_("report", schedules).never_due for _ in range(2)] == [1, 1]


def test_import_of_many_past_one_off_reminders_requires_confirmation(harness):
    harness.configure(when="once")
    with pytest.raises(InvalidInput, match="--send-past"):
        harness.add_schedules(*map(str, range(101)), start="2026-08-14T01:00Z")


@pytest.mark.parametrize(
    ("fields", "invalid_field"),
    [
        ({"when": "30 7 * * *", "at": "18:00"}, "at"),
        ({"when": "every 24h", "at": "18:00"}, "at"),
        ({"when": "RRULE:FREQ=DAILY;BYHOUR=7", "at": "18:00"}, "at"),
        ({"when": "RRULE:FREQ=DAILY", "start": "2026-09-01T07:00", "at": "18:00"}, "at"),
        ({"when": "once", "start": "2026-09-01T07:00", "at": "18:00"}, "at"),
        ({"when": "2h before deadline", "deadline": "2026-09-01T07:00", "at": "18:00"}, "at"),
        ({"when": "once"}, "start"),
        ({"repeat": "yearly"}, "repeat"),
    ],
)
def test_unusable_or_missing_field_is_rejected(harness, fields, invalid_field):
    with pytest.raises(InvalidInput) as error:
        harness.book.set(Schedule("report", "a", "a@example.org", **fields))
    assert error.value.field == invalid_field


def test_stored_unusable_at_is_accepted_until_it_changes(harness):
    harness.add_schedules("a", at="18:00")
    harness.configure(when="30 7 * * *")
    harness.add_schedules("a", at="18:00", tz="UTC")
    with pytest.raises(InvalidInput, match="19:00"):
        harness.add_schedules("a", at="19:00")


def test_repeat_column_is_a_field_only_beside_a_deadline(harness, tmp_path):
    def import_csv(text):
        (path := tmp_path / "rows.csv").write_text(text)
        harness.book.import_("report", str(path))
        saved = harness.book.schedule("report", text.split()[1].split(",")[0])
        return saved.repeat, saved.data["repeat"]

    assert import_csv("email,repeat\na@example.org,yes\n") == (None, "yes")
    assert import_csv("email,deadline,Repeat\nb@example.org,2020-01-01,Yearly\n") == ("yearly", "Yearly")
    with pytest.raises(InvalidInput, match="repeat=data"):
        import_csv("email,deadline,repeat\nc@example.org,2020-01-01,yes\n")
