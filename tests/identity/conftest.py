from contextlib import closing

import pytest

from tests.cli.conftest import mail_server, run_cli  # noqa: F401
from tests.core.harness import Harness


@pytest.fixture(autouse=True)
def switch_host(tmp_path_factory, monkeypatch):
    """Each call gives later `Duebook` objects another state directory: the one named `name`, or an empty one."""
    root_directory = tmp_path_factory.mktemp("hosts")

    def set_state_directory(name=None):
        monkeypatch.setenv("XDG_STATE_HOME", str(root_directory / name if name else tmp_path_factory.mktemp("host")))

    set_state_directory("first")
    return set_state_directory


@pytest.fixture
def harness(database_url):
    """Its one schedule, `a`, has received the report of August 14."""
    with closing(Harness(database_url)) as harness:
        harness.add_schedules("a")
        assert harness.run_tick("06:00") == ["a 2026-08-14"]
        yield harness
