"""A `Duebook` with a simulated clock and a recording channel."""

from datetime import datetime

from duebook import Duebook, Notice, Schedule
from duebook.channels import Function
from duebook.context import AppContext
from duebook.db.queue import mark_sending
from duebook.delivery.claim import ClaimRequest, claim_jobs


class Harness:
    """Configures the notice `report`, which is due daily at 05:30 UTC, and the channel `out`."""

    def __init__(self, database_url):
        self.database_url, self._books = database_url, []
        self.attempted, self.received = [], []
        self.scripted_results = {}
        """By schedule id, what the next sends return or raise. Later sends succeed."""
        self.now = "2026-08-14T03:00:00Z"
        self.configure()

    async def send(self, outgoing):
        self.attempted.append(outgoing)
        results = self.scripted_results.get(outgoing.id)
        result = results.pop(0) if results else None
        if isinstance(result, Exception):
            raise result
        if result is None:
            self.received.append(outgoing)
        return result

    def configure(self, channel=None, settings=None, other_notices=None, **notice):
        """Simulate a deploy by replacing `book`. `channel` is a channel, or options for the recording channel."""
        defaults = {"channel": "out", "when": "daily", "at": "07:30", "tz": "Europe/Paris"}
        templates = {} if "render" in notice else {"subject": "{{ id }} {{ occurrence }}", "text": "Hello"}
        notices = {"report": Notice(**defaults | templates | notice)} | (other_notices or {})
        channel = Function(self.send, **channel or {}) if isinstance(channel, dict | None) else channel
        self.book = Duebook(self.database_url, channels={"out": channel}, notices=notices, **settings or {})
        self._books.append(self.book)
        return self.move_clock(self.now)

    def close(self):
        for book in self._books:
            book.close()

    def move_clock(self, instant):
        """Move to `instant`, an ISO 8601 timestamp or a UTC "HH:MM" on 2026-08-14, and return `book`."""
        self.now = instant if "T" in instant else f"2026-08-14T{instant}:00Z"
        self.book.clock.move_to(datetime.fromisoformat(self.now).timestamp())
        return self.book

    def add_schedules(self, *ids, **fields):
        self.book.import_("report", [Schedule("report", id, **{"to": f"{id}@example.org"} | fields) for id in ids])

    def enqueue_deliveries(self, count):
        self.add_schedules(*map(str, range(count)))
        self.move_clock("05:31").scan()

    def run_tick(self, instant):
        """Tick at `instant`, set `summary`, and return the sorted subjects received during the tick."""
        previous_count = len(self.received)
        self.summary = self.move_clock(instant).tick()
        return sorted(outgoing.message.subject for outgoing in self.received[previous_count:])

    def get_states(self):
        return {f"{delivery.id} {delivery.occurrence}": delivery.state for delivery in self.book.deliveries()}

    def claim_jobs(self, tx, limit=100):
        app = AppContext(self.book.settings, self.book.database)
        return claim_jobs(app, ClaimRequest("out", app.notices, limit), tx).jobs

    def abandon_claim(self, *, mark_as_sending):
        """Simulate a worker that crashes after it scans and claims. Return its jobs."""
        self.book.scan()
        with self.book.database.write() as tx:
            jobs = self.claim_jobs(tx)
            mark_sending(tx, jobs if mark_as_sending else [])
        return jobs

    def execute_sql(self, statement):
        with self.book.database.write() as tx:
            return tx.session.execute(tx.session.dialect.translate(statement), {})[1]
