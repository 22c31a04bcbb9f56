from contextlib import closing

import pytest

from tests.core.harness import Harness
from tests.simulation.invariants import find_invariant_violations


@pytest.fixture
def harness(database):
    """A `Harness` on each engine. The ledger's invariants are checked at teardown."""
    with closing(Harness(database)) as harness:
        yield harness
        if harness.book.database.exists():
            keeps_messages = any(
                notice.keep_message or notice.required for notice in harness.book.settings.notices.values()
            )
            violations = find_invariant_violations(harness.book)
            assert [violation for violation in violations if not (keeps_messages and "message" in violation)] == []


class CsvSource:
    """The file that is the source of the notice `report`."""

    def __init__(self, harness, path):
        self._harness, self.path = harness, path
        harness.configure(source=str(path))

    def write(self, content):
        self.path.write_text(content, encoding="utf-8")

    def sync(self, content, **options):
        self.write(content)
        return self._harness.book.sync("report", **options)


@pytest.fixture
def source(harness, tmp_path):
    return CsvSource(harness, tmp_path / "people.csv")
