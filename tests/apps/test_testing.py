import asyncio
import datetime as dt
import sqlite3
import subprocess
import sys

import pytest

from duebook import Duebook, Email, InvalidInput, Notice, Query, Schedule
from duebook.channels import Function, Smtp
from duebook.models import Deferred, Down, InDoubt, Rejected, Throttled
from duebook.testing import Rehearsal, plugin
from tests.support.mail import MailServer

rehearse = plugin.rehearse

NEW_YEAR = "2027-01-01T00:00Z"
SCHEDULE = Schedule("report", "zoe", to="zoe@example.org")


def make_book(tmp_path, channel=None, **notice_fields):
    templates = {} if "render" in notice_fields else {"subject": "Report for {{ date }}", "text": "Hello"}
    return Duebook(
        f"sqlite:///{tmp_path}/real.db",
        channels={"out": channel or Function(lambda outgoing: pytest.fail("reached the real channel"))},
        notices={
            "report": Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris", **templates, **notice_fields),
            "renewal": Notice(
                channel="out",
                when="30d,7d,1d before deadline",
                at="09:00",
                tz="UTC",
                subject="{{ days_left }}",
                text=".",
            ),
        },
    )


@pytest.fixture
def rehearsal(tmp_path):
    with Rehearsal(make_book(tmp_path), now=NEW_YEAR) as rehearsal:
        yield rehearsal


def test_year_of_daily_reports_follows_dst_transitions(rehearsal):
    rehearsal.book.set(SCHEDULE)
    sent = rehearsal.run_for("365d")
    assert [each.occurrence for each in sent] == [str(dt.date(2027, 1, 1) + dt.timedelta(n)) for n in range(365)]
    assert (f"{sent[0].at:%H:%M}", f"{sent[180].at:%H:%M}") == ("06:30", "05:30")
    assert rehearsal.now == dt.datetime(2028, 1, 1, tzinfo=dt.UTC)


def test_run_until_idle_sends_every_deadline_step(rehearsal):
    rehearsal.book.set(Schedule("renewal", to="zoe@example.org", deadline="2027-12-31"))
    assert [each.message.subject for each in rehearsal.run_until_idle()] == ["30", "7", "1"]
    assert rehearsal.now == dt.datetime(2027, 12, 30, 9, tzinfo=dt.UTC)


def test_run_until_idle_rejects_a_recurring_rule(rehearsal, monkeypatch):
    monkeypatch.setattr("duebook.testing.rehearsal._MAX_STEPS", 5)
    rehearsal.book.set(SCHEDULE)
    with pytest.raises(InvalidInput, match="use run_for"):
        rehearsal.run_until_idle()


@pytest.mark.parametrize(
    ("results", "expected_state", "min_delay_seconds"),
    [
        ([Deferred("busy"), Deferred("busy")], "submitted", 60),
        ([Throttled("slow down", 240), Throttled("slow down", 3600)], "submitted", 3840),
        ([Down("bad key")] * 3, "submitted", 0),
        ([Rejected("no such user")], "failed", 0),
        ([InDoubt("no answer")], "unknown", 0),
    ],
)
def test_scripted_failures_follow_the_retry_policy(rehearsal, results, expected_state, min_delay_seconds):
    rehearsal.book.set(SCHEDULE)
    rehearsal.script(*results)
    rehearsal.run_for("1d")
    assert [delivery.state for delivery in rehearsal.book.deliveries()] == [expected_state]
    assert [each.answer for each in rehearsal.attempts[: len(results)]] == results
    assert len(rehearsal.sent) == (expected_state == "submitted")
    assert (
        min_delay_seconds
        <= (rehearsal.attempts[-1].at - rehearsal.attempts[0].at).total_seconds()
        <= min_delay_seconds + 120
    )


def test_script_can_target_one_recipient(rehearsal):
    rehearsal.book.import_("report", [SCHEDULE, Schedule("report", to="max@example.org")])
    rehearsal.script(Rejected("no such user"), to="max@example.org")
    assert [each.to for each in rehearsal.run_for("1d")] == ["zoe@example.org"]


def test_move_to_simulates_an_outage_and_pause_blocks_sends(rehearsal):
    rehearsal.book.set(SCHEDULE)
    rehearsal.move_to("2027-01-03T12:00Z")
    rehearsal.book.pause()
    assert rehearsal.run_for("1h") == []
    rehearsal.book.resume()
    assert [each.occurrence for each in rehearsal.run_for("0")] == ["2027-01-03"]
    with pytest.raises(InvalidInput, match="is past"):
        rehearsal.move_to(NEW_YEAR)


def test_rehearsal_isolates_real_resources_and_restores_the_book(tmp_path):
    with MailServer() as mail_server:
        source = Query(f"sqlite:///{tmp_path}/real.db", "select 1")
        book = make_book(tmp_path, Smtp(mail_server.url, sender="a@example.org"), source=source)
        with Rehearsal(book, now="2027-01-01T06:29Z") as rehearsal:
            connection = sqlite3.connect(tmp_path / "app.db")
            book.set(SCHEDULE, connection=connection)
            rehearsal.move_to("2027-01-01T06:30Z")
            assert (book.tick().trouble, len(rehearsal.sent)) == ([], 1)
        assert mail_server.connections == 0
    assert connection.execute("SELECT count(*) FROM sqlite_master").fetchall() == [(0,)]
    with pytest.raises(InvalidInput, match=r"real\.db.*holds no ledger"):
        book.schedule("report", "zoe")


def test_async_render_runs_on_the_callers_event_loop(tmp_path):
    async def main():
        async def render(due):
            return Email(str(asyncio.get_running_loop() is loop), "Hello")

        loop = asyncio.get_running_loop()
        with Rehearsal(make_book(tmp_path, render=render), now=NEW_YEAR) as rehearsal:
            async with rehearsal.book.running():
                assert len(asyncio.all_tasks()) == 1
                await rehearsal.book.aset(SCHEDULE)
                return await rehearsal.arun_for("1d")

    assert [each.message.subject for each in asyncio.run(main())] == ["True"]


def test_plugin_imports_no_other_duebook_module():
    code = "import sys, duebook.testing.plugin; print(*sorted(m for m in sys.modules if m.startswith('duebook')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "duebook",
        "duebook.testing",
        "duebook.testing.plugin",
    ]


def test_rehearse_fixture(rehearse, tmp_path):
    rehearsal = rehearse(make_book(tmp_path), now=NEW_YEAR)
    rehearsal.book.set(SCHEDULE)
    assert [each.message.subject for each in rehearsal.run_for("1d")] == ["Report for 2027-01-01"]
