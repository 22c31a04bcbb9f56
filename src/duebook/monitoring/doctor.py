"""Read-only checks of the settings, ledger, channels and external scheduler."""

import asyncio
import datetime as dt
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from duebook import recurrence
from duebook.channels.base import Channel
from duebook.channels.validation import is_loopback
from duebook.context import AppContext
from duebook.db import reports
from duebook.db.schedules import ScheduleRow, find_schedules_by_number
from duebook.db.sqlite import SqliteEngine
from duebook.errors import NO_VALUE, InvalidInput, LedgerUnavailable
from duebook.models import File
from duebook.monitoring import latency_checks, scheduler_checks
from duebook.monitoring.alerts import list_alerts
from duebook.monitoring.calendar_checks import check_calendars
from duebook.monitoring.formatting import format_count
from duebook.monitoring.results import Finding
from duebook.monitoring.snapshot import Snapshot
from duebook.results import to_datetime
from duebook.util.text import sanitize_text
lazy from duebook.brokers.infrai import Job

_CHECK_TIMEOUT_SECONDS = 20
_SAMPLE_SIZE = 1000
_NOTICE_SAMPLE_SIZE = 50


async def run_diagnostics(app: AppContext, cron: str | None, zone: str | None, job: Job | None) -> list[Finding]:
    if job:
        cron, zone = cron or job.cron, zone or job.tz or "UTC"
    elif bool(cron) != bool(zone):
        raise InvalidInput("cron and zone", NO_VALUE, "give both: the expression, and the scheduler's time zone")
    scheduler = scheduler_checks.parse_scheduler_timing(cron, zone, app.clock.now()) if cron and zone else None
    channels = asyncio.gather(*(_check_channel(name, channel) for name, channel in app.settings.channels.items()))
    ledger_findings = await app.database.thread_pool.run(_check_ledger, app, scheduler)
    job_findings = scheduler_checks.check_job(job, app.public_url) if job else ()
    settings_findings = list(_check_settings(app)) or [
        Finding("settings", "ok", f"{format_count(len(app.notices), 'notice')}, valid.")
    ]
    return [
        *settings_findings,
        _check_tzdata(to_datetime(app.clock.now()).date()),
        *await channels,
        *ledger_findings,
        *job_findings,
    ]


def _check_settings(app: AppContext) -> Iterator[Finding]:
    settings = app.settings
    if settings.redirect_to:
        yield Finding("settings", "warning", f"redirect_to sends everything to {settings.redirect_to}.")
    if app.public_url and (url := urlsplit(app.public_url)).scheme == "http" and not is_loopback(url.hostname):
        yield Finding("settings", "warning", "public_url does not use https://, which one-click unsubscribe requires.")
    if isinstance(app.database.engine, SqliteEngine) and _has_wal_reset_bug(sqlite3.sqlite_version_info):
        text = f"Release {sqlite3.sqlite_version} has a rare race that can corrupt a database that several processes "
        yield Finding("SQLite", "warning", text + "write to. Upgrade to 3.51.3 or later.")
    if settings.broker and settings.tick != "queue":
        yield Finding("settings", "warning", 'The broker is not used, because tick is not "queue".')
    for name, channel in settings.channels.items():
        if getattr(channel, "status_callbacks", False) and not app.public_url:
            text = "status_callbacks needs public_url: without it no event arrives, and nothing is ever confirmed."
            yield Finding(f"channel {name}", "problem", text)
    for name, config in app.notices.items():
        notice = config.notice
        for warning in recurrence.list_warnings(notice.when, notice.at) if notice.when else ():
            yield Finding(f"notice {name}", "warning", warning)
        if notice.shadow:
            live = ", ".join(notice.live_tenants)
            yield Finding(f"notice {name}", "warning", f"It is in shadow mode, and sends to {live or 'no one'}.")
        path = notice.source.path if isinstance(notice.source, File) else notice.source
        if isinstance(path, str) and not Path(path).exists():
            yield Finding(f"notice {name}", "problem", f"Its source, {path}, does not exist.")


