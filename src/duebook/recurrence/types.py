"""The package's input and output types. `Timing` and `Occurrence` are stored as arrays: do not reorder their fields."""

from msgspec import Struct

from duebook.models import OnClosed


class Timing(Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True, gc=False):
    """The fields that determine when a schedule is due, with its notice's defaults applied.

    `start`, `end` and `deadline` are moments: a date, a wall-clock time in `tz`, or an instant ending in Z.
    """

    when: str
    tz: str
    start: str
    at: str | None = None
    deadline: str | None = None
    end: str | None = None
    calendar: str | None = None
    on_closed: OnClosed = "skip"
    repeat: str | None = None


class Occurrence(Struct, frozen=True, array_like=True, gc=False):
    """One firing of a schedule. `name` is unique within the schedule (see `keys.parse_occurrence`)."""

    name: str
    at: int
    cohort: str
    """The local date of the occurrence or, for a step, of its deadline."""
    cutoff: int | None = None
    """The deadline's instant, if this is a step that fires before it."""


class DueOccurrence(Struct, frozen=True, gc=False):
    """An occurrence to record as a delivery, with the name of the `previous` one and the due time of the next."""

    occurrence: Occurrence
    next_at: int | None
    previous: str | None
    since: int
    """The due time of the previous occurrence, or the schedule's start if there is none."""
    occurrence_count: int = 1
    """The number of occurrences represented: more than 1 if a backlog was coalesced."""
