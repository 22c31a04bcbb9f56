"""The `Duebook` class: the public API. Its methods only delegate."""

import asyncio
import datetime as dt
import os
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from msgspec.structs import asdict

from duebook.brokers.base import Broker
from duebook.channels.base import Callback, Channel
from duebook.context import AppContext
from duebook.db import Database
from duebook.errors import NotFound, error_location
from duebook.models import Alerts, Calendar, File, Moment, Notice, ProviderEvent, Schedule
from duebook.notice_config import parse_positive_duration
from duebook.results import (
    Changes,
    Delivery,
    DeliveryFilter,
    DeliveryFilterArguments,
    Export,
    Proof,
    Reconciled,
    Run,
    SavedSchedule,
    Summary,
    Suppression,
)
from duebook.settings import Settings
from duebook.util.async_bridge import make_async, make_sync, run_sync
from duebook.util.clock import Clock
from duebook.worker.supervisor import ProgressCallback, Supervisor
lazy from duebook import config_file, recurrence
lazy from duebook.admin import listings, pauses, privacy, repairs, restore, suppressions
lazy from duebook.admin.cutover import Imported, import_sent
lazy from duebook.admin.legacy_log import read_log
lazy from duebook.brokers.infrai import Job as InfraiJob
lazy from duebook.db.deliveries import find_deliveries_by_key
lazy from duebook.db.runs import list_runs
lazy from duebook.delivery.provider_events import apply_provider_events
lazy from duebook.delivery.reconciler import reconcile
lazy from duebook.monitoring.alert_notifier import send_notifications
lazy from duebook.monitoring.alerts import list_alerts
lazy from duebook.monitoring.comparison import compare_log
lazy from duebook.monitoring.doctor import run_diagnostics
lazy from duebook.monitoring.explain import explain_person
lazy from duebook.monitoring.forecast import build_forecast
lazy from duebook.monitoring.metrics import format_metrics
lazy from duebook.monitoring.results import Alert, Comparison, Explanation, Finding, Forecast, Load, Status
lazy from duebook.monitoring.snapshot import Snapshot
lazy from duebook.monitoring.status import get_status
lazy from duebook.monitoring.workload import list_channel_loads
lazy from duebook.preview.fixtures import FixtureResult, run_fixtures
lazy from duebook.preview.messages import Preview, load_draft, render_preview
lazy from duebook.scheduling import calendars as calendar_store
lazy from duebook.scheduling import save
lazy from duebook.scheduling.bulk_import import ImportOptions
lazy from duebook.scheduling.source_sync import Source, import_source, sync_source
lazy from duebook.worker import operations
lazy from duebook.worker.pruner import prune_deliveries


