"""Check an external scheduler's ticks against a year of occurrences, including DST transitions."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, zip_longest

from msgspec.structs import replace

from duebook import recurrence
from duebook.admin import occurrences
from duebook.admin.occurrences import DAY_SECONDS
from duebook.db.schedules import ScheduleRow
from duebook.errors import InvalidInput
from duebook.monitoring.formatting import format_duration, format_local_time
from duebook.monitoring.results import Finding
from duebook.monitoring.snapshot import Snapshot, get_sendable_at
from duebook.notice_config import NoticeConfig
from duebook.recurrence.cron import Cron
from duebook.recurrence.grammar import parse_rule
from duebook.scheduling.encoding import decode_timing
lazy from duebook.brokers.infrai import Job

_YEAR_SECONDS = 366 * DAY_SECONDS
_MAX_TIMINGS = 200
_MAX_OCCURRENCES = 400
_ADVICE = "Use `*/5 * * * *`: a tick sends only what is due, so extra ticks are safe."


def parse_scheduler_timing(cron: str, zone: str, now: float) -> recurrence.Timing:
    if not isinstance(parse_rule(when := recurrence.normalize_rule(cron)), Cron):
        raise InvalidInput("cron", cron, "give a cron expression, such as */5 * * * *")
    return recurrence.Timing(when, recurrence.normalize_zone(zone), recurrence.format_instant(now))


def check_job(job: Job, public_url: str | None) -> Iterator[Finding]:
    check = f"job {job.id}"
    if job.state and job.state.lower() not in ("active", "enabled", "running"):
        yield Finding(check, "problem", f"It is {job.state}, so no tick runs. Run `duebook infrai resume {job.id}`.")
    if job.url and not job.url.partition("?")[0].rstrip("/").endswith("/v1/tick"):
        yield Finding(check, "warning", "It does not call /v1/tick. Unless its URL runs a tick, nothing is sent.")
    elif job.url and public_url and not job.url.startswith(f"{public_url}/"):
        yield Finding(check, "warning", f"Its URL is not under public_url, {public_url}.")
    if not job.cron:
        yield Finding(check, "problem", "Its record shows no cron expression. Check it with --cron and --zone.")


def check_scheduler(
    snapshot: Snapshot, scheduler: recurrence.Timing, sample: Sequence[ScheduleRow]
) -> Iterator[Finding]:
    ticks = [
        each.at
        for each in islice(recurrence.iterate_occurrences(scheduler, int(snapshot.now), snapshot.calendars), 2000)
    ]
    gap = max((after - before for before, after in pairwise(ticks)), default=_YEAR_SECONDS)
    if gap > snapshot.get_threshold("scan_stale"):
        text = f"Ticks are up to {format_duration(gap)} apart, which delays retries and fires scan-stale. {_ADVICE}"
        yield Finding("clock", "warning", text)
    for config in snapshot.app.notices.values():
        yield _check_notice(snapshot, scheduler, config, _list_distinct_timings(snapshot, config, sample))


def _list_distinct_timings(
    snapshot: Snapshot, config: NoticeConfig, sample: Sequence[ScheduleRow]
) -> list[recurrence.Timing]:
    stored = (decode_timing(row.timing) for row in sample if row.notice == config.name and row.timing)
    timings = {replace(timing, start=""): timing for timing in stored}
    defaults = config.defaults
    if not timings and defaults.when and defaults.tz:
        return [
            recurrence.Timing(
                defaults.when,
                defaults.tz,
                recurrence.format_instant(snapshot.now),
                defaults.at,
                None,
                None,
                defaults.calendar,
                defaults.on_closed,
            )
        ]
    return list(timings.values())[:_MAX_TIMINGS]


def _check_notice(
    snapshot: Snapshot, scheduler: recurrence.Timing, config: NoticeConfig, timings: list[recurrence.Timing]
) -> Finding:
    check, now = f"clock for {config.name}", int(snapshot.now)
    delays: list[tuple[float, int, str]] = []
    expired: list[tuple[int, str]] = []
    for timing in timings:
        due = list(
            islice(occurrences.iterate_between(timing, now, now + _YEAR_SECONDS, snapshot.calendars), _MAX_OCCURRENCES)
        )
        for each, next_due_at in zip_longest(due, (later.at for later in due[1:])):
            ready_at = get_sendable_at(config, each.at, timing.tz)
            sent_at = _find_next_tick(snapshot, scheduler, config, ready_at, timing.tz)
            delays.append((sent_at - ready_at, each.at, timing.tz))
            expires_at = config.compute_occurrence_expiry(timing, each, next_due_at, snapshot.calendars)
            if expires_at and ready_at < expires_at <= sent_at:
                expired.append((each.at, timing.tz))
    if not delays:
        return Finding(check, "warning", "It has no upcoming occurrence to check.")
    if expired:
        text = f"{len(expired):,} of {len(delays):,} upcoming occurrences would expire before a tick, "
        return Finding(check, "problem", f"{text}the first at {format_local_time(*min(expired))}. {_ADVICE}")
    delay, at, tz = max(delays, key=lambda each: (each[0], -each[1]))
    if delay > snapshot.get_threshold("scan_stale"):
        text = f"It sends up to {format_duration(delay)} late, as for {format_local_time(at, tz)}. {_ADVICE}"
        return Finding(check, "warning", text)
    lateness = f"at most {format_duration(delay)} late" if delay else "on time"
    return Finding(check, "ok", f"It serves all {len(delays):,} upcoming occurrences checked, {lateness}.")


def _find_next_tick(
    snapshot: Snapshot, scheduler: recurrence.Timing, config: NoticeConfig, instant: float, tz: str
) -> float:
    """Return the first tick from `instant` that is outside quiet hours."""
    for _ in range(8):
        if not (tick := next(recurrence.iterate_occurrences(scheduler, int(instant) - 1, snapshot.calendars), None)):
            break
        if (instant := get_sendable_at(config, tick.at, tz)) == tick.at:
            return tick.at
    return instant + _YEAR_SECONDS
