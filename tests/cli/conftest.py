import json
import os
import subprocess
import sys

import pytest

from tests.support.mail import MailServer


@pytest.fixture
def run_cli(tmp_path):
    """Run `duebook` in a subprocess, in `tmp_path`. `prelude` is Python source that the subprocess runs first."""

    def run(*arguments, exit_code=0, prelude="", cwd=tmp_path, env=None):
        program = f"{prelude}\nfrom duebook.cli import main\nmain()"
        result = subprocess.run(
            [sys.executable, "-c", program, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"COLUMNS": "80"} | (env or {}),
            capture_output=True,
            text=True,
        )
        assert result.returncode == exit_code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        if "--json" in arguments:
            result.records = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run


@pytest.fixture
def mail_server():
    with MailServer() as server:
        yield server