def _make_async[**P, T](method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    return make_async(method, lambda book: book.database.thread_pool)


class Duebook:
    """A ledger, with its notices and channels. It is thread-safe.

    A repair that would send to more than one recipient, other than by key, raises `NeedsConsent` unless `yes` is set.
    """

    def __init__(
        self,
        database: str | Database = "sqlite:///duebook.db",
        *,
        channels: Mapping[str, Channel],
        notices: Mapping[str, Notice],
        calendars: Mapping[str, Calendar] | None = None,
        broker: Broker | None = None,
        alerts: Alerts | None = None,
        public_url: str | None = None,
        lease: str = "60s",
        tick: Literal["direct", "queue"] = "direct",
        environment: str | None = None,
        redirect_to: str | None = None,
        retain: str | None = None,
        allow_fake_clock: bool = False,
        clock: Clock | None = None,
    ) -> None:
        """Validate the settings, without using the database or the network. A `Database` has its own clock."""
        settings = Settings(
            database=database if isinstance(database, str) else database.label,
            channels=frozendict(channels),
            notices=frozendict(notices),
            calendars=frozendict(calendars or {}),
            broker=broker,
            alerts=alerts or Alerts(),
            public_url=public_url,
            lease=lease,
            tick=tick,
            environment=environment,
            redirect_to=redirect_to,
            retain=retain,
            allow_fake_clock=allow_fake_clock,
        )
        self._app = AppContext(
            settings, Database(database, clock or Clock()) if isinstance(database, str) else database
        )
        self._supervisor = Supervisor(self._app)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] = "duebook.toml") -> Self:
        settings = config_file.load_settings(Path(path))
        with error_location(str(path)):
            return cls(**asdict(settings))

    @property
    def settings(self) -> Settings:
        return self._app.settings

    @property
    def clock(self) -> Clock:
        return self._app.clock

    @property
    def database(self) -> Database:
        return self._app.database

    @contextmanager
    def override(self, settings: Settings, database: Database) -> Iterator[None]:
        """For tests: use `settings` and `database` inside the block, in which `running` starts no worker."""
        previous, app = (self._app, self._supervisor), AppContext(settings, database)
        self._app, self._supervisor = app, Supervisor(app, allows_background_workers=False)
        try:
            yield
        finally:
            self._app, self._supervisor = previous

    def migrate(self) -> tuple[int, int]:
        """Create or upgrade the tables. Return the ledger's format before and after; 0 means that there was none."""
        return self.database.migrate()

    def adopt(self) -> int:
        """Let a copied ledger send, and assign it to this process's `environment`.

        Return how many deliveries became unknown because the original may have sent them.
        """
        return restore.adopt_ledger(self._app)

    def close(self) -> None:
        """Close idle database connections. They are reopened on demand."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    # Schedules and calendars

    def set(self, schedule: Schedule, *, connection: object = None) -> SavedSchedule:
        """Add or replace a schedule. With `connection`, it joins the caller's transaction and does not commit."""
        return save.save_schedule(self._app, schedule, connection)

    def update(self, notice: str, id: str, *, connection: object = None, **fields: Any) -> SavedSchedule:
        """Change `fields` of an existing schedule, and keep the others. None clears a field."""
        return save.update_schedule(self._app, notice, id, fields, connection)

    def remove(self, notice: str, id: str, *, connection: object = None) -> bool:
        """Remove a schedule and skip its queued deliveries. Return whether it existed."""
        return save.remove_schedule(self._app, notice, id, connection)

    def import_(
        self,
        notice: str,
        source: Source,
        *,
        skip_invalid: bool = False,
        past: Literal["send", "skip"] | None = None,
        dry_run: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> Changes:
        """Add and update many schedules atomically. `past` decides whether deadline steps in the past are sent."""
        options = ImportOptions(skip_invalid=skip_invalid, past=past, dry_run=dry_run, progress=progress)
        return import_source(self._app, self._app.get_notice(notice), source, options)

    def sync(
        self,
        notice: str,
        source: Source | None = None,
        *,
        yes: bool = False,
        past: Literal["send", "skip"] | None = None,
        dry_run: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> Changes:
        """Make the notice's schedules match `source`, by default its own. An invalid row keeps its old schedule.

        If too many would be removed and `yes` is not set, it saves the rest, blocks those and raises `NeedsConsent`.
        """
        options = ImportOptions(yes=yes, past=past, dry_run=dry_run, progress=progress)
        return sync_source(self._app, self._app.get_notice(notice), source, options)

    def schedule(self, notice: str, id: str) -> SavedSchedule:
        with self.database.read() as tx:
            return save.get_schedule(tx, self._app.get_notice(notice), id).to_result()

    def schedules(
        self, notice: str | None = None, *, tenant: str | None = None, after: str = ""
    ) -> Iterator[SavedSchedule]:
        """Iterate in order of notice and id, starting after the id `after`."""
        return listings.iterate_schedules(self._app, notice, tenant, after)

    def set_calendar(self, name: str, calendar: Calendar) -> None:
        """Save a calendar in the ledger. The next scan replans the schedules that use it."""
        with self.database.write() as tx:
            calendar_store.save_calendar(self._app, tx, name, calendar)

    def remove_calendar(self, name: str) -> None:
        with self.database.write() as tx:
            calendar_store.remove_calendar(self._app, tx, name)

    def calendars(self) -> dict[str, Calendar]:
        with self.database.read() as tx:
            return calendar_store.load_saved_calendars(tx)

    # Scanning and sending

    async def atick(
        self, budget: str | float = "14m", *, woken_by: str = "python", progress: ProgressCallback | None = None
    ) -> Summary:
        """Scan, then send for up to `budget`, or publish to the broker if the setting `tick` is "queue"."""
        seconds = parse_positive_duration(budget, "budget")
        return await self._supervisor.run(operations.tick, "tick", woken_by, budget_seconds=seconds, progress=progress)

    async def ascan(self, *, woken_by: str = "python", progress: ProgressCallback | None = None) -> Summary:
        """Record what is due, and send nothing."""
        return await self._supervisor.run(operations.scan, "scan", woken_by, progress=progress)

    async def adrain(self, *, woken_by: str = "python", progress: ProgressCallback | None = None) -> Summary:
        """Send what is queued. It waits for the rate limit and a throttle, but not for retries or an outage."""
        return await self._supervisor.run(operations.drain, "work", woken_by, progress=progress)

    async def adeliver(self, *keys: str, budget: str | float = "5m") -> list[Delivery]:
        """Send the deliveries `keys` if they are ready, and return their states. It is idempotent."""
        seconds = parse_positive_duration(budget, "budget")
        await self._supervisor.run(partial(operations.deliver, keys), "deliver", "", budget_seconds=seconds)
        return await self.database.thread_pool.run(self._get_deliveries, keys)

    async def arun(self, *, scan: bool = True, send: bool = True, started: asyncio.Event | None = None) -> Summary:
        """Scan and send until `stop` is called. `started` is set once the settings are registered."""
        return await self._supervisor.run_forever(scans=scan, sends=send, started=started)

    def run(self, *, scan: bool = True, send: bool = True) -> Summary:
        """Scan and send until SIGTERM, SIGINT or `stop`. Any number of processes may run at once."""
        with self.stop_on_signals():
            return run_sync(self.arun(scan=scan, send=send))

    def running(self, *, scan: bool = True, send: bool = True) -> AbstractAsyncContextManager[None]:
        """Run in the application's event loop for the duration of an `async with` block."""
        return self._supervisor.run_in_background(scans=scan, sends=send)

    def stop(self) -> None:
        """Make each tick and run finish its sends in flight and return. It is safe in any thread or signal handler."""
        self._supervisor.stop()

    def stop_on_signals(self) -> AbstractContextManager[None]:
        """Inside the block, SIGTERM and SIGINT stop each tick and run, including one that has not yet started."""
        return self._supervisor.stop_on_signals()

    def pause(self, notice: str | None = None) -> None:
        """Pause sending for `notice`, or for all notices. Scanning continues."""
        pauses.set_paused(self._app, notice, is_paused=True)

    def resume(self, notice: str | None = None) -> None:
        pauses.set_paused(self._app, notice, is_paused=False)

    async def areconcile(self) -> Reconciled:
        """Resolve unknown deliveries by a lookup or a deduplicated replay. Workers also do this periodically."""
        return await self._supervisor.run_for_result(partial(reconcile, is_periodic=False), "reconcile", Reconciled())

    async def aprune(self) -> int:
        """Delete deliveries that ended longer ago than `retain`. Workers also do this every hour."""
        return await self._supervisor.run_for_result(partial(prune_deliveries, is_periodic=False), "prune", 0)

    # Deliveries and repairs

    def delivery(self, key: str) -> Delivery:
        return self._get_deliveries([key])[0]

    def deliveries(self, *, after: str | None = None, **which: Unpack[DeliveryFilterArguments]) -> Iterator[Delivery]:
        """Iterate over deliveries. `after` is the key of the last one returned with the same filter."""
        return listings.iterate_deliveries(self._app, DeliveryFilter(**which), after)

    def proofs(self, *, after: str | None = None, **which: Unpack[DeliveryFilterArguments]) -> Iterator[Proof]:
        """Iterate over deliveries with their history and, where it was kept, their message."""
        return listings.iterate_proofs(self._app, DeliveryFilter(**which), after)

    def runs(self, limit: int = 50, *, before: int = 2**62) -> list[Run]:
        """Return the runs numbered below `before`, newest first."""
        with self.database.read() as tx:
            return [row.to_result() for row in list_runs(tx, limit, before)]

    def retry(self, *, yes: bool = False, **which: Unpack[DeliveryFilterArguments]) -> int:
        """Queue failed and expired deliveries again; skipped and shadow ones too, if selected by key or state."""
        return self.database.write_with_retry(
            partial(repairs.retry_deliveries, self._app, DeliveryFilter(**which), yes)
        )

    def resolve(self, *, sent: bool, yes: bool = False, **which: Unpack[DeliveryFilterArguments]) -> int:
        """Declare whether unknown deliveries were sent. Those that were not are queued again."""
        filter = DeliveryFilter(**which)
        return self.database.write_with_retry(partial(repairs.resolve_deliveries, self._app, filter, sent, yes))

    def send_again(self, *, yes: bool = False, **which: Unpack[DeliveryFilterArguments]) -> int:
        """Send a second message, under a new key, for deliveries that were sent."""
        return self.database.write_with_retry(
            partial(repairs.resend_deliveries, self._app, DeliveryFilter(**which), yes)
        )

    def backfill(
        self,
        notice: str,
        since: Moment,
        until: Moment | None = None,
        *,
        id: str | None = None,
        tenant: str | None = None,
        yes: bool = False,
    ) -> int:
        """Record past occurrences that were never owed. The range is inclusive, and in each schedule's zone."""
        return repairs.backfill(self._app, notice, since, until, id, tenant, yes)

    def restored(self, until: Moment) -> int:
        """After restoring a backup, make each unfinished delivery due by `until` unknown, so none is sent twice."""
        return restore.mark_restored(self._app, recurrence.parse_instant(until, "until"))

    def record_events(self, *events: ProviderEvent) -> int:
        """Apply provider events that the application has verified. Return how many matched a delivery."""
        return self.database.write_with_retry(lambda tx: apply_provider_events(self._app, tx, events))

    async def receive_events(self, channel: str, callback: Callback) -> int:
        """Verify the signature of a provider's request, and apply its events."""
        if channel not in self.settings.channels:
            raise NotFound("channel", channel, "is not configured")
        events = await self.settings.channels[channel].events(callback)
        return await self.database.thread_pool.run(self.record_events, *events)

    # Suppressions and privacy

    def suppress(self, address: str, *, notice: str | None = None, reason: str = "by request") -> bool:
        """Stop all notices to `address`, or only `notice`. Return False if it was already suppressed."""
        return suppressions.suppress_address(self._app, address, notice, reason)

    def lift(self, address: str, *, notice: str | None = None) -> bool:
        """Remove a suppression or, with `notice`, an unsubscribe. Return whether it existed."""
        return suppressions.lift_suppression(self._app, address, notice)

    def unsubscribe(self, token: str, *, dry_run: bool = False) -> str:
        """Apply the token at the end of an unsubscribe link, and return its notice."""
        return suppressions.unsubscribe(self._app, token, dry_run=dry_run)

    def suppressions(self) -> list[Suppression]:
        with self.database.read() as tx:
            return suppressions.list_all_suppressions(self._app, tx)

    def export(self, person: str, notice: str | None = None) -> Export:
        """Return all stored data about an address or an id."""
        with self.database.read() as tx:
            return privacy.export_person(self._app, tx, person, notice)

    def erase(self, person: str, notice: str | None = None) -> int:
        """Erase an address or an id, and return how many schedules had it. Totals and suppressions remain."""
        return self.database.write_with_retry(partial(privacy.erase_person, self._app, person, notice))

    # Monitoring

    def status(
        self,
        notice: str | None = None,
        *,
        tenant: str | None = None,
        since: str | dt.date | None = None,
        until: str | dt.date | None = None,
        by_tenant: bool = True,
    ) -> Status:
        """Count deliveries by cohort and state, by default those of the last six days."""
        with self._read_snapshot() as snapshot:
            return get_status(snapshot, notice, tenant, since, until, by_tenant=by_tenant)

    def alerts(self) -> list[Alert]:
        """Return the alerts that are firing."""
        with self._read_snapshot() as snapshot:
            return list_alerts(snapshot)

    def explain(self, notice: str | None, person: str, date: str | dt.date | None = None) -> list[Explanation]:
        """Explain what happened on `date`, or recently, to each schedule with the id or address `person`."""
        with self._read_snapshot() as snapshot:
            return explain_person(snapshot, person, notice, date)

    def forecast(self, ahead: str | float = "24h", *, workers: int = 1) -> Forecast:
        """Estimate how long each coming burst will take, and how many of its deliveries will expire."""
        with self._read_snapshot() as snapshot:
            return build_forecast(snapshot, ahead, workers)

    def load(self) -> list[Load]:
        """Return each channel's hourly volume, for the past day and the next."""
        with self._read_snapshot() as snapshot:
            return list_channel_loads(snapshot)

    def metrics(self) -> str:
        """Return metrics in the Prometheus text format."""
        with self._read_snapshot() as snapshot:
            return format_metrics(snapshot)

    async def adoctor(
        self, *, cron: str | None = None, zone: str | None = None, job: InfraiJob | None = None
    ) -> list[Finding]:
        """Check the settings, ledger and channels, and whether the external scheduler `cron` or `job` is adequate."""
        return await run_diagnostics(self._app, cron, zone, job)

    async def aannounce(self) -> str | None:
        """Send the alerts that have started or cleared to the `[alerts]` channel. Return any error."""
        return await send_notifications(self._app)

    def compare(self, log: str | File, notice: str | None = None, *, tolerance: str = "15m") -> Comparison:
        """Compare the ledger with a previous sender's log."""
        rows, seconds = read_log(self._app, log, notice), parse_positive_duration(tolerance, "tolerance")
        with self._read_snapshot() as snapshot:
            return compare_log(snapshot, rows, seconds)

    def import_sent(self, log: str | File, notice: str | None = None) -> Imported:
        """Record a previous sender's log as sent, so that none of it is sent again."""
        return import_sent(self._app, log, notice)

    # Previews

    async def apreview(
        self, notice: str, id: str, *, date: Moment | None = None, send_to: str | None = None
    ) -> Preview:
        """Render a schedule's next message, or that of `date`. With `send_to`, send a copy to that address only."""
        draft = await self.database.thread_pool.run(load_draft, self._app, notice, id, date)
        return await render_preview(self._app, draft, send_to)

    async def apreview_fixtures(
        self, notice: str, folder: str | os.PathLike[str], *, update: bool = False
    ) -> list[FixtureResult]:
        """Render each fixture in the directory `folder`, and check it against its saved result and `checks.py`."""
        return await run_fixtures(self._app, notice, Path(folder), update=update)

    tick = make_sync(atick)
    scan = make_sync(ascan)
    drain = make_sync(adrain)
    deliver = make_sync(adeliver)
    reconcile = make_sync(areconcile)
    prune = make_sync(aprune)
    doctor = make_sync(adoctor)
    announce = make_sync(aannounce)
    preview = make_sync(apreview)
    preview_fixtures = make_sync(apreview_fixtures)

    aset = _make_async(set)
    aupdate = _make_async(update)
    aremove = _make_async(remove)
    aimport = _make_async(import_)
    async_ = _make_async(sync)
    aschedule = _make_async(schedule)
    aset_calendar = _make_async(set_calendar)
    apause = _make_async(pause)
    aresume = _make_async(resume)
    adelivery = _make_async(delivery)
    asuppress = _make_async(suppress)
    aerase = _make_async(erase)
    astatus = _make_async(status)
    aalerts = _make_async(alerts)
    aexplain = _make_async(explain)

    def _get_deliveries(self, keys: Sequence[str]) -> list[Delivery]:
        with self.database.read() as tx:
            rows = find_deliveries_by_key(tx, keys)
        if keys and not rows:
            raise repairs.build_key_error(keys[0])
        return [row.to_result() for row in rows]

    @contextmanager
    def _read_snapshot(self) -> Iterator[Snapshot]:
        with self.database.read() as tx:
            yield Snapshot(self._app, tx)
