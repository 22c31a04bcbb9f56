import pytest
from msgspec.structs import replace

from duebook import recurrence
from tests.recurrence.driver import Driver, parse_timestamp

STEPS = "30d,7d,1d,0d before, 3d after deadline"


def create_renewal(now, when=STEPS, **fields):
    return Driver(now, when, **{"deadline": "2027-03-01", "at": "09:00"} | fields)


@pytest.mark.parametrize(
    ("now", "expected", "is_past"),
    [
        ("2027-01-01T12:00Z", "2027-03-01-30d at 2027-01-30T08:00Z", False),
        ("2027-02-22T08:00Z", "2027-03-01-7d at 2027-02-22T08:00Z", False),
        ("2027-02-26T12:00Z", "2027-03-01-7d at 2027-02-26T12:00Z", True),
        ("2027-03-01T12:00Z", "2027-03-01-0d at 2027-03-01T12:00Z", True),
        ("2027-03-02T12:00Z", "2027-03-01+3d at 2027-03-04T08:00Z", False),
        ("2027-03-04T22:00Z", "2027-03-01+3d at 2027-03-04T22:00Z", True),
        ("2027-03-04T23:00Z", None, False),
    ],
)
def test_only_the_newest_past_step_is_due(now, expected, is_past):
    schedule = create_renewal(now)
    assert schedule.next == expected
    assert recurrence.is_past_step(schedule.cursor, parse_timestamp(now)) == is_past


def test_past_steps_can_be_skipped():
    assert create_renewal("2027-02-26T12:00Z", include_past_steps=False).next.startswith("2027-03-01-1d")
    schedule = create_renewal("2027-01-01T12:00Z")
    assert schedule.edit("2027-01-02T12:00Z", include_past_steps=False, deadline="2027-01-05").startswith(
        "2027-01-05-1d"
    )


def test_only_steps_before_the_deadline_have_a_cutoff():
    schedule = create_renewal("2027-02-26T12:00Z")
    schedule.tick("2027-04-01T00:00Z")
    assert [due.occurrence.cutoff for due in schedule.recorded] == [parse_timestamp("2027-03-01T08:00Z")] * 2 + [
        None
    ] * 2
    assert {due.occurrence.cohort for due in schedule.recorded} == {"2027-03-01"}


def test_start_and_end_bound_the_steps():
    schedule = create_renewal("2027-02-01T12:00Z", start="2027-02-25", end="2027-03-01")
    assert schedule.tick("2027-04-01T00:00Z") == ["2027-03-01-1d", "2027-03-01-0d"]


def test_edit_without_past_steps_adds_no_past_step_and_keeps_pending_steps():
    schedule = create_renewal("2027-01-01T12:00Z", "7d before deadline", at="18:00")
    assert schedule.edit("2027-02-10T12:00Z", include_past_steps=False, when="30d,7d before deadline").startswith(
        "2027-03-01-7d"
    )
    now = "2027-02-22T11:00Z"
    assert schedule.edit(now, include_past_steps=False, at="07:30") == f"2027-03-01-7d at {now}"
    assert not recurrence.is_past_step(schedule.cursor, parse_timestamp(now))
    assert schedule.tick("2027-04-01T00:00Z") == ["2027-03-01-7d"]


def test_skipped_past_step_stays_skipped_through_other_edits():
    schedule = create_renewal("2027-02-26T12:00Z", include_past_steps=False)
    assert schedule.edit("2027-02-26T13:00Z", tz="Europe/London").startswith("2027-03-01-1d")


@pytest.mark.parametrize(("moved_to", "repeats"), [("2027-03-02", False), ("2027-03-08", False), ("2027-03-09", True)])
def test_step_repeats_only_if_the_deadline_moves_by_more_than_its_offset(moved_to, repeats):
    schedule = create_renewal("2027-02-01T12:00Z", "7d before deadline")
    assert bool(schedule.edit("2027-02-22T12:00Z", deadline=moved_to)) == repeats


def test_deadline_shift_is_measured_in_calendar_days_across_dst():
    schedule = create_renewal("2026-10-01T12:00Z", "7d before deadline", deadline="2026-10-22")
    assert schedule.edit("2026-10-16T12:00Z", deadline="2026-10-29") is None


