"""A renamed notice repeats nothing and keeps its history, unsubscribes, links and refs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from duebook import Duebook, InvalidInput, Notice, Schedule
from duebook.channels import Function
from duebook.db.blocks import Block, insert_blocks
from duebook.db.schedules import find_schedule
from duebook.db.statements import load_blocks
from duebook.db.transitions import Finalize
from duebook.delivery.provider_events import record_late_acceptances
from duebook.models import InDoubt, ProviderEvent

PUBLIC_URL = "https://duebook.example.org"


def deploy(harness, name, channel=None, **options):
    """Replace `harness.book` with one whose only notice is `name`."""
    notice = Notice(
        channel="out", when="daily", at="07:30", tz="Europe/Paris", subject="{{ id }} {{ occurrence }}", text="Hi",
        **options,
    )  # fmt: skip
    harness.book.close()
    channels = {"out": channel or Function(harness.send)}
    harness.book = Duebook(harness.database_url, channels=channels, notices={name: notice}, public_url=PUBLIC_URL)
    harness._books.append(harness.book)
    return harness.move_clock(harness.now)


def add_schedules(book, notice, *ids, **fields):
    book.import_(notice, [Schedule(notice, id, **{"to": f"{id}@example.org"} | fields) for id in ids])


def list_stuck_subjects(book):
    return [alert.subject for alert in book.alerts() if alert.alert == "stuck"]


@pytest.fixture
def sent_reminder(harness):
    """`report` has sent the 7-day reminder to a, and b has unsubscribed."""
    fields = {"when": "7d,1d before deadline", "deadline": "2026-08-20"}
    add_schedules(deploy(harness, "report"), "report", "a", "b", **fields)
    harness.book.suppress("b@example.org", notice="report")
    assert harness.run_tick("06:00") == ["a 2026-08-20-7d"]
    return fields


def test_undeclared_rename_is_blocked_until_resumed_by_name(harness, sent_reminder):
    add_schedules(deploy(harness, "renewal"), "renewal", "a", "b", "c", **sent_reminder)
    assert harness.run_tick("06:05") == []
    assert list_stuck_subjects(harness.book) == ["renewal suspected rename"]
    assert 'renamed_from = "report"' in harness.book.explain("renewal", "a")[0].answer
    harness.book.resume()
    assert harness.run_tick("06:06") == []
    harness.book.resume("renewal")
    assert len(harness.run_tick("06:07")) == 3
    assert list_stuck_subjects(harness.book) == []


def test_new_notice_with_other_recipients_is_not_blocked(harness, sent_reminder):
    add_schedules(deploy(harness, "renewal"), "renewal", "a", "x", "y", **sent_reminder)
    assert len(harness.run_tick("06:05")) == 3


def test_shared_source_is_blocked_even_if_the_ids_changed(harness, tmp_path):
    source = tmp_path / "people.csv"
    source.write_text("email\na@example.org\n")
    deploy(harness, "report", source=str(source)).tick()
    source.write_text("id,email\n1,a@example.org\n")
    deploy(harness, "renewal", source=str(source)).tick()
    assert harness.run_tick("06:00") == []
    assert "renewal suspected rename" in list_stuck_subjects(harness.book)


@pytest.mark.parametrize("was_blocked", [False, True])
def test_renamed_from_carries_over_history_and_unsubscribes(harness, sent_reminder, was_blocked):
    if was_blocked:
        add_schedules(deploy(harness, "renewal"), "renewal", "a", "b", **sent_reminder)
        assert harness.run_tick("06:05") == []
    book = deploy(harness, "renewal", renamed_from="report")
    assert harness.run_tick("06:10") == []
    assert {each.key: each.state for each in book.deliveries()} == {
        "renewal:a:2026-08-20-7d": "submitted",
        "renewal:b:2026-08-20-7d": "skipped",
    }
    assert harness.run_tick("2026-08-19T06:00:00Z") == ["a 2026-08-20-1d"]
    assert book.alerts() == []


def test_concurrent_workers_rename_once(harness, sent_reminder):
    harness.now = "2026-08-19T06:00:00Z"
    books = [deploy(harness, "renewal", renamed_from="report") for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        assert sum(summary.submitted for summary in pool.map(Duebook.tick, books)) == 1


def test_edits_made_while_blocked_are_kept(harness, sent_reminder):
    add_schedules(deploy(harness, "renewal"), "renewal", "a", "b", "c", **sent_reminder)
    assert harness.run_tick("06:05") == []
    add_schedules(harness.book, "renewal", "a", to="new@example.org", **sent_reminder)
    harness.book.remove("renewal", "b")
    book = deploy(harness, "renewal", renamed_from="report")
    assert harness.run_tick("06:10") == ["c 2026-08-20-7d"]
    assert [(each.id, each.to) for each in book.schedules()] == [("a", "new@example.org"), ("c", "c@example.org")]


def test_renamed_from_after_a_resume_keeps_both_histories(harness, sent_reminder):
    add_schedules(deploy(harness, "renewal"), "renewal", "a", "b", **sent_reminder)
    harness.run_tick("06:05")
    harness.book.resume("renewal")
    harness.run_tick("06:06")
    book = deploy(harness, "renewal", renamed_from="report")
    assert harness.run_tick("2026-08-19T06:00:00Z") == ["a 2026-08-20-1d"]
    assert len(book.export("a@example.org").deliveries) == 3


def test_links_and_refs_survive_two_renames(harness, sent_reminder):
    (outgoing,) = harness.received
    deploy(harness, "renewal", renamed_from="report").tick()
    book = deploy(harness, "reminder", renamed_from="renewal")
    book.tick()
    assert book.record_events(ProviderEvent(kind="delivered", ref=outgoing.ref)) == 1
    assert book.unsubscribe(outgoing.unsubscribe_url.rpartition("/")[2]) == "reminder"
    assert harness.run_tick("2026-08-19T06:00:00Z") == []


def test_tombstone_neither_saves_nor_sends_until_the_rename_is_undone(harness, sent_reminder):
    deploy(harness, "renewal", renamed_from="report").tick()
    book = deploy(harness, "report")
    with pytest.raises(InvalidInput, match="was renamed to renewal"):
        add_schedules(book, "report", "a")
    assert harness.run_tick("2026-08-19T06:00:00Z") == []
    assert "report renamed" in list_stuck_subjects(book)
    book = deploy(harness, "report", renamed_from="renewal")
    assert harness.run_tick("2026-08-19T06:01:00Z") == ["a 2026-08-20-1d"]
    assert book.alerts() == []


def test_erased_person_who_returns_after_a_rename_gets_no_repeat(harness, sent_reminder):
    harness.book.erase("a")
    add_schedules(deploy(harness, "renewal", renamed_from="report"), "renewal", "a", **sent_reminder)
    assert harness.run_tick("06:10") == []


def test_erased_row_of_a_source_stays_erased_through_a_rename(harness, tmp_path):
    source = tmp_path / "people.csv"
    source.write_text("email\na@example.org\nb@example.org\n")
    deploy(harness, "report", source=str(source)).tick()
    harness.book.erase("a@example.org")
    deploy(harness, "renewal", source=str(source)).tick()
    deploy(harness, "renewal", source=str(source), renamed_from="report")
    assert harness.run_tick("06:00") == ["b@example.org 2026-08-14"]
    assert [schedule.to for schedule in harness.book.schedules()] == ["b@example.org"]


def test_block_of_a_merged_schedule_is_deleted(harness, sent_reminder):
    add_schedules(book := deploy(harness, "renewal"), "renewal", "a", **sent_reminder)
    with book.database.write() as tx:
        insert_blocks(tx, [Block.for_schedule("renewal", find_schedule(tx, "renewal", "a").number, "test")])
    deploy(harness, "renewal", renamed_from="report").tick()
    assert list_stuck_subjects(harness.book) == []


def test_send_in_flight_during_a_rename_is_recorded_once(harness):
    add_schedules(deploy(harness, "report"), "report", "a")
    harness.move_clock("05:31")
    (job,) = harness.abandon_claim(mark_as_sending=True)
    book = deploy(harness, "renewal", renamed_from="report")
    book.tick()
    with book.database.write() as tx:
        record_late_acceptances(book._app, tx, [Finalize(job, "submitted")])
    assert harness.run_tick("05:40") == []
    assert harness.get_states() == {"a 2026-08-14": "submitted"}


def test_send_in_doubt_is_not_replayed_under_another_key(harness):
    channel = Function(harness.send, idempotent=True)
    add_schedules(deploy(harness, "report", channel), "report", "a")
    harness.scripted_results["a"] = [InDoubt("timeout")]
    harness.run_tick("05:31")
    deploy(harness, "renewal", channel, renamed_from="report")
    harness.run_tick("05:40")
    assert {outgoing.key for outgoing in harness.attempted} == {"report:a:2026-08-14"}


def test_no_table_keeps_rows_under_the_old_name(harness, sent_reminder):
    """A new table with a `notice` column must be added to the rename statements."""
    if not harness.database_url.startswith("sqlite"):
        pytest.skip("reads SQLite's catalog")
    tables = harness.execute_sql(
        "SELECT m.name FROM sqlite_schema m, pragma_table_info(m.name) c WHERE m.type = 'table' AND c.name = 'notice'"
    )
    statements = " ".join(load_blocks("renames").values())
    unhandled = {name for (name,) in tables if name.replace("duebook_", "duebook.") not in statements}
    assert unhandled <= {"duebook_hourly_stats", "duebook_check_health"}  # statistics, which start again


def test_erase_and_export_cover_a_notice_that_is_not_configured(harness, sent_reminder):
    book = deploy(harness, "other")
    assert len(book.export("a@example.org").deliveries) == 1
    assert book.erase("a@example.org") == 1
    assert harness.execute_sql("SELECT count(*) FROM duebook.schedules WHERE address = 'a@example.org'")[0][0] == 0
    deploy(harness, "report")
    assert harness.run_tick("2026-08-19T06:00:00Z") == []


@pytest.mark.parametrize("old_name", ["report", "no spaces"])
def test_invalid_renamed_from_is_rejected(harness, old_name):
    with pytest.raises(InvalidInput, match=r"notices\.report: renamed_from"):
        deploy(harness, "report", renamed_from=old_name)
