"""The throughput of `duebook import`."""

from bench.baselines import measure_apscheduler
from bench.harness import ENGINES, Harness, print_comparison
from bench.project import create_project


def measure_csv_import(harness: Harness) -> None:
    count = harness.scale_count(200_000)
    for engine in ENGINES:
        rates = {"APScheduler": measure_apscheduler(harness, engine, harness.scale_count(3000)).insert_rate}
        with create_project(harness, engine) as project:
            rates["Duebook"] = count / project.import_csv(count).seconds
        print_comparison(f"Import, {engine}", rates, "APScheduler")
