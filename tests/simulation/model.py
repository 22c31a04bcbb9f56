"""The reference model: compute each schedule's expected occurrences by enumeration. It shares no code with Duebook."""

import datetime as dt
import math
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

WEEKDAYS_BY_RULE = {"daily": range(7), "weekdays": range(5), "weekly on mon,thu": (0, 3)}
ALTERNATE_DAYS_RULE = "every 2d"
DATE_RULES = (*WEEKDAYS_BY_RULE, ALTERNATE_DAYS_RULE)
INTERVAL_SECONDS_BY_RULE = {"every 4h": 4 * 3600, "every 6h": 6 * 3600}
COUNTDOWN_RULE = "7d,3d,1d before, 2d after deadline"
_COUNTDOWN_OFFSET_DAYS = (-7, -3, -1, 2)
_GRACE_SECONDS = 300
_WEEKLY_CYCLE_COUNT = 60
"""More than any simulation reaches."""


class Timing(NamedTuple):
    when: str
    tz: str
    at: str
    start: int
    deadline: dt.date | None
    repeat: str | None = None

    def get_due_time(self, day):
        return _to_timestamp(day, self.at, self.tz)

    def get_local_date(self, timestamp):
        return dt.datetime.fromtimestamp(timestamp, ZoneInfo(self.tz)).date()

    def iter_dates(self, first_date):
        """Yield the dates that match the rule, from `first_date` inclusive."""
        days = (first_date + dt.timedelta(offset) for offset in count())
        if self.when == ALTERNATE_DAYS_RULE:
            return (day for day in days if (day - self.get_local_date(self.start)).days % 2 == 0)
        return (day for day in days if day.weekday() in WEEKDAYS_BY_RULE[self.when])

    def list_deadlines(self):
        """Return the deadline of each cycle. `repeat` is None or "weekly"."""
        return [self.deadline + dt.timedelta(weeks=cycle) for cycle in range(_WEEKLY_CYCLE_COUNT if self.repeat else 1)]


@lru_cache(maxsize=50_000)
def _to_timestamp(day, at, tz):
    return int(dt.datetime.combine(day, dt.time.fromisoformat(at), ZoneInfo(tz)).timestamp())


class PlannedOccurrence(NamedTuple):
    due_at: int
    name: str
    cutoff: float = math.inf
    """The deadline, for a reminder that expires at it."""


@dataclass(slots=True)
class ExpectedOccurrence:
    due_at: int
    earliest_expiry: float
    """The ledger may expire the delivery from this time."""
    latest_expiry: float
    """The delivery must not be sent after this time."""
    cancelled_at: float = math.inf
    restored_at: float | None = None
    """Set if an edit made the occurrence due again."""
    is_manually_requeued: bool = False
    """`retry` or `resolve` overrides cancellation and expiry."""


@dataclass
class ScheduleModel:
    """The base class. Subclasses define `plan_occurrences`, `mark_due`, `get_recent_names` and `counts_as_sent`."""

    sends_latest_only: bool
    expire_after_seconds: float
    timing: Timing | None = None
    expected: dict[str, ExpectedOccurrence] = field(default_factory=dict)
    planned: list[PlannedOccurrence] = field(default_factory=list)
    newest: ExpectedOccurrence | None = None
    edited_at: int = 0

    def advance_to(self, now):
        """Move the occurrences that are due by `now` from `planned` to `expected`."""
        while self.planned and self.planned[0].due_at <= now:
            due_at, name, cutoff = self.planned.pop(0)
            expiry = min(cutoff, due_at + self.expire_after_seconds)
            previous = self.expected.get(name)
            if self.sends_latest_only and self.newest and self.newest is not previous:
                self.newest.latest_expiry = min(self.newest.latest_expiry, due_at)
            self.newest = self.expected[name] = ExpectedOccurrence(due_at, expiry, expiry)
            if previous:
                self.newest.earliest_expiry = min(expiry, previous.earliest_expiry)
                self.newest.restored_at = max(due_at, self.edited_at)
                self.newest.is_manually_requeued = previous.is_manually_requeued
            self.mark_due(name, due_at)
            self._update_earliest_expiry()

    def apply_edit(self, new, now, get_outcome, in_flight_names, *, is_notice_change=False):
        """Replace the timing with `new`, which is None for a removal.

        `get_outcome(name)` returns the result of `classify_unsent` for an occurrence at the time of the edit.
        """
        self.advance_to(now)
        old, self.timing, self.edited_at = self.timing, new, now
        has_moved = old and new and old.deadline != new.deadline
        current_deadlines = set(map(str, new.list_deadlines())) if has_moved else ()
        for name, occurrence in self.expected.items():
            if new is None or (has_moved and name[:10] not in current_deadlines):
                occurrence.cancelled_at = min(occurrence.cancelled_at, now)
        for name in in_flight_names if new else ():
            if self.counts_as_sent(name):  # the new plan omits it, so it must not be cancelled
                self.expected[name].cancelled_at = math.inf
        self.planned = self.plan_occurrences(old, new, now, get_outcome, is_notice_change) if new else []
        self._update_earliest_expiry()

    def _update_earliest_expiry(self):
        if self.sends_latest_only and self.newest and self.planned:
            self.newest.earliest_expiry = min(self.newest.earliest_expiry, self.planned[0].due_at)


