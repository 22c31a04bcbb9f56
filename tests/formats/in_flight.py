"""Leave deliveries in every outbox status, print the attempted sends as JSON, and exit without cleanup.

The script runs on the source of format 1. `open_book` works on the current source too.
"""

import asyncio
import os
import sys
from contextlib import nullcontext
from datetime import datetime

import msgspec

from duebook import Duebook, Email, Notice, Schedule
from duebook.brokers.base import Broker
from duebook.channels import Deferred, Function

SCHEDULE_IDS = {
    "sent": ["a"],
    "deferred": ["a"],
    "plain": list("abcdefgh"),
    "idempotent": ["edited", "unedited"],
    "published": ["a"],
}


class DiscardingBroker(Broker):
    def connect(self):
        return nullcontext(self)

    async def publish(self, messages):
        return []


def open_book(url, send, now, notice_names=tuple(SCHEDULE_IDS), **options):
    """Each notice has a channel of the same name. `now` is a UTC time on the day that the deliveries are due."""
    template = {"subject": "Report", "text": "Hello {{ data.name }}"}
    content = {"deferred": {"render": lambda due: Email("Report", f"Rendered at {now}")}}
    book = Duebook(
        url,
        channels={name: Function(send, idempotent=name == "idempotent", concurrency=2) for name in notice_names},
        notices={
            name: Notice(channel=name, when="daily", at="07:00", tz="UTC", **content.get(name, template))
            for name in notice_names
        },
        public_url="https://duebook.example.org",
        **options,
    )
    clock = book.clock if hasattr(book, "clock") else book._ctx.clock  # private in the source of format 1
    clock.move_to(datetime.fromisoformat(f"2026-08-14T{now}Z").timestamp())
    return book


async def populate_ledger(url):
    attempts = []

    async def send(outgoing):
        attempts.append(outgoing)
        if outgoing.notice in ("plain", "idempotent"):
            await asyncio.Event().wait()
        return Deferred("busy") if outgoing.notice == "deferred" else None

    book = open_book(url, send, "06:00")
    for notice, ids in SCHEDULE_IDS.items():
        for id in ids:
            book.set(Schedule(notice, id, f"{notice}-{id}@example.org", data={"name": "Zoé"}))
    await open_book(url, send, "07:01", ["published"], broker=DiscardingBroker(), tick="queue").atick()
    await open_book(url, send, "07:01", ["sent", "deferred"]).atick()

    book = open_book(url, send, "07:01", ["plain", "idempotent"])
    tick = asyncio.create_task(book.atick())
    while len(attempts) < 6 or not any(d.state == "claimed" for d in book.deliveries(notice="plain")):
        assert not tick.done(), tick.result()
        await asyncio.sleep(0.02)
    book.set(Schedule("idempotent", "edited", "moved@example.org", data={"name": "Léa"}))
    os.write(1, msgspec.json.encode(attempts))
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(populate_ledger(sys.argv[1]))
