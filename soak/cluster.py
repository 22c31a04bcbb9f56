"""The system under test: three `duebook run` processes that share a database and an SMTP server."""

import datetime as dt
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

from duebook import Duebook, Schedule
from duebook.errors import LedgerUnavailable
from tests.simulation.invariants import fetch_rows
from tests.support.mail import MailServer

WORKER_COUNT = 3
CONCURRENCY = 8
LEASE_SECONDS = 5
_TIMEOUT_SECONDS = 150
_IMPORT_BATCH_SIZE = 2000
_MIN_BACKLOG_COUNT = 1000
MAX_BACKLOG_COUNT = _MIN_BACKLOG_COUNT + _IMPORT_BATCH_SIZE
_WORKER_NAME_PATTERN = re.compile(rb"worker-\d+")
_BACKLOG_SQL = """
SELECT (SELECT count(*) FROM duebook.outbox)
     + (SELECT count(*) FROM duebook.plans WHERE notice = 'report' AND next_at < :due_before)
"""
_CONFIG_TEMPLATE = """
database = "{database_url}"
lease = "{lease_seconds}s"
{extra_config}

[channels.mail]
type = "smtp"
url = "{smtp_url}"
sender = "${{SOAK_WORKER}}@example.org"
concurrency = {concurrency}

[notices.report]
channel = "mail"
when = "daily"
subject = "Report for {{{{ date }}}}"
text = "Hello {{{{ id }}}}"
"""


class LivenessError(Exception):
    """A worker exited unexpectedly, made no progress, or did not react to a fault."""


class Cluster:
    """Each schedule must produce one message. Its sender address identifies the worker, to measure recovery."""

    def __init__(self, directory: Path, database_url: str, mail_server: MailServer, extra_config: str = "") -> None:
        self.directory, self.mail_server = directory, mail_server
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        self.schedule_count = 0
        self._started_worker_count = 0
        self._sent_counts: Counter[str] = Counter()
        self._log_path = directory / "workers.log"
        # The local time in this zone is about noon, so a run never crosses midnight.
        self._time_zone = f"Etc/GMT{dt.datetime.now(dt.UTC).hour - 12:+d}"
        config_path = directory / "duebook.toml"
        config_path.write_text(
            _CONFIG_TEMPLATE.format(
                database_url=database_url,
                lease_seconds=LEASE_SECONDS,
                extra_config=extra_config,
                smtp_url=mail_server.url,
                concurrency=CONCURRENCY,
            )
        )
        os.environ["SOAK_WORKER"] = "operator"
        self.book = Duebook.from_file(config_path)

    def __enter__(self) -> Self:
        self.book.migrate()
        for _ in range(WORKER_COUNT):
            self.start_worker()
        return self

    def __exit__(self, *exc_info: object) -> None:
        for worker in self.workers.values():
            worker.kill()
            worker.wait()
        self.book.close()

    def start_worker(self) -> None:
        self._started_worker_count += 1
        name = f"worker-{self._started_worker_count}"
        with self._log_path.open("ab") as log_file:
            self.workers[name] = subprocess.Popen(
                [sys.executable, "-m", "duebook", "run"],
                cwd=self.directory,
                env=os.environ | {"SOAK_WORKER": name},
                stdout=log_file,
                stderr=log_file,
            )

    def terminate_workers(self) -> list[int]:
        """Send SIGTERM to all workers, and return their exit codes."""
        for worker in self.workers.values():
            worker.terminate()
        return [worker.wait(60) for worker in self.workers.values()]

    def read_log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def count_sent_by_worker(self) -> Counter[str]:
        new_messages = self.mail_server.accepted[self._sent_counts.total() :]
        self._sent_counts.update(_WORKER_NAME_PATTERN.findall(raw)[0].decode() for _, raw in new_messages)
        return self._sent_counts.copy()

    def wait_until(self, description: str, condition: Callable[[], object], *, generate_load: bool = True) -> float:
        """Poll `condition`, and return the elapsed seconds. Raise `LivenessError` on a timeout or a worker's exit."""
        started_at = next_refill_at = time.monotonic()
        while not condition():
            for name, worker in self.workers.items():
                if worker.poll() is not None:
                    raise LivenessError(f"{name} exited with code {worker.returncode} before {description}")
            if time.monotonic() > started_at + _TIMEOUT_SECONDS:
                raise LivenessError(f"timed out after {_TIMEOUT_SECONDS} s waiting until {description}")
            if generate_load and time.monotonic() >= next_refill_at:
                next_refill_at = time.monotonic() + 0.5
                with suppress(LedgerUnavailable):
                    self.refill_backlog()
            time.sleep(0.01 if generate_load else 0.5)
        return time.monotonic() - started_at

    def wait_for_all_workers(self, event: str, *, generate_load: bool = True) -> float:
        """Wait until each worker has sent another message, and return the elapsed seconds."""
        before = self.count_sent_by_worker()
        return self.wait_until(
            f"every worker sent a message after {event}",
            lambda: (self.count_sent_by_worker() - before).keys() >= self.workers.keys(),
            generate_load=generate_load,
        )

    def is_drained(self) -> bool:
        with suppress(LedgerUnavailable):
            return not self._count_backlog()
        return False

    def refill_backlog(self) -> None:
        """If the backlog is low, import schedules that are already due. Then postpone 10% of them, to race the scan."""
        if self._count_backlog() > _MIN_BACKLOG_COUNT:
            return
        now = dt.datetime.now(ZoneInfo(self._time_zone))
        start, at = now - dt.timedelta(minutes=2), f"{now - dt.timedelta(minutes=1):%H:%M}"
        schedules = [
            Schedule("report", f"p{index}", f"p{index}@example.org", self._time_zone, at=at, start=start)
            for index in range(self.schedule_count, self.schedule_count + _IMPORT_BATCH_SIZE)
        ]
        self._import_schedules(schedules)
        self.schedule_count += len(schedules)
        for schedule in (postponed := schedules[::10]):
            schedule.at = f"{now + dt.timedelta(minutes=1):%H:%M}"
        self._import_schedules(postponed)

    def _count_backlog(self) -> int:
        """Count the outbox rows, and the schedules that are due within an hour but not yet enqueued."""
        with self.book.database.read() as tx:
            return int(fetch_rows(tx, _BACKLOG_SQL, due_before=int(tx.now) + 3600)[0][0])

    def _import_schedules(self, schedules: list[Schedule]) -> None:
        for _ in range(_TIMEOUT_SECONDS):
            with suppress(LedgerUnavailable):
                self.book.import_("report", schedules)
                return
            time.sleep(1)
        raise LivenessError(f"import_ raised LedgerUnavailable {_TIMEOUT_SECONDS} times in a row")