class RecurringModel(ScheduleModel):
    last_date, last_due_at, is_new = dt.date.min, 0, True

    def get_recent_names(self):
        """Return the occurrences whose outcomes `plan_occurrences` may read."""
        return [str(self.last_date)] if self._was_last_ever_cancelled() else []

    def counts_as_sent(self, name):
        return True

    def mark_due(self, name, due_at):
        if self.timing.when in INTERVAL_SECONDS_BY_RULE:
            self.last_due_at, self.planned = due_at, self._plan_interval(due_at + 1)
        else:
            self.last_date = dt.date.fromisoformat(name)
            self.planned = self._plan_date(next(self.timing.iter_dates(self.last_date + dt.timedelta(1))), due_at)

    def plan_occurrences(self, old, new, now, get_outcome, is_notice_change):
        earliest = max(new.start, now - _GRACE_SECONDS if self.is_new else now + 1 if old else now)
        self.is_new = False
        if new.when in INTERVAL_SECONDS_BY_RULE:
            return self._plan_interval(max(earliest, self.last_due_at + 1))
        today = new.get_local_date(now)
        if self._was_last_ever_cancelled() and get_outcome(str(self.last_date)) == "cancelled":
            day = next(new.iter_dates(self.last_date))
            if day == self.last_date and day >= today and max(now, new.get_due_time(day)) >= new.start:
                return self._plan_date(day)
        had_date_rule = old and old.when in DATE_RULES and new.start <= now
        old_next_date = dt.date.fromisoformat(self.planned[0].name) if had_date_rule else dt.date.max
        last_date = self.last_date
        if new.when == ALTERNATE_DAYS_RULE and self.last_due_at:  # the date of the last instant counts as sent
            last_date = max(last_date, new.get_local_date(self.last_due_at))
        for day in new.iter_dates(max(last_date + dt.timedelta(1), min(old_next_date, today - dt.timedelta(2)))):
            if new.get_due_time(day) >= earliest:
                return self._plan_date(day)
            if day >= old_next_date and new.get_due_time(day) <= now:
                return self._plan_date(day, not_before=now)
        raise AssertionError("unreachable: iter_dates is infinite")

    def _was_last_ever_cancelled(self):
        return (last := self.expected.get(str(self.last_date))) and (last.cancelled_at < math.inf or last.restored_at)

    def _plan_date(self, day, not_before=0):
        return [PlannedOccurrence(max(self.timing.get_due_time(day), not_before), str(day))]

    def _plan_interval(self, earliest):
        due_at = earliest + (self.timing.start - earliest) % INTERVAL_SECONDS_BY_RULE[self.timing.when]
        return [PlannedOccurrence(due_at, _format_instant(due_at))]


