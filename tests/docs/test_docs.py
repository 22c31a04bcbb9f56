"""Check that the manual's examples run, its links resolve, and its tables match the code."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from duebook import Duebook, Notice, Schedule
from duebook.settings import Settings
from tests.docs import commands
from tests.support.mail import MailServer

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def get_test_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=get_test_id)
def test_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(extract_code_blocks(page, "python")), encoding="utf-8")
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page, "toml")], ids=get_test_id)
def test_settings_load(page, tmp_path, monkeypatch):
    for block in extract_code_blocks(page, "toml"):
        if {"notices", "channels"} <= tomllib.loads(block).keys():
            for variable in re.findall(r"\$\{(\w+)\}", block):
                monkeypatch.setenv(variable, "smtp://127.0.0.1:1" if "SMTP" in variable else "https://127.0.0.1:1/x")
            (tmp_path / "duebook.toml").write_text(block, encoding="utf-8")
            assert Duebook.from_file(tmp_path / "duebook.toml").settings.notices


@pytest.mark.parametrize("page", PAGES, ids=get_test_id)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_first_readme_example_sends_a_report(tmp_path):
    readme = ROOT / "README.md"
    (tmp_path / "duebook.toml").write_text(
        "allow_fake_clock = true\n" + extract_code_blocks(readme, "toml")[0], encoding="utf-8"
    )
    (tmp_path / "people.csv").write_text(extract_code_blocks(readme, "csv")[0], encoding="utf-8")
    with MailServer() as server:
        for now in ("2026-08-14T03:00:00Z", "2026-08-14T05:31:00Z"):
            command = [sys.executable, "-m", "duebook", "--now", now, "tick"]
            subprocess.run(command, cwd=tmp_path, env=os.environ | {"SMTP_URL": server.url}, check=True)
        assert server.subjects() == ["Your report for 2026-08-14"]


def test_command_reference_is_current():
    assert commands.PAGE_PATH.read_text(encoding="utf-8") == commands.render_page(), (
        "run: python -m tests.docs.commands"
    )


@pytest.mark.parametrize("struct_type", [Settings, Notice, Schedule])
def test_every_setting_is_documented(struct_type):
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8"), re.M)
    assert set(struct_type.__struct_fields__) <= set(re.findall(r"`(\w+)`", " ".join(first_cells)))
