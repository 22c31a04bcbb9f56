"""Run ticks from APScheduler: python apscheduler_clock.py"""

from datetime import UTC, datetime

from apscheduler.schedulers.blocking import BlockingScheduler

from duebook import Duebook

book = Duebook.from_file("duebook.toml")

# The in-memory job store is sufficient, because the ledger persists the schedules and their progress.
scheduler = BlockingScheduler(timezone=UTC)
scheduler.add_job(book.tick, "interval", minutes=1, next_run_time=datetime.now(UTC), misfire_grace_time=None)
scheduler.start()
