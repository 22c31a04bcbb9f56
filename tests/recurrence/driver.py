"""A test driver that advances and edits one schedule's cursor, as the scanner and the save path do."""

import datetime as dt

import msgspec
from msgspec.structs import replace

from duebook import recurrence
from duebook.errors import InvalidInput
from duebook.models import Calendar


def parse_timestamp(text):
    return text if isinstance(text, int) else int(dt.datetime.fromisoformat(text).timestamp())


def list_due_times(when, tz, after, count=3, **options):
    occurrences = recurrence.upcoming(when, tz=tz, after=dt.datetime.fromisoformat(after), count=count, **options)
    return [recurrence.format_instant(time.timestamp())[:16] + "Z" for time in occurrences]


class Driver:
    def __init__(self, now, when="daily", *, calendar=None, latest_only=False, include_past_steps=True, **fields):
        fields = {
            "tz": "Europe/Paris",
            "at": "07:30",
            "start": recurrence.format_instant(parse_timestamp(now)),
        } | fields
        self.open_days = calendar and recurrence.OpenDays("school", Calendar(**calendar))
        self.timing = recurrence.Timing(when, calendar=calendar and "school", **fields)
        self.latest, self.active, self.recorded, self.unsent = latest_only, True, [], set()
        recurrence.validate_timing(self.timing, self.get_calendar)
        self._store_cursor(
            recurrence.reschedule_cursor(
                None, self.timing, None, parse_timestamp(now), self.get_calendar, include_past_steps=include_past_steps
            )
        )

    def get_calendar(self, name):
        if not self.open_days:
            raise InvalidInput("calendar", name, "is not defined")
        return self.open_days

    def _store_cursor(self, cursor):
        self.cursor = msgspec.json.decode(msgspec.json.encode(cursor), type=recurrence.Cursor)
        assert self.cursor == cursor

    @property
    def next(self):
        occurrence = self.cursor.next
        return occurrence and f"{occurrence.name} at {recurrence.format_instant(occurrence.at)[:16]}Z"

    def tick(self, now):
        names = []
        while self.cursor.next and self.cursor.next.at <= parse_timestamp(now):
            recorded, cursor = recurrence.advance_cursor(
                self.timing, self.cursor, parse_timestamp(now), self.get_calendar, latest_only=self.latest, limit=50
            )
            self._store_cursor(cursor)
            self.recorded += recorded
            names += [due.occurrence.name for due in recorded]
        self.unsent -= set(names)
        return names

    def _reschedule(self, old, new, now, include_past_steps=True):
        unsent = self.unsent & set(self.cursor.recent_names)
        cursor = recurrence.reschedule_cursor(
            old,
            new,
            self.cursor,
            parse_timestamp(now),
            self.get_calendar,
            unsent_names=unsent,
            include_past_steps=include_past_steps,
        )
        self._store_cursor(cursor)
        return self.next

    def edit(self, now, include_past_steps=True, **changes):
        self.tick(now)
        old, self.timing = self.timing if self.active else None, replace(self.timing, **changes)
        self.active = True
        return self._reschedule(old, self.timing, now, include_past_steps)

    def remove(self, now):
        self.tick(now)
        old, self.active = self.timing if self.active else None, False
        return self._reschedule(old, None, now)

    def change_calendar(self, now, **calendar):
        self.open_days = recurrence.OpenDays("school", Calendar(**calendar))
        return self.refresh(now)

    def refresh(self, now):
        self._store_cursor(recurrence.refresh_cursor(self.timing, self.cursor, self.get_calendar, parse_timestamp(now)))
        return self.edit(now, include_past_steps=False)
