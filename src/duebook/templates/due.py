"""The input to templates and `render` callbacks."""

import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from duebook import recurrence
from duebook.data_types.cell_format import NO_FORMATS, CellFormats
from duebook.keys import strip_resend_suffix


class Usage(Struct, frozen=True):
    model: str
    input_tokens: int | None
    output_tokens: int | None


class Due(Struct, gc=False):
    """One occurrence of one schedule. Time properties are computed on access, since most messages use few of them."""

    key: str
    notice: str
    id: str
    occurrence: str
    to: str
    tenant: str | None
    locale: str | None
    data: Mapping[str, Any]
    unsubscribe_url: str | None
    _find_timing: Callable[[Any], recurrence.Timing]
    _schedule: object
    _due_at: int
    _since: int
    _now: float
    _cell_formats: CellFormats = NO_FORMATS
    _usage: tuple[Usage, ...] = ()

    @property
    def tz(self) -> str:
        return self._timing.tz

    @property
    def when(self) -> str:
        return self._timing.when

    @property
    def at(self) -> str | None:
        return self._timing.at

    @property
    def calendar(self) -> str | None:
        return self._timing.calendar

    @property
    def active(self) -> bool:
        return True

    @property
    def start(self) -> dt.date | None:
        return self._parse_date(self._timing.start)

    @property
    def end(self) -> dt.date | None:
        return self._parse_date(self._timing.end)

    @property
    def deadline(self) -> dt.date | None:
        """This cycle's deadline: a date if it has no time, else an aware datetime in the schedule's zone."""
        cycle = self.cycle
        return None if cycle is None else self._parse_date(recurrence.get_cycle_deadline(self._timing, cycle))

    @property
    def repeat(self) -> str | None:
        return self._timing.repeat

    @property
    def cycle(self) -> int | None:
        """The number of repeat periods from the saved deadline to `deadline`, such as an age."""
        timing = self._timing
        if timing.deadline is None:
            return None
        return recurrence.find_cycle(timing, self.occurrence, self.date) if timing.repeat else 0

    @property
    def date(self) -> dt.date:
        """The local date. If `occurrence` is a date, that date, even when the delivery is rolled or late."""
        name = strip_resend_suffix(self.occurrence)
        return dt.date.fromisoformat(name) if len(name) == len("2026-08-14") else self.due_at.date()

    @property
    def due_at(self) -> dt.datetime:
        return self._to_local(self._due_at)

    @property
    def since(self) -> dt.datetime:
        """The end of the previous reporting period, so that periods are contiguous across outages."""
        return self._to_local(self._since)

    @property
    def days_left(self) -> int | None:
        """Days from today to the deadline."""
        deadline = self.deadline
        return None if deadline is None else deadline.toordinal() - self._to_local(self._now).toordinal()

    def record_usage(self, model: str, input_tokens: int | None = None, output_tokens: int | None = None) -> None:
        """Record a language model call. It is stored even if rendering fails afterwards."""
        self._usage += (Usage(model, input_tokens, output_tokens),)

    @property
    def _timing(self) -> recurrence.Timing:
        return self._find_timing(self._schedule)

    def _to_local(self, timestamp: float) -> dt.datetime:
        return dt.datetime.fromtimestamp(timestamp, recurrence.get_zone(self.tz))

    def _parse_date(self, text: str | None) -> dt.date | None:
        if text is None:
            return None
        return self._to_local(recurrence.resolve_instant(text, self.tz)) if "T" in text else dt.date.fromisoformat(text)
