"""Loading duebook.toml, and the CLI's errors for an invalid configuration."""

import json
import sys
from contextlib import nullcontext, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duebook import Duebook, InvalidInput
from duebook.cli import common, main

VALID_CONFIG = {
    "": {"allow_fake_clock": True},
    "channels.mail": {"type": "folder", "path": "mail", "sender": "reports@example.org"},
    "notices.report": {"channel": "mail", "when": "daily", "at": "07:30", "subject": "Hi {{ id }}", "text": "Hello"},
}


def write_config(directory, changes=None):
    tables = {
        name: VALID_CONFIG.get(name, {}) | (changes or {}).get(name, {}) for name in VALID_CONFIG | (changes or {})
    }
    text = "".join(
        (f"[{name}]\n" if name else "")
        + "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in table.items() if v is not None)
        for name, table in tables.items()
    )
    (directory / "duebook.toml").write_text(text, encoding="utf-8")
    return directory / "duebook.toml"


@pytest.fixture
def run_cli(tmp_path, capsys):
    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["--config", str(tmp_path / "duebook.toml"), *arguments])
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_cli


@pytest.mark.parametrize(
    ("table", "change", "expected_error"),
    [
        ("", {"databse": "x"}, "did you mean 'database'"),
        ("", {"database": "mysql://user:hunter2@host/db"}, "postgresql://"),
        ("", {"lease": "0s"}, "lease '0s'"),
        ("", {"public_url": "example.org"}, "https://"),
        ("", {"redirect_to": "nobody"}, "redirect_to"),
        ("channels.mail", {"type": "smpt"}, "did you mean 'smtp'"),
        ("channels.mail", {"rate": "fast"}, "channels.mail: rate 'fast'"),
        ("channels.mail", {"type": "smtp", "path": None}, "url: is missing"),
        ("channels.mail", {"type": "smtp", "path": None, "url": "http://user:hunter2@host"}, "url"),
        ("channels.mail", {"type": "smtp", "path": None, "url": "smtp://host", "password": ["hunter2"]}, "password"),
        ("channels.mail", {"sender": "${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE is not set"),
        ("notices.report", {"channel": "mial"}, "did you mean 'mail'"),
        ("notices.report", {"expires_after": "1h"}, "did you mean 'expire_after'"),
        ("notices.report", {"catch_up": "never"}, "use one of latest, all"),
        ("notices.report", {"tz": "Europe/Pariss"}, "notices.report: tz 'Europe/Pariss'"),
        ("notices.report", {"subject": "{{ unclosed"}, "subject"),
        ("notices.report", {"render": "nowhere:render"}, "cannot be imported"),
        ("notices.report", {"live_tenants": ["pilot"]}, "shadow"),
        ("alerts", {"channel": "mail"}, "alerts: to"),
    ],
)
def test_invalid_setting_reports_a_remedy_and_creates_no_ledger(tmp_path, run_cli, table, change, expected_error):
    write_config(tmp_path, {table: change})
    exit_code, output = run_cli("tick")
    assert exit_code == 2 and expected_error in output and "duebook.toml" in output and "hunter2" not in output
    assert not (tmp_path / "duebook.db").exists()


def test_environment_overrides_dotenv_and_values_are_coerced(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("FROM=file@example.org\nCONCURRENCY=3\n")
    monkeypatch.setenv("FROM", "env@example.org")
    book = Duebook.from_file(
        write_config(tmp_path, {"channels.mail": {"sender": "${FROM}", "concurrency": "${CONCURRENCY}"}})
    )
    channel = book.settings.channels["mail"]
    assert (channel.sender, channel.concurrency) == ("env@example.org", 3)


@pytest.mark.parametrize("source", ["def render(due): ...", "raise RuntimeError"])
def test_from_file_restores_sys_path(tmp_path, source):
    (tmp_path / "project_callbacks.py").write_text(source)
    notice = {"render": "project_callbacks:render", "subject": None, "text": None}
    initial_path = list(sys.path)
    with pytest.raises(InvalidInput, match="RuntimeError") if "raise" in source else nullcontext():
        Duebook.from_file(write_config(tmp_path, {"notices.report": notice}))
    sys.modules.pop("project_callbacks", None)
    assert sys.path == initial_path


def test_schedule_lifecycle_through_the_cli(tmp_path, run_cli):
    write_config(tmp_path)
    before_due, after_due = ("--now", "2026-08-14T03:00:00Z"), ("--now", "2026-08-14T05:31:00Z")
    assert run_cli(*before_due, "set", "report", "[b]\u202e", "--to", "a@example.org")[0] == 2  # no implicit zone
    assert run_cli(*before_due, "set", "report", "[b]", "--to", "a@example.org", "--tz", "europe/paris") == (
        0,
        "Saved [b]; next due 2026-08-14T05:30:00Z.\n",
    )
    assert "[b]" in run_cli("schedules")[1]
    run_cli(*after_due, "pause")
    assert run_cli(*after_due, "tick") == (0, "1 recorded.\n")
    run_cli(*after_due, "resume")
    assert run_cli(*after_due, "work", "--drain") == (0, "1 submitted.\n")
    assert len(list((tmp_path / "mail").glob("*.eml"))) == 1
    assert json.loads(run_cli("ledger", "--json")[1])["key"] == "report:[b]:2026-08-14"
    assert "submitted" in run_cli(*after_due, "ledger")[1]
    assert [json.loads(line)["command"] for line in run_cli("runs", "--json")[1].splitlines()] == ["work", "tick"]
    assert run_cli(*after_due, "send-again", "report:[b]:2026-08-14") == (0, "1 queued to be sent again.\n")
    assert run_cli("suppress", "a@example.org")[0] == 0 and "a@example.org" in run_cli("suppress")[1]
    assert run_cli("proof", "--csv")[1].count("\n") == 3
    assert len(json.loads(run_cli("export", "report", "[b]")[1])["deliveries"]) == 2
    assert [run_cli(*after_due, "remove", "report", "[b]")[0] for _ in range(2)] == [0, 2]
    assert run_cli("erase", "a@example.org")[0] == 0 and "[b]" not in run_cli("ledger", "--json")[1]


def test_every_command_has_help_with_an_example(run_cli):
    for command in common.build_application().registered_commands:
        exit_code, output = run_cli(command.name, "--help")
        assert exit_code == 0 and f"Example: duebook {command.name}" in output


_KEYS = [(table, key) for table, keys in {
    "": "database public_url lease tick environment redirect_to retain channels notices broker calendars alerts",
    "channels.mail": "type path sender rate concurrency",
    "notices.report": "channel when at tz calendar on_closed source expire_after quiet subject text html text_file "
    "render_timeout sender priority max_attempts version shadow live_tenants",
    "calendars.school": "weekdays holidays terms closed ics",
}.items() for key in keys.split()]  # fmt: skip
_SCALARS = st.text(max_size=12) | st.integers() | st.booleans() | st.sampled_from(["1h", "${HOME}", "sqlite:///", "\0"])


@settings(max_examples=400)
@given(st.sampled_from(_KEYS), _SCALARS | st.lists(_SCALARS, max_size=2))
def test_arbitrary_value_loads_or_raises_invalid_input(tmp_path, setting, value):
    table, key = setting
    with suppress(InvalidInput):
        assert isinstance(Duebook.from_file(write_config(tmp_path, {table: {key: value}})), Duebook)
