"""The demo's notices and schedules."""

import datetime as dt
from collections.abc import Iterator
from pathlib import Path

from duebook.app import Duebook
from duebook.channels.smtp import Smtp
from duebook.db import Database
from duebook.models import Notice, Schedule
from duebook.util.clock import Clock
from duebook.util.smtp_server import SmtpServer

START_AT = dt.datetime(2027, 3, 26, 18, tzinfo=dt.UTC)
PAUSE_AT = dt.datetime(2027, 3, 29, 5, 25, tzinfo=dt.UTC)
RESUME_AT = dt.datetime(2027, 3, 29, 7, 10, tzinfo=dt.UTC)
END_AT = dt.datetime(2027, 3, 29, 18, tzinfo=dt.UTC)

_LEARNER_COUNTS = {
    "Australia/Sydney": 10, "Asia/Kolkata": 25, "Europe/Paris": 20, "Europe/London": 30, "America/New_York": 35,
    "America/Los_Angeles": 20,
}  # fmt: skip

NOTICE_DESCRIPTIONS = {
    "daily-report": f"07:30 in {len(_LEARNER_COUNTS)} zones, expiring after 90 minutes",
    "shipment-check": "every 60 seconds, catching up on all",
    "renewal": "30, 7 and 1 days before each deadline",
}

# Each message ends with its key, so that the audit can match it to a delivery.
_NOTICES = {
    "daily-report": Notice(
        channel="mail", when="daily", at="07:30", expire_after="90m",
        subject="Your report for {{ date }}", text="You finished {{ data.lessons }} lessons.\n\n{{ key }}",
    ),
    "shipment-check": Notice(
        channel="mail", when="every 60s", tz="UTC", catch_up="all",
        subject="Check {{ id }}", text="Where was it at {{ due_at }}?\n\n{{ key }}",
    ),
    "renewal": Notice(
        channel="mail", when="30d,7d,1d before deadline", at="10:00", tz="America/New_York",
        subject="Your plan renews on {{ deadline }}", text="Days left: {{ days_left }}.\n\n{{ key }}",
    ),
}  # fmt: skip


def create_book(directory: Path, server: SmtpServer) -> Duebook:
    """Create a ledger in `directory`, import the schedules, and set the clock to `START_AT`."""
    mail = Smtp(server.url, sender="Demo <demo@example.org>")
    database = Database(f"sqlite:///{directory}/duebook.db", Clock(START_AT.timestamp()), is_temporary=True)
    book = Duebook(database, channels={"mail": mail}, notices=_NOTICES)
    book.import_("daily-report", _generate_learners())
    book.import_("shipment-check", _generate_shipments())
    book.import_("renewal", _generate_customers(), past="skip")
    return book


def _generate_learners() -> Iterator[Schedule]:
    zones = (zone for zone, count in _LEARNER_COUNTS.items() for _ in range(count))
    for n, zone in enumerate(zones, start=1):
        yield Schedule("daily-report", f"learner-{n}", f"learner-{n}@example.org", zone, data={"lessons": 2 + n % 7})


def _generate_shipments() -> Iterator[Schedule]:
    """Yield schedules that are active from shortly before the pause until shortly after it."""
    start, end = PAUSE_AT - dt.timedelta(minutes=3), RESUME_AT + dt.timedelta(minutes=3)
    for n in (1, 2):
        yield Schedule("shipment-check", f"shipment-{n}", "dispatch@example.org", start=start, end=end)


def _generate_customers() -> Iterator[Schedule]:
    for n in range(1, 401):
        deadline = END_AT.date() + dt.timedelta(days=n % 40)
        yield Schedule("renewal", f"customer-{n}", f"customer-{n}@example.org", deadline=deadline)
