"""Latency, rate-limit accuracy and start-up time."""

import asyncio
import bisect
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from statistics import quantiles

from bench.baselines import measure_apscheduler
from bench.harness import (
    ENGINES,
    SQLITE,
    Harness,
    print_duration,
    print_rate,
    print_row,
    run_in_subprocess,
    time_call,
)
from bench.project import create_project
from bench.workload import DUE_IMMEDIATELY, TEMPLATES, TICK_AT, Workload, build_schedule
from duebook import Duebook, Notice
from duebook.channels import Function
from duebook.models import Outgoing

_RATE_LIMIT_PER_SECOND = 500
_WORKER_COUNT = 3


def measure_first_send(harness: Harness) -> None:
    count, send_times = harness.scale_count(100_000), []

    async def record_and_stop(outgoing: Outgoing) -> None:
        send_times.append(time.perf_counter())
        book.stop()

    with create_project(harness, SQLITE) as project, project.open_book(Function(record_and_stop)) as book:
        project.save_schedules(count)
        book.clock.move_to(project.book.clock.now())
        book.tick()  # a warm-up, because the baseline is also already running
        book.clock.move_to(TICK_AT)
        started_at = time.perf_counter()
        book.tick()
    print_duration(f"First send of {count:,}, Duebook", send_times[0] - started_at)
    baseline = measure_apscheduler(harness, SQLITE, count)
    print_duration(f"First send of {count:,}, APScheduler", baseline.first_job_seconds)


def measure_lateness(harness: Harness) -> None:
    for engine in ENGINES:
        _measure_worker_lateness(harness, engine)


def _measure_worker_lateness(harness: Harness, engine: str) -> None:
    count, window_seconds, delays = 200, max(1, 20 * harness.scale), []

    async def record_delay(outgoing: Outgoing) -> None:
        delays.append(time.time() - outgoing.due_at)

    with (
        create_project(harness, engine, Workload(notice=DUE_IMMEDIATELY)) as project,
        project.open_book(Function(record_delay)) as book,
        ThreadPoolExecutor(1) as executor,
    ):
        rng, first_due_at = random.Random(1), time.time() + 3
        starts = [datetime.fromtimestamp(first_due_at + rng.uniform(0, window_seconds), UTC) for _ in range(count)]
        book.import_("report", (build_schedule(index, start=start) for index, start in enumerate(starts)))
        worker = executor.submit(book.run)
        try:
            time.sleep(window_seconds + 5)
            cpu_seconds = time.process_time()
            time.sleep(window_seconds)
            idle_cpu_share = (time.process_time() - cpu_seconds) / window_seconds
        finally:
            book.stop()
        worker.result()
    assert len(delays) == count
    print_duration(f"Lateness under book.run, 99th percentile, {engine}", quantiles(delays, n=100)[-1])
    print_row(f"Idle CPU under book.run, {engine}", f"{idle_cpu_share:.1%} of a core")


def measure_rate_limit(harness: Harness) -> None:
    count = harness.scale_count(15_000)
    for engine in ENGINES:
        with harness.create_database(engine) as url, ThreadPoolExecutor(_WORKER_COUNT) as executor:
            with _open_rate_limited_book(url, []) as book:
                book.import_("report", map(build_schedule, range(count)))
            results = executor.map(partial(run_in_subprocess, _run_rate_limited_tick), [url] * _WORKER_COUNT)
            send_times = sorted(*worker_times for worker_times in results)
        assert len(send_times) == count
        peak_rate = max(bisect.bisect_left(send_times, start + 1) - index for index, start in enumerate(send_times))
        title = f"{_WORKER_COUNT} workers limited to {_RATE_LIMIT_PER_SECOND}/s, 100 ms provider, {engine}"
        print_rate(f"{title}, mean", (count - 1) / (send_times[-1] - send_times[0]))
        print_rate(f"{title}, peak second", peak_rate)


def _open_rate_limited_book(url: str, send_times: list[float]) -> Duebook:
    async def send_slowly(outgoing: Outgoing) -> None:
        send_times.append(time.time())
        await asyncio.sleep(0.1)

    channel = Function(send_slowly, rate=f"{_RATE_LIMIT_PER_SECOND}/s", concurrency=48)
    notice = Notice(channel="out", **DUE_IMMEDIATELY, **TEMPLATES)
    return Duebook(url, channels={"out": channel}, notices={"report": notice})


def _run_rate_limited_tick(url: str) -> list[float]:
    send_times: list[float] = []
    with _open_rate_limited_book(url, send_times) as book:
        book.tick()
    return send_times


def measure_startup(harness: Harness) -> None:
    start_python = partial(subprocess.run, [sys.executable, "-c", "import asyncio, sqlite3"], check=True)
    repeat_count = 7 * harness.round_count
    print_duration("Start-up, Python with asyncio and sqlite3", time_call(start_python, repeat_count))
    channel = {"type": "smtp", "url": "smtp://127.0.0.1:1", "sender": "reports@example.org"}  # never connected
    with create_project(harness, SQLITE, Workload(channel=channel)) as project:
        for arguments in ("--help", "tick"):
            seconds = time_call(partial(project.run_command, arguments), repeat_count)
            print_duration(f"Start-up, duebook {arguments}", seconds)
