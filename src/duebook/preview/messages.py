"""Preview one schedule's message, using the same `Renderer` as the worker."""

import datetime as dt
import secrets
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from duebook import recurrence
from duebook.channels.base import send_once
from duebook.context import AppContext
from duebook.data_types.cell_format import NO_FORMATS, CellFormats
from duebook.db.column_types import load_column_formats
from duebook.db.deliveries import get_since_times
from duebook.db.queue import Job
from duebook.db.runs import ModelCall
from duebook.db.schedules import ScheduleFields
from duebook.db.transitions import Finalize, JobTransition, Release
from duebook.delivery.checker import Checker, format_check_failure
from duebook.delivery.renderer import PreparedMessage, Renderer
from duebook.errors import InvalidInput
from duebook.keys import KeyedHasher
from duebook.models import Accepted, Answer, Message, Moment, Outgoing, Schedule
from duebook.notice_config import NoticeConfig
from duebook.preview.calendars import build_calendar_lookup, load_calendars
from duebook.results import to_datetime
from duebook.scheduling.encoding import decode_cursor, encode_json
from duebook.scheduling.save import get_schedule
from duebook.scheduling.validation import validate_schedule
from duebook.templates import Due, Usage
from duebook.util import addresses
from duebook.util.text import sanitize_text

# A ledger's salt is random, so unsubscribe tokens signed with this all-zero salt never verify.
_PREVIEW_HASHER = KeyedHasher("00" * 32)


class Preview(Struct):
    key: str
    """The key that the real delivery would have."""
    to: str
    due_at: dt.datetime
    outcome: Literal["message", "skipped", "not ready", "failed"]
    message: Message | None = None
    reason: str | None = None
    """Why `message` is None."""
    usage: list[Usage] = []
    sent_to: str | None = None
    """Set once the channel has accepted a copy."""
    provider_id: str | None = None
    problem: str | None = None
    """The channel's error, if it did not accept the copy."""


class Draft(Struct):
    """The input to a preview: one occurrence of a schedule, which need not be in the ledger."""

    config: NoticeConfig
    schedule: ScheduleFields
    occurrence: recurrence.Occurrence
    since: int
    column_formats: CellFormats = NO_FORMATS


async def render_preview(
    app: AppContext, draft: Draft, send_to: str | None = None, *, runs_check: bool = True
) -> Preview:
    """Render `draft`. With `send_to`, also send a copy to that address."""
    if send_to is not None:
        send_to = _validate_send_to(app, draft.config, send_to)
    job, model_calls = _build_job(draft), list[ModelCall]()
    renderer = Renderer(app, _PREVIEW_HASHER, model_calls.append)
    checked = await _call_check(draft.config, job, renderer) if runs_check else job
    result = await renderer.render(checked, draft.config, job.due_at) if isinstance(checked, Job) else checked
    usage = [Usage(call.model, call.input_tokens, call.output_tokens) for call in model_calls]
    preview = Preview(job.key, job.to, to_datetime(job.due_at), "message", usage=usage)
    if isinstance(result, Finalize):
        return replace(preview, outcome="skipped" if result.state == "skipped" else "failed", reason=result.reason)
    if not isinstance(result, PreparedMessage):
        is_not_ready = bool(result.job.first_not_ready_at)
        return replace(preview, outcome="not ready" if is_not_ready else "failed", reason=result.job.reason)
    outgoing = result.outgoing
    preview.message = replace(outgoing.message, sender=outgoing.message.sender or draft.config.channel.default_sender)
    if send_to:
        answer = await _send_copy(draft.config, outgoing, send_to)
        if isinstance(answer, Accepted):
            preview.sent_to, preview.provider_id = send_to, answer.provider_id
        else:
            preview.problem = answer.reason
    return preview


def build_due(app: AppContext, draft: Draft) -> Due:
    return Renderer(app, _PREVIEW_HASHER, lambda _: None).build_due(
        _build_job(draft), draft.config, draft.occurrence.at
    )


def load_draft(app: AppContext, notice: str, id: str, date: Moment | None) -> Draft:
    """Return a draft of a stored schedule's next occurrence, or of its first on the local `date`."""
    config, now = app.get_notice(notice), int(app.clock.now())
    with app.database.read() as tx:
        row = get_schedule(tx, config, id)
    timing, cursor = config.defaults.build_timing(row), decode_cursor(row.cursor)
    calendars = build_calendar_lookup(load_calendars(app.settings, app.database), now)
    if date is not None:
        occurrence, since = _find_occurrence_on_date(timing, date, calendars)
    elif cursor.next and cursor.moved and row.timing == encode_json(timing):
        # An edit or a late sign-up rescheduled this occurrence, so only the cursor has its due time.
        occurrence, since = cursor.next, cursor.since or recurrence.resolve_instant(timing.start, timing.tz)
    elif upcoming := next(recurrence.iterate_occurrences(timing, now, calendars), None):
        occurrence, since = upcoming, _compute_since(timing, upcoming, calendars)
    else:
        raise InvalidInput("id", id, "has no upcoming occurrence; select a past one with --date (or date=…)")
    with app.database.read() as tx:
        recorded_since = get_since_times(tx, [(row.number, occurrence.name)], include_missed=config.sends_latest_only)
        column_formats = load_column_formats(tx, config.name)
    return Draft(config, row, occurrence, recorded_since.get((row.number, occurrence.name), since), column_formats)


