"""`shadow compare` and `shadow import`, which read a legacy sender's log."""

import json

import pytest

from duebook import InvalidInput
from tests.monitoring.conftest import AFTER_DUE, ConfirmingChannel

DEADLINE_STEPS = {"when": "30d,7d,1d before deadline"}


@pytest.fixture
def write_log(tmp_path):
    def write(*lines):
        (tmp_path / "sent.csv").write_text("\n".join(lines) + "\n")
        return str(tmp_path / "sent.csv")

    return write


def test_compare_classifies_each_difference(harness, write_log):
    harness.configure({"shadow": True, "live_tenants": ["pilot"]})
    harness.save_schedules("same", "late", "dropped", "twice")
    harness.save_schedules("weekly", when="weekly on fri")
    harness.save_schedules("live", tenant="pilot")
    harness.set_time(AFTER_DUE).tick()
    harness.set_time("2026-08-15T05:00:00Z").tick()
    log_path = write_log(
        "Email,Sent At,Status",
        "same@example.org,2026-08-14T05:32:10Z,delivered",
        "same@example.org,2026-08-01T05:32:10Z,delivered",
        "late@example.org,2026-08-14 09:30,delivered",
        "dropped@example.org,2026-08-14 07:30,failed",
        "twice@example.org,2026-08-14 07:30,delivered",
        "twice@example.org,2026-08-14 07:31,delivered",
        "weekly@example.org,2026-08-13 07:30,delivered",
        "unlisted@example.org,2026-08-14T05:30:00Z,delivered",
    )
    comparison = harness.book.compare(log_path)
    assert (comparison.agreed, comparison.outside) == (2, 1)
    assert {each.id: each.difference for each in comparison.differences} == {
        "late": "other-time",
        "dropped": "extra",
        "twice@example.org": "missing",
        "weekly": "other-date",
        "unlisted@example.org": "missing",
    }
    assert "2 hours later" in harness.run_cli("shadow", "compare", log_path, exit_code=1)
    lines = harness.run_cli("shadow", "compare", log_path, "--tolerance", "3h", "--json", exit_code=1).splitlines()
    assert "other-time" not in [json.loads(line)["difference"] for line in lines]


def test_compare_exits_zero_only_when_overlapping_sends_agree(harness, write_log):
    harness.configure({"shadow": True})
    harness.save_schedules("a")
    harness.set_time(AFTER_DUE).tick()
    assert "1 agreed" in harness.run_cli("shadow", "compare", write_log("id,date,time", "a,2026-08-14,07:31"))
    assert "Nothing could be" in harness.run_cli("shadow", "compare", write_log("id,date", "a,2026-07-14"), exit_code=1)
    assert "other-date" in harness.run_cli(
        "shadow", "compare", write_log("id,date,sent_at", "a,2026-08-13,2026-08-14 07:30"), exit_code=1
    )


@pytest.mark.parametrize("initial_state", ["not yet due", "not scanned", "queued", "shadow"])
def test_imported_send_is_not_repeated(harness, write_log, initial_state):
    harness.configure({"shadow": initial_state == "shadow"}, channels={"mail": ConfirmingChannel(harness.send)})
    harness.save_schedules("a", "b")
    harness.set_time("04:10" if initial_state == "not yet due" else AFTER_DUE)
    if initial_state in ("queued", "shadow"):
        harness.book.scan()
    log_path = write_log("id,sent_at", "a,2026-08-14T04:00:00Z", "a,2026-08-13T04:00:00Z")
    result = harness.book.import_sent(log_path)
    assert (result.added + result.settled, result.unmatched) == (2, 0)
    assert harness.book.import_sent(log_path).already_sent == 2
    harness.configure(channels={"mail": ConfirmingChannel(harness.send)})
    harness.set_time("05:40")
    if initial_state == "shadow":
        harness.book.retry(notice="report", state="shadow", yes=True)
    harness.book.tick()
    assert harness.sent == ["b 2026-08-14"]
    assert harness.get_alerts_at("07:00")["delivery-lag"].count == 1, "imported sends must not await confirmation"
    today = harness.book.status().cohorts[0]
    assert (today.owed, today.sent) == (2, 2)
    assert "the old sender sent it" in harness.book.explain("report", "a", "2026-08-14")[0].answer
    harness.set_time("2026-08-15T05:31:00Z").tick()
    assert "a 2026-08-15" in harness.sent


def test_import_matches_deadline_steps(harness, write_log):
    harness.configure(DEADLINE_STEPS)
    harness.save_schedules("sent", "sent-late", "unsent", "last-year", deadline="2026-08-18")
    log_path = write_log(
        "id,date", "sent,2026-07-19", "sent,2026-08-11", "sent-late,2026-08-13", "last-year,2025-08-11"
    )
    assert "line 5" in harness.run_cli("shadow", "import", log_path, exit_code=1)
    harness.book.tick()
    assert sorted(harness.sent) == ["last-year 2026-08-18-7d", "unsent 2026-08-18-7d"]
    harness.sent.clear()
    harness.set_time("2026-08-17T05:31:00Z").tick()
    assert len(harness.sent) == 4


def test_postponed_deadline_repeats_no_imported_step(harness, write_log):
    harness.configure(DEADLINE_STEPS)
    harness.save_schedules("a", deadline="2026-08-18")
    harness.book.import_sent(write_log("id,date", "a,2026-08-11"))
    harness.save_schedules("a", deadline="2026-08-19")
    harness.book.tick()
    assert harness.sent == []


def test_import_requires_an_id_or_a_row_per_schedule_for_a_shared_address(harness, write_log):
    harness.save_schedules("first", "second", to="parent@example.org")
    harness.set_time(AFTER_DUE)
    row = "parent@example.org,2026-08-14"
    assert "give the id" in harness.book.import_sent(write_log("to,date", row)).problems[0]
    assert harness.book.import_sent(write_log("to,date", row, row)).added == 2


def test_import_skips_rows_that_would_suppress_the_wrong_send(harness, write_log):
    harness.save_schedules("1", "b")
    log_path = write_log("id,email,sent_at", "1,gone@example.org,2026-08-14 04:00", "2,b@example.org,2026-08-15 07:30")
    assert harness.book.import_sent(log_path).unmatched == 2
    harness.set_time(AFTER_DUE).tick()
    assert len(harness.sent) == 2


@pytest.mark.parametrize(
    "lines", [["id,date"], ["id,date", "a,2026-08-13", "a,someday"], ["name,date", "a,2026-08-13"], ["id,x", "a,1"]]
)
def test_invalid_file_imports_nothing(harness, write_log, lines):
    harness.save_schedules("a")
    with pytest.raises(InvalidInput, match=r"sent\.csv"):
        harness.book.import_sent(write_log(*lines))
    assert list(harness.book.deliveries()) == []


def test_import_accepts_a_column_mapping(harness, write_log):
    harness.save_schedules("a")
    log_path = write_log("Kunde,Versandt", "a,03/08/2026")
    harness.run_cli("shadow", "import", log_path, "--map", "Kunde=id", "--map", "Versandt=sent_at", "--dates", "dmy")
    assert [each.occurrence for each in harness.book.deliveries()] == ["2026-08-03"]
