"""Generate the current format's sample ledgers, which contain every state: `python -m tests.formats.generate`.

Run it once for each format, when the format is released.
"""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import msgspec

from duebook import Calendar, Duebook, Email, Notice, Schedule, Skip
from duebook.channels import Deferred, Function, InDoubt, ProviderEvent, Rejected
from duebook.db.schema import get_current_format
from tests.support.servers import Postgres
from tests.support.state import use_temporary_state_directory

SAMPLES_DIRECTORY = Path(__file__).parent
DEFAULT_TIME_IDS = ("submitted", "confirmed", "bounced", "unknown", "failed", "skipped", "queued", "erased", "shadow")
SEND_RESULTS = {"unknown": InDoubt("no answer"), "failed": Rejected("refused"), "queued": Deferred("busy")}


def render_email(due):
    due.record_usage("a-model", 12, 3)
    return Skip("nothing to say") if due.id == "skipped" else Email(f"{due.id} {due.occurrence}", "Voilà")


def open_book(url, send=print, now="14T05:33"):
    """Open a sample with its original settings. `now` is a day of August 2026 and a UTC time."""
    options = {"channel": "out", "tz": "Europe/Paris", "at": "07:30", "render": render_email, "keep_message": True}
    book = Duebook(
        url,
        channels={"out": Function(send, concurrency=1)},
        notices={
            "report": Notice(when="daily", expire_after="3h", shadow=True, live_tenants=["live"], **options),
            "renewal": Notice(when="7d,1d before deadline", **options),
        },
        public_url="https://duebook.example.org",
        environment="production",
    )
    book.clock.move_to(datetime.fromisoformat(f"2026-08-{now}Z").timestamp())
    return book


def read_contents(book):
    return msgspec.to_builtins(
        {
            "schedules": list(book.schedules()),
            "deliveries": list(book.proofs()),
            "suppressions": book.suppressions(),
            "calendars": book.calendars(),
            "runs": book.runs(),
        }
    )


def populate_ledger(url):
    """Exits the process during a send, so that the ledger has leased deliveries."""
    sent = {}

    async def send(outgoing):
        sent[outgoing.id] = outgoing
        if outgoing.id == "crash-1":
            await asyncio.sleep(0.5)
            os._exit(0)
        return SEND_RESULTS.get(outgoing.id, f"id-{outgoing.id}")

    book = open_book(url, send, "14T01:00")
    book.set_calendar("school", Calendar(weekdays="mon-sat", holidays="FR", closed=["2026-08-17"]))
    overrides = {id: {} for id in DEFAULT_TIME_IDS} | {"expired": {"at": "04:00"}, "shadow": {"tenant": "other"}}
    overrides |= {f"crash-{n}": {"when": "every 24h", "start": "2026-08-14T05:31:05Z"} for n in range(1, 6)}
    overrides |= {
        "rrule": {"when": "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=SU"},
        "cron": {"when": "0 12 * * *", "calendar": "school"},
    }
    for id, fields in overrides.items():
        book.set(Schedule("report", id, f"{id}@example.org", **{"tenant": "live", "data": {"name": "Zoé"}} | fields))
    book.set(Schedule("renewal", "r", "r@example.org", deadline="2026-08-21"))
    book = open_book(url, send, "14T05:31")
    book.tick()
    book.record_events(
        ProviderEvent(kind="delivered", ref=sent["confirmed"].ref),
        ProviderEvent(kind="bounced", ref=sent["bounced"].ref, dead_address=True),
    )
    book.unsubscribe(sent["confirmed"].unsubscribe_url.rpartition("/")[2])
    book.erase("erased")
    book.set(Schedule("report", "submitted", "moved@example.org", tenant="live", data={"name": "Zoé"}))
    open_book(url, send, "14T05:31:05").tick()


def generate_sample(url, expected_path):
    subprocess.run([sys.executable, "-m", __spec__.name, url], check=True)
    with open_book(url) as book:
        expected_path.write_bytes(msgspec.json.format(msgspec.json.encode(read_contents(book)), indent=1) + b"\n")


def generate_samples(output_directory):
    output_directory.mkdir()
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = f"{temporary_directory}/ledger.db"
        generate_sample(f"sqlite:///{path}", output_directory / "sqlite.json")
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM INTO ?", [str(output_directory / "ledger.sqlite")])
    with Postgres() as server:
        generate_sample(server.url, output_directory / "postgres.json")
        command = [server.programs / "pg_dump", "--no-owner", "--inserts", "--schema", "duebook", server.url]
        lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    (output_directory / "ledger.sql").write_text(
        "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\")))
    )


if __name__ == "__main__":
    with use_temporary_state_directory():
        if sys.argv[1:]:
            populate_ledger(sys.argv[1])
        else:
            generate_samples(SAMPLES_DIRECTORY / str(get_current_format()))
