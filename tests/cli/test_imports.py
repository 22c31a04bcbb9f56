import pytest

CONFIG = """
channels.mail = { type = "folder", path = "outbox" }
notices.report = { channel = "mail", when = "daily", at = "07:30", tz = "UTC", render = "callbacks:render" }
"""
CALLBACKS = """
from duebook import Email

def render(due):
    from sibling import SUBJECT
    return Email(SUBJECT, "Hello")
"""
PRINT_MODULES_AT_EXIT = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"


@pytest.mark.parametrize("option", ["--config", "--app"])
def test_callback_can_import_a_sibling_module_at_call_time(run_cli, tmp_path, option):
    (project := tmp_path / "project").mkdir()
    (project / "duebook.toml").write_text(CONFIG)
    (project / "callbacks.py").write_text(CALLBACKS)
    (project / "sibling.py").write_text("SUBJECT = 'From the sibling'")
    (project / "application.py").write_text("from duebook import Duebook\nbook = Duebook.from_file()")
    value, cwd = (project / "duebook.toml", tmp_path) if option == "--config" else ("application:book", project)
    options = {"cwd": cwd, "env": {"PYTHONSAFEPATH": "1"}}  # as in a console script, cwd is not in sys.path
    run_cli(option, value, "set", "report", "a@example.org", **options)
    assert "From the sibling" in run_cli(option, value, "preview", "report", "a@example.org", **options).stdout


def test_project_files_do_not_shadow_the_standard_library(run_cli, tmp_path):
    run_cli("init")
    (tmp_path / "csv.py").write_text("raise RuntimeError")
    assert "1 added" in run_cli("sync", env={"PYTHONSAFEPATH": "1"}).stdout


def test_help_does_not_import_the_core(run_cli):
    modules = run_cli("--help", prelude=PRINT_MODULES_AT_EXIT).stderr.split()
    assert "typer" in modules
    assert not {"duebook.app", "duebook.models", "duebook.recurrence", "msgspec", "asyncio"} & set(modules)
