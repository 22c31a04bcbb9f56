import io
import json
import re

import pytest

from duebook import InvalidInput, errors
from duebook.cli import output

KEY = "daily-report:paris.office@example.org:2027-01-04"


@pytest.fixture
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    output.get_console.cache_clear()
    yield
    output.get_console.cache_clear()


@pytest.mark.parametrize("reason", [None, "it was late", "the mail server cannot be reached " * 5])
def test_table_never_splits_a_key(narrow_terminal, capsys, reason):
    output.print_table(("reason", "key", "due"), [(reason, KEY, "2027-01-04T06:30:00Z")])
    stdout = capsys.readouterr().out
    assert KEY in stdout and "2027-01-04T06:30:00Z" in stdout
    assert max(map(len, stdout.splitlines())) <= 80


def test_wrapping_preserves_words_code_spans_and_indented_lines(narrow_terminal, monkeypatch):
    class FakeTerminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stdout", terminal := FakeTerminal())
    crontab = "    * * * * * " + "/long/path " * 9
    output.print_text(f"{'word ' * 14}then `duebook resolve KEY --sent`\n{crontab}")
    assert terminal.getvalue().splitlines() == ["word " * 14 + "then", "`duebook resolve KEY --sent`", crontab]


def test_help_lists_setup_commands_first_and_hides_flag_types(run_cli):
    stdout = run_cli("--help").stdout
    assert re.findall(r"^│ ([a-z]+) ", stdout, re.MULTILINE)[:2] == ["demo", "init"] and "<bool>" not in stdout
    assert "duebook retry [OPTIONS] [KEY...] " in run_cli("retry", "--help").stdout


def test_suppress_continues_after_an_invalid_address(run_cli):
    run_cli("init")
    stdout = run_cli("suppress", "a@example.org", "+12", "b@example.org\r", "A@example.org", exit_code=2).stdout
    assert stdout == "2 suppressed, 1 rejected, 1 already suppressed.\n"
    assert run_cli("suppress", "--lift", "b@example.org").stdout == "1 lifted.\n"


@pytest.mark.parametrize(
    ("origin", "command"),
    [
        ({}, "pip install '.[server]'"),
        ({"url": "file:///a/duebook.whl"}, "pip install 'duebook[server] @ file:///a/duebook.whl'"),
        ({"url": "file:///a", "dir_info": {"editable": True}}, "pip install -e '/a[server]'"),
        ({"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "0f"}}, "'duebook[server] @ git+file:///a@0f'"),
    ],
)
def test_missing_extra_error_uses_the_original_install_source(monkeypatch, origin, command):
    class FakeDistribution:
        def read_text(self, name):
            return json.dumps(origin)

    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [FakeDistribution()])
    with pytest.raises(InvalidInput, match=re.escape(command)), errors.require_extra("server"):
        import not_installed  # noqa: F401
