"""Routes that manage schedules and calendars."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from litestar import delete, get, patch, post, put
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import UNSET, UnsetType, convert
from msgspec.structs import asdict

from duebook import recurrence
from duebook.app import Duebook
from duebook.errors import InvalidInput, NotFound, suggest_name
from duebook.models import Calendar, OnClosed, Schedule
from duebook.results import Changes, SavedSchedule, to_datetime
from duebook.web.api.schemas import Body, Cursor, Limit, Page, paginate
from duebook.web.request import AppRequest

PastPolicy = Annotated[
    Literal["send", "skip"] | None, QueryParameter(description="Whether to send deadline steps that are in the past.")
]


class ScheduleBody(Body, gc=False):
    to: str | None = None
    id: str | int | None = None
    tz: str | None = None
    when: str | None = None
    at: str | None = None
    deadline: str | None = None
    repeat: str | None = None
    start: str | None = None
    end: str | None = None
    tenant: str | None = None
    calendar: str | None = None
    locale: str | None = None
    active: bool | None = None
    data: dict[str, Any] | None = None
    # Accepted so that a GET response is a valid request body.
    notice: str | None = None
    next_due_at: str | None = None
    problem: str | None = None

    def to_schedule(self, notice: str) -> Schedule:
        fields = asdict(self)
        fields.update(notice=self.notice or notice, id=None if self.id is None else str(self.id))
        del fields["next_due_at"], fields["problem"]
        return Schedule(**fields)


class ScheduleChangesBody(Body, gc=False):
    """An omitted field keeps its value, and null clears it."""

    to: str | UnsetType = UNSET
    tz: str | UnsetType | None = UNSET
    when: str | UnsetType | None = UNSET
    at: str | UnsetType | None = UNSET
    deadline: str | UnsetType | None = UNSET
    repeat: str | UnsetType | None = UNSET
    start: str | UnsetType | None = UNSET
    end: str | UnsetType | None = UNSET
    tenant: str | UnsetType | None = UNSET
    calendar: str | UnsetType | None = UNSET
    locale: str | UnsetType | None = UNSET
    active: bool | UnsetType = UNSET
    data: dict[str, Any] | UnsetType | None = UNSET


class CalendarBody(Body):
    """`Calendar` without `ics`, so that a request cannot make the server read a file."""

    weekdays: str | None = None
    holidays: str | None = None
    terms: Sequence[str] = ()
    closed: Sequence[str] = ()
    open: Sequence[str] = ()
    reasons: Mapping[str, str] = {}


@get("/schedules", sync_to_thread=True)
def list_schedules(
    request: AppRequest,
    notice: FromQuery[str | None] = None,
    tenant: FromQuery[str | None] = None,
    after: Cursor = None,
    limit: Limit = 100,
) -> Page[SavedSchedule]:
    """List schedules, ordered by notice and id."""
    last_notice, _, last_id = (after or "").partition(":")
    schedules = (
        *request.book.schedules(name, tenant=tenant, after=last_id if name == last_notice else "")
        for name in (sorted(request.book.settings.notices) if notice is None else [notice])
        if name >= last_notice
    )
    return paginate(schedules, limit, lambda schedule: f"{schedule.notice}:{schedule.id}")


@get("/schedules/{notice:str}/{id:str}", sync_to_thread=True)
def get_schedule(request: AppRequest, notice: FromPath[str], id: FromPath[str]) -> SavedSchedule:
    """Get a schedule and its next due time."""
    return request.book.schedule(notice, id)


@put("/schedules/{notice:str}/{id:str}", sync_to_thread=True)
def set_schedule(
    request: AppRequest, notice: FromPath[str], id: FromPath[str], data: JSONBody[ScheduleBody]
) -> SavedSchedule:
    """Create or replace a schedule."""
    for field, body_value, path_value in (("notice", data.notice, notice), ("id", data.id, id)):
        if body_value is not None and str(body_value) != path_value:
            raise InvalidInput(field, body_value, f"differs from `{field}` in the path; omit it from the body")
    data.id, data.to = id, data.to or (id if "@" in id else None)
    return request.book.set(data.to_schedule(notice))


@patch("/schedules/{notice:str}/{id:str}", sync_to_thread=True)
def update_schedule(
    request: AppRequest, notice: FromPath[str], id: FromPath[str], data: JSONBody[ScheduleChangesBody]
) -> SavedSchedule:
    """Change some fields of a schedule, and keep the others."""
    return request.book.update(
        notice, id, **{name: value for name, value in asdict(data).items() if value is not UNSET}
    )


@delete("/schedules/{notice:str}/{id:str}", sync_to_thread=True)
def remove_schedule(request: AppRequest, notice: FromPath[str], id: FromPath[str]) -> None:
    """Remove a schedule and skip its queued deliveries."""
    if not request.book.remove(notice, id):
        raise NotFound("id", id, f"is not a schedule of {notice}")


@post("/import/{notice:str}", sync_to_thread=True, status_code=200)
def import_schedules(
    request: AppRequest,
    notice: FromPath[str],
    data: JSONBody[list[ScheduleBody]],
    skip_invalid: FromQuery[bool] = False,
    past: PastPolicy = None,
    dry_run: FromQuery[bool] = False,
) -> Changes:
    """Create and update schedules atomically."""
    schedules = (row.to_schedule(notice) for row in data)
    return request.book.import_(notice, schedules, skip_invalid=skip_invalid, past=past, dry_run=dry_run)


@post("/sync/{notice:str}", sync_to_thread=True, status_code=200)
def sync_schedules(
    request: AppRequest,
    notice: FromPath[str],
    data: JSONBody[list[ScheduleBody] | None] = None,
    yes: FromQuery[bool] = False,
    past: PastPolicy = None,
    dry_run: FromQuery[bool] = False,
) -> Changes:
    """Replace a notice's schedules with those in the body or, without a body, in its `source`."""
    schedules = None if data is None else (row.to_schedule(notice) for row in data)
    return request.book.sync(notice, schedules, yes=yes, past=past, dry_run=dry_run)


