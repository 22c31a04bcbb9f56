import re
import subprocess

from tests.support.state import build_minimal_env

BLOCK_EXTRAS = """
import sys
for name in "aiosmtpd aiohttp litestar uvicorn psycopg boto3 openpyxl icalendar standardwebhooks".split():
    sys.modules[name] = None
"""
DROP_ONE_MESSAGE = """
from duebook.channels import Accepted
from duebook.channels.smtp.pool import Pool
send = Pool.send
async def drop_or_send(self, outgoing):
    return Accepted() if outgoing.key == "daily-report:learner-7:2027-03-28" else await send(self, outgoing)
Pool.send = drop_or_send
"""


def test_demo_totals_are_correct_without_extras(run_cli, tmp_path):
    result = run_cli("demo", prelude=BLOCK_EXTRAS)
    rows = {name: list(map(int, cells.split())) for name, cells in re.findall(r"(?m)^  (\S+)([\d ]+)$", result.stdout)}
    assert rows["daily-report"] == [140 * 3, 400, 0, 20, 400, 0]  # the 20 in Paris expire during the pause
    assert rows["shipment-check"] == [2 * 112, 224, 0, 0, 224, 0]  # record minute from 05:22 to 07:13
    assert rows["renewal"] == [80, 77, 1, 2, 78, 0]
    assert "from 06:30 to 05:30 UTC" in result.stdout
    assert "1 rejected" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert not result.stderr
    assert not list(tmp_path.iterdir())


def test_demo_server_reports_a_missing_extra_before_running(run_cli):
    result = run_cli("demo", "--serve", prelude=BLOCK_EXTRAS, exit_code=2)
    assert "[server]" in result.stderr and not result.stdout


def test_demo_fails_when_a_message_is_lost(run_cli):
    result = run_cli("demo", prelude=DROP_ONE_MESSAGE, exit_code=1)
    assert "daily-report:learner-7:2027-03-28 is submitted, but the server received 0" in result.stderr


def test_starter_project_sends_over_smtp(run_cli, tmp_path, mail_server):
    run_cli("init")
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    run_cli("sync")
    arguments = "preview", "daily-report", "me@example.org", "--send-to", "you@example.org"
    assert "No mail was sent" in run_cli(*arguments).stdout
    assert len(list(tmp_path.glob("outbox/*.eml"))) == 1

    config, env_file = tmp_path / "duebook.toml", tmp_path / ".env"
    config_text = config.read_text().replace('type = "folder"\npath = "outbox"\n', "")
    config.write_text(re.sub(r"(?m)^# (type|url) ", r"\1 ", config_text))
    env_file.write_text(re.sub("# SMTP_URL=.*", f"SMTP_URL={mail_server.url}", env_file.read_text()))
    run_cli(*arguments)
    assert mail_server.recipients() == ["you@example.org"]
    assert "Hello Me," in mail_server.messages()[0].get_content()


def test_commented_starter_settings_are_valid(run_cli, tmp_path):
    run_cli("init")
    config = tmp_path / "duebook.toml"
    config.write_text(re.sub(r"(?m)^# (?!type|url)(\w+ = |\[)", r"\1", config.read_text()))
    (tmp_path / "renewals.csv").write_text("email,tz,deadline\na@example.org,UTC,2090-03-01\n")
    run_cli("sync")
    assert "Days left: 30." in run_cli("preview", "renewal", "a@example.org").stdout


def test_crontab_line_runs_silently_from_any_directory(run_cli, tmp_path):
    directory = "it's 100% $mine"
    (line,) = re.findall(r"(?m)^ +\* \* \* \* \* (.*)", run_cli("init", directory).stdout)
    assert not re.search(r"(?<!\\)%", line)
    run_cli("migrate", cwd=tmp_path / directory)  # a tick that creates the ledger prints a warning
    result = subprocess.run(
        ["/bin/sh", "-c", line.replace(r"\%", "%")], cwd="/", env=build_minimal_env(), capture_output=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert [record["to"] for record in run_cli("schedules", "--json", cwd=tmp_path / directory).records] == [
        "me@example.org"
    ]


def test_init_never_overwrites(run_cli, tmp_path):
    for name in (".env", "people.csv"):
        (tmp_path / name).write_text("existing")
    assert "Kept the existing people.csv, .env" in run_cli("init").stdout
    (tmp_path / "duebook.toml").write_text("existing")
    assert "already exists" in run_cli("init", exit_code=2).stderr
    assert {(tmp_path / name).read_text() for name in (".env", "people.csv", "duebook.toml")} == {"existing"}
