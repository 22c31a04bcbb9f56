"""Claims, leases and lock contention on the outbox."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
lazy import psycopg

from duebook import Notice, Schedule
from duebook.admin import repairs
from duebook.channels import Function, InDoubt
from duebook.context import AppContext
from duebook.db.deliveries import lock_deliveries
from duebook.db.queue import mark_sending
from duebook.results import DeliveryFilter
from tests.core.harness import Harness
from tests.support.servers import wait_until


def claim_and_mark(harness, tx):
    jobs = harness.claim_jobs(tx)
    mark_sending(tx, jobs)
    return jobs


def test_claim_leases_up_to_its_limit(harness):
    harness.enqueue_deliveries(10)
    with harness.book.database.write() as tx:
        first_jobs = harness.claim_jobs(tx, 4)
    assert Counter(harness.get_states().values()) == {"claimed": 4, "queued": 6}
    with harness.book.database.write() as tx:
        second_jobs = harness.claim_jobs(tx)
    assert len({job.id for job in first_jobs + second_jobs}) == 10
    assert len({job.lease_token for job in first_jobs + second_jobs}) == 2


@pytest.fixture
def postgres_harness(postgres):
    with postgres.database() as url:
        yield (harness := Harness(url))
        harness.close()


def run_blocked_by_claim(harness, operation):
    """Claim all jobs, and commit once `operation` is blocked on their row locks. Return its result."""
    with ThreadPoolExecutor(1) as executor:
        with harness.book.database.write() as tx:
            assert claim_and_mark(harness, tx)
            future = executor.submit(operation)
            wait_until(lambda: harness.execute_sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        return future.result()


def test_removal_blocked_by_a_claim_leaves_the_job_sending(postgres_harness):
    postgres_harness.enqueue_deliveries(2)
    run_blocked_by_claim(postgres_harness, lambda: postgres_harness.book.remove("report", "0"))
    assert set(postgres_harness.get_states().values()) == {"sending"}


def test_deliver_blocked_by_a_claim_does_not_claim_again(postgres_harness):
    postgres_harness.enqueue_deliveries(2)
    run_blocked_by_claim(postgres_harness, lambda: postgres_harness.book.deliver("report:0:2026-08-14"))
    assert postgres_harness.attempted == []


@pytest.mark.parametrize("idempotent", [False, True])
def test_concurrent_workers_send_each_delivery_once(harness, idempotent):
    for minute in range(12):
        harness.add_schedules(*(f"{minute}-{n}" for n in range(8 * minute + 1)), at=f"07:{minute:02}")
    harness.move_clock("05:31").scan()
    books, barrier = [harness.configure({"idempotent": idempotent}) for _ in range(4)], threading.Barrier(4)
    with ThreadPoolExecutor(4) as executor:
        submitted_count = sum(executor.map(lambda book: (barrier.wait(), book.drain().submitted)[1], books))
    assert submitted_count == len(harness.attempted) == len({outgoing.key for outgoing in harness.attempted}) == 540


def test_priority_order_holds_across_claims(harness):
    low_priority_notice = Notice(channel="out", when="daily", at="07:30", tz="Europe/Paris", text="Hello")
    harness.configure({"concurrency": 4}, other_notices={"low": low_priority_notice}, priority=9)
    for minute in (10, 20, 25):
        harness.add_schedules(*(f"{minute}-{n}" for n in range(5)), at=f"07:{minute}")
    harness.book.import_("low", [Schedule("low", str(n), "low@example.org") for n in range(20)])
    harness.move_clock("05:31").scan()
    harness.book.drain()
    assert [outgoing.notice for outgoing in harness.received] == ["report"] * 15 + ["low"] * 20


def test_edit_with_a_snapshot_older_than_a_claim_fails_serialization(postgres_harness):
    postgres_harness.enqueue_deliveries(1)
    with psycopg.connect(postgres_harness.database_url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1")
        with postgres_harness.book.database.write() as tx:
            assert claim_and_mark(postgres_harness, tx)
        with pytest.raises(psycopg.errors.SerializationFailure):
            postgres_harness.book.remove("report", "0", connection=connection)
    assert set(postgres_harness.get_states().values()) == {"sending"}


def test_lock_deliveries_locks_jobs_requeued_while_it_waited(postgres_harness):
    def lock_and_claim():
        with postgres_harness.book.database.write() as tx:
            lock_deliveries(tx, [(1, "2026-08-14")])
            with postgres_harness.book.database.write() as worker_tx:
                return claim_and_mark(postgres_harness, worker_tx)

    postgres_harness.enqueue_deliveries(1)
    postgres_harness.scripted_results["0"] = [InDoubt("no answer")]
    postgres_harness.book.drain()
    with ThreadPoolExecutor(1) as executor:
        with postgres_harness.book.database.write() as tx:
            app = AppContext(postgres_harness.book.settings, postgres_harness.book.database)
            repairs.resolve_deliveries(app, DeliveryFilter(notice="report"), False, True, tx)
            future = executor.submit(lock_and_claim)
            wait_until(lambda: postgres_harness.execute_sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert future.result() == []


def test_group_commit_does_not_deadlock_an_application_transaction(postgres_harness, caplog):
    async def send(outgoing):
        postgres_harness.received.append(outgoing)
        await finish_event.wait()

    async def run_tick_during_transaction():
        tick_task = asyncio.create_task(postgres_harness.book.atick())
        await asyncio.to_thread(wait_until, lambda: len(postgres_harness.received) == 2)
        with psycopg.connect(postgres_harness.database_url) as connection:
            connection.execute("SELECT 1")
            postgres_harness.book.remove("report", "1", connection=connection)
            finish_event.set()  # the worker locks the first row, and waits for the second
            await asyncio.sleep(1.5)  # exceeds deadlock_timeout, so a deadlock would abort this transaction
            await asyncio.to_thread(postgres_harness.book.remove, "report", "0", connection=connection)
        return await tick_task

    finish_event = asyncio.Event()
    postgres_harness.configure(Function(send))
    postgres_harness.enqueue_deliveries(2)
    assert asyncio.run(run_tick_during_transaction()).submitted == 2
    assert list(postgres_harness.book.schedules("report")) == []
    assert caplog.text == ""


def test_repair_does_not_deadlock_an_import_with_the_opposite_lock_order(postgres_harness):
    def generate_rows(executor):
        yield Schedule("report", "1", "1@example.org")
        yield from (Schedule("report", f"new{n}", "new@example.org") for n in range(1999))  # the batch is now locked
        repair_futures.append(executor.submit(postgres_harness.book.resolve, sent=True, notice="report", yes=True))
        time.sleep(1.5)
        yield Schedule("report", "0", "0@example.org")

    repair_futures = []
    postgres_harness.enqueue_deliveries(2)
    postgres_harness.scripted_results = {id: [InDoubt("no answer")] for id in "01"}
    postgres_harness.book.drain()
    with ThreadPoolExecutor(1) as executor:
        assert postgres_harness.book.import_("report", generate_rows(executor)).added == 1999
        assert repair_futures[0].result() == 2
