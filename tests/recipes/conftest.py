import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.brokers.project import BIN_DIRECTORY, Project
from tests.support.brokers import listening, redis_server
from tests.support.mail import MailServer
from tests.support.servers import find_free_port, missing, wait_until

ROOT = Path(__file__).parents[2]
TOKENS = {
    "DUEBOOK_API_TOKEN": "api-token-for-the-recipe-tests",
    "DUEBOOK_TICK_SECRET": "tick-secret-for-the-recipe-tests",
}


class RecipeProject(Project):
    """The project that the recipes refer to as /srv/duebook."""

    def copy_recipe(self, name):
        """Copy the recipe `name` into the project, replacing only /srv/duebook, and return its text."""
        text = (ROOT / "examples/clocks" / name).read_text().replace("/srv/duebook", str(self.directory))
        (self.directory / name).write_text(text)
        return text

    def require_installed(self, path):
        if not (ROOT / path).exists():
            missing(f"{path} (run examples/clocks/install)")
        return ROOT / path

    def build_env(self, **variables):
        """Return a minimal environment, with telemetry disabled."""
        return {"PATH": os.environ["PATH"], "HOME": str(self.directory), "DO_NOT_TRACK": "1", **variables}

    def wait_for_mail(self, process):
        wait_until(
            lambda: len(self.get_recipients()) >= len(self.expected_recipients) or process.poll() is not None, 120
        )

    @contextmanager
    def start_server(self, *options):
        """Run `duebook serve`, and yield the environment variables for a client."""
        port = find_free_port()
        with self.start_process(
            BIN_DIRECTORY / "duebook", "serve", "--port", port, *options, env=self.build_env(**TOKENS)
        ):
            wait_until(lambda: listening(port))
            yield self.build_env(DUEBOOK_URL=f"http://127.0.0.1:{port}", **TOKENS)


@pytest.fixture
def project(tmp_path):
    (tmp_path / ".venv").symlink_to(BIN_DIRECTORY.parent)
    with MailServer() as mail_server:
        project = RecipeProject(tmp_path, mail_server)
        project.import_schedules(3)
        yield project


@pytest.fixture
def node_project(project):
    (project.directory / "node_modules").symlink_to(project.require_installed(".venv-node/node_modules"))
    return project


@pytest.fixture
def redis_url():
    with redis_server() as port:
        yield f"redis://127.0.0.1:{port}/0"
