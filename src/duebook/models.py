"""The data types that all layers share."""

import datetime as dt
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from duebook.errors import InvalidInput

# `State` and `Answer` are not `type` aliases, because `get_args` and `isinstance` do not see through those.
State = Literal[
    "queued", "claimed", "sending",
    "submitted", "confirmed", "bounced", "unknown",
    "skipped", "expired", "failed", "shadow",
]  # fmt: skip
OnClosed = Literal["skip", "previous", "next"]
ColumnType = Literal["text", "bool", "number", "date"]
Moment = str | dt.date | dt.datetime


def make_redacted_repr(*hidden: str) -> Callable[[Any], str]:
    """Return a `__repr__` that omits the fields in `hidden`, because error trackers log the repr of every local."""

    def format_repr(self: Any) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self.__struct_fields__ if name not in hidden)
        return f"{type(self).__name__}({', '.join(fields)}, ...)"

    return format_repr


class Schedule(Struct):
    """One recipient's subscription to a notice. `tz`, `when`, `at`, `repeat` and `calendar` default to the notice's."""

    notice: str
    id: str | None = None
    to: str | None = None
    tz: str | None = None
    when: str | None = None
    at: str | dt.time | None = None
    deadline: Moment | None = None
    start: Moment | None = None
    end: Moment | None = None
    tenant: str | None = None
    calendar: str | None = None
    locale: str | None = None
    active: bool | None = None
    data: Mapping[str, Any] | None = None
    repeat: str | None = None


class Row(Struct):
    """A row of a source. If `error` is set, `schedule` has the fields that could be parsed."""

    line: int
    schedule: Schedule
    error: InvalidInput | None = None
    is_opt_out: bool = False
    """The row has an `error` because it may mean "do not send"."""
    is_unterminated: bool = False
    """The row is the last of a delimited file and has no line ending, so it may be truncated."""
    last_field: str = ""
    """With `is_unterminated`: the field that the last cell sets, or `data.KEY`."""
    absent_fields: frozenset[str] = frozenset()
    """The `Schedule` fields, including "data", for which a CSV file or workbook has no column."""


