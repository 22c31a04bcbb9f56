import datetime as dt

import pytest

from duebook import Duebook, Notice, Schedule
from duebook.channels import Function
from duebook.cli import main

START_TIME, AFTER_DUE = "2026-08-14T03:00:00Z", "2026-08-14T05:31:00Z"  # a Friday; the report is due at 05:30Z
REPORT_FIELDS = frozendict(channel="mail", when="daily", at="07:30", tz="Europe/Paris", subject="Report", text="Hi")


def parse_timestamp(instant):
    return dt.datetime.fromisoformat(instant).timestamp()


class ConfirmingChannel(Function):
    """A channel whose provider is expected to report delivery events."""

    confirms = True


class Harness:
    """A book with one notice, a channel that returns `send_results[id]`, and a settable clock."""

    def __init__(self, database, capsys):
        self.database, self._capsys = database, capsys
        self.sent, self.send_results, self._books = [], {}, []
        self.now = parse_timestamp(START_TIME)
        self.configure()

    def configure(self, overrides=None, *, rate=None, channels=None, notices=None, **settings):
        """Replace `book` with a new one on the same database. `overrides` are fields of the report notice."""
        self.book = Duebook(
            self.database,
            channels={"mail": Function(self.send, rate=rate)} | (channels or {}),
            notices=notices or {"report": Notice(**REPORT_FIELDS | (overrides or {}))},
            **settings,
        )
        self._books.append(self.book)
        self.book.clock.move_to(self.now)
        return self.book

    async def send(self, outgoing):
        if (result := self.send_results.get(outgoing.id)) is None:
            self.sent.append(f"{outgoing.id} {outgoing.occurrence}")
        return result

    def set_time(self, instant):
        """Move the clock to an ISO instant, or to a UTC time on the start date, and return the book."""
        self.now = parse_timestamp(instant if "T" in instant else f"2026-08-14T{instant}Z")
        self.book.clock.move_to(self.now)
        return self.book

    def save_schedules(self, *ids, **fields):
        for id in ids:
            self.book.set(Schedule("report", id, **{"to": f"{id}@example.org"} | fields))

    def generate_schedules(self, count, **fields):
        self.book.sync("report", [Schedule("report", f"u{n}", to=f"u{n}@example.org", **fields) for n in range(count)])

    def get_alerts_at(self, instant):
        """Return the alerts by name. A scan runs first, so that `scan-stale` does not fire."""
        self.set_time(instant).scan()
        return {alert.alert: alert for alert in self.book.alerts()}

    def run_cli(self, *arguments, exit_code=0):
        with pytest.raises(SystemExit) as exc_info:
            main([str(argument) for argument in arguments], self.book)
        captured = self._capsys.readouterr()
        assert (exc_info.value.code or 0) == exit_code, captured
        return captured.out if exit_code == 0 or "--json" in arguments else captured.out + captured.err

    def close(self):
        for book in self._books:
            book.close()


@pytest.fixture
def harness(database, capsys):
    harness = Harness(database, capsys)
    yield harness
    harness.close()
