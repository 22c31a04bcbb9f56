"""Delivery counts by cohort and state."""

import datetime as dt
from functools import partial

from msgspec.structs import astuple

from duebook import recurrence
from duebook.admin.occurrences import DAY_SECONDS
from duebook.db import reports
from duebook.db.reports import CountRow
from duebook.errors import InvalidInput
from duebook.monitoring.formatting import parse_date
from duebook.monitoring.results import Cohort, Status, Totals, Usage
from duebook.monitoring.snapshot import Snapshot
from duebook.results import to_datetime
from duebook.scheduling.validation import validate_identifier

_DEFAULT_PERIOD = dt.timedelta(days=6)
_COLUMNS_BY_STATE = {
    "queued": ("waiting",),
    "submitted": ("sent",),
    "confirmed": ("sent", "confirmed"),
    "bounced": ("sent", "bounced"),
}


def get_status(
    snapshot: Snapshot,
    notice: str | None,
    tenant: str | None,
    since: str | dt.date | None,
    until: str | dt.date | None,
    *,
    by_tenant: bool,
) -> Status:
    if notice is not None and notice not in snapshot.notices:
        snapshot.app.get_notice(notice)
    tenant = tenant and validate_identifier("tenant", tenant)
    last = None if until is None else parse_date("until", until)
    today = to_datetime(snapshot.now).date()
    first = min(last or today, today) - _DEFAULT_PERIOD if since is None else parse_date("since", since)
    if last and last < first:
        raise InvalidInput("until", until, f"is before {first}; swap the dates")

    start_at = recurrence.resolve_instant(str(first), "UTC")
    list_counts = partial(snapshot.list_counts, tenant=tenant, by_tenant=by_tenant or tenant is not None)
    rows = list_counts(str(first), str(last or "9999"), notice=notice)
    if since is None and until is None:  # a step's cohort is its deadline, which may be long past
        for each in reports.list_recently_queued_cohorts(snapshot.tx, since=start_at, before=str(first), notice=notice):
            rows += list_counts(each.cohort, each.cohort, notice=each.notice)

    cohorts: dict[tuple[str, str, str], Cohort] = {}
    totals = Totals()
    for row in rows:
        if (key := (row.notice, row.tenant, row.cohort)) not in cohorts:
            cohorts[key] = Cohort(row.notice, row.cohort, row.tenant or None)
        _add_counts(cohorts[key], row)
        _add_counts(totals, row)
    ordered = sorted((cohorts[key] for key in sorted(cohorts)), key=lambda each: each.cohort, reverse=True)

    end_at = recurrence.resolve_instant(str(last), "UTC") + DAY_SECONDS if last else snapshot.now + DAY_SECONDS
    usage_rows = reports.sum_usage(snapshot.tx, since=start_at, until=end_at, notice=notice, tenant=tenant)
    usage = [Usage(*row) for row in sorted(map(astuple, usage_rows))]
    paused = [name for name in sorted({*snapshot.notices, *snapshot.app.notices}) if snapshot.get_paused_at(name)]
    return Status(str(first), str(last) if last else None, ordered, totals, usage, paused)


def _add_counts(totals: Totals, row: CountRow) -> None:
    for column in ("owed", *_COLUMNS_BY_STATE.get(row.state, (row.state,))):
        setattr(totals, column, getattr(totals, column) + row.count)