class Calendar(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which days are open."""

    weekdays: str | None = None
    holidays: str | None = None
    terms: Sequence[str] = ()
    closed: Sequence[str] = ()
    ics: str | None = None
    ics_closed: str | Sequence[str] = ()
    """The titles of the `ics` events that close a day, or "*" for all."""
    open: Sequence[str] = ()
    """Dates and ranges that are open regardless of the other fields."""
    reasons: Mapping[str, str] = {}
    """Why an entry of `closed` is closed, for `explain`."""


class Query(Struct, frozen=True):
    """A read-only query on the application's own database: a source of schedules, or a notice's `check`."""

    database: str
    query: str
    map: Mapping[str, str] = {}
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    types: Mapping[str, ColumnType] = {}
    active: str | None = None

    __repr__ = make_redacted_repr("database")


class File(Struct, frozen=True):
    """A source of schedules: a file, with options that resolve its ambiguities."""

    path: str
    map: Mapping[str, str] = {}
    format: Literal["csv", "tsv", "xlsx", "json", "jsonl"] | None = None
    encoding: str | None = None
    dates: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    types: Mapping[str, ColumnType] = {}
    active: str | None = None
    """An expression over a row's columns, which decides whether its schedule is active."""


class Attachment(Struct, frozen=True):
    filename: str
    content: bytes
    content_type: str | None = None

    __repr__ = make_redacted_repr("content")


class Email(Struct, tag="email", omit_defaults=True):
    """An attachment may be given as a path. By the time a channel sees it, it is an Attachment."""

    subject: str
    text: str | None = None
    html: str | None = None
    sender: str | None = None
    reply_to: str | None = None
    headers: Mapping[str, str] | None = None
    attachments: Sequence[Attachment | Path | str] = ()

    __repr__ = make_redacted_repr("text", "html", "attachments")


class Sms(Struct, tag="sms", omit_defaults=True):
    text: str
    sender: str | None = None

    __repr__ = make_redacted_repr("text")


Message = Email | Sms


class Skip(Struct, frozen=True):
    """Returned by `render` or `check` to skip this occurrence."""

    reason: str


class NotReady(Struct, frozen=True):
    """Returned by `render` or `check` to be called again after `retry_in`. It uses no attempt; it fails after a day."""

    retry_in: str | float | dt.timedelta = "5m"


class Stop(Struct, frozen=True):
    """Returned by `check` to skip this occurrence and deactivate its schedule."""

    reason: str


class HttpCheck(Struct, frozen=True):
    """A notice's `check` that is a POST to `url`, with a Standard Webhooks signature."""

    url: str
    secret: str
    tls: Literal["auto", "none"] = "auto"

    __repr__ = make_redacted_repr("url", "secret")


Rendered = Message | Skip | NotReady
CheckResult = Mapping[str, Any] | bool | Skip | Stop | NotReady | None


class Notice(Struct, frozen=True, kw_only=True):
    """A kind of message and its policy."""

    channel: str
    when: str | None = None
    at: str | None = None
    repeat: str | None = None
    tz: str | None = None
    calendar: str | None = None
    on_closed: OnClosed = "skip"
    source: str | File | Query | None = None
    max_removal: float = 0.2
    """The fraction of the schedules that a sync may remove without consent."""
    expire_after: str | None = None
    catch_up: Literal["latest", "all"] = "latest"
    quiet: str | None = None
    subject: str | None = None
    text: str | None = None
    text_file: str | None = None
    html: str | None = None
    html_file: str | None = None
    render: Callable[[Any], Rendered | Awaitable[Rendered]] | None = None
    render_timeout: str = "60s"
    check: Callable[[Any], CheckResult | Awaitable[CheckResult]] | Query | HttpCheck | None = None
    check_timeout: str = "30s"
    sender: str | None = None
    priority: int = 0
    max_attempts: int = 8
    version: str | int = 1
    keep_message: bool | None = None
    """None means the value of `required`."""
    on_unknown: Literal["hold", "send-again"] = "hold"
    required: bool = False
    shadow: bool = False
    live_tenants: Sequence[str] = ()
    renamed_from: str | None = None


class Outgoing(Struct, gc=False):
    """What a channel is asked to send. A replay gets the same values."""

    key: str
    ref: str
    """The idempotency key for providers: opaque, stable, and at most 64 characters of `a-z 0-9 -`."""
    notice: str
    id: str
    occurrence: str
    due_at: int
    """Seconds since the epoch."""
    to: str
    message: Message
    data: Mapping[str, Any]
    unsubscribe_url: str | None = None
    events_url: str | None = None
    """Where this channel's provider may post events, when `public_url` is set."""

    __repr__ = make_redacted_repr("data", "unsubscribe_url")


class Accepted(Struct, frozen=True, gc=False):
    """The provider has the message."""

    provider_id: str | None = None


class Throttled(Struct, frozen=True):
    """Not accepted because of a rate limit. Pauses the channel for every worker and uses no attempt."""

    reason: str
    retry_after: float | None = None
    may_be_recipient: bool = False
    """The limit may apply only to this recipient or domain, so other messages are tried first."""


class Down(Struct, frozen=True):
    """Not accepted because of the channel: a connection error, invalid credentials or an exhausted quota."""

    reason: str
    may_be_recipient: bool = False
    """The denial may apply only to this recipient or domain, so other messages are tried first."""


class Deferred(Struct, frozen=True):
    """This message was rejected temporarily. It is retried, up to `max_attempts`."""

    reason: str


class Rejected(Struct, frozen=True):
    """This message was rejected permanently. A dead address is also suppressed."""

    reason: str
    dead_address: bool = False
    opted_out: bool = False
    """The recipient opted out at this provider, stream or sender. The delivery is `skipped`, not `failed`."""


class InDoubt(Struct, frozen=True):
    """The provider may have accepted it."""

    reason: str


Answer = Accepted | Throttled | Down | Deferred | Rejected | InDoubt


class ProviderEvent(Struct, frozen=True, kw_only=True):
    """A provider's report about a message. Any event proves that it was accepted."""

    kind: Literal["accepted", "delivered", "bounced", "complained"]
    ref: str | None = None
    provider_id: str | None = None
    address: str | None = None
    dead_address: bool = False
    """With `bounced`: the mailbox or number no longer exists."""
    account_error: bool = False
    """With `bounced`: the cause is the account or the channel's sender, so the channel is down."""
    at: float | None = None
    detail: str = ""


class Alerts(Struct, frozen=True, kw_only=True):
    """Alert thresholds, and where notifications are sent."""

    channel: str | None = None
    to: str | None = None
    heartbeat_url: str | None = None
    scan_stale: str = "15m"
    queue_age: str = "15m"
    delivery_lag: str = "1h"
    unconfirmed_share: float = 0.01
    """The fraction of a cohort's sends that may stay unconfirmed, because some mailboxes are always slow."""
    duplicates: int = 10
    throttled: str = "15m"
    paused: str = "1d"
    terms_ending: str = "14d"
    recent: str = "1d"
    """For how long a failed or expired delivery alerts."""

    __repr__ = make_redacted_repr("heartbeat_url")
