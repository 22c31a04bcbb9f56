"""The timeline of a deadline rule: the steps of every cycle, merged in time order."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, takewhile

from msgspec import Struct

from duebook.recurrence.calendars import MAX_ROLL_DAYS, OpenDays
from duebook.recurrence.clock import DAY_SECONDS, EPOCH_DAY, MAX_DAY, MAX_GAP_DAYS
from duebook.recurrence.cycles import get_anchor_day, get_cycle_deadline, parse_period, resolve_deadline
from duebook.recurrence.patterns import Granularity
from duebook.recurrence.steps import StepResolver, Steps, list_fixed_steps, merge_repeating_steps
from duebook.recurrence.types import Occurrence, Timing

_MARGIN_DAYS = 3
"""Bounds the effect of any time zone and time of day on the date of a step."""


class DeadlineTimeline(Struct, frozen=True, gc=False):
    """Steps are ordered by due time and then by cohort, because steps of different cycles can share an instant."""

    rule: Steps
    timing: Timing
    calendar: OpenDays | None
    roll: int
    start: int
    end: int
    granularity = Granularity.INSTANT

    @property
    def max_shift_seconds(self) -> int:
        """How far a change of time zone, time of day or calendar can move a step."""
        return (_MARGIN_DAYS + (2 * MAX_ROLL_DAYS if self.calendar and self.roll else 0)) * DAY_SECONDS

    def iterate_after(self, instant: int) -> Iterator[Occurrence]:
        return self.iterate_from(max(instant + 1, self.start))

    def iterate_from(self, first_at: int) -> Iterator[Occurrence]:
        """Yield the steps that are due at `first_at` or later, even if they precede `start`."""
        if not parse_period(self.timing.repeat):
            yield from (step for step in self.iterate_cycle(0, first_at) if step.at >= first_at)
            return
        heap: list[tuple[int, int, Occurrence, Iterator[Occurrence]]] = []

        def push_next_step(cycle: int, steps: Iterator[Occurrence]) -> None:
            for step in steps:
                if step.at >= first_at:
                    heappush(heap, (step.at, cycle, step, steps))
                    return

        def pop_steps_before(instant: int) -> Iterator[Occurrence]:
            while heap and heap[0][0] < instant:
                _, cycle, step, steps = heappop(heap)
                yield step
                push_next_step(cycle, steps)

        gap_start = None
        for cycle, earliest_at in self.iterate_cycles(first_at):
            if heap or gap_start is None:
                gap_start = earliest_at
                yield from pop_steps_before(earliest_at)
            elif earliest_at - gap_start > MAX_GAP_DAYS * DAY_SECONDS:
                return
            push_next_step(cycle, self.iterate_cycle(cycle, first_at))
        yield from pop_steps_before(self.end + 1)

    def iterate_cycles(self, instant: int) -> Iterator[tuple[int, int]]:
        """Yield each cycle with a step or deadline at `instant` or later, and a lower bound for its due times.

        The first cycle is computed directly, so the cost does not depend on the age of the saved deadline.
        """
        if not (period := parse_period(self.timing.repeat)):
            yield 0, min(instant, self.start)
            return
        anchor_day, calendar = get_anchor_day(self.timing), self.calendar
        first_cycle = period.count_between(anchor_day, self._get_first_nominal_day(instant) - self.rule.days_after)
        for cycle in count(max(0, first_cycle + (0 if self.rule.repeating else 1))):
            day = period.add_to(anchor_day, cycle) - self.rule.days_before - _MARGIN_DAYS
            if calendar and self.roll < 0:
                day = calendar.find_open_day(day, -1) or day - MAX_ROLL_DAYS
            earliest_at = (day - 1 - EPOCH_DAY) * DAY_SECONDS
            if earliest_at > self.end or (calendar and day > calendar.max_day):
                return
            yield cycle, earliest_at

    def iterate_cycle(self, cycle: int, instant: int) -> Iterator[Occurrence]:
        """Yield the steps of `cycle` up to `end`: all fixed ones, and repeating ones from shortly before `instant`."""
        timing = self.timing
        deadline = resolve_deadline(get_cycle_deadline(timing, cycle), timing)
        resolver = StepResolver(deadline, timing.tz, timing.at, self.calendar, self.roll)
        if self.rule.repeating:
            # A repeating step ends with its cycle. Otherwise each cycle would add another endless series of messages.
            period = parse_period(timing.repeat)
            stop_day = period.add_to(get_anchor_day(timing), cycle + 1) if period else MAX_DAY
            steps = merge_repeating_steps(self.rule, resolver, self._get_first_nominal_day(instant), stop_day)
        else:
            steps = iter(list_fixed_steps(self.rule, resolver))
        return takewhile(lambda step: step.at <= self.end, steps)

    def _get_first_nominal_day(self, instant: int) -> int:
        """Return a day before the nominal day of every step that is due at `instant` or later."""
        day = EPOCH_DAY + instant // DAY_SECONDS - _MARGIN_DAYS
        if self.calendar and self.roll > 0:
            return self.calendar.find_open_day(day, -1) or day - MAX_ROLL_DAYS
        return day
