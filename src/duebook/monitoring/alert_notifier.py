"""Send alert notifications, or log alerts if there is no alert channel, and ping the heartbeat URL."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable
from typing import NamedTuple
lazy from urllib.request import urlopen

import msgspec

from duebook import recurrence, templates
from duebook.admin.restore import find_copy_block
from duebook.channels.base import send_once
from duebook.context import AppContext
from duebook.db.alert_notifications import (
    AlertNotification,
    claim_notification,
    delete_notification,
    list_notifications,
    upsert_notifications,
)
from duebook.db.logged_alerts import list_logged_alerts, update_logged_alerts
from duebook.delivery.worker_context import WorkerContext
from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Accepted, Answer, Email, InDoubt, Message, Outgoing, Sms
from duebook.monitoring.alerts import list_alerts
from duebook.monitoring.formatting import format_count
from duebook.monitoring.results import Alert
from duebook.monitoring.snapshot import Snapshot
from duebook.util import addresses, threads
from duebook.util.text import sanitize_text

log = logging.getLogger("duebook")

_SEND_TIMEOUT_SECONDS = 15
_HEARTBEAT_TIMEOUT_SECONDS = 5
_CLAIM_LEASE_SECONDS = 600
_LOG_INTERVAL_SECONDS = 86400 - 60
"""Just under a day, so that a daily tick logs each time."""
_MAX_SMS_CHARACTERS = 600
_LEDGER_WIDE_ALERTS = "unknown", "failed", "expired", "duplicates"


class _AlertChanges(NamedTuple):
    started: list[Alert]
    cleared: list[AlertNotification]
    at: int


async def after_scan(context: WorkerContext) -> None:
    """Errors are logged and never raised, so they cannot fail the scan."""
    app, settings = context.app, context.app.settings
    tasks = []
    if settings.alerts.channel:
        tasks.append(_log_failure("sending alert notifications", send_notifications(app)))
    else:
        tasks.append(_log_failure("logging alerts", app.database.thread_pool.run(_log_alerts, app)))
    # `redirect_to` indicates staging, which must not ping the production heartbeat.
    if settings.alerts.heartbeat_url and not settings.redirect_to and not context.error:
        tasks.append(_log_failure("pinging the heartbeat", _ping_heartbeat(app, settings.alerts.heartbeat_url)))
    await asyncio.gather(*tasks)


async def _log_failure(action: str, task: Awaitable[str | None]) -> None:
    try:
        async with asyncio.timeout(_SEND_TIMEOUT_SECONDS + 5):
            problem = await task
    except Exception as error:  # the message may contain the secret heartbeat URL
        problem = f"{type(error).__name__} {getattr(error, 'code', '')}".strip()
    if problem:
        log.warning("%s failed: %s", action, problem)


def _log_alerts(app: AppContext) -> None:
    """Log each alert when it starts, and daily after that. With nothing to log or clear, it does not write."""
    with app.database.read() as tx:
        snapshot = Snapshot(app, tx)
        firing = {(str(alert.alert), alert.subject): alert for alert in list_alerts(snapshot)}
        rows = {(row.alert, row.subject): row for row in list_logged_alerts(tx)}
        due = [key for key in firing if key not in rows or abs(tx.now - rows[key].at) >= _LOG_INTERVAL_SECONDS]
        cleared = [key for key, row in rows.items() if key not in firing and _can_evaluate(snapshot, row)]
    for key in due:
        log.warning("alert %s: %s", key[0], firing[key].message)
    if due or cleared:
        with app.database.write() as tx:
            update_logged_alerts(tx, logged=due, cleared=cleared)


async def _ping_heartbeat(app: AppContext, url: str) -> None:
    if await app.database.thread_pool.run(_is_healthy, app):
        await threads.run_in_thread(lambda: urlopen(url, timeout=_HEARTBEAT_TIMEOUT_SECONDS).close())


def _is_healthy(app: AppContext) -> bool:
    with app.database.read() as tx:
        snapshot = Snapshot(app, tx)
        return not find_copy_block(tx) and all(
            snapshot.notices[config.name].scanned_at and not snapshot.is_scan_stale(config.name)
            for config in snapshot.configs
        )


async def send_notifications(app: AppContext) -> str | None:
    """Send one message for all changes since the last notification by any process. Return any error."""
    settings = app.settings.alerts
    if not (settings.channel and settings.to):
        raise InvalidInput("alerts", NO_VALUE, "has no recipient; set `channel` and `to` under [alerts]")
    channel = app.settings.channels[settings.channel]
    to = addresses.normalize_recipient(app.settings.redirect_to or settings.to, channel.carries)
    changes = await app.database.thread_pool.run(lambda: _claim_changes(app, _find_changes(app)))
    if not (changes.started or changes.cleared):
        return None
    ref = f"alert-{secrets.token_hex(12)}"
    data = {
        "started": msgspec.to_builtins(changes.started),
        "cleared": list(map(msgspec.structs.asdict, changes.cleared)),
    }
    message = templates.validate_message(_build_message(app, changes, is_sms=channel.carries == "sms"), None)
    timestamp = recurrence.format_instant(changes.at)
    outgoing = Outgoing(f"alerts:{ref}:{timestamp}", ref, "alerts", ref, timestamp, changes.at, to, message, data)
    answer: Answer = InDoubt("the send timed out")
    try:
        async with asyncio.timeout(_SEND_TIMEOUT_SECONDS), channel.connect() as connection:
            answer = await send_once(connection, outgoing)
    except Exception as error:  # an error on disconnecting does not undo an accepted send
        answer = answer if isinstance(answer, Accepted) else InDoubt(f"the connection raised {type(error).__name__}")
    await app.database.thread_pool.run(_record_answer, app, changes, answer)
    return None if isinstance(answer, Accepted) else sanitize_text(f"channel {settings.channel}: {answer.reason}")


def _find_changes(app: AppContext) -> _AlertChanges:
    with app.database.read() as tx:
        snapshot = Snapshot(app, tx)
        if snapshot.is_foreign_environment:
            remedy = "owns this ledger; set the same `environment` to send its alert notifications"
            raise InvalidInput("environment", snapshot.ledger.environment, remedy)
        firing = {(alert.alert, alert.subject): alert for alert in list_alerts(snapshot)}
        notified = {
            (row.alert, row.subject): row for row in list_notifications(tx)
            if row.message or row.at > tx.now - _CLAIM_LEASE_SECONDS or (row.alert, row.subject) not in firing
        }  # fmt: skip
        started = [alert for key, alert in sorted(firing.items()) if key not in notified]
        cleared = [row for key, row in sorted(notified.items()) if key not in firing and _can_evaluate(snapshot, row)]
        return _AlertChanges(started, cleared, int(tx.now))


def _can_evaluate(snapshot: Snapshot, row: AlertNotification) -> bool:
    """An alert for a notice or channel that this process does not configure must not be reported as cleared."""
    name, _, kind = row.subject.partition(" ")
    if row.alert == "channel-down":
        return name in snapshot.app.settings.channels
    if kind == "notice":
        return name not in snapshot.app.notices or not snapshot.is_scan_stale(name)
    return row.alert in _LEDGER_WIDE_ALERTS or name in ("ledger", *snapshot.app.notices)


def _claim_changes(app: AppContext, changes: _AlertChanges) -> _AlertChanges:
    """Return the `changes` that no other process has claimed."""
    if not (changes.started or changes.cleared):
        return changes
    with app.database.write() as tx:
        claim = {"at": changes.at, "expired_before": changes.at - _CLAIM_LEASE_SECONDS}
        return _AlertChanges(
            [a for a in changes.started if claim_notification(tx, a.alert, a.subject, **claim)],
            [r for r in changes.cleared if delete_notification(tx, r.alert, r.subject, r.at)],
            changes.at,
        )


def _record_answer(app: AppContext, changes: _AlertChanges, answer: Answer) -> None:
    """After a failure, release the claims for the next scan. If in doubt, keep them until their lease expires."""
    with app.database.write() as tx:
        if isinstance(answer, Accepted):
            upsert_notifications(
                tx, [AlertNotification(a.alert, a.subject, a.problem, changes.at) for a in changes.started]
            )
        elif not isinstance(answer, InDoubt):
            for alert in changes.started:
                delete_notification(tx, alert.alert, alert.subject, changes.at)
            upsert_notifications(tx, changes.cleared)


def _build_message(app: AppContext, changes: _AlertChanges, *, is_sms: bool) -> Message:
    summaries = []
    for status, changed in (("firing", changes.started), ("cleared", changes.cleared)):
        names = [f"{each.alert} ({each.subject})" for each in changed]
        if names:
            summaries.append(f"{format_count(len(names), 'alert') if names[3:] else ', '.join(names)} {status}")
    subject = f"{' '.join(filter(None, ('Duebook', app.settings.environment)))}: {'; '.join(summaries)}"
    lines = [f"{alert.alert}: {alert.problem}\nNext: {alert.command}" for alert in changes.started]
    lines += [
        f"Cleared: {r.alert} ({r.subject}), from {recurrence.format_instant(r.at)}. It was: {r.message}"
        for r in changes.cleared
    ]
    text = "\n\n".join(lines)
    return Sms(f"{subject}\n{text}"[:_MAX_SMS_CHARACTERS]) if is_sms else Email(subject, text + "\n")