def build_draft(config: NoticeConfig, schedule: Schedule, date: Moment, calendars: recurrence.Calendars) -> Draft:
    fields = validate_schedule(schedule, config)
    timing = config.defaults.build_timing(
        replace(fields, start=fields.start or recurrence.normalize_moment(date, "date")[:10])
    )
    recurrence.validate_timing(timing, calendars)
    return Draft(config, replace(fields, start=timing.start), *_find_occurrence_on_date(timing, date, calendars))


def _find_occurrence_on_date(
    timing: recurrence.Timing, date: Moment, calendars: recurrence.Calendars
) -> tuple[recurrence.Occurrence, int]:
    """Return the first occurrence between `date` and the end of its local day, and its `since`."""
    earliest_at = recurrence.resolve_instant(recurrence.normalize_moment(date, "date"), timing.tz)
    if earliest_at <= recurrence.resolve_instant(timing.start, timing.tz):
        timing = recurrence.backdate_start(timing, earliest_at)
    occurrence = next(recurrence.iterate_occurrences(timing, earliest_at - 1, calendars), None)
    if not occurrence or _to_local_date(timing, occurrence.at) != _to_local_date(timing, earliest_at):
        hint = (
            f"the next is on {_to_local_date(timing, occurrence.at)}"
            if occurrence
            else "there is no later occurrence either"
        )
        raise InvalidInput("date", str(date), f"has no occurrence of this schedule; {hint}")
    return occurrence, _compute_since(timing, occurrence, calendars)


def _compute_since(
    timing: recurrence.Timing, occurrence: recurrence.Occurrence, calendars: recurrence.Calendars
) -> int:
    """Return `since` for `occurrence`, assuming that the previous occurrence was sent."""
    previous = recurrence.find_last_occurrence(timing, occurrence.at, calendars)
    return previous.at if previous else recurrence.resolve_instant(timing.start, timing.tz)


def _to_local_date(timing: recurrence.Timing, instant: int) -> dt.date:
    return dt.datetime.fromtimestamp(instant, recurrence.get_zone(timing.tz)).date()


async def _call_check(config: NoticeConfig, job: Job, renderer: Renderer) -> Job | JobTransition:
    if not config.check:
        return job
    async with config.check.connect() as function:
        try:
            return await Checker(config, function, renderer).call_check(job, job.due_at)
        except Exception as error:
            return Release(replace(job, reason=sanitize_text(format_check_failure(error))))


def _build_job(draft: Draft) -> Job:
    schedule, occurrence = draft.schedule, draft.occurrence
    return Job(
        schedule=0, occurrence=occurrence.name, notice=draft.config.name, tenant=schedule.tenant,
        cohort=occurrence.cohort, due_at=occurrence.at, since=draft.since, id=schedule.id, to=schedule.to,
        tz=schedule.tz, when=schedule.when, at=schedule.at, deadline=schedule.deadline, start=schedule.start,
        repeat=schedule.repeat,
        end=schedule.end, calendar=schedule.calendar, locale=schedule.locale, data=schedule.data, active=True,
        expires_at=None, status="ready", lease_token=0, sending_at=None, attempts=0, lease_expiry_count=0,
        in_doubt_count=0, first_in_doubt_at=None, first_not_ready_at=None, is_message_stored=False, cancel_reason=None,
        reason=None, route=None, address=None, content_hash=None, replay_fields=None, first_failed_at=None,
        column_formats=draft.column_formats,
    )  # fmt: skip


def _validate_send_to(app: AppContext, config: NoticeConfig, send_to: str) -> str:
    address, redirect_to = addresses.normalize_recipient(send_to, config.channel.carries), app.settings.redirect_to
    if redirect_to and addresses.normalize_recipient(redirect_to, config.channel.carries).lower() != address.lower():
        raise InvalidInput("send_to", send_to, f"differs from redirect_to, which sends everything to {redirect_to}")
    return address


async def _send_copy(config: NoticeConfig, original: Outgoing, to: str) -> Answer:
    """Replace `key` and `ref`, which a channel may deduplicate on, and `id`, which it may route by."""
    nonce = secrets.token_hex(12)
    copy = replace(
        original, key=f"{original.key}~preview-{nonce}", ref=f"preview-{nonce}", id=to, to=to, events_url=None
    )
    async with config.channel.connect() as connection:
        return await send_once(connection, copy)
