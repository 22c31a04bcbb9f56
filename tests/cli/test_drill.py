import datetime as dt
import socket

import pytest
from msgspec.structs import replace

from duebook import Calendar, Duebook, Notice, Schedule, drill
from duebook.channels import Function
from duebook.delivery import checks, executor, transitions
from duebook.drill import scenarios
from duebook.models import Rejected, Throttled
from duebook.scheduling import scan

NOW = "2027-01-02T12:00:00Z"


def make_book(tmp_path, schedules=(), channel=None, **notice):
    notice = {"channel": "out", "when": "daily", "at": "07:30", "subject": "S", "text": "T"} | notice
    book = Duebook(
        f"sqlite:///{tmp_path}/duebook.db",
        channels={"out": channel or Function(pytest.fail)},
        notices={"n": Notice(**notice)},
        calendars={"office": Calendar(weekdays="mon-fri", holidays="FR")},
    )
    book.clock.move_to(dt.datetime.fromisoformat(NOW).timestamp())
    for n, fields in enumerate(schedules):
        book.set(Schedule("n", f"u{n}", **{"to": "real@example.org"} | fields))
    return book


def run_drill(book):
    with book:
        return {finding.scenario: finding for finding in drill.run_scenarios(book)}


def select_failures(findings):
    return {name: finding for name, finding in findings.items() if finding.result == "failed"}


class SmsFunction(Function):
    carries = "sms"


@pytest.mark.parametrize(
    ("notice", "schedule", "expected_after_pause"),
    [
        ({"expire_after": "90m", "calendar": "office", "at": "02:30"}, {}, "3 sent once, 6 expired"),
        ({"when": "every 60s", "catch_up": "all", "quiet": "11:00-15:00"}, {}, "9 sent once"),
        (
            {"when": "30d,7d,2h before deadline", "on_unknown": "send-again"},
            {"deadline": "2020-01-01"},
            "3 sent once, 6 expired",
        ),
        ({"when": "0 * * * *", "channel": SmsFunction(pytest.fail)}, {"to": "+12025550124"}, "3 sent once, 6 expired"),
    ],
)
def test_all_scenarios_pass_for_each_notice_type(tmp_path, notice, schedule, expected_after_pause):
    findings = run_drill(make_book(tmp_path, [{"tz": "Europe/Paris"} | schedule], **notice))
    assert [finding.result for finding in findings.values()] == ["ok"] * 7, select_failures(findings)
    assert findings["a pause past the window"].observed == expected_after_pause


def test_drill_has_no_side_effects_on_the_project(run_cli, tmp_path, database):
    """Every URL in the project points to this test's listening socket, and its callback creates a file."""
    (tmp_path / "app.py").write_text(
        "import pathlib\n"
        "with open('imported', 'a') as log: log.write('x')\n"
        "def record_call(_): pathlib.Path('called').touch()\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host_port = f"127.0.0.1:{listener.getsockname()[1]}"
        (tmp_path / "duebook.toml").write_text(f"""
            database = "{database}"
            allow_fake_clock = true
            tick = "queue"
            public_url = "http://{host_port}"
            broker = {{ type = "rabbitmq", url = "amqp://{host_port}" }}
            alerts = {{ channel = "mail", to = "ops@example.org", heartbeat_url = "http://{host_port}/beat" }}
            channels.mail = {{ type = "smtp", url = "smtp://{host_port}", sender = "a@example.org" }}
            channels.push = {{ type = "function", call = "app:record_call" }}
            notices.a = {{ channel = "mail", when = "@daily", subject = "S", text = "{{{{ unsubscribe_url }}}}" }}
            notices.b = {{ channel = "push", when = "daily", at = "07:30", render = "app:record_call" }}
        """)
        for notice in "ab":
            run_cli("--now", "2026-01-01T00:00:00Z", "set", notice, "real@example.org", "--tz", "Asia/Tokyo")
        initial_export = run_cli("export", "real@example.org").stdout
        (tmp_path / "imported").write_text("")

        findings = run_cli("drill", "--json").records

        assert (tmp_path / "imported").read_text() == "x"  # once by the CLI, and never by its worker subprocesses
        assert sum(finding["result"] == "ok" for finding in findings) == 11
        assert not (tmp_path / "called").exists()
        assert run_cli("export", "real@example.org").stdout == initial_export
        assert run_cli("runs", "--json").records == []
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def resend_in_doubt_deliveries(monkeypatch):
    for module in transitions, checks:
        monkeypatch.setattr(module, "can_replay", lambda *_: True)


def disable_expiry(monkeypatch):
    original = scan.build_delivery
    monkeypatch.setattr(scan, "build_delivery", lambda *args: replace(original(*args), state="queued", expires_at=None))


def treat_throttle_as_rejection(monkeypatch):
    async def send_once(connection, outgoing):
        answer = await connection.send(outgoing)
        return Rejected("no") if isinstance(answer, Throttled) else answer

    monkeypatch.setattr(executor, "send_once", send_once)


def duplicate_every_send(monkeypatch):
    async def send_twice(connection, outgoing):
        await connection.send(outgoing)
        return await connection.send(outgoing)

    monkeypatch.setattr(executor, "send_once", send_twice)


@pytest.mark.parametrize(
    ("mutate", "scenario", "observed"),
    [
        (resend_in_doubt_deliveries, "a killed worker", "twice"),
        (disable_expiry, "a pause past the window", "9 sent"),
        (treat_throttle_as_rejection, "a throttle (429, 421)", "1 failed"),
        (duplicate_every_send, "four ticks at once", "20 twice"),
        (duplicate_every_send, "keys delivered twice", "20 twice"),
    ],
)
def test_scenario_detects_mutation(tmp_path, monkeypatch, mutate, scenario, observed):
    monkeypatch.setattr(scenarios, "_SCENARIOS", {scenario: scenarios._SCENARIOS[scenario]})
    mutate(monkeypatch)
    assert observed in select_failures(run_drill(make_book(tmp_path, tz="UTC")))[scenario].observed
    assert not (tmp_path / "duebook.db").exists()


def test_drill_detects_a_scanner_that_ignores_dst(tmp_path, monkeypatch):
    original = scan.build_delivery
    monkeypatch.setattr(scenarios, "_SCENARIOS", {})
    monkeypatch.setattr(
        scan, "build_delivery", lambda *args: replace(f := original(*args), due_at=f.due_at // 86400 * 86400 + 23400)
    )
    findings = select_failures(run_drill(make_book(tmp_path, [{"tz": "Europe/Paris"}])))
    assert findings["clock change, Europe/Paris"].observed.endswith("27 Mar 07:30, 28 Mar 08:30")


def test_drill_reports_template_and_quiet_hours_errors(run_cli, tmp_path):
    (tmp_path / "people.csv").write_text("email,tz\na@example.org,UTC\n")
    (tmp_path / "duebook.toml").write_text("""
        channels.mail = { type = "folder", path = "outbox" }
        [notices.n]
        channel = "mail"
        source = "people.csv"
        when = "daily"
        at = "05:00"
        quiet = "21:00-07:00"
        expire_after = "1h"
        subject = "S"
        text = "{{ data.name }}"
    """)
    templates, sending = run_cli("drill", "--json", exit_code=1).records
    assert "data.name" in templates["observed"]
    assert "quiet hours" in sending["observed"]
    assert run_cli("drill", exit_code=1).stdout.count("FAIL") == 2
