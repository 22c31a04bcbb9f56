"""A temporary directory with a duebook.toml, and the commands that run on it."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from bench.harness import Harness, flush_database
from bench.workload import SAVED_AT, STANDARD_WORKLOAD, TICK_AT, Workload
from duebook import Duebook
from duebook.channels import Channel
from tests.brokers.project import toml
from tests.support.brokers import running

API_TOKEN = "t" * 40
_REPOSITORY_DIRECTORY = Path(__file__).parent.parent


class CommandResult(NamedTuple):
    seconds: float
    peak_megabytes: float
    stdout: str


@dataclass(frozen=True)
class Project:
    directory: Path
    workload: Workload
    book: Duebook

    def save_schedules(self, count: int) -> None:
        self.book.clock.move_to(SAVED_AT)
        self.book.import_("report", self.workload.generate_schedules(count))
        flush_database(self.book.settings.database)

    def import_csv(self, count: int) -> CommandResult:
        """Write `count` schedules to a CSV file, and time `duebook import` on it."""
        with (self.directory / "people.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["User ID", "Email", "Time Zone", "Send Time", "Tenant", "Name"])
            for schedule in self.workload.generate_schedules(count):
                writer.writerow([schedule.id, schedule.to, schedule.tz, schedule.at, schedule.tenant, "Reader"])
        result = self.run_command("import report people.csv", now=SAVED_AT)
        flush_database(self.book.settings.database)
        return result

    def run_tick(self, expected_count: int, now: float = TICK_AT) -> CommandResult:
        result = self.run_command("tick --json", now=now)
        submitted_count = json.loads(result.stdout)["submitted"]
        assert submitted_count == expected_count, f"submitted {submitted_count}, expected {expected_count}"
        return result

    def run_command(self, arguments: str, *, now: float | None = None) -> CommandResult:
        """Time a whole `duebook` process, with its clock started at `now`."""
        clock_option = [] if now is None else ["--now", datetime.fromtimestamp(now, UTC).isoformat()]
        command = [sys.executable, "-m", "bench.traced_cli", *clock_option, *arguments.split()]
        started_at = time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True, **self._build_process_options())
        seconds = time.perf_counter() - started_at
        assert process.returncode == 0, f"duebook {arguments}: {(process.stdout + process.stderr)[-2000:]}"
        return CommandResult(seconds, int(process.stderr.split()[-1]) / 1024, process.stdout)

    def start_module(self, arguments: str) -> AbstractContextManager[Any]:
        """Run `python -m` with `arguments` for the duration of a `with` block."""
        options = self._build_process_options() | {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return running(sys.executable, "-m", *arguments.split(), **options)

    def open_book(self, channel: Channel | None = None, **notice_fields: Any) -> Duebook:
        """Open the same ledger with another `channel` or other `notice_fields`, on the real clock."""
        settings = self.book.settings
        channels = {"out": channel or settings.channels["out"]}
        notices = {"report": replace(settings.notices["report"], **notice_fields)}
        return Duebook(**asdict(settings) | {"channels": channels, "notices": notices})

    def _build_process_options(self) -> dict[str, Any]:
        python_path = os.pathsep.join(filter(None, [str(_REPOSITORY_DIRECTORY), os.environ.get("PYTHONPATH")]))
        return {"cwd": self.directory, "env": os.environ | {"DUEBOOK_API_TOKEN": API_TOKEN, "PYTHONPATH": python_path}}


@contextmanager
def create_project(harness: Harness, engine: str, workload: Workload = STANDARD_WORKLOAD) -> Iterator[Project]:
    with harness.create_database(engine) as url, tempfile.TemporaryDirectory(prefix="duebook-bench-") as directory:
        config_path = Path(directory, "duebook.toml")
        config_path.write_text(toml(workload.build_config(url)))
        with Duebook.from_file(config_path) as book:
            yield Project(Path(directory), workload, book)


def measure_tick_rate(harness: Harness, engine: str, count: int, workload: Workload = STANDARD_WORKLOAD) -> float:
    """Return the deliveries per second of one `duebook tick` on a new ledger of `count` due schedules."""
    with create_project(harness, engine, workload) as project:
        project.save_schedules(count)
        return count / project.run_tick(count).seconds
