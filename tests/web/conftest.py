import pytest

from tests.web.harness import ServerHarness


@pytest.fixture
def server(database):
    """A running server on each database engine. It sends only on request."""
    with ServerHarness(database) as harness:
        yield harness


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/duebook.db"


@pytest.fixture
def sqlite_server(sqlite_url):
    """A running server on SQLite, for tests that do not depend on the engine."""
    with ServerHarness(sqlite_url) as harness:
        yield harness
