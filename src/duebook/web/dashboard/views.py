"""The dashboard's read-only pages."""

import datetime as dt
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from litestar import Response, get
from litestar.params import FromQuery

from duebook import recurrence
from duebook.errors import NotFound
from duebook.monitoring.results import Explanation
from duebook.results import to_datetime
from duebook.web.api.schemas import MAX_RUN_NUMBER, RunCursor, paginate
from duebook.web.dashboard import session
from duebook.web.dashboard.actions import FLASH_MESSAGES
from duebook.web.dashboard.chart import build_chart
from duebook.web.pages import render_error, render_page
from duebook.web.problems import to_problem
from duebook.web.request import AppRequest

_PAGE_ROWS = 50
_MAX_OVERVIEW_COHORTS = 8
_MAX_COHORTS = 500
_FILTER_NAMES = ("state", "notice", "cohort", "tenant", "since")


@get("/", sync_to_thread=True)
def show_overview(request: AppRequest) -> Response[str]:
    book, now = request.book, to_datetime(request.book.clock.now())
    # Cohorts are local dates, which can be one day behind UTC.
    status = book.status(since=now.date() - dt.timedelta(days=1), by_tenant=False)
    cohorts = sorted(status.cohorts, key=lambda row: abs(dt.date.fromisoformat(row.cohort) - now.date()))
    notices = [
        (name, notice, notice.when and recurrence.describe_rule(notice.when, notice.at))
        for name, notice in book.settings.notices.items()
    ]
    return _render_view(
        request, "overview", alerts=book.alerts(), status=status, cohorts=cohorts[:_MAX_OVERVIEW_COHORTS],
        notices=notices, charts=[build_chart(load, now) for load in book.load()], runs=book.runs(4),
    )  # fmt: skip


@get("/cohorts", sync_to_thread=True)
def show_cohorts(
    request: AppRequest, notice: FromQuery[str] = "", tenant: FromQuery[str] = "", since: FromQuery[str] = ""
) -> Response[str]:
    status = request.book.status(notice or None, tenant=tenant or None, since=since or None)
    cohorts = status.cohorts[:_MAX_COHORTS]
    return _render_view(request, "cohorts", status=status, cohorts=cohorts, notice=notice, tenant=tenant)


@get("/deliveries", sync_to_thread=True)
def show_deliveries(request: AppRequest, after: FromQuery[str] = "") -> Response[str]:
    query = request.query_params
    filters = {name: query[name] for name in _FILTER_NAMES if query.get(name)} or {"state": "unknown"}
    page = paginate(request.book.deliveries(after=after or None, **filters), _PAGE_ROWS, lambda delivery: delivery.key)
    return _render_view(request, "deliveries", page=page, filters=filters)


@get("/search", sync_to_thread=True)
def show_search(
    request: AppRequest, q: FromQuery[str] = "", notice: FromQuery[str] = "", date: FromQuery[str] = ""
) -> Response[str]:
    results: list[Explanation] = []
    for person in dict.fromkeys(filter(None, [q, q.strip()])):  # an id can begin or end with a space
        with suppress(NotFound):
            results = results or request.book.explain(notice or None, person, date or None)
    return _render_view(
        request, "search", q=q, notice=notice, date=date, results=results[:_PAGE_ROWS], result_count=len(results)
    )


@get("/runs", sync_to_thread=True)
def show_runs(request: AppRequest, after: RunCursor = MAX_RUN_NUMBER) -> Response[str]:
    page = paginate(request.book.runs(_PAGE_ROWS + 1, before=after), _PAGE_ROWS, lambda run: run.number)
    return _render_view(request, "runs", page=page)


def show_error(request: Any, error: Exception) -> Response[str]:
    if not session.is_logged_in(request := AppRequest(request.scope)):
        return render_error(request, error)
    problem = to_problem(error)
    return _render_view(request, "error", problem.status, problem=problem)


def _render_view(request: AppRequest, view: str, status_code: int = 200, /, **context: Any) -> Response[str]:
    query, now = dict(request.query_params), to_datetime(request.book.clock.now())
    layout_context = {
        "view": view,
        "now": now,
        "week_ago": str(now.date() - dt.timedelta(days=7)),
        "environment": request.book.settings.environment,
        "notice_names": list(request.book.settings.notices),
        "csrf_token": session.get_csrf_token(request),
        "flash": FLASH_MESSAGES.get(query.pop("done", "")),
        "return_url": f"{view}?{urlencode(query)}",
        "q": "",
    }
    return render_page(request, view, status_code, **layout_context | context)


ROUTES = (show_overview, show_cohorts, show_deliveries, show_search, show_runs)
