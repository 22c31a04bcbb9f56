"""Parse a previous sender's log, and match its records to occurrences."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from duebook import recurrence, sources
from duebook.admin import occurrences
from duebook.admin.occurrences import DAY_SECONDS, HOUR_SECONDS
from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.schedules import ScheduleRow, find_schedules, find_schedules_by_address
from duebook.errors import NO_VALUE, InvalidInput, error_location, suggest_name
from duebook.models import File
from duebook.notice_config import NoticeConfig
from duebook.sources import cells
from duebook.sources.columns import option
from duebook.sources.spellings import normalize_header
from duebook.util.text import sanitize_text

_PAGE_SIZE = 1000
_COLUMN_ALIASES = {
    "id": "id schedule_id user_id customer_id",
    "to": "to email email_address address recipient phone",
    "sent_at": "sent_at sent sent_on sent_time timestamp time created_at",
    "date": "date report_date",
    "notice": "notice",
    "status": "status state",
}
_UNSENT_STATUSES = {
    "failed",
    "failure",
    "error",
    "skipped",
    "dropped",
    "rejected",
    "cancelled",
    "canceled",
    "pending",
    "unsent",
}


class LogRecord(NamedTuple):
    line: int
    id: str | None
    to: str | None
    sent_at: str | None
    """A date, a wall time in the schedule's zone, or an instant."""
    date: str | None
    """The date that the message was for."""

    @property
    def person(self) -> str:
        return (self.to or "").lower() or self.id or ""

    def get_instant(self, tz: str) -> int | None:
        return recurrence.resolve_instant(self.sent_at, tz) if self.sent_at and "T" in self.sent_at else None

    def get_date(self, tz: str) -> dt.date:
        moment = self.date or self.sent_at or ""
        return occurrences.to_local_date(recurrence.resolve_instant(moment, tz), tz)


class Match(NamedTuple):
    record: LogRecord
    schedule: ScheduleRow | None = None
    tz: str = "UTC"
    occurrence: recurrence.Occurrence | None = None
    problem: str = ""
    """Why `occurrence` is None."""


def read_log(app: AppContext, source: str | File, notice: str | None) -> dict[str, list[LogRecord]]:
    """Return the records of sent messages by notice. Any invalid row raises `InvalidInput`."""
    source = File(source) if isinstance(source, str) else source
    columns = {field: column for column, field in source.map.items()}
    for field in columns.keys() - _COLUMN_ALIASES.keys():
        raise InvalidInput("map", field, f"write COLUMN=FIELD; {suggest_name(field, _COLUMN_ALIASES)}")
    selected_notice = notice and app.get_notice(notice).name
    records: defaultdict[str, list[LogRecord]] = defaultdict(list)
    for line, row in sources.read_table(source):
        with error_location(f"{sources.get_label(source)}, line {line}"):
            read_cell = partial(_read_cell, row, columns)
            row_notice = read_cell("notice", cells.text)
            if (read_cell("status", cells.text) or "").lower() not in _UNSENT_STATUSES and (
                not selected_notice or row_notice in (None, selected_notice)
            ):
                records[selected_notice or _resolve_notice(app, row_notice)].append(
                    _parse_record(line, read_cell, source.dates)
                )
    if not records:
        raise InvalidInput("file", sources.get_label(source), "has no row of a message that was sent")
    return records


def _read_cell(
    row: Mapping[str, Any], map: Mapping[str, str], field: str, reader: Callable[[Any], str | None]
) -> str | None:
    if field in map and normalize_header(map[field]) not in row:
        raise InvalidInput("map", map[field], suggest_name(normalize_header(map[field]), row))
    columns = [normalize_header(map[field])] if field in map else _COLUMN_ALIASES[field].split()
    value = next((row[column] for column in columns if column in row), None)
    try:
        text = None if value is None else reader(value)
    except cells.Unreadable as error:
        raise InvalidInput(field, value, str(error)) from None
    return text and sanitize_text(text)


def _resolve_notice(app: AppContext, row_notice: str | None) -> str:
    candidates = [name for name, config in app.notices.items() if config.notice.shadow] or list(app.notices)
    if not row_notice and len(candidates) != 1:
        raise InvalidInput("notice", NO_VALUE, "is ambiguous; pass --notice, or add a notice column")
    return app.get_notice(row_notice or candidates[0]).name


def _parse_record(line: int, read_cell: Callable[..., str | None], date_order: str | None) -> LogRecord:
    sent_at, date = (read_cell(field, partial(cells.moment, date_order)) for field in ("sent_at", "date"))
    if date and sent_at and ":" in sent_at[:3]:  # a date column beside a time column
        sent_at, date = f"{date} {sent_at}", None
    sent_at, date = (
        sent_at and recurrence.normalize_moment(sent_at, "sent_at"),
        date and recurrence.normalize_moment(date, "date"),
    )
    if date and "T" in date and not sent_at:
        sent_at, date = date, None
    record = LogRecord(line, read_cell("id", cells.identifier), read_cell("to", cells.text), sent_at, date)
    if not record.person:
        raise InvalidInput("id or to", NO_VALUE, f"is missing; name its column, as in {option('COLUMN', 'to')}")
    if not (sent_at or date):
        raise InvalidInput(
            "sent_at or date", NO_VALUE, f"is missing; name its column with {option('COLUMN', 'sent_at')}"
        )
    return record


