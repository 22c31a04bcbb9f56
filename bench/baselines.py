"""The tools that Duebook is compared with, configured for throughput with durable commits."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any, NamedTuple

lazy import asyncpg
lazy import uvloop
lazy from apscheduler.executors.debug import DebugExecutor
lazy from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
lazy from apscheduler.schedulers.background import BackgroundScheduler
lazy from apscheduler.triggers.cron import CronTrigger
lazy from celery import Celery
lazy from pgqueuer import AsyncpgDriver, Queries, QueueManager
lazy from pgqueuer.domain.types import QueueExecutionMode
lazy from sqlalchemy import event

from bench.harness import POSTGRES, Harness, run_in_subprocess
from bench.smtp_sink import start_smtp_sink
from tests.support.brokers import listening, running
from tests.support.servers import find_free_port, wait_until

CELERY_WORKER_ARGUMENTS = "worker -c 2 -l error --without-gossip --without-mingle --without-heartbeat"
_TIMEOUT_SECONDS = 1800


def measure_pgqueuer_rate(harness: Harness, count: int) -> float:
    """Return the jobs per second of enqueueing `count` no-op jobs with deduplication keys, then draining them."""
    with harness.create_database(POSTGRES) as url:
        return run_in_subprocess(_run_pgqueuer, url, count)


def _run_pgqueuer(url: str, count: int) -> float:
    async def enqueue_and_drain() -> float:
        queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
        await queries.install()
        manager, completed_count = QueueManager(queries), 0

        @manager.entrypoint("report")
        async def count_job(job: Any) -> None:
            nonlocal completed_count
            completed_count += 1

        started_at = time.perf_counter()
        for indexes in batched(range(count), 2000, strict=False):
            keys = [f"report:u{index}:2026-08-14" for index in indexes]
            payloads = [key.encode() for key in keys]
            await queries.enqueue(["report"] * len(keys), payloads, [0] * len(keys), dedupe_key=keys)
        await queries.driver.execute("ANALYZE")  # replaces query plans that were made for an empty table
        await manager.run(batch_size=500, mode=QueueExecutionMode.drain)
        assert completed_count == count
        return count / (time.perf_counter() - started_at)

    return uvloop.run(enqueue_and_drain())


def measure_celery_rate(count: int) -> float:
    """Return the messages per second at the SMTP server. Enqueueing and worker start-up are not timed."""
    redis_port = find_free_port()
    redis_url = f"redis://127.0.0.1:{redis_port}"
    redis_command = ("redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--appendonly", "yes", "--save", "")
    worker_command = (sys.executable, "-m", "celery", "-A", "bench.celery_mail", *CELERY_WORKER_ARGUMENTS.split())
    with (
        tempfile.TemporaryDirectory(prefix="duebook-bench-") as directory,
        running(*redis_command, cwd=directory, stdout=subprocess.DEVNULL),
        start_smtp_sink(count) as sink,
    ):
        wait_until(lambda: listening(redis_port))
        with Celery(broker=redis_url) as app:
            for index in range(count):
                app.send_task("report", [f"u{index}@example.org", f"Reader {index}"])
        environment = os.environ | {"BENCH_REDIS_URL": redis_url, "BENCH_SMTP_PORT": str(sink.port)}
        with running(*worker_command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            return sink.wait_for_rate()


class SchedulerResult(NamedTuple):
    insert_rate: float
    first_job_seconds: float


def measure_apscheduler(harness: Harness, engine: str, count: int) -> SchedulerResult:
    """Add `count` daily jobs that are already due to a paused scheduler, then resume it until one has run."""
    with harness.create_database(engine) as url:
        return run_in_subprocess(_run_apscheduler, url, count)


_job_started = threading.Event()


def signal_job_start() -> None:
    _job_started.set()
    time.sleep(_TIMEOUT_SECONDS)  # blocks the scheduler's daemon thread, so that the remaining jobs do not run


def _run_apscheduler(url: str, count: int) -> SchedulerResult:
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    store = SQLAlchemyJobStore(url.replace("postgresql:", "postgresql+psycopg:"))
    if url.startswith("sqlite"):
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        event.listen(store.engine, "connect", lambda connection, _: connection.executescript(pragmas))
    # DebugExecutor calls each job inline, which is faster than a pool.
    scheduler = BackgroundScheduler(jobstores={"default": store}, executors={"default": DebugExecutor()}, timezone=UTC)
    scheduler.start(paused=True)
    due_at, trigger = datetime.now(UTC) - timedelta(seconds=1), CronTrigger(hour=7, minute=30, timezone="Europe/Paris")
    started_at = time.perf_counter()
    for index in range(count):
        scheduler.add_job(signal_job_start, trigger, id=f"u{index}", next_run_time=due_at, misfire_grace_time=None)
    resumed_at = time.perf_counter()
    scheduler.resume()
    assert _job_started.wait(_TIMEOUT_SECONDS)
    return SchedulerResult(count / (resumed_at - started_at), time.perf_counter() - resumed_at)
