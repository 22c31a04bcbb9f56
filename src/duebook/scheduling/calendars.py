"""Save calendars in the ledger. The next scan replans the schedules that use a changed one."""

from collections.abc import Mapping

import msgspec

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.calendars import (
    count_calendar_schedules,
    delete_calendar,
    increase_calendars_revision,
    list_calendar_definitions,
    upsert_calendars,
)
from duebook.errors import InvalidInput, NotFound, error_location
from duebook.models import Calendar
from duebook.notice_config import validate_name
from duebook.results import to_datetime
from duebook.scheduling.encoding import encode_json
lazy from duebook.recurrence.calendar_checks import inspect_calendar


def load_saved_calendars(tx: Transaction) -> dict[str, Calendar]:
    return {name: msgspec.json.decode(text, type=Calendar) for name, text in list_calendar_definitions(tx).items()}


def save_calendars(tx: Transaction, calendars: Mapping[str, Calendar]) -> None:
    saved = list_calendar_definitions(tx) if calendars else {}
    definitions = {name: _encode_calendar(name, each, saved.get(name), tx.now) for name, each in calendars.items()}
    if changed := dict(definitions.items() - saved.items()):
        increase_calendars_revision(tx)
        upsert_calendars(tx, changed)


def save_calendar(app: AppContext, tx: Transaction, name: str, calendar: Calendar) -> None:
    _reject_configured(app, name)
    save_calendars(tx, {name: calendar})


def remove_calendar(app: AppContext, tx: Transaction, name: str) -> None:
    validate_name("calendar", name)
    _reject_configured(app, name)
    increase_calendars_revision(tx)
    if any(config.defaults.calendar == name for config in app.notices.values()) or count_calendar_schedules(tx, name):
        raise InvalidInput("calendar", name, "is in use; move its notices and schedules to another first")
    if not delete_calendar(tx, name):
        raise NotFound("calendar", name, "is not in the ledger")


def _reject_configured(app: AppContext, name: str) -> None:
    if name in app.settings.calendars:
        raise InvalidInput("calendar", name, "is defined in the configuration; change it there")


def _encode_calendar(name: str, calendar: Calendar, saved_definition: str | None, now: float) -> str:
    validate_name("calendar", name)
    saved = msgspec.json.decode(saved_definition, type=Calendar) if saved_definition else None
    with error_location(f"calendars.{name}"):
        calendar, ambiguities = inspect_calendar(name, calendar, saved, to_datetime(now).date())
        for ambiguity in ambiguities:
            if ambiguity.is_fatal:
                raise ambiguity.error
    return encode_json(calendar)
