"""The throughput of `duebook tick`, from due schedules to recorded outcomes."""

from collections.abc import Mapping
from functools import partial

from bench.baselines import measure_pgqueuer_rate
from bench.harness import ENGINES, Harness, print_comparison
from bench.project import measure_tick_rate
from bench.workload import (
    NO_OP_CHANNEL,
    STANDARD_WORKLOAD,
    Workload,
    generate_deadline_schedules,
    generate_identical_schedules,
)

FEATURES = {
    "async render": Workload(content={"render": "bench.callbacks:render_email"}),
    "sync render": Workload(content={"render": "bench.callbacks:render_email_sync"}),
    "sync channel": Workload(channel=NO_OP_CHANNEL | {"call": "bench.callbacks:discard_message_sync"}),
    "100 KB attachment": Workload(content={"render": "bench.callbacks:render_attachment"}),
    "unsubscribe links": Workload(settings={"public_url": "https://example.org"}),
    "query check": Workload(has_query_check=True),
    "quiet hours": Workload(notice={"quiet": "04:00-05:00"}),  # no zone is in this range at TICK_AT
}
_DEADLINE_NOTICE = frozendict(when="30d,7d,1d before deadline")
DEADLINES = {
    "plain deadlines": Workload(notice=_DEADLINE_NOTICE, generate_schedules=generate_deadline_schedules),
    "recurring deadlines": Workload(
        notice=_DEADLINE_NOTICE | {"repeat": "yearly"},
        generate_schedules=partial(generate_deadline_schedules, max_age_years=80),
    ),
}


def measure_varied_tick(harness: Harness) -> None:
    _compare_with_pgqueuer(harness, "Tick", STANDARD_WORKLOAD)


def measure_identical_tick(harness: Harness) -> None:
    """The best case: one zone, time and tenant, on a channel that needs no commit before a send."""
    workload = Workload(channel=NO_OP_CHANNEL | {"idempotent": True}, generate_schedules=generate_identical_schedules)
    _compare_with_pgqueuer(harness, "Best-case tick (identical schedules, idempotent function)", workload)


def measure_features(harness: Harness) -> None:
    compare_with_plain_tick(harness, FEATURES)
    _compare_workloads(harness, DEADLINES, "plain deadlines", 10_000)


def compare_with_plain_tick(harness: Harness, workloads: Mapping[str, Workload], full_count: int = 10_000) -> None:
    """Print the tick rate of each of `workloads`, and its ratio to the standard workload's in the same rounds."""
    _compare_workloads(harness, {"plain tick": STANDARD_WORKLOAD, **workloads}, "plain tick", full_count)


def _compare_workloads(harness: Harness, workloads: Mapping[str, Workload], baseline: str, full_count: int) -> None:
    count = harness.scale_count(full_count)
    for engine in ENGINES:
        measurements = {
            label: partial(measure_tick_rate, harness, engine, count, workload) for label, workload in workloads.items()
        }
        print_comparison(f"Tick of {count:,}, {engine}", harness.measure_interleaved(measurements), baseline)


def _compare_with_pgqueuer(harness: Harness, title: str, workload: Workload) -> None:
    count = harness.scale_count(50_000)
    measurements = {engine: partial(measure_tick_rate, harness, engine, count, workload) for engine in ENGINES}
    rates = harness.measure_interleaved({"PgQueuer": partial(measure_pgqueuer_rate, harness, count), **measurements})
    print_comparison(f"{title} of {count:,}", rates, "PgQueuer")
