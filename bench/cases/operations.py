"""The throughput of bulk operations, through the Python API."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from itertools import batched
from typing import Any

from bench.harness import ENGINES, Harness, print_rate, print_ratio, time_call
from bench.project import Project, create_project
from bench.workload import (
    DAY_SECONDS,
    SAVED_AT,
    STANDARD_WORKLOAD,
    TICK_AT,
    Workload,
    generate_varied_schedules,
)
from duebook import Schedule
from duebook.channels import Function
from duebook.models import Outgoing, ProviderEvent, Rejected

type Rates = Iterator[tuple[str, float]]
"""Pairs of a label and items per second."""


def compare_sizes(
    harness: Harness,
    measure_rates: Callable[[Project, int], Rates],
    full_count: int,
    workload: Workload = STANDARD_WORKLOAD,
) -> None:
    """Print each rate, and its ratio to the rate at a tenth of the size. A ratio well below 1 is superlinear cost."""

    def collect_rates(engine: str, count: int) -> dict[str, float]:
        with create_project(harness, engine, workload) as project:
            return dict(measure_rates(project, count))

    count = harness.scale_count(full_count)
    for engine in ENGINES:
        large_rates, small_rates = collect_rates(engine, count), collect_rates(engine, count // 10)
        for label, rate in large_rates.items():
            title = f"{label}, {count:,} schedules, {engine}"
            print_rate(title, rate)
            print_ratio(f"{title}, ratio to {count // 10:,}", rate / small_rates[label])


def measure_rules(harness: Harness) -> None:
    calendars = {f"c{index}": {"holidays": "FR", "closed": [f"2027-01-{index % 28 + 1:02}"]} for index in range(1000)}
    compare_sizes(harness, _measure_rule_rates, 30_000, Workload(settings={"calendars": calendars}))


def _measure_rule_rates(project: Project, count: int) -> Rates:
    book, rng = project.book, random.Random(1)
    zones = [zone for zone in files("tzdata").joinpath("zones").read_text().split() if "/" in zone]
    saved_at = SAVED_AT - 2 * DAY_SECONDS  # so that the tick covers a day that is not a holiday

    def choose_time() -> str:
        return f"{rng.randrange(24):02}:{rng.randrange(60):02}"

    def choose_instant(first_day: int, last_day: int) -> datetime:
        return datetime.fromtimestamp(saved_at + rng.randrange(first_day * DAY_SECONDS, last_day * DAY_SECONDS), UTC)

    field_factories: dict[str, Callable[[], dict[str, Any]]] = {
        "daily": lambda: {"at": choose_time()},
        "daily on 1,000 calendars": lambda: {"at": choose_time(), "calendar": f"c{rng.randrange(1000)}"},
        "cron": lambda: {"when": f"{rng.randrange(60)} {rng.randrange(24)} * * *"},
        "RRULE": lambda: {"when": "RRULE:FREQ=DAILY", "start": choose_instant(-900, 0).replace(tzinfo=None, second=0)},
        "interval": lambda: {"when": "every 24h", "start": choose_instant(-900, 0)},
        "deadline": lambda: {"when": "400d,7d before deadline", "deadline": choose_instant(10, 365)},
    }
    for rule, build_fields in field_factories.items():
        schedules = [
            Schedule(
                "report", f"{rule}{index}", "a@example.org", rng.choice(zones), data={"name": "R"}, **build_fields()
            )
            for index in range(count)
        ]
        book.clock.move_to(saved_at)
        yield f"Import, {rule}", count / time_call(partial(book.import_, "report", schedules, past="send"))
        book.clock.move_to(saved_at + DAY_SECONDS)
        started_at = time.perf_counter()
        submitted_count = book.tick().submitted
        yield f"book.tick, {rule}", submitted_count / (time.perf_counter() - started_at)
        book.sync("report", [], yes=True)


def measure_maintenance(harness: Harness) -> None:
    workload = Workload(settings={"retain": "1d"}, generate_schedules=partial(generate_varied_schedules, at=None))
    compare_sizes(harness, _measure_maintenance_rates, 1_000_000, workload)


def _measure_maintenance_rates(project: Project, count: int) -> Rates:
    project.save_schedules(count)
    for label, fields in {"Sync, unchanged": {}, "Sync, every zone changed": {"tz": "Europe/Rome"}}.items():
        schedules = project.workload.generate_schedules(count, **fields)
        yield label, count / time_call(partial(project.book.sync, "report", schedules))
    with project.open_book(at="07:00") as book:
        book.clock.move_to(project.book.clock.now())
        yield "Replan after a notice changes", count / time_call(book.scan)
        yield "Forecast", count / time_call(book.forecast)
        book.clock.move_to(TICK_AT)
        assert book.tick().submitted == count
        yield "List deliveries", _measure_bulk_rate(count, lambda: sum(1 for _ in book.deliveries()))
        yield "List proofs", _measure_bulk_rate(count, lambda: sum(1 for _ in book.proofs()))
        book.clock.move_to(TICK_AT + 3 * DAY_SECONDS)
        yield "Prune", _measure_bulk_rate(count, book.prune)


def measure_repairs(harness: Harness) -> None:
    logging.getLogger("duebook").setLevel(logging.ERROR)  # each failed delivery logs a warning
    compare_sizes(harness, _measure_repair_rates, 50_000)


def _measure_repair_rates(project: Project, count: int) -> Rates:
    events: list[ProviderEvent] = []

    async def reject_message(outgoing: Outgoing) -> Rejected:
        return Rejected("rejected by the benchmark")

    async def accept_message(outgoing: Outgoing) -> None:
        events.append(ProviderEvent(kind="delivered", ref=outgoing.ref))

    project.save_schedules(count)
    measure_rate = partial(_measure_bulk_rate, count)
    with project.open_book(Function(reject_message, idempotent=True)) as book:
        book.clock.move_to(TICK_AT)
        book.scan()
        yield "book.restored", measure_rate(book.restored, datetime.fromtimestamp(TICK_AT + 3600, UTC))
        yield "book.resolve", measure_rate(book.resolve, sent=False, notice="report", yes=True)
        book.drain()
        yield "book.retry", measure_rate(book.retry, notice="report", yes=True)
    with project.open_book(Function(accept_message, idempotent=True)) as book:
        book.clock.move_to(TICK_AT + 3600)
        book.drain()
        batches = batched(events, 500, strict=False)
        yield "book.record_events", measure_rate(lambda: sum(book.record_events(*batch) for batch in batches))
        yield "book.send_again", measure_rate(book.send_again, notice="report", yes=True)
        yield "book.backfill", measure_rate(book.backfill, "report", "2026-08-12", "2026-08-12", yes=True)


def _measure_bulk_rate(expected_count: int, operation: Callable[..., int], *args: Any, **kwargs: Any) -> float:
    started_at = time.perf_counter()
    row_count = operation(*args, **kwargs)
    assert row_count == expected_count, f"processed {row_count} rows, expected {expected_count}"
    return row_count / (time.perf_counter() - started_at)
