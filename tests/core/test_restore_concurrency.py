"""A restore covers the deliveries that another process is recording at the same time."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from duebook.scheduling import scan


def test_restore_waits_for_a_scan_in_progress(harness, monkeypatch):
    def record_slowly(*arguments):
        counts = record_deliveries(*arguments)
        has_recorded.set()
        time.sleep(0.3)
        return counts

    record_deliveries, has_recorded = scan.record_deliveries, threading.Event()
    monkeypatch.setattr(scan, "record_deliveries", record_slowly)
    harness.add_schedules("a")
    book = harness.move_clock("05:40")
    with ThreadPoolExecutor() as pool:
        scan_future = pool.submit(book.scan)
        assert has_recorded.wait(30)
        book.restored("2026-08-14T05:35:00Z")
        scan_future.result()
    assert harness.run_tick("05:41") == []
    assert [delivery.state for delivery in book.deliveries()] == ["unknown"]
