"""`python -m tests.web.screenshot` regenerates the README's dashboard image from a sample ledger."""

import datetime as dt
import tempfile

from duebook import Duebook, Notice, Schedule
from duebook.channels import Function
from duebook.models import InDoubt, Rejected
from tests.support.state import use_temporary_state_directory
from tests.web.browser import launch_chromium, log_in
from tests.web.harness import ServerHarness

NOW = dt.datetime(2027, 3, 10, 13, 20, tzinfo=dt.UTC)
ZONE_WEIGHTS = {
    "Australia/Sydney": 6, "Asia/Tokyo": 4, "Asia/Singapore": 7, "Asia/Kolkata": 13, "Asia/Dubai": 5,
    "Africa/Nairobi": 3, "Europe/Athens": 8, "Europe/Paris": 24, "Europe/London": 17, "America/Sao_Paulo": 9,
    "America/New_York": 21, "America/Chicago": 12, "America/Denver": 4, "America/Los_Angeles": 10,
}  # fmt: skip
SEND_FAILURES = {
    "learner-1210:2027-03-10": InDoubt("the connection closed before the server responded"),
    "learner-1302:2027-03-10": InDoubt("the connection closed before the server responded"),
    "learner-1777:2027-03-10": Rejected("550 5.1.1 no such mailbox", dead_address=True),
}


def create_sample_book(database):
    async def send(outgoing):
        return SEND_FAILURES.get(outgoing.key.partition(":")[2])

    common_fields = {"channel": "mail", "subject": "Hello", "text": "Hello"}
    notices = {
        "daily-report": Notice(when="weekdays", at="07:30", expire_after="90m", **common_fields),
        "renewal": Notice(when="30d,7d,1d before deadline", at="10:00", **common_fields),
        "shipment-check": Notice(when="every 1h", tz="UTC", catch_up="all", **common_fields),
    }

    def open_book_at(instant, **channel_options):
        book = Duebook(
            database, channels={"mail": Function(send, **channel_options)}, notices=notices, environment="production"
        )
        book.clock.move_to(instant.timestamp())
        return book

    start = NOW - dt.timedelta(hours=25)
    zones = [*[zone] * weight * 19 for zone, weight in ZONE_WEIGHTS.items()]
    with open_book_at(start) as book:  # with no rate limit, so that a day passes in seconds
        book.import_("daily-report", _generate_schedules("daily-report", "learner", ({"tz": zone} for zone in zones)))
        renewals = ({"tz": zone, "deadline": f"2027-03-{11 + n % 2}"} for n, zone in enumerate(zones[::3]))
        book.import_("renewal", _generate_schedules("renewal", "customer", renewals), past="skip")
        book.import_("shipment-check", _generate_schedules("shipment-check", "shipment", [{}] * 24))
        for step in range(1, 51):
            book.clock.move_to(start.timestamp() + step * 1800)
            book.tick(woken_by="cron")
    return open_book_at(NOW + dt.timedelta(minutes=1), rate="12/m")


def _generate_schedules(notice, id_prefix, fields):
    return (
        Schedule(notice, f"{id_prefix}-{n}", f"{id_prefix}-{n}@example.org", **overrides)
        for n, overrides in enumerate(fields)
    )


if __name__ == "__main__":
    with (
        use_temporary_state_directory(),
        tempfile.TemporaryDirectory() as directory,
        ServerHarness(None, book=create_sample_book(f"sqlite:///{directory}/duebook.db")) as server,
        launch_chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1240, "height": 800})
        log_in(page, server.url)
        page.screenshot(path="docs/images/dashboard.png", full_page=True)