def iterate_pages(rows: Sequence[LogRecord]) -> Iterator[list[LogRecord]]:
    """All of one person's records are on the same page."""
    page: list[LogRecord] = []
    for record in sorted(rows, key=lambda each: (each.person, each.line)):
        if len(page) >= _PAGE_SIZE and record.person != page[-1].person:
            yield page
            page = []
        page.append(record)
    yield page


def find_candidate_schedules(tx: Transaction, config: NoticeConfig, page: Sequence[LogRecord]) -> list[ScheduleRow]:
    ids, addresses = (
        {(config.name, record.id) for record in page if record.id},
        {record.to for record in page if record.to},
    )
    found = find_schedules(tx, sorted(ids))
    found += [row for row in find_schedules_by_address(tx, addresses) if row.notice == config.name]
    return list({row.number: row for row in found}.values())


def match_records(
    app: AppContext, tx: Transaction, config: NoticeConfig, page: Sequence[LogRecord], schedules: Sequence[ScheduleRow]
) -> Iterator[Match]:
    calendars = app.get_calendars(tx)
    by_id, by_address = {row.id: row for row in schedules}, defaultdict(list)
    for row in schedules:
        by_address[row.to.lower()].append(row)
    ambiguous: defaultdict[tuple[object, ...], list[list[Match]]] = defaultdict(list)
    for record in page:
        rows = by_address[record.to.lower()] if record.to else []
        # The id may be just a row number, so it is ignored if the address contradicts it.
        if (id_match := by_id.get(record.id or "")) and (id_match in rows or not record.to):
            rows = [id_match]
        rows = [row for row in rows if not row.removed_at] or rows
        attempts = [_match_schedule(config, record, row, calendars, tx.now) for row in rows]
        matches = [each for each in attempts if each.occurrence]
        matches = [each for each in matches if is_same_day(each)] or matches
        if len(matches) > 1:
            ambiguous[tuple((m.schedule and m.schedule.number, m.occurrence) for m in matches)].append(matches)
        else:
            problem = f"no schedule of {config.name} has this {'address' if record.to else 'id'}"
            yield next(iter(matches or attempts), Match(record, problem=problem))
    for group in ambiguous.values():
        yield from _assign_ambiguous(group)


def _assign_ambiguous(rows: list[list[Match]]) -> Iterator[Match]:
    """Match records to simultaneous schedules of one address, only if there is a record for every schedule."""
    for index, matches in enumerate(rows):
        if len(rows) >= len(matches):
            yield matches[index % len(matches)]
        else:
            yield Match(
                matches[0].record, problem=f"{len(matches)} schedules of this address were due then; give the id"
            )


def is_same_day(match: Match) -> bool:
    due = match.occurrence
    return due is not None and match.record.get_date(match.tz) == occurrences.to_local_date(due.at, match.tz)


def _match_schedule(
    config: NoticeConfig, record: LogRecord, row: ScheduleRow, calendars: recurrence.Calendars, now: float
) -> Match:
    if not (timing := occurrences.find_timing(config, row)):
        return Match(record, row, problem="its schedule has no rule or zone")
    tz, day, instant = timing.tz, record.get_date(timing.tz), record.get_instant(timing.tz)
    if (instant or recurrence.resolve_instant(record.sent_at or str(day), tz)) > now + 60:
        return Match(record, row, tz, problem="it is dated in the future")
    noon = recurrence.resolve_instant(f"{day}T12:00:00", tz)
    timing = recurrence.backdate_start(timing, noon)

    def find_nearest(target: int, candidates: Iterable[recurrence.Occurrence]) -> recurrence.Occurrence | None:
        """Sends are more often late than early, so the distance to a later occurrence counts triple."""
        return min(candidates, key=lambda each: max(target - each.at, 3 * (each.at - target)), default=None)

    if instant and not record.date:
        for radius in (120, 2 * HOUR_SECONDS):
            nearby = occurrences.iterate_between(timing, instant - radius, instant + radius // 2, calendars)
            if nearest := find_nearest(instant, nearby):
                return Match(record, row, tz, nearest)
    same_day = occurrences.list_on_date(timing, day, calendars)
    if same_day[1:] and not instant:
        return Match(record, row, tz, problem=f"its schedule is due more than once on {day}; give the time")
    # A reminder sent between two deadline steps matches the earlier step.
    first, last = (
        (0, noon + 36 * HOUR_SECONDS)
        if occurrences.parse_steps(timing.when)
        else (noon - 3 * DAY_SECONDS - 12 * HOUR_SECONDS, noon)
    )
    found = find_nearest(instant or noon, same_day or occurrences.iterate_between(timing, first, last, calendars))
    return Match(record, row, tz, found, "" if found else f"its schedule has no occurrence on {day}")
