import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mail import MailServer

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


class ExampleProject:
    """A temporary copy of an example, with the environment variables that it needs."""

    def __init__(self, name, parent_directory, mail_server):
        self.directory = shutil.copytree(
            EXAMPLES_DIRECTORY / name, parent_directory / name, ignore=shutil.ignore_patterns("*.db*", ".env")
        )
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "SMTP_URL": mail_server.url,
        }
        self.env |= {"EMAIL_HOST": "127.0.0.1", "EMAIL_PORT": str(mail_server.port), "PYTHONUTF8": "1"}
        self.processes = []

    def run(self, *command, exit_code=0):
        result = subprocess.run(command, cwd=self.directory, env=self.env, capture_output=True, text=True)
        assert result.returncode == exit_code, result.stdout + result.stderr
        return result.stdout + result.stderr

    def start_process(self, *command):
        self.processes.append(subprocess.Popen(command, cwd=self.directory, env=self.env))
        return self.processes[-1]


@pytest.fixture
def mail_server():
    with MailServer() as server:
        yield server


@pytest.fixture
def copy_example(tmp_path, mail_server):
    projects = []

    def copy_example(name):
        projects.append(ExampleProject(name, tmp_path, mail_server))
        return projects[-1]

    yield copy_example
    for process in [*project.processes for project in projects]:
        process.kill()
        process.wait()
