"""The files of a new project, and the crontab line that runs it."""

import os
import shlex
import sys
from pathlib import Path

from duebook.errors import InvalidInput

NOTICE_NAME = "daily-report"
SAMPLE_ADDRESS = "me@example.org"

_CONFIG_TEXT = """\
# Paths are relative to this file. ${NAME} reads the environment, or .env.
database = "sqlite:///duebook.db"   # or postgresql://user:password@host/name

[channels.mail]
sender = "Reports <reports@example.org>"

# This channel writes each message to a file in outbox/, and sends nothing.
type = "folder"
path = "outbox"

# To send real mail: set SMTP_URL in .env and your address in `sender`,
# then replace the two lines above with these two.
# type = "smtp"
# url = "${SMTP_URL}"

# rate = "14/s"                     # your provider's rate limit

[notices.daily-report]
channel = "mail"
source = "people.csv"               # each tick applies changes to this file
when = "daily"                      # or "weekdays", "monthly on 1", "30 7 * * 1-5"; try them with `duebook next`
at = "07:30"                        # in each recipient's time zone, unless their row sets `at`
expire_after = "6h"                 # a delivery delayed by more than this expires unsent
subject = "Your report for {{ date }}"
# Any other column of people.csv is available as data.column_name.
text = '''
Hello {{ data.name | default("there") }},

This is your report for {{ date | format_date("full") }}.
'''

# A reminder before each recipient's deadline. Its source needs email, tz and deadline columns.
# [notices.renewal]
# channel = "mail"
# source = "renewals.csv"
# when = "30d,7d,1d before deadline"
# at = "09:00"
# subject = "Your plan renews on {{ deadline | format_date }}"
# text = "Days left: {{ days_left }}."
"""

_OTHER_FILES = {
    "people.csv": f"email,name,tz,at\n{SAMPLE_ADDRESS},Me,Europe/Paris,07:30\n",
    ".env": (
        "# Secrets. Keep this file out of version control.\n"
        "# Use smtps:// for port 465. In the user or password, write @ as %40, / as %2F and # as %23.\n"
        "# SMTP_URL=smtp://user:password@smtp.example.org:587\n"
    ),
}
_IGNORE_PATTERNS = b".env", b"duebook.db*", b".duebook.db.watermark", b"outbox/"


def write_project(config_path: Path) -> dict[str, bool]:
    """Write the starter files without overwriting any. Map each file name to whether it was written to."""
    directory = config_path.parent
    if not str(config_path.absolute()).isprintable():
        raise InvalidInput("directory", str(directory), "contains a control character, which is invalid in a crontab")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not _create_file(config_path, _CONFIG_TEXT):
            raise InvalidInput("config", str(config_path), "already exists; pass another directory to `duebook init`")
        was_written = {name: _create_file(directory / name, text) for name, text in _OTHER_FILES.items()}
        was_written[".gitignore"] = _append_ignore_patterns(directory / ".gitignore")
    except OSError as error:
        raise InvalidInput("directory", str(directory), f"{error.strerror}; pass a writable directory") from None
    return {config_path.name: True} | was_written


def format_crontab_line(config_path: Path) -> str:
    """Return a crontab line with absolute paths, and with `%` escaped because cron reads it as a newline."""
    script = Path(sys.executable).with_name("duebook")
    program = [str(script)] if script.exists() else [sys.executable, "-m", "duebook"]
    command = shlex.join([*program, "--config", str(config_path.resolve()), "tick", "--quiet"])
    return "* * * * * " + command.replace("%", r"\%")


def _append_ignore_patterns(path: Path) -> bool:
    """Append the `_IGNORE_PATTERNS` that the file lacks, and return whether there were any."""
    content = path.read_bytes() if path.exists() else b""
    if missing := [pattern for pattern in _IGNORE_PATTERNS if pattern not in content.splitlines()]:
        separator = b"\n" if content and not content.endswith(b"\n") else b""
        with path.open("ab") as file:
            file.write(separator + b"\n".join(missing) + b"\n")
    return bool(missing)


def _create_file(path: Path, text: str) -> bool:
    mode = 0o600 if path.name == ".env" else 0o666
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
