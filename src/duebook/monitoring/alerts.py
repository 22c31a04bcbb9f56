"""Alert rules. They read only the ledger, so they can be evaluated while no worker is running."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from duebook import recurrence
from duebook.admin.occurrences import DAY_SECONDS, HOUR_SECONDS
from duebook.db import reports, send_checks
from duebook.db.blocks import ALL_NOTICES
from duebook.db.calendars import list_calendar_definitions
from duebook.db.deliveries import SENT_STATES
from duebook.db.identity.records import get_identity
from duebook.db.reports import CountRow, DeferralGroup, QueueGroup
from duebook.monitoring.formatting import format_count, format_delivery_count, format_duration, format_utc_date
from duebook.monitoring.queue_simulation import simulate_queue
from duebook.monitoring.results import Alert, AlertName
from duebook.monitoring.snapshot import Snapshot, get_sendable_at
from duebook.monitoring.workload import list_queued_workloads
from duebook.notice_config import NoticeConfig

_MAX_CLOCK_SKEW_SECONDS = 60
_PROVIDER_RETRY_SECONDS = 3 * DAY_SECONDS
_MAX_LISTED_COHORTS = 3
_MIN_BOUNCE_COUNT = 10
_MAX_BOUNCE_SHARE = 0.1


def list_alerts(snapshot: Snapshot) -> list[Alert]:
    checks = (
        _check_scans, _check_broker, _check_channels, _check_queue_age, _check_final_states,
        _check_delivery_lag, _check_duplicates, _check_notices, _check_pauses, _check_blocks, _check_calendar_terms,
        _check_send_checks,
        _check_deferrals, _check_bounces,
        _check_restore,
    )  # fmt: skip
    return [*check(snapshot) for check in checks]


def _build_alert(
    name: AlertName, notice: str | None, count: int, problem: str, command: str, *, subject: str = "",
    cohorts: Iterable[str] = (),
) -> Alert:  # fmt: skip
    command = f"duebook {command}"
    return Alert(
        alert=name, subject=subject or notice or "", notice=notice, cohorts=sorted(cohorts), count=count,
        problem=problem, command=command, message=f"{problem} Next: {command}",
    )  # fmt: skip


def _describe_deliveries(notice: str, cohorts: Mapping[str, int], tenants: Iterable[str] = ()) -> str:
    """Return text such as "12 deliveries of report for 2026-08-14, tenant north"."""
    dates = sorted(cohorts, reverse=True)
    listed = [f"{date} ({cohorts[date]:,})" if dates[1:] else date for date in dates[:_MAX_LISTED_COHORTS]]
    more = f" and {format_count(len(dates) - len(listed), 'earlier cohort')}" if len(dates) > len(listed) else ""
    distinct_tenants = set(tenants)
    tenant = (
        f", across {len(distinct_tenants):,} tenants"
        if len(distinct_tenants) > 1
        else "".join(f", tenant {t}" for t in distinct_tenants if t)
    )
    return f"{format_delivery_count(sum(cohorts.values()))} of {notice} for {', '.join(listed)}{more}{tenant}"


def _count_by_cohort(rows: Iterable[CountRow | QueueGroup | DeferralGroup]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for row in rows:
        counts[row.cohort] += row.count
    return counts


def _group_by_notice(rows: Iterable[CountRow]) -> list[tuple[str, list[CountRow]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.notice].append(row)
    return sorted(groups.items())


def _check_scans(snapshot: Snapshot) -> Iterator[Alert]:
    for name in (config.name for config in snapshot.configs):
        age, scanned_at = snapshot.get_scan_age(name), snapshot.notices[name].scanned_at
        if scanned_at and age < -_MAX_CLOCK_SKEW_SECONDS:
            timestamp = recurrence.format_instant(scanned_at)
            problem = f"The last scan of {name} is dated {timestamp}, in the future. Check for clock skew."
            yield _build_alert("scan-stale", name, 0, problem, "doctor")
        elif snapshot.is_scan_stale(name):
            overdue = reports.count_overdue_plans(snapshot.tx, name)
            when = f"for {format_duration(age)}" if scanned_at else f"since it was created {format_duration(age)} ago"
            problem = f"No scan of {name} has finished {when}; {format_count(overdue, 'schedule')} overdue."
            yield _build_alert("scan-stale", name, overdue, problem, "tick")


def _check_broker(snapshot: Snapshot) -> Iterator[Alert]:
    state, settings = snapshot.ledger, snapshot.app.settings
    if not (state.broker_error and settings.broker and settings.tick == "queue"):
        return
    for config in snapshot.configs:
        if not snapshot.is_blocked(config.name) and (cohorts := _count_by_cohort(snapshot.queues[config.name])):
            since = recurrence.format_instant(state.broker_failing_since or snapshot.now)
            problem = f"The broker has rejected jobs since {since} ({state.broker_error}). "
            problem += f"Queued in the ledger: {_describe_deliveries(config.name, cohorts)}."
            yield _build_alert("handoff", config.name, cohorts.total(), problem, "tick", cohorts=cohorts)


def _check_channels(snapshot: Snapshot) -> Iterator[Alert]:
    for name in snapshot.app.settings.channels:
        if not (state := snapshot.channels.get(name)) or not state.status:
            continue
        rows = [*snapshot.queues[config.name] for config in snapshot.list_channel_notices(name)]
        cohorts, since = _count_by_cohort(rows), state.failing_since or snapshot.now
        # Only a send clears the throttled status, so with an empty queue it counts until `retry_at`.
        duration = max(state.retry_at, snapshot.now if rows else 0) - since
        if state.status == "down" or (
            duration >= snapshot.get_threshold("throttled") and (rows or state.retry_at > snapshot.now)
        ):
            waiting = [
                _describe_deliveries(config.name, _count_by_cohort(snapshot.queues[config.name]))
                for config in snapshot.list_channel_notices(name)
                if snapshot.queues[config.name]
            ]
            problem = (
                f"Channel {name} has been {state.status} since {recurrence.format_instant(since)} ({state.reason}). "
            )
            problem += f"Queued: {'; '.join(waiting) or 'nothing'}."
            yield _build_alert("channel-down", None, cohorts.total(), problem, "doctor", subject=name, cohorts=cohorts)


def _check_deferrals(snapshot: Snapshot) -> Iterator[Alert]:
    """Report a channel that defers every send, but has too few to open its circuit breaker."""
    for name in snapshot.app.settings.channels:
        if not (state := snapshot.channels.get(name)) or state.status:
            continue
        # If any send was accepted after a delivery became due, that delivery's deferral is about its recipient.
        deferred = [
            *reports.summarize_deferrals(snapshot.tx, config.name, due_after=state.last_accepted_at)
            for config in snapshot.list_channel_notices(name)
            if not snapshot.get_paused_at(config.name)
        ]
        oldest = min(deferred, key=lambda row: row.first_failed_at, default=None)
        if oldest and (age := snapshot.now - oldest.first_failed_at) >= snapshot.get_threshold("throttled"):
            cohorts = _count_by_cohort(deferred)
            problem = f"Channel {name} has deferred every send for {format_duration(age)}, and accepted none. "
            problem += f"Deferred: {format_delivery_count(cohorts.total())}."
            command = _build_ledger_command(oldest.notice, "queued", cohorts)
            yield _build_alert("channel-down", None, cohorts.total(), problem, command, subject=name, cohorts=cohorts)


def _check_queue_age(snapshot: Snapshot) -> Iterator[Alert]:
    for channel in snapshot.app.settings.channels:
        unpaused = [config for config in snapshot.list_channel_notices(channel) if not snapshot.is_blocked(config.name)]
        overdue = {config.name: _list_overdue_groups(snapshot, config) for config in unpaused}
        oldest = min(
            (_get_ready_since(snapshot, name, rows) for name, rows in overdue.items() if rows), default=snapshot.now
        )
        expiring = _predict_expiries(snapshot, channel, unpaused)
        is_rate_limited = oldest < snapshot.now and _is_rate_limited(snapshot, channel, unpaused, oldest)
        for notice, rows in overdue.items():
            if rows and not is_rate_limited:
                cohorts, age = _count_by_cohort(rows), snapshot.now - _get_ready_since(snapshot, notice, rows)
                queued = _describe_deliveries(notice, cohorts, (row.tenant for row in rows))
                problem = f"Ready and unsent for up to {format_duration(age)}: {queued}."
                is_circuit_open = channel in snapshot.channels and snapshot.channels[channel].status
                command = "doctor" if is_circuit_open else "work --drain"
                yield _build_alert("queue-age", notice, cohorts.total(), problem, command, cohorts=cohorts)
            elif cohorts := expiring.get(notice, Counter()):
                rate = snapshot.app.settings.channels[channel].rate
                problem = f"At channel {channel}'s rate of {rate}, "
                problem += f"{_describe_deliveries(notice, cohorts)} will expire unsent."
                yield _build_alert("queue-age", notice, cohorts.total(), problem, "forecast", cohorts=cohorts)


def _list_overdue_groups(snapshot: Snapshot, config: NoticeConfig) -> list[QueueGroup]:
    """Return the groups that have been sendable for at least the `queue_age` threshold."""
    before = snapshot.now - snapshot.get_threshold("queue_age")
    if (snapshot.notices[config.name].resumed_at or 0) > before:
        return []
    return [
        row
        for row in snapshot.queues[config.name]
        if not (row.is_in_flight or row.is_blocked)
        and row.ready_at <= before
        and all(get_sendable_at(config, instant, row.tz) == instant for instant in (before, snapshot.now))
    ]


def _get_ready_since(snapshot: Snapshot, notice: str, rows: list[QueueGroup]) -> float:
    return max(min(row.ready_at for row in rows), snapshot.notices[notice].resumed_at or 0)


def _is_rate_limited(snapshot: Snapshot, channel: str, unpaused: list[NoticeConfig], oldest: float) -> bool:
    """Whether a worker is active and the rate limit accounts for the wait since `oldest`."""
    rate, state, threshold = (
        snapshot.get_rate(channel),
        snapshot.channels.get(channel),
        snapshot.get_threshold("queue_age"),
    )
    if not rate or not state or state.next_slot < snapshot.now - threshold:
        return False
    notices = {config.name for config in snapshot.list_channel_notices(channel)}
    sent = sum(row.sends for row in snapshot.list_hourly_stats(oldest) if row.notice in notices)
    waiting = sum(snapshot.count_queued(config.name) for config in unpaused)
    return snapshot.now - oldest < (sent + waiting) / rate + threshold


def _predict_expiries(snapshot: Snapshot, channel: str, unpaused: list[NoticeConfig]) -> dict[str, Counter[str]]:
    if not (rate := snapshot.get_rate(channel)):
        return {}
    workloads = [
        each
        for config in unpaused
        for each in list_queued_workloads(snapshot, config)
        if each.ready_at < each.expires_at
    ]
    rates = {config.name: rate for config in unpaused}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in (*period.expired for period in simulate_queue(workloads, rates)):
        counts[each.notice] += Counter({each.cohort: int(each.size)})
    return counts


def _check_final_states(snapshot: Snapshot) -> Iterator[Alert]:
    recent = snapshot.now - snapshot.get_threshold("recent")
    kinds: dict[AlertName, tuple[float, str]] = {
        "unknown": (0, "May or may not have been sent, and waiting for `duebook resolve`"),
        "failed": (recent, "Failed"),
        "expired": (recent, "Expired unsent"),
    }
    for state, (since, label) in kinds.items():
        for notice, rows in _group_by_notice(snapshot.list_increased_counts(state, since=since)):
            cohorts = _count_by_cohort(rows)
            problem = f"{label}: {_describe_deliveries(notice, cohorts, (row.tenant for row in rows))}."
            yield _build_alert(
                state, notice, cohorts.total(), problem, _build_ledger_command(notice, state, cohorts), cohorts=cohorts
            )


def _check_bounces(snapshot: Snapshot) -> Iterator[Alert]:
    recent = snapshot.now - snapshot.get_threshold("recent")
    growing = snapshot.list_increased_counts("bounced", since=recent, include_imported=False)
    for notice, rows in _group_by_notice(growing):
        dates = {row.cohort for row in rows}
        totals = snapshot.list_counts(min(dates), max(dates), notice=notice, by_tenant=False)
        sent = _count_by_cohort(row for row in totals if row.state in SENT_STATES)
        cohorts = _count_by_cohort(
            row
            for row in totals
            if row.state == "bounced"
            and row.cohort in dates
            and row.count >= _MIN_BOUNCE_COUNT
            and row.count > _MAX_BOUNCE_SHARE * sent[row.cohort]
        )
        if cohorts:
            share = cohorts.total() / sum(sent[cohort] for cohort in cohorts)
            problem = f"Bounced: {_describe_deliveries(notice, cohorts)}, which is {share:.0%} of those sent."
            command = _build_ledger_command(notice, "bounced", cohorts)
            yield _build_alert("bounced", notice, cohorts.total(), problem, command, cohorts=cohorts)


def _build_ledger_command(notice: str, state: str, cohorts: Mapping[str, int]) -> str:
    return f"ledger {notice} --state {state} {'--cohort' if len(cohorts) == 1 else '--since'} {min(cohorts)}"


def _check_delivery_lag(snapshot: Snapshot) -> Iterator[Alert]:
    if not (confirming := {config.name for config in snapshot.configs if config.channel.confirms}):
        return
    lag, share = snapshot.get_threshold("delivery_lag"), snapshot.app.settings.alerts.unconfirmed_share
    since = snapshot.now - lag - _PROVIDER_RETRY_SECONDS
    submitted = snapshot.list_increased_counts("submitted", since=since, include_imported=False)
    acknowledged = [
        *snapshot.list_increased_counts(state, since=since - DAY_SECONDS) for state in ("confirmed", "bounced")
    ]
    for notice, rows in _group_by_notice(row for row in submitted if row.notice in confirming):
        # Exclude deliveries submitted within `lag`. The hourly send count is their upper bound.
        recent_sends = sum(row.sends for row in snapshot.list_hourly_stats(snapshot.now - lag) if row.notice == notice)
        growing = _count_by_cohort(row for row in rows if row.increased_at > snapshot.now - lag)
        lagging = _count_by_cohort(rows) - Counter(
            {cohort: min(count, recent_sends) for cohort, count in growing.items()}
        )
        acknowledged_counts = _count_by_cohort(row for row in acknowledged if row.notice == notice)
        if cohorts := Counter(
            {c: count for c, count in lagging.items() if count > share * (count + acknowledged_counts[c])}
        ):
            problem = f"Accepted by the provider, and unconfirmed after {format_duration(lag)}: "
            problem += f"{_describe_deliveries(notice, cohorts)}."
            command = _build_ledger_command(notice, "submitted", cohorts)
            yield _build_alert("delivery-lag", notice, cohorts.total(), problem, command, cohorts=cohorts)


def _check_duplicates(snapshot: Snapshot) -> Iterator[Alert]:
    recent: Counter[str] = Counter()
    before: Counter[str] = Counter()
    for row in snapshot.list_hourly_stats(snapshot.now - 3 * HOUR_SECONDS):
        (recent if row.hour > snapshot.now - 2 * HOUR_SECONDS else before)[row.notice] += row.duplicates
    for notice, count in sorted(recent.items()):
        if count >= snapshot.app.settings.alerts.duplicates and count > before[notice]:
            problem = f"{format_count(count, 'duplicate claim')} on {notice} rejected in the last two hours, "
            problem += f"up from {before[notice]:,} in the previous two. Nothing was sent twice."
            yield _build_alert("duplicates", notice, count, problem, "runs")


def _check_notices(snapshot: Snapshot) -> Iterator[Alert]:
    for name, notice in snapshot.notices.items():
        if name not in snapshot.app.notices:
            yield from _check_unconfigured_notice(snapshot, name)
            continue
        if invalid := reports.summarize_invalid_plans(snapshot.tx, name):
            problem = f"{format_count(invalid.count, 'schedule')} of {name} cannot be evaluated, "
            problem += f"such as {invalid.id}: {invalid.error}."
            command = f"explain {name} {'-- ' * invalid.id.startswith('-')}{shlex.quote(invalid.id)}"
            yield _build_alert("stuck", name, invalid.count, problem, command, subject=f"{name} schedules")
        if notice.source_error and snapshot.app.notices[name].notice.source:
            problem = f"The source of {name} is not fully synchronized: {notice.source_error.rstrip('.')}."
            yield _build_alert("stuck", name, 1, problem, f"sync {name}", subject=f"{name} source")


def _check_send_checks(snapshot: Snapshot) -> Iterator[Alert]:
    for name in (config.name for config in snapshot.configs if config.check):
        health = send_checks.find_check_health(snapshot.tx, name)
        if health and health.is_outage and (failed := send_checks.find_failed_check(snapshot.tx, name)):
            since = recurrence.format_instant(health.failing_since or snapshot.now)
            cohorts = _count_by_cohort(snapshot.queues[name])
            error = failed.reason.removeprefix(send_checks.FAILURE_PREFIX)
            problem = f"Every check of {name} has failed since {since} ({error}). "
            problem += f"Queued: {_describe_deliveries(name, cohorts)}."
            command = f"preview {name} {'-- ' * failed.id.startswith('-')}{shlex.quote(failed.id)}"
            subject = f"{name} check"
            yield _build_alert("stuck", name, cohorts.total(), problem, command, subject=subject, cohorts=cohorts)


def _check_unconfigured_notice(snapshot: Snapshot, name: str) -> Iterator[Alert]:
    if not snapshot.is_scan_stale(name):
        return
    planned, cohorts = reports.count_active_plans(snapshot.tx, name), _count_by_cohort(snapshot.queues[name])
    if planned or cohorts:
        problem = f"No running process has the notice {name}, which has {format_count(planned, 'schedule')} and "
        problem += f"{cohorts.total():,} queued. Restore it in the settings, or remove its schedules."
        yield _build_alert("stuck", name, planned, problem, f"status {name}", subject=f"{name} notice", cohorts=cohorts)


def _check_pauses(snapshot: Snapshot) -> Iterator[Alert]:
    for config in snapshot.configs:
        if (age := snapshot.now - (snapshot.get_paused_at(config.name) or snapshot.now)) >= snapshot.get_threshold(
            "paused"
        ):
            name, cohorts = config.name, _count_by_cohort(snapshot.queues[config.name])
            problem = f"{name} has been paused for {format_duration(age)}. "
            problem += f"Queued: {_describe_deliveries(name, cohorts) if cohorts else 'nothing'}."
            command = "resume" if snapshot.ledger.paused_at else f"resume {name}"
            yield _build_alert(
                "stuck", name, cohorts.total(), problem, command, subject=f"{name} pause", cohorts=cohorts
            )


def _check_blocks(snapshot: Snapshot) -> Iterator[Alert]:
    for group in snapshot.blocks:
        if group.notice and group.notice not in snapshot.app.notices:
            continue
        target = group.notice or "every notice"
        rows = [*snapshot.queues[name] for name in snapshot.notices if group.notice in (name, ALL_NOTICES)]
        if group.scope != "notice":
            target = f"{format_count(group.count, group.scope)} of {target}"
            rows = [row for row in rows if row.is_blocked]
        cohorts, since = _count_by_cohort(rows), recurrence.format_instant(group.created_at)
        problem = f"Sending has been blocked for {target} since {since}, because {group.reason.rstrip('.')}. "
        problem += f"Queued: {cohorts.total():,}."
        count = cohorts.total() if group.scope == "notice" else group.count
        subject = f"{group.notice or 'ledger'} {group.cause}"
        yield _build_alert(
            "stuck", group.notice or None, count, problem, group.command, subject=subject, cohorts=cohorts
        )


def _check_restore(snapshot: Snapshot) -> Iterator[Alert]:
    restore = identity.restore if (identity := get_identity(snapshot.tx)) else None
    if restore and snapshot.now - restore.detected_at < snapshot.get_threshold("recent"):
        subject = f"ledger {recurrence.format_instant(restore.detected_at)}"
        yield _build_alert("restored", None, 1, restore.format_problem(), "ledger --state unknown", subject=subject)


def _check_calendar_terms(snapshot: Snapshot) -> Iterator[Alert]:
    horizon = format_utc_date(snapshot.now + snapshot.get_threshold("terms_ending"))
    for name in (name for name, text in list_calendar_definitions(snapshot.tx).items() if '"terms"' in text):
        last_day = None
        with suppress(ValueError):  # an invalid calendar fires the alert for invalid schedules
            last_day = snapshot.calendars(name).last_day
        if not last_day or str(last_day) > horizon:
            continue
        for config in snapshot.configs:
            schedule_count = reports.count_schedules_past_day(
                snapshot.tx,
                notice=config.name,
                calendar=name,
                default_calendar=config.defaults.calendar,
                last_day=str(last_day),
            )
            if schedule_count:
                problem = f"Calendar {name} has no term after {last_day}, so no occurrence is left for "
                problem += f"{format_count(schedule_count, 'schedule')} of {config.name}. Add its next terms."
                yield _build_alert(
                    "stuck", config.name, schedule_count, problem, "doctor", subject=f"{config.name} calendar {name}"
                )