class OnceModel(ScheduleModel):
    last_start = 0

    def get_recent_names(self):
        return [_format_instant(self.last_start)] if self.last_start else []

    def counts_as_sent(self, name):
        return True

    def mark_due(self, name, due_at):
        self.last_start = self.timing.start

    def plan_occurrences(self, old, new, now, get_outcome, is_notice_change):
        """The workload only moves a start later."""
        name = _format_instant(new.start)
        if new.start == self.last_start and get_outcome(name) != "cancelled":
            return []
        is_new_start = not old or old.start != new.start
        is_due = new.start >= now or (is_new_start and new.get_local_date(new.start) == new.get_local_date(now))
        return [PlannedOccurrence(max(new.start, now), name)] if is_due else []


def _format_instant(timestamp):
    return f"{dt.datetime.fromtimestamp(timestamp, dt.UTC):%Y-%m-%dT%H:%M:%SZ}"


@dataclass
class CountdownModel(ScheduleModel):
    """The name of an occurrence is its deadline and its offset, such as "2027-03-10-3d"."""

    deadline: dt.date | None = None
    due_names: set[str] = field(default_factory=set)

    def get_recent_names(self):
        return sorted(self.due_names)

    def counts_as_sent(self, name):
        return self._find_covered_name(name) is not None

    def mark_due(self, name, due_at):
        self.due_names.add(name)

    def plan_occurrences(self, old, new, now, get_outcome, is_notice_change):
        has_moved, self.deadline = self.deadline != new.deadline, new.deadline
        unsent_names = {name for name in self.due_names if get_outcome(name) in ("cancelled", "unsent")}
        sent_names = set(map(self._find_covered_name, self.due_names - unsent_names))
        cycles = [_list_reminders(new, deadline) for deadline in new.list_deadlines()]
        past_names = {each.name for cycle in cycles for each in cycle if each.due_at < now}

        names = {each.name for cycle in cycles for each in cycle if each.due_at >= max(now, new.start)}
        if new.start <= now and not has_moved:
            names |= past_names & {occurrence.name for occurrence in self.planned}
        if new.start <= now and not (is_notice_change and old != new):
            candidates = [(each, cycle) for cycle in cycles if (each := _find_relevant_past_reminder(new, cycle, now))]
            latest_date = max((new.get_local_date(each.due_at) for each, _ in candidates), default=None)
            for each, cycle in candidates:
                is_owed = each.name in unsent_names or (has_moved and new.get_local_date(each.due_at) == latest_date)
                if is_owed and sent_names.isdisjoint(later.name for later in cycle if later.due_at >= each.due_at):
                    names.add(each.name)
        self.due_names -= unsent_names - (past_names - names)
        names -= sent_names
        return sorted(
            each._replace(due_at=max(each.due_at, now)) for cycle in cycles for each in cycle if each.name in names
        )

    def _find_covered_name(self, name):
        """A reminder covers that of the nearest deadline, if the deadlines differ by no more than its offset."""
        old_deadline, timing = dt.date.fromisoformat(name[:10]), self.timing
        if timing.repeat and old_deadline <= timing.deadline - dt.timedelta(weeks=1):
            return None
        deadline = min(timing.list_deadlines(), key=lambda each: abs(each - old_deadline))
        return f"{deadline}{name[10:]}" if abs((deadline - old_deadline).days) <= abs(_parse_offset(name)) else None


def _list_reminders(timing, deadline):
    cutoff = timing.get_due_time(deadline)
    return [
        PlannedOccurrence(
            timing.get_due_time(deadline + dt.timedelta(offset)),
            f"{deadline}{offset:+d}d",
            cutoff if offset < 0 else math.inf,
        )
        for offset in _COUNTDOWN_OFFSET_DAYS
    ]


def _find_relevant_past_reminder(timing, reminders, now):
    """Return the newest past one of a cycle's `reminders`, if its deadline is ahead or it was due today after it."""
    if not (past := [each for each in reminders if each.due_at < now]):
        return None
    if past[-1].cutoff < math.inf:
        return past[-1] if now < past[-1].cutoff else None
    return past[-1] if timing.get_local_date(past[-1].due_at) == timing.get_local_date(now) else None


def _parse_offset(name):
    return int(name[10:-1])
