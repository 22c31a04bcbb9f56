"""Temporary databases, timing and result rows."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

lazy import psycopg

lazy from tests.support.servers import Postgres

SQLITE, POSTGRES = ENGINES = ("SQLite", "PostgreSQL")
_MIN_COUNT = 100


@dataclass(frozen=True)
class Harness:
    postgres: Postgres
    scale: float
    round_count: int

    def scale_count(self, full_count: int) -> int:
        return max(_MIN_COUNT, int(full_count * self.scale))

    @contextmanager
    def create_database(self, engine: str) -> Iterator[str]:
        """Yield the URL of an empty database."""
        if engine == POSTGRES:
            with self.postgres.database() as url:
                yield url
        else:
            with tempfile.TemporaryDirectory(prefix="duebook-bench-") as directory:
                yield f"sqlite:///{directory}/bench.db"

    def measure_interleaved(self, measurements: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        """Return each measurement's median. Each runs once per round, so background load affects all of them."""
        rounds = [{label: measure() for label, measure in measurements.items()} for _ in range(self.round_count)]
        return {label: median(results[label] for results in rounds) for label in measurements}


def flush_database(url: str) -> None:
    """Finish the background work that set-up caused, so that it does not overlap a measurement."""
    if url.startswith("postgres"):
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")
    os.sync()


def run_in_subprocess[T](function: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *args).result()


def time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median duration of `repeat_count` calls, in seconds."""
    durations = []
    for _ in range(repeat_count):
        started_at = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started_at)
    return median(durations)


def print_row(label: str, value: str) -> None:
    print(f"| {label} | {value} |", flush=True)


def print_rate(label: str, per_second: float) -> None:
    print_row(label, f"{per_second:,.0f}/s")


def print_duration(label: str, seconds: float) -> None:
    print_row(label, f"{seconds * 1000:,.1f} ms")


def print_ratio(label: str, ratio: float) -> None:
    print_row(label, f"{ratio:.2f}x")


def print_comparison(title: str, rates: Mapping[str, float], baseline: str) -> None:
    """Print each of `rates`, and its ratio to `rates[baseline]`."""
    for label, rate in rates.items():
        print_rate(f"{title}, {label}", rate)
        if label != baseline:
            print_ratio(f"{title}, {label}, ratio to {baseline}", rate / rates[baseline])
