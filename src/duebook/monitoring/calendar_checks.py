"""Report calendars that may close the wrong days."""

from collections.abc import Iterator

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.errors import InvalidInput
from duebook.monitoring.results import Finding
from duebook.recurrence.calendar_checks import inspect_calendar
from duebook.results import to_datetime
from duebook.scheduling.calendars import load_saved_calendars


def check_calendars(app: AppContext, tx: Transaction | None) -> Iterator[Finding]:
    """`tx` is None if no ledger exists yet."""
    saved, today = load_saved_calendars(tx) if tx else {}, to_datetime(app.clock.now()).date()
    for name, calendar in (saved | dict(app.settings.calendars)).items():
        try:
            _, ambiguities = inspect_calendar(name, calendar, saved.get(name), today)
        except InvalidInput as error:
            yield Finding(f"calendar {name}", "problem", f"{error}.")
            continue
        for ambiguity in ambiguities:
            yield Finding(f"calendar {name}", "problem" if ambiguity.is_fatal else "warning", f"{ambiguity.error}.")