def _has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    """The fix is in 3.51.3, and was backported to 3.44.6 and 3.50.7."""
    return version < (3, 51, 3) and not any(
        version[:2] == fix[:2] and version >= fix for fix in [(3, 44, 6), (3, 50, 7)]
    )


def _check_tzdata(today: dt.date) -> Finding:
    """A version starts with its year, and there has been a release by July of every year."""
    release = recurrence.get_tzdata_version()
    if today < dt.date(int(release[:4]) + 1, 7, 1):
        return Finding("tzdata", "ok", f"Release {release}.")
    text = f"Release {release} is outdated. Run `pip install --upgrade tzdata`."
    return Finding("tzdata", "warning", text)


async def _check_channel(name: str, channel: Channel) -> Finding:
    try:
        async with asyncio.timeout(_CHECK_TIMEOUT_SECONDS), channel.connect() as connection:
            problem = await connection.check()
    except TimeoutError:
        problem = f"The check timed out after {_CHECK_TIMEOUT_SECONDS} seconds"
    except Exception as error:
        problem = str(error) if isinstance(error, InvalidInput) else f"The check raised {type(error).__name__}"
    if problem:
        return Finding(f"channel {name}", "problem", f"{sanitize_text(problem).rstrip('.')}.")
    return Finding(f"channel {name}", "ok", "The check passed. No message was sent.")


def _check_ledger(app: AppContext, scheduler: recurrence.Timing | None) -> list[Finding]:
    try:
        with app.database.read() as tx:
            snapshot = Snapshot(app, tx)
            sample = _sample_schedules(snapshot)
            scheduler_findings = scheduler_checks.check_scheduler(snapshot, scheduler, sample) if scheduler else ()
            return [
                *_check_ledger_state(snapshot),
                *check_calendars(app, tx),
                *latency_checks.check_latency(snapshot, sample),
                *scheduler_findings,
            ]
    except LedgerUnavailable as error:
        return [Finding("database", "problem", f"Unavailable: {error}")]
    except InvalidInput as error:
        calendar_findings = () if app.database.exists() else check_calendars(app, None)
        return [Finding("ledger", "problem", str(error)), *calendar_findings]


def _sample_schedules(snapshot: Snapshot) -> list[ScheduleRow]:
    """Sample the whole ledger, and add schedules of each notice so that small notices are represented."""
    numbers = set(snapshot.sample_schedule_numbers(_SAMPLE_SIZE)[0])
    for config in snapshot.configs:
        numbers |= set(reports.list_next_due_schedules(snapshot.tx, config.name, _NOTICE_SAMPLE_SIZE))
    return find_schedules_by_number(snapshot.tx, numbers)


def _check_ledger_state(snapshot: Snapshot) -> Iterator[Finding]:
    app = snapshot.app
    yield Finding("database", "ok", f"{app.database.label} is reachable, with format {snapshot.ledger.version}.")
    if snapshot.is_foreign_environment:
        text = f"The ledger belongs to {snapshot.ledger.environment!r}, so this process sends nothing. "
        text += "See `duebook adopt -h`."
        yield Finding("environment", "problem", text)
    for name, config in app.notices.items():
        if not (row := snapshot.notices.get(name)) or not row.scanned_at:
            yield Finding(
                f"notice {name}", "warning", "It has never been scanned. Start `duebook run`, or schedule ticks."
            )
        elif row.fingerprint != config.fingerprint:
            text = "The ledger has different settings. Run a tick, or restart `duebook run`, to apply these."
            yield Finding(f"notice {name}", "warning", text)
    for alert in list_alerts(snapshot):
        yield Finding(
            f"alert {alert.alert}", "problem", alert.problem if alert.command.endswith("doctor") else alert.message
        )
