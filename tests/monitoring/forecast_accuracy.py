"""Measure forecast error against real runs: `python -m tests.monitoring.forecast_accuracy [DATABASE_URL]`.

Each case sends one day's reports over loopback SMTP, forecasts the next day's from that, and then sends those.
It exits 1 if a forecast has an error above 15%. A database given by URL gains one notice for each case.
"""

import asyncio
import secrets
import sys
import tempfile
import time

from duebook import Duebook, Email, Notice, Schedule
from duebook.channels import Smtp
from tests.monitoring.conftest import parse_timestamp
from tests.support.mail import MailServer
from tests.support.state import use_temporary_state_directory

MAX_RELATIVE_ERROR = 0.15
CASES = {  # count, rate, send_seconds, render_seconds, expire_after
    "rate limit of 14/s": (200, "14/s", 0.02, 0, None),
    "slow provider": (1000, None, 0.08, 0, None),
    "slow render": (600, None, 0.02, 0.2, None),
    "slow render, rate limit not reached": (300, "200/s", 0.02, 0.2, None),
    "expiry before the burst ends": (400, "20/s", 0.02, 0, "10s"),
    "instant provider": (8000, None, 0, 0, None),
}


def measure_case(database, count, rate, send_seconds, render_seconds, expire_after):
    async def render(due):
        await asyncio.sleep(render_seconds)
        return Email("Report", "Hello")

    name = secrets.token_hex(4)
    notice = Notice(channel=name, when="daily", at="07:30", tz="UTC", render=render, expire_after=expire_after)
    with MailServer() as mail_server:
        mail_server.delay = send_seconds
        channel = Smtp(mail_server.url, sender="reports@example.org", rate=rate)
        with Duebook(database, channels={name: channel}, notices={name: notice}) as book:
            move_to = book.clock.move_to
            move_to(parse_timestamp("2026-08-14T00:00:00Z"))
            book.sync(name, [Schedule(name, to=f"u{n}@example.org") for n in range(count)])
            move_to(parse_timestamp("2026-08-14T07:30:00Z"))
            book.tick()
            (burst,) = book.forecast().bursts
            move_to(parse_timestamp("2026-08-15T07:30:00Z"))
            started_at = time.monotonic()
            summary = book.tick()
            return burst, time.monotonic() - started_at, count - summary.submitted


def main(database=None):
    max_error = 0
    for label, case in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            burst, elapsed_seconds, missed_count = measure_case(database or f"sqlite:///{directory}/duebook.db", *case)
        error = burst.seconds / elapsed_seconds - 1
        max_error = max(max_error, abs(error), abs(burst.will_miss - missed_count) / max(missed_count, 1))
        misses = f"{burst.will_miss} to miss, {missed_count} did"
        print(
            f"{label:36} forecast {burst.seconds:5.1f} s, took {elapsed_seconds:5.1f} s ({error:+.1%}); {misses}",
            flush=True,
        )
    sys.exit(max_error > MAX_RELATIVE_ERROR)


if __name__ == "__main__":
    with use_temporary_state_directory():
        main(*sys.argv[1:])
