"""Which deliveries are recorded after saves, edits, deploys and outages."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from duebook import Calendar, Email, InvalidInput, NeedsConsent, Schedule, Skip, recurrence

DEADLINE_NOTICE = {"when": "30d,7d,1d before deadline", "at": "09:00"}


def test_each_schedule_is_sent_once_at_its_local_time(harness):
    harness.add_schedules("paris")
    harness.add_schedules("york", tz="America/New_York")
    assert harness.run_tick("05:29") == []
    assert harness.run_tick("05:30") == ["paris 2026-08-14"]
    assert harness.run_tick("11:30") == ["york 2026-08-14"]
    assert harness.run_tick("12:00") == []


def test_saving_at_every_restart_is_idempotent(harness):
    for minute in range(5):
        harness.move_clock(f"03:0{minute}")
        saved = harness.configure(when="every 24h").set(Schedule("report", "a", to="a@example.org"))
        harness.book.tick()
    assert len(harness.received) == len(list(harness.book.schedules())) == 1
    assert f"{saved.next_due_at:%d %H:%M}" == "15 03:00"


def test_local_time_is_preserved_across_daylight_saving_time(harness):
    harness.move_clock("2026-01-10T00:00:00Z")
    harness.add_schedules("a", tz="Europe/Berlin", at="12:00")
    harness.run_tick("2026-07-01T09:59:00Z")
    assert harness.run_tick("2026-07-01T10:00:00Z") == ["a 2026-07-01"]


def test_time_zone_data_update_replans_stored_instants(harness, monkeypatch):
    harness.add_schedules("a")
    # Simulate a plan computed from time zone data with a UTC offset one hour greater.
    ((cursor, next_at),) = harness.execute_sql("SELECT cursor, next_at FROM duebook.plans")
    cursor = cursor.replace(str(next_at), str(next_at - 3600))
    harness.execute_sql(f"UPDATE duebook.plans SET next_at = next_at - 3600, cursor = '{cursor}'")
    monkeypatch.setattr(recurrence, "get_data_version", lambda: "newer")
    harness.configure()
    assert harness.run_tick("04:31") == []
    assert harness.run_tick("05:31") == ["a 2026-08-14"]


def test_unloadable_time_zone_does_not_block_other_schedules(harness):
    harness.add_schedules(*(f"u{n}" for n in range(99)))
    harness.add_schedules("lost", tz="Europe/Berlin")
    harness.execute_sql("UPDATE duebook.plans SET timing = replace(timing, 'Berlin', 'Atlantis')")
    assert len(harness.run_tick("05:31")) == 99
    assert "cannot be evaluated" in harness.summary.trouble[0]
    assert "Atlantis" in harness.book.schedule("report", "lost").problem
    harness.add_schedules("lost", tz="Europe/Berlin")
    assert harness.run_tick("05:40") == ["lost 2026-08-14"]


def test_occurrences_missed_in_a_long_outage_are_coalesced(harness):
    harness.configure(when="every 60s")
    harness.add_schedules("a")
    assert len(harness.run_tick("2026-08-24T03:00:30Z")) == 1
    deliveries = list(harness.book.deliveries())
    assert sum(delivery.stands_for for delivery in deliveries) == 10 * 1440 + 1
    assert len(deliveries) < 2100


def test_catch_up_all_sends_oldest_first_across_batches(harness):
    harness.configure({"concurrency": 1, "idempotent": True}, when="every 60s", catch_up="all")
    harness.add_schedules("a")
    assert len(harness.run_tick("2026-08-16T03:00:30Z")) == 2 * 1440 + 1
    assert [outgoing.due_at for outgoing in harness.received] == sorted(
        {outgoing.due_at for outgoing in harness.received}
    )


def test_occurrence_due_before_an_edit_is_still_sent(harness):
    harness.add_schedules("a")
    harness.move_clock("05:32")
    harness.add_schedules("a", at="18:00")
    assert harness.run_tick("05:35") == ["a 2026-08-14"]
    assert harness.run_tick("16:05") == []


def test_edit_that_advances_the_next_occurrence_supersedes_the_queued_one(harness):
    harness.add_schedules("a")
    harness.book.pause()
    harness.run_tick("05:31")
    harness.add_schedules("a", at="06:00")
    harness.book.resume()
    assert harness.run_tick("2026-08-15T04:01:00Z") == ["a 2026-08-15"]


def test_removal_skips_queued_deliveries_and_readding_sends_no_duplicate(harness):
    harness.add_schedules("sent")
    harness.add_schedules("queued", at="07:45")
    harness.run_tick("05:31")
    harness.move_clock("05:46").scan()
    assert harness.book.remove("report", "queued") and harness.book.remove("report", "sent")
    assert not harness.book.remove("report", "sent")
    assert harness.get_states() == {"sent 2026-08-14": "submitted", "queued 2026-08-14": "skipped"}
    harness.add_schedules("sent", "queued", at="18:00")
    assert harness.run_tick("16:01") == ["queued 2026-08-14"]


def test_inactive_period_is_not_caught_up(harness):
    harness.configure(catch_up="all")
    harness.add_schedules("a", active=False)
    harness.move_clock("2026-08-17T12:00:00Z")
    harness.add_schedules("a")
    assert not harness.book.schedule("report", "a").active
    harness.add_schedules("a", active=True)
    assert harness.run_tick("2026-08-18T06:00:00Z") == ["a 2026-08-18"]


def test_two_tenants_cannot_share_an_id(harness):
    harness.add_schedules("a", tenant="north")
    with pytest.raises(InvalidInput, match="north"):
        harness.book.set(Schedule("report", "a", to="other@example.org", tenant="south"))
    assert harness.book.schedule("report", "a").to == "a@example.org"


def test_reverting_a_deadline_requeues_its_step(harness):
    harness.configure(**DEADLINE_NOTICE)
    harness.add_schedules("r", deadline="2026-09-14")
    harness.move_clock("2026-08-15T07:01:00Z").scan()
    harness.add_schedules("r", deadline="2026-12-01")
    assert harness.get_states() == {"r 2026-09-14-30d": "skipped"}
    harness.add_schedules("r", deadline="2026-09-14")
    assert harness.run_tick("2026-08-15T07:05:00Z") == ["r 2026-09-14-30d"]


def test_small_deadline_change_does_not_repeat_a_step(harness):
    harness.configure(when="2h before deadline")
    harness.add_schedules("s", deadline="2026-08-14T12:00:00Z")
    assert len(harness.run_tick("10:01")) == 1
    harness.add_schedules("s", deadline="2026-08-14T12:40:00Z")
    assert harness.run_tick("11:00") == []
    harness.add_schedules("s", deadline="2026-08-14T18:00:00Z")
    assert harness.run_tick("16:01") == ["s 2026-08-14T18:00:00Z-2h"]


@pytest.mark.parametrize(("past", "expected_count"), [("send", 101), ("skip", 0)])
def test_import_of_many_past_steps_requires_confirmation(harness, past, expected_count):
    harness.configure(**DEADLINE_NOTICE)
    rows = [Schedule("report", to=f"r{n}@example.org", deadline="2026-08-30") for n in range(101)]
    assert harness.book.import_("report", rows, dry_run=True).due_at_once == 101
    with pytest.raises(NeedsConsent, match="--skip-past"):
        harness.book.import_("report", rows)
    harness.book.import_("report", rows, past=past)
    assert len(harness.run_tick("03:01")) == expected_count


def test_changing_a_notice_never_makes_a_past_step_due(harness):
    harness.configure(when="1d before deadline")
    harness.add_schedules("r", deadline="2026-08-30")
    harness.configure(**DEADLINE_NOTICE)
    assert harness.run_tick("03:01") == []
    assert harness.run_tick("2026-08-23T07:01:00Z") == ["r 2026-08-30-7d"]


def test_notice_change_replans_multiple_pages(harness):
    harness.add_schedules(*(f"u{n}" for n in range(4100)))
    harness.configure({"idempotent": True}, at="06:00")
    assert len(harness.run_tick("04:00")) == 4100


def test_settings_of_a_newer_worker_take_precedence_until_it_exits(harness):
    old_book = harness.book
    harness.add_schedules("a")
    harness.move_clock("03:01")
    new_book = harness.configure(at="09:00")

    async def run_both_versions():
        async with new_book.running():
            old_book.clock.move_to(new_book.clock.now())
            await old_book.atick()
            await old_book.aset(Schedule("report", "b", to="b@example.org"))
            await new_book.atick()
            return {saved.next_due_at.hour for saved in new_book.schedules()}

    assert asyncio.run(run_both_versions()) == {7}
    old_book.clock.move_to(new_book.clock.now() + 61)
    old_book.tick()
    assert {saved.next_due_at.hour for saved in old_book.schedules()} == {5}


def test_stored_calendar_change_replans_only_its_schedules(harness):
    for name in ("north", "south"):
        harness.book.set_calendar(name, Calendar(weekdays="mon-fri"))
        harness.add_schedules(name, calendar=name)
    harness.run_tick("05:31")
    harness.book.set_calendar("north", Calendar(weekdays="mon-sat"))
    harness.run_tick("06:00")
    assert harness.run_tick("2026-08-15T05:31:00Z") == ["north 2026-08-15"]
    with pytest.raises(InvalidInput, match="in use"):
        harness.book.remove_calendar("north")


@pytest.mark.parametrize(("on_closed", "expected_next_day"), [("skip", []), ("next", ["a 2026-08-14"])])
def test_closing_a_day_after_the_scan_applies_to_queued_deliveries(harness, on_closed, expected_next_day):
    harness.configure(when="weekly on fri", on_closed=on_closed)
    harness.book.set_calendar("school", Calendar())
    harness.add_schedules("a", calendar="school")
    harness.move_clock("05:31").scan()
    harness.book.set_calendar("school", Calendar(closed=["2026-08-14"]))
    assert harness.run_tick("05:35") == []
    assert harness.run_tick("2026-08-15T05:31:00Z") == expected_next_day


def test_unknown_calendar_name_is_rejected_before_schedules_are_invalidated(harness):
    harness.add_schedules("a")
    with pytest.raises(InvalidInput, match="shcool"):
        harness.configure(calendar="shcool").tick()
    assert harness.book.schedule("report", "a").problem is None


def test_report_period_covers_failures_and_outages_but_not_skips(harness):
    def render(due):
        if due.date.day == 15:
            raise RuntimeError("no data")
        return Skip("idle") if due.date.day == 19 else Email(f"{due.since:%d}-{due.due_at:%d}")

    harness.configure(render=render, max_attempts=1)
    harness.add_schedules("a")
    subjects = [harness.run_tick(f"2026-08-{day}T05:31:00Z") for day in (14, 15, 18, 19, 20)]
    assert subjects == [["14-14"], [], ["14-18"], [], ["19-20"]]


def test_backfill_records_only_unrecorded_occurrences(harness):
    harness.configure(subject="{{ date }} since {{ since.date() }}")
    harness.add_schedules("a")
    harness.run_tick("05:31")
    with pytest.raises(NeedsConsent, match="2 deliveries"):
        harness.book.backfill("report", "2026-08-12")
    assert harness.book.backfill("report", "2026-08-12", yes=True) == 2
    assert harness.run_tick("06:00") == ["2026-08-12 since 2026-08-11", "2026-08-13 since 2026-08-12"]
    assert harness.book.backfill("report", "2026-08-12", yes=True) == 0


def test_concurrent_imports_create_each_schedule_once(harness):
    books = [harness.configure() for _ in range(4)]
    rows = [Schedule("report", to=f"u{n}@example.org") for n in range(300)]
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda book: book.import_("report", rows), books))
    assert sum(result.added for result in results) == 300
    assert {result.added + result.unchanged + result.changed for result in results} == {300}


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"tz": "Europe/Pariss"}, {"at": "25:00"}, {"when": "dialy"}, {"to": None}, {"id": "a\0b"}, {"id": "x" * 256},
        {"locale": "../fr"}, {"calendar": "nowhere"}, {"data": {"x": object()}}, {"data": {"x": "y" * 300_000}},
        {"data": [1]}, {"active": "maybe"}, {"tz": 5}, {"start": 5}, {"when": ["daily"]}, {"at": 7.5},
    ],
)  # fmt: skip
def test_invalid_field_is_named_and_nothing_is_saved(harness, invalid_fields):
    harness.book.migrate()
    rows = [
        Schedule("report", "good", to="a@example.org"),
        Schedule("report", **{"id": "b", "to": "b@example.org"} | invalid_fields),
    ]
    with pytest.raises(InvalidInput, match=f"line 2: {next(iter(invalid_fields))}"):
        harness.book.import_("report", rows)
    assert list(harness.book.schedules()) == []
    assert harness.book.import_("report", rows, skip_invalid=True).added == 1


def test_data_nesting_depth_is_limited(harness):
    data = {}
    for _ in range(31):
        data = {"in": data}
    harness.add_schedules("a", data=data)
    with pytest.raises(InvalidInput, match="nested"):
        harness.add_schedules("a", data={"in": data})
