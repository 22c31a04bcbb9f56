"""What workers record about their own work: the run log, hourly statistics and language model usage."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple

from duebook.db.transaction import Row, Transaction
from duebook.results import Run, to_datetime


class NewRun(Row, frozen=True):
    command: str
    triggered_by: str
    covered_from: float | None
    started_at: float
    seconds: float
    counts: str
    error: str | None


class RunRow(NewRun, frozen=True):
    number: int

    def to_result(self) -> Run:
        return Run(
            number=self.number,
            command=self.command,
            woken_by=self.triggered_by,
            covered_from=to_datetime(self.covered_from),
            started_at=to_datetime(self.started_at),
            seconds=round(self.seconds, 3),
            counts=msgspec.json.decode(self.counts),
            error=self.error,
        )


class NoticeStats(Struct, gc=False):
    renders: int = 0
    render_seconds: float = 0
    sends: int = 0
    send_seconds: float = 0
    retries: int = 0
    duplicates: int = 0


class ModelCall(NamedTuple):
    id: int
    """Random, so that retrying a commit whose acknowledgement was lost does not count the call twice."""
    schedule: int
    occurrence: str
    notice: str
    model: str
    input_tokens: int | None
    output_tokens: int | None


def insert_run(tx: Transaction, run: NewRun) -> None:
    tx.execute("runs.insert", **asdict(run))


def list_runs(tx: Transaction, limit: int, before: int = 2**62) -> list[RunRow]:
    """Return the runs numbered below `before`, newest first."""
    return tx.fetch_all(RunRow, "runs.list", before=before, limit=limit)


def add_hourly_stats(tx: Transaction, stats_by_notice: Mapping[str, NoticeStats]) -> None:
    rows = [(notice, *astuple(stats)) for notice, stats in sorted(stats_by_notice.items())]
    tx.execute("runs.add_hourly_stats", rows, hour=int(tx.now) // 3600 * 3600)


def insert_model_calls(tx: Transaction, calls: Sequence[ModelCall]) -> None:
    tx.execute("runs.insert_usage", calls)
