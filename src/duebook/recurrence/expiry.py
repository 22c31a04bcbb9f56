"""The default expiry of an occurrence that no deadline or later occurrence would otherwise bound."""

from msgspec.structs import replace

from duebook.keys import is_step
from duebook.recurrence.calendars import Calendars
from duebook.recurrence.clock import DAY_SECONDS
from duebook.recurrence.grammar import parse_rule
from duebook.recurrence.rrule_parts import RruleParts
from duebook.recurrence.timeline import RecurringTimeline, bind_rrule_to_timing, build_timeline
from duebook.recurrence.types import Occurrence, Timing

DEFAULT_EXPIRY_SECONDS = 7 * DAY_SECONDS


def compute_default_expiry(timing: Timing, occurrence: Occurrence, next_at: int | None, calendars: Calendars) -> int:
    """`next_at` is the due time of the schedule's next occurrence, or None if `occurrence` is its last."""
    if is_step(occurrence.name):
        expires_at = occurrence.cutoff
    else:
        expires_at = next_at or _find_unbounded_successor(timing, occurrence.at, calendars)
    return expires_at or occurrence.at + DEFAULT_EXPIRY_SECONDS


def _find_unbounded_successor(timing: Timing, after: int, calendars: Calendars) -> int | None:
    """Return the next due time, ignoring `timing.end`, COUNT, UNTIL and the calendar's terms."""
    timeline = build_timeline(timing, lambda name: calendars(name).strip_date_ranges())
    if not isinstance(timeline, RecurringTimeline):
        return None
    series = timeline.series
    if isinstance(rule := parse_rule(timing.when), RruleParts):
        series = replace(series, pattern=bind_rrule_to_timing(replace(rule, count=None, until=None), timing)[0])
    successor = series.find_after(after)
    return successor.at if successor else None
