"""Detect a recorded step whose deadline has since moved. Such a step must not be queued again."""

from duebook import recurrence
from duebook.db.schedules import ScheduleRow
from duebook.keys import is_step
from duebook.scheduling.encoding import decode_cursor, decode_timing


def is_obsolete_step(occurrence: str, schedule: ScheduleRow) -> bool:
    if not (schedule.timing and is_step(occurrence)) or schedule.error:
        return False
    timing, history = decode_timing(schedule.timing), decode_cursor(schedule.cursor).steps
    return not (
        recurrence.is_current_step(occurrence, timing) or recurrence.is_counted_as_sent(occurrence, history, timing)
    )
