"""Run benchmark cases, and print the results as a Markdown table."""

import argparse
import compileall
import os
import platform
import sqlite3

import duebook
from bench.cases import brokers, imports, interfaces, latency, mail, operations, scaling, ticks
from bench.harness import Harness
from tests.support.servers import Postgres, find_postgres_directory
from tests.support.state import use_temporary_state_directory

HEADLINE_CASES = {
    "tick": ticks.measure_varied_tick,
    "mail": mail.measure_smtp,
    "import": imports.measure_csv_import,
    "memory": scaling.measure_memory,
}
CASES = HEADLINE_CASES | {
    "identical": ticks.measure_identical_tick,
    "features": ticks.measure_features,
    "query-check": mail.measure_query_check,
    "providers": mail.measure_providers,
    "brokers": brokers.measure_brokers,
    "schedule-count": scaling.measure_schedule_count,
    "history": scaling.measure_history,
    "reads": scaling.measure_reads,
    "first-send": latency.measure_first_send,
    "lateness": latency.measure_lateness,
    "rate-limit": latency.measure_rate_limit,
    "startup": latency.measure_startup,
    "rules": operations.measure_rules,
    "maintenance": operations.measure_maintenance,
    "repairs": operations.measure_repairs,
    "commands": interfaces.measure_commands,
    "routes": interfaces.measure_routes,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiply every workload size by SCALE (default: 1)")
    parser.add_argument("--rounds", type=int, default=3, help="the number of interleaved rounds (default: 3)")
    parser.add_argument(
        "cases",
        nargs="*",
        choices=["all", *CASES],
        metavar="CASE",
        help=f"all, or any of {', '.join(CASES)} (default: {' '.join(HEADLINE_CASES)})",
    )
    options = parser.parse_args()
    if not (options.scale > 0 and options.rounds > 0):
        parser.error(f"--scale ({options.scale}) and --rounds ({options.rounds}) must be positive")
    if not find_postgres_directory():
        parser.error("PostgreSQL is not installed")

    compileall.compile_dir(duebook.__path__[0], quiet=1)  # as installation does, so that no timed process compiles
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}\n")
    print("| Measurement | Value |\n|---|--:|", flush=True)
    with use_temporary_state_directory(), Postgres() as postgres:
        harness = Harness(postgres, options.scale, options.rounds)
        for name in CASES if "all" in options.cases else options.cases or HEADLINE_CASES:
            CASES[name](harness)


if __name__ == "__main__":
    main()
