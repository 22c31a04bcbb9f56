"""The return types of `Duebook`. Their field names are the JSON keys of the command line and the HTTP API."""

import datetime as dt
from collections.abc import Sequence
from typing import Any, TypedDict, overload

from msgspec import Struct

from duebook.models import State


@overload
def to_datetime(instant: float) -> dt.datetime: ...
@overload
def to_datetime(instant: None) -> None: ...
def to_datetime(instant: float | None) -> dt.datetime | None:
    return None if instant is None else dt.datetime.fromtimestamp(int(instant), dt.UTC)


class SavedSchedule(Struct, frozen=True):
    """A schedule as it was saved. A field left to its notice is None."""

    notice: str
    id: str
    to: str
    tz: str | None
    when: str | None
    at: str | None
    deadline: str | None
    repeat: str | None
    start: str
    end: str | None
    tenant: str | None
    calendar: str | None
    locale: str | None
    active: bool
    data: dict[str, Any]
    next_due_at: dt.datetime | None
    problem: str | None
    """Why its rule cannot be evaluated. An invalid schedule is not scanned."""


class Delivery(Struct, frozen=True):
    """One occurrence of one schedule, and its state."""

    key: str
    notice: str
    id: str
    occurrence: str
    tenant: str | None
    cohort: str
    due_at: dt.datetime
    state: State
    reason: str | None
    attempts: int
    provider_id: str | None
    to: str | None
    """The address used, once a send has been tried."""
    channel: str | None
    digest: str | None
    """SHA-256 of the message."""
    version: str
    stands_for: int
    """The number of occurrences that it represents: more than 1 for a long run of missed ones."""
    recorded_at: dt.datetime
    expires_at: dt.datetime | None
    next_try_at: dt.datetime | None
    ended_at: dt.datetime | None


class HistoryEvent(Struct, frozen=True):
    """A retry, an edit, a repair or a provider's event."""

    at: dt.datetime
    kind: str
    detail: str


class Proof(Delivery, frozen=True):
    """A delivery with its history and, if the notice sets `keep_message`, its message."""

    history: list[HistoryEvent]
    message: dict[str, Any] | None


class Export(Struct, frozen=True):
    """All stored data about one person."""

    schedules: list[SavedSchedule]
    deliveries: list[Proof]
    suppressions: list[Suppression]


class Suppression(Struct, frozen=True):
    address: str | None
    """Only a hash is stored, so this is known only while a schedule has the address."""
    digest: str
    notice: str | None
    """Set for an unsubscribe; None stops every notice."""
    reason: str
    at: dt.datetime


class DeliveryFilter(Struct, frozen=True, kw_only=True):
    """Selects the deliveries that match every field that is not None."""

    keys: Sequence[str] | None = None
    notice: str | None = None
    id: str | None = None
    tenant: str | None = None
    cohort: str | None = None
    since: str | None = None
    """The first cohort, as a date."""
    until: str | None = None
    """The last cohort, as a date."""
    state: State | None = None


class DeliveryFilterArguments(TypedDict, total=False):
    """A DeliveryFilter, as keyword arguments."""

    keys: Sequence[str] | None
    notice: str | None
    id: str | None
    tenant: str | None
    cohort: str | None
    since: str | None
    until: str | None
    state: State | None


class Changes(Struct):
    """What saving schedules did."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    removed: int = 0
    due_at_once: int = 0
    never_due: int = 0
    """The number of active schedules in the input that have no upcoming occurrence."""
    invalid: int = 0
    problems: list[str] = []
    """The first hundred invalid rows."""
    withheld: int = 0
    """The number of removals that the removal guard prevented."""
    blocked: int = 0
    """The number of saved schedules that are not sent, because their row is missing, damaged or an opt-out."""
    erased: int = 0
    """The number of rows that were ignored, because they belong to an erased person."""


class Summary(Struct):
    """What a scan, a tick or a worker did."""

    recorded: int = 0
    submitted: int = 0
    skipped: int = 0
    expired: int = 0
    failed: int = 0
    unknown: int = 0
    shadow: int = 0
    put_off: int = 0
    """The number of deliveries deferred to a later time."""
    published: int = 0
    duplicates: int = 0
    unfinished: bool = False
    """It was stopped, or ran out of budget, and left the rest queued."""
    trouble: list[str] = []
    """Errors that need an operator's attention."""

    def count(self, field: str, amount: int = 1) -> None:
        setattr(self, field, getattr(self, field) + amount)

    def counts(self) -> dict[str, int]:
        return {name: n for name in self.__struct_fields__ if type(n := getattr(self, name)) is int and n}


class Run(Struct, frozen=True):
    """The record of a scan or a tick. A long-running worker writes one a minute, or four an hour if idle."""

    number: int
    command: str
    woken_by: str
    covered_from: dt.datetime | None
    started_at: dt.datetime
    seconds: float
    counts: dict[str, int]
    error: str | None


class Reconciled(Struct):
    found: int = 0
    replayed: int = 0
    unknown: int = 0
    """Still waiting for evidence or a person."""
