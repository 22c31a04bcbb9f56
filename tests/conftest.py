import pytest
from hypothesis import HealthCheck, settings

from duebook.cli import output
from tests.support.servers import Postgres, find_postgres_directory, missing
from tests.support.state import use_temporary_state_directory

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def unset_terminal_width(monkeypatch):
    """The CLI wraps output at COLUMNS, which would otherwise be inherited from the environment."""
    monkeypatch.delenv("COLUMNS", raising=False)
    output.get_console.cache_clear()


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory():
    with use_temporary_state_directory():
        yield


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres_directory():
        missing("PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """The URL of an empty database. A test that uses this fixture runs on both engines."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/duebook.db"
    else:
        with request.getfixturevalue("postgres").database() as url:
            yield url
