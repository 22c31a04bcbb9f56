"""How memory and speed depend on the number of schedules, past deliveries and paused deliveries."""

from datetime import date, timedelta
from functools import partial
from statistics import median

from msgspec.structs import replace
lazy from litestar.testing import TestClient

from bench.harness import (
    ENGINES,
    SQLITE,
    Harness,
    flush_database,
    print_comparison,
    print_duration,
    print_rate,
    print_ratio,
    print_row,
    time_call,
)
from bench.project import API_TOKEN, Project, create_project
from bench.workload import DAY_SECONDS, SAVED_AT, TEMPLATES, TICK_AT, Workload, generate_varied_schedules
from duebook import Duebook
lazy from duebook.web import create_app

_TICK_DATE = date(2026, 8, 14)
_COPY_STATEMENTS = (
    """INSERT INTO duebook.deliveries (day, schedule, occurrence, notice, tenant, cohort, due_at, expires_at, previous,
                                       since, occurrence_count, version, recorded_at)
       SELECT '{target}', schedule, '{target}', notice, tenant, '{target}', due_at - {seconds}, expires_at - {seconds},
              previous, since - {seconds}, occurrence_count, version, recorded_at - {seconds}
       FROM duebook.deliveries WHERE day = '{source}'""",
    """INSERT INTO duebook.outcomes (day, schedule, occurrence, state, cause, reason, attempts, route, address,
                                     content_hash, provider_id, ended_at)
       SELECT '{target}', schedule, '{target}', state, cause, reason, attempts, route, address, content_hash,
              provider_id, ended_at - {seconds}
       FROM duebook.outcomes WHERE day = '{source}'""",
    """INSERT INTO duebook.delivery_counts (cohort, notice, tenant, state, partition_id, count, increased_at,
                                            increased_on)
       SELECT '{target}', notice, tenant, state, partition_id, count, increased_at - {seconds}, increased_on - {days}
       FROM duebook.delivery_counts WHERE cohort = '{source}'""",
)


def measure_memory(harness: Harness) -> None:
    count = harness.scale_count(1_000_000)
    with create_project(harness, SQLITE) as project:
        results = {"Import": project.import_csv(count), "Tick": project.run_tick(count)}
    for operation, result in results.items():
        print_rate(f"{operation} of {count:,}, {SQLITE}", count / result.seconds)
        print_row(f"{operation} of {count:,}, {SQLITE}, peak memory", f"{result.peak_megabytes:.0f} MB")


def measure_schedule_count(harness: Harness) -> None:
    for engine in ENGINES:
        for count in (harness.scale_count(100_000), harness.scale_count(1_000_000)):
            with create_project(harness, engine) as project:
                project.save_schedules(count)
                print_duration(f"Idle book.tick, {count:,} schedules, {engine}", time_call(project.book.tick, 21))
                result = project.run_tick(count)
            print_rate(f"Tick of {count:,}, {engine}", count / result.seconds)
            print_row(f"Tick of {count:,}, {engine}, peak memory", f"{result.peak_megabytes:.0f} MB")


def measure_history(harness: Harness) -> None:
    count, paused_count = harness.scale_count(30_000), harness.scale_count(100_000)
    paused_notice = {"channel": "out", "when": "daily", "at": "07:30", "priority": 9, **TEMPLATES}

    def measure_median_rate(project: Project, first_day: int) -> float:
        flush_database(project.book.settings.database)
        days = range(first_day, first_day + harness.round_count)
        return median(count / project.run_tick(count, TICK_AT + day * DAY_SECONDS).seconds for day in days)

    for engine in ENGINES:
        with create_project(harness, engine) as project:
            project.save_schedules(count)
            rates = {"new ledger": measure_median_rate(project, 0)}
            _copy_history(project.book, 30)
            rates["30 days of history"] = measure_median_rate(project, harness.round_count)
        with create_project(harness, engine, Workload(settings={"notices": {"paused": paused_notice}})) as project:
            book = project.book
            book.clock.move_to(SAVED_AT)
            schedules = (replace(schedule, notice="paused") for schedule in generate_varied_schedules(paused_count))
            book.import_("paused", schedules)
            book.pause("paused")
            book.clock.move_to(TICK_AT)
            assert book.scan().recorded == paused_count
            project.save_schedules(count)
            rates[f"{paused_count:,} paused schedules"] = measure_median_rate(project, 0)
        print_comparison(f"Tick of {count:,}, {engine}", rates, "new ledger")


def measure_reads(harness: Harness) -> None:
    count, day_count = harness.scale_count(100_000), 100
    for engine in ENGINES:
        with create_project(harness, engine) as project:
            project.save_schedules(count)
            project.run_tick(count)
            baseline_seconds = _time_reads(project.book)
            _copy_history(project.book, day_count - 1)
            for label, seconds in _time_reads(project.book).items():
                title = f"{label}, {count * day_count:,} deliveries, {engine}"
                print_duration(title, seconds)
                print_ratio(f"{title}, ratio to the duration at {count:,}", seconds / baseline_seconds[label])


def _time_reads(book: Duebook) -> dict[str, float]:
    flush_database(book.settings.database)
    book.clock.move_to(TICK_AT + 600)
    with TestClient(create_app(book, token=API_TOKEN, work=False)) as client:

        def get_page(path: str) -> None:
            client.get(path, follow_redirects=False).raise_for_status()

        client.post("/login", data={"token": API_TOKEN})
        paths = ("/", "/cohorts", "/deliveries?state=failed", "/search?q=u7", "/runs")
        reads = {
            "book.status": book.status,
            "book.alerts": book.alerts,
            "book.metrics": book.metrics,
            "book.explain": partial(book.explain, "report", "u7"),
            **{f"GET {path}": partial(get_page, path) for path in paths},
        }
        return {label: time_call(read, 7) for label, read in reads.items()}


def _copy_history(book: Duebook, day_count: int) -> None:
    """Copy the first tick's rows to the `day_count` days before it, which is much faster than running those ticks."""
    for days in range(day_count, 0, -1):
        target = _TICK_DATE - timedelta(days)
        with book.database.write() as tx:
            for statement in _COPY_STATEMENTS:
                sql = statement.format(source=_TICK_DATE, target=target, days=days, seconds=days * DAY_SECONDS)
                row_count, _ = tx.session.execute(tx.session.dialect.translate(sql), {})
                assert row_count > 0, f"no rows for {_TICK_DATE}"
