"""Commands that list deliveries and runs."""

import sys
from collections import deque
from itertools import islice
from typing import Annotated, Any

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.cli.options import FILTER_OPTIONS, OptionalNoticeName, add_options, check_exclusive
from duebook.cli.output import MAX_TABLE_ROWS
lazy from duebook.app import Duebook
lazy from duebook.csv_export import generate_csv_lines
lazy from duebook.results import Delivery

_MAX_SCANNED_ROWS_PER_COHORT = 5000


@register_command("Monitoring", "ledger daily-report --state failed")
@add_options(FILTER_OPTIONS, "id", "tenant", "cohort", "since", "until", "state")
def list_deliveries(
    notice: OptionalNoticeName = None,
    notice_option: Annotated[str | None, typer.Option("--notice", hidden=True)] = None,
    as_json: AsJson = False,
    **filters: Any,
) -> None:
    """List deliveries and their states."""
    book, filters["notice"] = open_book(), notice or notice_option
    if as_json:
        return output.print_json_lines(book.deliveries(**filters))
    deliveries = _fetch_latest_deliveries(book, filters, limit=MAX_TABLE_ROWS + 1)
    output.print_table(
        ("key", "tenant", "due", "state", "attempts", "reason"),
        [(d.key, d.tenant, d.due_at, d.state, d.attempts or None, d.reason) for d in deliveries[-MAX_TABLE_ROWS:]],
        empty="No deliveries match.",
    )
    if len(deliveries) > MAX_TABLE_ROWS:
        output.print_text(
            f"Showing {MAX_TABLE_ROWS} of the latest; use --json for all, or `duebook status` for counts."
        )
    if not any(filters[name] for name in ("id", "cohort", "since", "until", "state")):
        output.print_text("Showing recent cohorts; use --since for earlier ones.")
    return None


def _fetch_latest_deliveries(book: Duebook, filters: dict[str, Any], limit: int) -> list[Delivery]:
    """Return up to `limit` recent deliveries, oldest first.

    `deliveries` only pages forward, so unless the filter is selective, read the newest cohorts that `status` lists.
    """
    if filters["id"] or filters["state"]:
        return list(deque(book.deliveries(**filters), maxlen=limit))
    until = filters["cohort"] or filters["until"]
    since = filters["cohort"] or filters["since"] or ("1972-01-01" if until else None)
    status = book.status(filters["notice"], tenant=filters["tenant"], since=since, until=until, by_tenant=False)
    deliveries: list[Delivery] = []
    for cohort in dict.fromkeys(row.cohort for row in status.cohorts):
        if remaining_count := limit - len(deliveries):
            cohort_filters: dict[str, Any] = filters | {"cohort": cohort}
            rows = islice(book.deliveries(**cohort_filters), _MAX_SCANNED_ROWS_PER_COHORT)
            deliveries[:0] = deque(rows, maxlen=remaining_count)
    return deliveries


@register_command("Monitoring", "runs --limit 10")
def list_runs(
    limit: Annotated[int, typer.Option(min=1, max=10**6, help="The maximum number of runs.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest scans and ticks, with the trigger, time range and counts of each."""
    runs = open_book().runs(limit)
    if as_json:
        return output.print_json_lines(runs)
    return output.print_table(
        ("started", "command", "trigger", "covered from", "seconds", "counts", "error"),
        [
            (run.started_at, run.command, run.woken_by, run.covered_from, run.seconds,
             output.format_counts(run.counts, "none"), run.error)
            for run in runs
        ],
        empty="No runs are recorded.",
    )  # fmt: skip


@register_command("Privacy", "proof --notice renewal --cohort 2027-03-01 --csv")
@add_options(FILTER_OPTIONS)
def export_proofs(
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines (the default).")] = False,
    **filters: Any,
) -> None:
    """Print proof of notice: the address, timestamps, the provider's id and events, and the body or its hash."""
    check_exclusive(csv=as_csv, json=as_json)
    proofs = open_book().proofs(**filters)
    if as_csv:
        sys.stdout.writelines(generate_csv_lines(proofs))
    else:
        output.print_json_lines(proofs)
