"""Computes when schedules are due. The current time is always a parameter, except in `upcoming`.

An *instant* is seconds since the Unix epoch, a *day* is a `date.toordinal()` value, and a *time of day* is seconds
since local midnight. A *moment* is ISO 8601 text for a date, a wall-clock time or an instant.
"""

from duebook.recurrence.calendars import Calendars, OpenDays
from duebook.recurrence.clock import format_instant
from duebook.recurrence.cursor import Cursor, advance_cursor, get_last_interval_day
from duebook.recurrence.cycles import find_cycle, get_cycle_deadline, normalize_repeat
from duebook.recurrence.descriptions import describe_clock_change, describe_deadline, describe_rule, list_warnings
from duebook.recurrence.edits import is_past_step, refresh_cursor, reschedule_cursor
from duebook.recurrence.grammar import normalize_rule
from duebook.recurrence.preview import backdate_start, depends_on_start, find_last_occurrence, upcoming
from duebook.recurrence.step_edits import should_cancel_queued
from duebook.recurrence.step_history import is_counted_as_sent, is_current_step, is_deadline_unchanged, record_step
from duebook.recurrence.timeline import (
    get_closure_reason,
    is_at_used,
    iterate_occurrences,
    validate_at_is_used,
    validate_missing_start,
    validate_repeat_is_used,
    validate_timing,
)
from duebook.recurrence.types import DueOccurrence, Occurrence, Timing
from duebook.recurrence.values import (
    QuietHours,
    normalize_moment,
    normalize_time,
    parse_duration,
    parse_instant,
    parse_quiet_hours,
    parse_rate,
    resolve_instant,
)
from duebook.recurrence.zones import get_data_version, get_tzdata_version, get_zone, normalize_zone

__all__ = [
    "Calendars", "Cursor", "DueOccurrence", "Occurrence", "OpenDays", "QuietHours", "Timing", "advance_cursor",
    "backdate_start", "depends_on_start", "describe_clock_change", "describe_deadline", "describe_rule", "find_cycle",
    "find_last_occurrence", "format_instant", "get_closure_reason", "get_cycle_deadline", "get_data_version",
    "get_last_interval_day", "get_tzdata_version", "get_zone", "is_at_used", "is_counted_as_sent", "is_current_step",
    "is_deadline_unchanged", "is_past_step", "iterate_occurrences", "list_warnings", "normalize_moment",
    "normalize_repeat", "normalize_rule", "normalize_time", "normalize_zone", "parse_duration", "parse_instant",
    "parse_quiet_hours", "parse_rate", "record_step", "refresh_cursor", "reschedule_cursor", "resolve_instant",
    "should_cancel_queued", "upcoming", "validate_at_is_used", "validate_missing_start", "validate_repeat_is_used",
    "validate_timing",
]  # fmt: skip
