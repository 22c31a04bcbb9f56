"""The return types of monitoring. Their field names are JSON keys."""

import datetime as dt
from typing import Literal

from msgspec import Struct

from duebook.results import Delivery, HistoryEvent

AlertName = Literal[
    "scan-stale", "handoff", "queue-age", "delivery-lag", "duplicates",
    "unknown", "failed", "expired", "bounced", "channel-down", "stuck", "restored",
]  # fmt: skip
DifferenceKind = Literal["missing", "extra", "other-date", "other-time"]


class Alert(Struct, frozen=True, kw_only=True):
    alert: AlertName
    subject: str
    """With `alert`, identifies it for as long as it fires."""
    notice: str | None
    cohorts: list[str]
    count: int
    problem: str
    command: str
    """The suggested next command."""
    message: str
    """The problem and the command, as one line."""


class Totals(Struct, kw_only=True):
    """owed = sent + waiting + unknown + skipped + expired + failed + shadow."""

    owed: int = 0
    sent: int = 0
    waiting: int = 0
    unknown: int = 0
    skipped: int = 0
    expired: int = 0
    failed: int = 0
    shadow: int = 0
    confirmed: int = 0
    """Included in `sent`."""
    bounced: int = 0
    """Included in `sent`."""


class Cohort(Totals, tag_field="kind", tag="cohort"):
    notice: str
    cohort: str
    tenant: str | None


class Usage(Struct, frozen=True, tag_field="kind", tag="usage"):
    """Calls to one language model while rendering one notice."""

    notice: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int


class Status(Struct, frozen=True):
    since: str
    until: str | None
    cohorts: list[Cohort]
    """The newest first."""
    totals: Totals
    usage: list[Usage]
    paused: list[str]
    """The notices that are paused."""


class Explanation(Struct, frozen=True, kw_only=True):
    """The outcome of one schedule's deliveries, on `date` or recently."""

    notice: str
    id: str
    to: str
    tz: str | None
    date: str | None
    answer: str
    rule: str
    standing: list[str]
    """Current conditions that block sending, such as a pause or a suppression."""
    next_due_at: dt.datetime | None
    deliveries: list[Delivery]
    timeline: list[HistoryEvent]
    """Attempts, edits, repairs and events, the oldest first."""


class Hour(Struct):
    starts_at: dt.datetime
    sent: int = 0
    """Send attempts minus retries."""
    coming: int = 0
    """Queued or upcoming deliveries."""


class Load(Struct, frozen=True):
    """One channel's last 24 hours, the present one, and the next 24."""

    channel: str
    rate: str | None
    limit_per_hour: float | None
    hours: list[Hour]


class Burst(Struct, frozen=True, kw_only=True):
    """An interval during which a channel is never idle."""

    channel: str
    notices: list[str]
    starts_at: dt.datetime
    count: int
    seconds: float
    will_miss: int
    """The number of deliveries that will expire in the queue."""
    rate_needed: float | None
    """The sends per second that would prevent those expiries, if any rate would."""
    limited_by: Literal["rate", "concurrency"]
    bad_day_seconds: float
    """The duration with three times the latency and 10% more retries."""
    fits_in_tick: bool
    """Whether `bad_day_seconds` is at most 900."""


class Pace(Struct, frozen=True):
    """A notice's mean durations and retry share over the past week."""

    notice: str
    render_seconds: float
    send_seconds: float
    retry_share: float
    measured_on: int
    """The number of sends measured. If 0, the durations are defaults."""


class Forecast(Struct, frozen=True):
    since: dt.datetime
    until: dt.datetime
    workers: int
    bursts: list[Burst]
    paces: list[Pace]
    estimated: bool
    """Whether later occurrences were estimated from a sample of the schedules."""


class Finding(Struct, frozen=True):
    check: str
    result: Literal["ok", "warning", "problem"]
    message: str


class Difference(Struct, frozen=True, kw_only=True):
    """A mismatch between the ledger and a previous sender's log."""

    difference: DifferenceKind
    """`missing`: only in the log. `extra`: only in the ledger."""
    notice: str
    id: str
    line: int | None = None
    sent_at: str | None = None
    occurrence: str | None = None
    due_at: dt.datetime | None = None
    detail: str


class Comparison(Struct, frozen=True):
    agreed: int
    differences: list[Difference]
    outside: int
    """Rows of the log from before the ledger had their schedule, or after its last scan."""
