"""A project directory with a duebook.toml, run through the CLI, that sends to a local SMTP server."""

import datetime as dt
import json
import subprocess
import sys
from pathlib import Path

from tests.support.brokers import running

BIN_DIRECTORY = Path(sys.executable).parent
SQLITE_URL = "sqlite:///duebook.db"


def toml(values):
    return "".join(f"{json.dumps(name)} = {_format_toml_value(value)}\n" for name, value in values.items())


def _format_toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(toml(value).splitlines()) + "}"
    return json.dumps(value)


class Project:
    def __init__(self, directory, mail_server, database=SQLITE_URL):
        self.directory, self.mail_server, self.database = directory, mail_server, database
        self.expected_recipients = []
        self.write_config()

    def write_config(self, channel=(), notice=None, **overrides):
        smtp = {"type": "smtp", "url": self.mail_server.url, "sender": "reports@example.org", **dict(channel)}
        content = notice or {"subject": "Report", "text": "Hello"}
        settings = {
            "database": self.database,
            "allow_fake_clock": True,
            "channels": {"mail": smtp},
            "notices": {"report": {"channel": "mail", "when": "every 24h", "tz": "UTC", **content}},
        }
        (self.directory / "duebook.toml").write_text(toml(settings | overrides))

    def import_schedules(self, count, minutes_ago=0):
        """Import `count` schedules that are due immediately, with ids that require percent-encoding in a URL."""
        self.expected_recipients = [f"u{index:03}@example.org" for index in range(count)]
        rows = (json.dumps({"id": f"team/{to} #1", "to": to}) + "\n" for to in self.expected_recipients)
        (self.directory / "schedules.jsonl").write_text("".join(rows))
        self.run_cli("import", "report", "schedules.jsonl", minutes_ago=minutes_ago)

    def get_recipients(self):
        return sorted(self.mail_server.recipients())

    def assert_delivered_once(self):
        assert self.get_recipients() == self.expected_recipients, self.get_recipients()

    def run_cli(self, *arguments, minutes_ago=0, exit_code=0):
        """Return the combined output. An `exit_code` of None accepts any exit code."""
        now = dt.datetime.now(dt.UTC) - dt.timedelta(minutes=minutes_ago)
        command = [BIN_DIRECTORY / "duebook", *(["--now", f"{now:%FT%TZ}"] if minutes_ago else []), *arguments]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        output = result.stdout + result.stderr
        assert exit_code in (result.returncode, None) and "Traceback" not in output, output
        return output

    def start_process(self, *command, **options):
        return running(*command, cwd=self.directory, **options)
