"""An import holds no lock while it reads its input, and imports of one notice are serialized."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from duebook import Schedule


def build_schedule(index, **fields):
    return Schedule("report", f"u{index}", **{"to": f"u{index}@example.org", **fields})


def test_tick_sends_while_an_import_waits_for_input(harness):
    harness.book.set(build_schedule(0))
    sent = []

    def generate_rows():
        yield from map(build_schedule, range(2001))
        sent.extend(harness.run_tick("05:31"))

    assert harness.book.import_("report", generate_rows()).added == 2000
    assert sent == ["u0 2026-08-14"]


def test_concurrent_imports_in_opposite_order_both_succeed(harness):
    harness.book.import_("report", map(build_schedule, range(2002)))
    first_batch_saved = threading.Barrier(2)

    def wait_for_other_import(row_count):
        with suppress(threading.BrokenBarrierError):
            first_batch_saved.wait(timeout=0.5)

    def import_rows(indexes, locale):
        rows = [build_schedule(index, locale=locale) for index in indexes]
        return harness.book.import_("report", rows, progress=wait_for_other_import)

    with ThreadPoolExecutor(2) as executor:
        results = executor.map(import_rows, [range(4000), range(3999, -1, -1)], ["fr", "de"])
        assert sorted((changes.added, changes.changed) for changes in results) == [(0, 4000), (1998, 2002)]


def test_batches_are_limited_by_the_size_of_their_data(harness):
    row_counts = []
    rows = (build_schedule(index, data={"text": "x" * 250_000}) for index in range(20))
    harness.book.import_("report", rows, progress=row_counts.append)
    assert row_counts == [9, 18, 20]
