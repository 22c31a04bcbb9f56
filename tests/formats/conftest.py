import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from duebook.db import schema
from tests.support.mail import MailServer
from tests.support.servers import missing

REPOSITORY_ROOT = Path(__file__).parents[2]
FORMAT_1_COMMIT = "68455c7"


@pytest.fixture(scope="session")
def format_1_source(tmp_path_factory):
    """The source directory of the last release that wrote format 1."""
    if not shutil.which("git"):
        missing("git")
    archive = subprocess.run(["git", "archive", FORMAT_1_COMMIT, "src"], cwd=REPOSITORY_ROOT, capture_output=True)
    if archive.returncode:
        missing(f"commit {FORMAT_1_COMMIT}")
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory)
    return directory / "src"


class PythonProcess(subprocess.Popen):
    """Writes stdout and stderr to a file, so that it cannot block on a full pipe."""

    def __init__(self, arguments, source_directory, log_path):
        self._log_path = log_path
        environment = os.environ | {"PYTHONPATH": f"{source_directory}{os.pathsep}{REPOSITORY_ROOT}"}
        with log_path.open("w") as log:
            super().__init__([sys.executable, *arguments], cwd=log_path.parent, env=environment, stdout=log, stderr=log)

    def read_output(self):
        return self._log_path.read_text()

    def assert_exit_code(self, expected):
        assert self.wait(timeout=60) == expected, self.read_output()


@pytest.fixture
def start_python(tmp_path, database):
    """Start Python in `tmp_path`, with Duebook from `source`. Depends on `database` to be torn down before it."""
    processes = []

    def start_process(*arguments, source=REPOSITORY_ROOT / "src"):
        processes.append(PythonProcess(arguments, source, tmp_path / f"process-{len(processes)}.log"))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def mail_server(tmp_path, database):
    """An SMTP server, and a duebook.toml in `tmp_path` whose notice "report" sends to it."""
    with MailServer() as server:
        (tmp_path / "duebook.toml").write_text(f"""
            database = "{database}"

            [channels.mail]
            type = "smtp"
            url = "{server.url}"
            sender = "reports@example.org"
            concurrency = 2

            [notices.report]
            channel = "mail"
            tz = "UTC"
            subject = "Report"
            text = "Hello"
        """)
        yield server


@pytest.fixture
def append_migration(tmp_path, monkeypatch):
    """Add a migration in this process only, as the next release would."""

    def append_script(script):
        (path := tmp_path / "next.sql").write_text(script)
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, path])

    return append_script
