"""The drill's test oracle, which predicts delivery states without the scanner or the worker, and its result type."""

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby, pairwise, takewhile
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from duebook import recurrence
from duebook.models import Calendar, Notice, Schedule
from duebook.preview.calendars import build_calendar_lookup

CHANNEL_NAME = "drill"
PLACEHOLDER_ADDRESS = "drill@example.org"
DAY_SECONDS = 86400


class Finding(Struct, frozen=True):
    notice: str
    scenario: str
    result: Literal["ok", "failed", "not run"]
    expected: str
    observed: str
    """If `result` is "not run", the reason."""


class SendWindow(NamedTuple):
    occurrence: str
    due_at: int
    expires_at: float


class NoticeModel(Struct, frozen=True, dict=True):
    """A picklable description of one notice, so that a worker subprocess does not import the project."""

    name: str
    notice: Notice
    carries: Literal["email", "sms", "any"]
    calendars: dict[str, Calendar]
    samples: list[Schedule]
    now: int
    has_public_url: bool

    @cached_property
    def open_days(self) -> recurrence.Calendars:
        return build_calendar_lookup(self.calendars, self.now)

    def get_zone_name(self, schedule: Schedule) -> str:
        return recurrence.normalize_zone(schedule.tz or self.notice.tz or "")

    def make_schedule(self, sample: Schedule, start: int) -> Schedule:
        """Copy `sample` with a new `start`. Shift its deadline so that the first step is one or two days later."""
        schedule = replace(sample, start=recurrence.format_instant(start))
        if sample.at and not recurrence.is_at_used(self._build_timing(schedule)):
            schedule.at = None  # a stored schedule may have it, but saving a new one rejects it
        if sample.deadline is None:
            return schedule
        distant_date = dt.datetime.fromtimestamp(start, dt.UTC).date() + dt.timedelta(days=3700)
        timing = replace(self._build_timing(replace(schedule, deadline=f"{distant_date}T12:00")), calendar=None)
        first_step = next(recurrence.iterate_occurrences(timing, start, self.open_days), None)
        deadline = distant_date - dt.timedelta(days=(first_step.at - start) // DAY_SECONDS - 1 if first_step else 0)
        return replace(schedule, deadline=f"{deadline}{'T12:00' if 'T' in str(sample.deadline) else ''}")

    def iterate_occurrences(self, schedule: Schedule) -> Iterator[recurrence.Occurrence]:
        timing = self._build_timing(schedule)
        recurrence.validate_timing(timing, self.open_days)
        start = recurrence.resolve_instant(timing.start, timing.tz)
        return recurrence.iterate_occurrences(timing, start - 1, self.open_days)

    def iterate_windows(self, schedule: Schedule) -> Iterator[SendWindow]:
        expire_after = self.notice.expire_after
        ttl_seconds = recurrence.parse_duration(expire_after, "expire_after") if expire_after else math.inf
        groups = (list(group) for _, group in groupby(self.iterate_occurrences(schedule), lambda each: each.at))
        for simultaneous, following in pairwise(chain(groups, [[]])):
            superseded_at = following[0].at if following and self.notice.catch_up == "latest" else math.inf
            for current in simultaneous:
                expires_at = min(current.at + ttl_seconds, superseded_at, current.cutoff or math.inf)
                yield SendWindow(current.name, current.at, expires_at)

    def skip_quiet_hours(self, schedule: Schedule, instant: int) -> int:
        """Return the end of the quiet hours that contain `instant`, or `instant` if there are none."""
        quiet_hours = recurrence.parse_quiet_hours(self.notice.quiet) if self.notice.quiet else None
        return int((quiet_hours and quiet_hours.get_end(instant, self.get_zone_name(schedule))) or instant)

    def predict_states(self, schedule: Schedule, tick_times: Sequence[int]) -> dict[str, str]:
        """Map each due occurrence to its state after ticks at `tick_times`, which must be outside quiet hours."""
        windows = takewhile(lambda window: window.due_at <= max(tick_times), self.iterate_windows(schedule))
        return {
            occurrence: "submitted" if any(due_at <= tick_at < expires_at for tick_at in tick_times) else "expired"
            for occurrence, due_at, expires_at in windows
        }

    def _build_timing(self, schedule: Schedule) -> recurrence.Timing:
        return recurrence.Timing(
            when=recurrence.normalize_rule(schedule.when or self.notice.when or ""),
            tz=self.get_zone_name(schedule),
            start=str(schedule.start),
            at=recurrence.normalize_time(at) if (at := schedule.at or self.notice.at) else None,
            deadline=recurrence.normalize_moment(schedule.deadline, "deadline") if schedule.deadline else None,
            calendar=schedule.calendar or self.notice.calendar,
            on_closed=self.notice.on_closed,
            repeat=recurrence.normalize_repeat(repeat) if (repeat := schedule.repeat or self.notice.repeat) else None,
        )