@get("/calendars", sync_to_thread=True)
def list_calendars(request: AppRequest) -> dict[str, CalendarBody]:
    """List calendars, keyed by name."""
    return convert(request.book.calendars(), dict[str, CalendarBody], from_attributes=True)


@get("/calendars/{name:str}", sync_to_thread=True)
def get_calendar(request: AppRequest, name: FromPath[str]) -> CalendarBody:
    """Get a calendar."""
    return convert(_load_calendar(request.book, name), CalendarBody, from_attributes=True)


@put("/calendars/{name:str}", sync_to_thread=True)
def set_calendar(request: AppRequest, name: FromPath[str], data: JSONBody[CalendarBody]) -> CalendarBody:
    """Create or replace a calendar, and recompute the due times of its schedules."""
    request.book.set_calendar(name, Calendar(**asdict(data)))
    return data


@delete("/calendars/{name:str}", sync_to_thread=True)
def remove_calendar(request: AppRequest, name: FromPath[str]) -> None:
    """Remove an unused calendar."""
    request.book.remove_calendar(name)


@get("/next", sync_to_thread=True)
def list_occurrences(
    request: AppRequest,
    when: FromQuery[str],
    tz: FromQuery[str],
    at: FromQuery[str | None] = None,
    start: FromQuery[str | None] = None,
    deadline: FromQuery[str | None] = None,
    repeat: FromQuery[str | None] = None,
    end: FromQuery[str | None] = None,
    calendar: FromQuery[str | None] = None,
    on_closed: FromQuery[OnClosed] = "skip",
    after: FromQuery[str | None] = None,
    limit: Limit = 5,
) -> Page[dt.datetime]:
    """List the next occurrences of a rule, without saving it."""
    instant = (
        recurrence.resolve_instant(recurrence.normalize_moment(after, "after"), recurrence.normalize_zone(tz))
        if after
        else request.book.clock.now()
    )
    occurrences = recurrence.upcoming(
        when, tz=tz, after=to_datetime(instant), count=limit, at=at, start=start, deadline=deadline, end=end,
        calendar=_load_calendar(request.book, calendar) if calendar else None, on_closed=on_closed, repeat=repeat,
    )  # fmt: skip
    return Page(occurrences)


def _load_calendar(book: Duebook, name: str) -> Calendar:
    if name not in (calendars := book.calendars()):
        raise NotFound("calendar", name, suggest_name(name, calendars))
    return calendars[name]


ROUTES = (
    list_schedules, get_schedule, set_schedule, update_schedule, remove_schedule, import_schedules, sync_schedules,
    list_calendars, get_calendar, set_calendar, remove_calendar, list_occurrences,
)  # fmt: skip
