"""Run Duebook with fault injection, print a table of results, and exit with code 1 if a guarantee is violated."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from soak import process_parts, simulation_parts
from soak.results import format_table
from soak.runner import Part, run_part

_PARTS: dict[str, Part] = {
    "simulation": simulation_parts.run_seeds,
    "postgres": process_parts.run_postgres,
    "sqlite": process_parts.run_sqlite,
    "rabbitmq": process_parts.run_rabbitmq,
    "pgbouncer": process_parts.run_pgbouncer,
    "disk": process_parts.run_full_disk,
    "sqlite-restore": process_parts.run_sqlite_restore,
    "postgres-restore": process_parts.run_postgres_restore,
    "commits": simulation_parts.run_commit_sweeps,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m soak", description=__doc__)
    parser.add_argument("--part", action="append", choices=_PARTS, help="run only this part; repeatable")
    parser.add_argument("--scale", type=float, default=1, help="multiplier for message and fault counts, such as 0.05")
    parser.add_argument("--seed", type=int, default=0, help="first seed of the simulation part")
    parser.add_argument("--jobs", type=int, default=3, help="number of parts to run in parallel")
    options = parser.parse_args()
    if options.scale <= 0 or options.jobs < 1:
        parser.error(f"--scale and --jobs must be positive, got {options.scale} and {options.jobs}")
    parts = _PARTS | {"simulation": partial(simulation_parts.run_seeds, first_seed=options.seed)}

    with ProcessPoolExecutor(options.jobs) as pool:
        futures = {name: pool.submit(run_part, name, parts[name], options.scale) for name in options.part or parts}
        results = {name: future.result() for name, future in futures.items()}
    print(format_table(results))
    return any(result.has_failed for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