def test_small_deadline_changes_schedule_no_duplicate_or_earlier_step():
    schedule = Driver("2026-08-14T11:40Z", "2h,30m before deadline", deadline="2026-08-14T12:00:00Z")
    for now, deadline in (("11:41", "12:20"), ("11:45", "11:55"), ("11:50", "12:30")):
        assert schedule.edit(f"2026-08-14T{now}Z", deadline=f"2026-08-14T{deadline}:00Z") is None
    assert [due.occurrence.name for due in schedule.recorded] == ["2026-08-14T12:00:00Z-30m"]


def test_unsent_step_is_rescheduled_for_the_new_deadline():
    schedule = create_renewal("2027-02-01T12:00Z", "7d before deadline")
    schedule.unsent.update(schedule.tick("2027-02-22T08:01Z"))
    assert schedule.edit("2027-02-22T08:02Z", deadline="2027-03-02") == "2027-03-02-7d at 2027-02-23T08:00Z"
    assert schedule.edit("2027-02-22T08:03Z", deadline="2027-03-01") == "2027-03-01-7d at 2027-02-22T08:03Z"


def test_reverting_a_deadline_change_does_not_repeat_a_step():
    schedule = create_renewal("2027-02-01T12:00Z", "7d before deadline")
    assert schedule.edit("2027-02-23T12:00Z", deadline="2028-03-01").startswith("2028-03-01-7d")
    assert schedule.edit("2027-02-23T13:00Z", deadline="2027-03-01") is None


@pytest.mark.parametrize("change", [{"tz": "Pacific/Honolulu"}, {"at": "23:00"}, {"when": "1d,2h before deadline"}])
def test_changing_tz_at_or_when_does_not_move_the_deadline(change):
    schedule = create_renewal("2027-02-01T12:00Z", "24h,2h before deadline")
    assert not recurrence.should_cancel_queued(schedule.timing, replace(schedule.timing, **change))
    schedule.edit("2027-03-01T06:30Z", **change)
    assert schedule.tick("2027-04-01T00:00Z") == [] and len(schedule.recorded) == 2


def test_cancels_queued_requires_a_deadline_rule_and_a_different_instant():
    old = create_renewal("2027-02-01T12:00Z").timing
    assert recurrence.should_cancel_queued(old, replace(old, deadline="2027-03-02"))
    assert not recurrence.should_cancel_queued(old, replace(old, deadline="2027-03-01T08:00:00Z"))
    assert not recurrence.should_cancel_queued(
        replace(old, when="daily"), replace(old, when="daily", deadline="2027-03-02")
    )


def test_step_missed_while_inactive_is_due_only_for_a_new_deadline():
    schedule = create_renewal("2027-01-01T12:00Z")
    schedule.remove("2027-02-01T12:00Z")
    assert schedule.edit("2027-02-25T12:00Z").startswith("2027-03-01-1d")
    schedule.remove("2027-02-25T13:00Z")
    assert schedule.edit("2028-02-25T12:00Z", deadline="2028-03-01") == "2028-03-01-7d at 2028-02-25T12:00Z"


def test_step_cancelled_by_removal_is_rescheduled_on_reactivation():
    schedule = create_renewal("2027-01-01T12:00Z")
    schedule.unsent.update(schedule.tick("2027-01-30T08:01Z"))
    schedule.remove("2027-01-30T08:02Z")
    assert schedule.edit("2027-01-30T08:10Z") == "2027-03-01-30d at 2027-01-30T08:10Z"


def test_yearly_deadlines_repeat_all_steps_with_bounded_history():
    schedule = create_renewal("2027-01-01T12:00Z")
    for year in range(2028, 2048):
        schedule.edit(f"{year - 1}-04-01T12:00Z", deadline=f"{year}-03-01")
    assert len(schedule.recorded) == 100 and len(schedule.cursor.recent_names) == 20


def test_recorded_step_counts_as_sent_while_the_deadline_is_within_its_offset():
    def build_timing(deadline):
        return recurrence.Timing("7d before deadline", "UTC", "2027-01-01", "09:00", deadline)

    now, old = recurrence.resolve_instant("2027-03-01T09:00:00Z", "UTC"), build_timing("2027-03-08")
    _, cursor = recurrence.advance_cursor(
        old, recurrence.reschedule_cursor(None, old, None, now, None), now, None, latest_only=True, limit=1
    )
    results = {
        day: recurrence.is_counted_as_sent("2027-03-08-7d", cursor.steps, build_timing(f"2027-03-{day}"))
        for day in ("08", "15", "16")
    }
    assert results == {"08": True, "15": True, "16": False}
    assert recurrence.is_counted_as_sent("2027-03-01", cursor.steps, old)
