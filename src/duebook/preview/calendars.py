"""Resolve calendars as the next scan would, without writing to the ledger."""

from collections.abc import Mapping
from functools import cache

from duebook import recurrence
from duebook.db import Database
from duebook.errors import InvalidInput, error_location, suggest_name
from duebook.models import Calendar
from duebook.results import to_datetime
from duebook.scheduling.calendars import load_saved_calendars
from duebook.settings import Settings
lazy from duebook.recurrence.ics import expand_ics


def load_calendars(settings: Settings, database: Database) -> dict[str, Calendar]:
    """Return the calendars in `settings` and, if a ledger exists, those saved in it."""
    if not database.exists():
        return dict(settings.calendars)
    with database.read() as tx:
        return load_saved_calendars(tx) | dict(settings.calendars)


def build_calendar_lookup(calendars: Mapping[str, Calendar], now: float) -> recurrence.Calendars:
    """Return a lookup by name that parses each calendar on first use. ICS files are expanded relative to `now`."""

    @cache
    def get_open_days(name: str) -> recurrence.OpenDays:
        if not (calendar := calendars.get(name)):
            raise InvalidInput("calendar", name, suggest_name(name, calendars))
        with error_location(f"calendars.{name}"):
            if calendar.ics:
                calendar = expand_ics(calendar, to_datetime(now).date())
            return recurrence.OpenDays(name, calendar)

    return get_open_days
