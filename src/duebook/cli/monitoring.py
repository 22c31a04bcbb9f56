"""Commands that report status, alerts, history, forecasts and diagnostics."""

from typing import Annotated, Any

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.cli.infrai import run_with_cron
from duebook.cli.options import FILTER_OPTIONS, OptionalNoticeName, add_options
lazy from duebook.monitoring.formatting import format_count, format_duration, format_local_time, to_local
lazy from duebook.monitoring.results import Burst, Explanation, Forecast, Totals

_MAX_ROWS = 60
_MAX_BURSTS = 24
_MAX_REMEDIES = 3
_UNSENT_FIELDS = "waiting", "unknown", "failed", "expired", "skipped", "shadow"


@register_command("Monitoring", "status daily-report --since 2026-08-01")
@add_options(FILTER_OPTIONS, "tenant", "cohort", "since", "until")
def show_status(notice: OptionalNoticeName = None, as_json: AsJson = False, **filters: Any) -> None:
    """Show each cohort's delivery counts by state. The counts add up to `owed`."""
    if cohort := filters.pop("cohort"):
        filters |= {"since": cohort, "until": cohort}
    status = open_book().status(notice, **filters)
    if as_json:
        return output.print_json_lines([*status.cohorts, *status.usage])
    merge_tenants = len(status.cohorts) > _MAX_ROWS and not cohort and len({row.tenant for row in status.cohorts}) > 1
    if merge_tenants:
        status = open_book().status(notice, **filters, by_tenant=False)
    rows = [(row.cohort, row.notice, row.tenant, *_get_count_cells(row)) for row in status.cohorts]
    output.print_table(
        ("cohort", "notice", "tenant", "owed", "sent", *_UNSENT_FIELDS, "of sent: confirmed", "bounced"),
        [*rows, ("total", None, None, *_get_count_cells(status.totals))] if len(rows) > 1 else rows,
        empty=f"No deliveries from {status.since} {f'to {status.until}' if status.until else 'onward'}.",
    )
    if rows and not filters["since"]:
        output.print_text("Showing recent cohorts; use --since for earlier ones.")
    if merge_tenants:
        output.print_text("Counts are summed over tenants; use --tenant, --cohort or --json to separate them.")
    if status.paused:
        output.print_text(f"Paused: {', '.join(status.paused)}.")
    return output.print_table(
        ("notice", "model", "calls", "tokens in", "tokens out"),
        [(usage.notice, usage.model, usage.calls, usage.input_tokens, usage.output_tokens) for usage in status.usage],
        title="\nLanguage models",
    )


def _get_count_cells(totals: Totals) -> list[int | None]:
    optional_fields = *_UNSENT_FIELDS, "confirmed", "bounced"
    return [totals.owed, totals.sent, *(getattr(totals, field) or None for field in optional_fields)]


@register_command("Monitoring", "alerts --notify")
def show_alerts(
    notify: Annotated[bool, typer.Option("--notify", help="Also send alert changes to the alerts channel.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the active alerts. Exits 1 if there are any."""
    alerts = open_book().alerts()
    if as_json:
        output.print_json_lines(alerts)
    else:
        paragraphs = [f"{alert.alert}: {alert.problem}\n  Next: {alert.command}" for alert in alerts]
        output.print_text("\n\n".join(paragraphs) or "No alerts.")
    if notification_error := notify and open_book().announce():
        output.print_error(f"the alert notification failed: {notification_error}")
    raise typer.Exit(1 if alerts or notification_error else 0)


@register_command("Monitoring", "explain daily-report zoe@example.org 2026-08-14")
def explain_delivery(
    first: Annotated[str, typer.Argument(metavar="NOTICE", help="Omit it to search all notices.")],
    second: Annotated[str | None, typer.Argument(metavar="ID", help="A schedule id or an address.")] = None,
    date: Annotated[str | None, typer.Argument(metavar="DATE", help="A local date. Default: the latest.")] = None,
    as_json: AsJson = False,
) -> None:
    """Explain why a recipient did or did not get a message."""
    book = open_book()
    # Without NOTICE the arguments are ID and DATE, and a date starts with its year.
    if not (date or first in book.settings.notices or (second and not second[:4].isdigit())):
        explanations = book.explain(None, first, second)
    elif second:
        explanations = book.explain(first, second, date)
    else:
        raise typer.BadParameter("a schedule id or an address must follow NOTICE", param_hint="ID")
    if as_json:
        output.print_json_lines(explanations)
    else:
        for index, explanation in enumerate(explanations):
            _print_explanation(explanation, separator="\n" if index else "")


def _print_explanation(explanation: Explanation, separator: str) -> None:
    zone, address = explanation.tz or "UTC", f" ({explanation.to})" if explanation.to != explanation.id else ""
    output.print_text(f"{separator}{explanation.notice}, {explanation.id}{address}: {explanation.rule}.\n")
    output.print_text("\n".join([explanation.answer, *explanation.standing]))
    if explanation.next_due_at:
        output.print_text(f"Next due {format_local_time(explanation.next_due_at.timestamp(), zone)}.")
    rows = [(f"{to_local(e.at.timestamp(), zone):%Y-%m-%d %H:%M:%S}", e.kind, e.detail) for e in explanation.timeline]
    output.print_text(
        f"\nShowing the last {_MAX_ROWS} of {len(rows):,}; use --json for all." if len(rows) > _MAX_ROWS else ""
    )
    output.print_table((zone, "event", "detail"), rows[-_MAX_ROWS:])


@register_command("Monitoring", "forecast --ahead 7d")
def show_forecast(
    ahead: Annotated[str, typer.Option(metavar="DURATION", help="The forecast horizon.")] = "24h",
    workers: Annotated[int, typer.Option(help="The number of sending processes.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Estimate the duration of each upcoming burst, and how many of its deliveries will expire."""
    forecast = open_book().forecast(ahead, workers=workers)
    if as_json:
        output.print_json_lines(forecast.bursts)
    elif forecast.bursts:
        _print_bursts(forecast.bursts)
        _print_latencies(forecast)
    else:
        output.print_text(f"Nothing will be sent in the next {ahead}.")


def _print_bursts(bursts: list[Burst]) -> None:
    largest = sorted(bursts, key=lambda burst: (-burst.will_miss, -burst.count))[:_MAX_BURSTS]
    output.print_table(
        ("starts", "channel", "notices", "count", "duration", "if degraded", "fits a 900 s tick", "will expire"),
        [
            (b.starts_at, b.channel, ", ".join(b.notices), b.count, format_duration(b.seconds),
             format_duration(b.bad_day_seconds), "yes" if b.fits_in_tick else "no", b.will_miss or None)
            for b in sorted(largest, key=lambda burst: burst.starts_at)
        ],
    )  # fmt: skip
    if len(largest) < len(bursts):
        total_count = sum(burst.count for burst in bursts)
        output.print_text(
            f"Showing the largest of {len(bursts):,} bursts ({total_count:,} deliveries); use --json for all."
        )
    for burst in largest[:_MAX_REMEDIES]:
        if burst.will_miss:
            output.print_text(_format_remedy(burst))
    if not all(burst.fits_in_tick for burst in largest):
        output.print_text(
            "Deliveries that exceed a tick's budget stay queued for the next tick. `duebook run` has no budget."
        )


def _format_remedy(burst: Burst) -> str:
    problem = f"{burst.will_miss:,} from {output.format_value(burst.starts_at)} will expire"
    if not burst.rate_needed:
        return f"{problem} before their quiet hours end."
    bottleneck = "the rate limit" if burst.limited_by == "rate" else "concurrency or the number of workers"
    rate = f"{burst.rate_needed:g}/s" if burst.rate_needed >= 1 else f"{burst.rate_needed * 3600:.4g}/h"
    return f"{problem}; sending them in time requires {rate}. Raise {bottleneck}."


def _print_latencies(forecast: Forecast) -> None:
    notices = {*burst.notices for burst in forecast.bursts}
    for stats in (stats for stats in forecast.paces if stats.notice in notices):
        send_latency = f"{stats.send_seconds * 1000:,.1f} ms to send"
        if stats.measured_on:
            retries = f"{stats.retry_share:.1%} retried, over {format_count(stats.measured_on, 'send')}"
            output.print_text(
                f"{stats.notice}: {stats.render_seconds * 1000:,.1f} ms to render, {send_latency}, {retries}."
            )
        else:
            output.print_text(f"{stats.notice}: no sends were measured this week, so {send_latency} is assumed.")


@register_command("Monitoring", "doctor --cron '30 5 * * *' --zone UTC")
def run_diagnostics(
    cron: Annotated[str | None, typer.Option(help="The cron expression of the scheduler that calls tick.")] = None,
    zone: Annotated[str | None, typer.Option("--zone", "--tz", help="The time zone of --cron.")] = None,
    infrai_job: Annotated[str | None, typer.Option(metavar="JOB", help="An Infrai cron job to check instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check the configuration, ledger, channels and scheduler, without sending. Exits 1 on a problem."""
    book = open_book()
    job = run_with_cron(lambda jobs: jobs.get(infrai_job)) if infrai_job else None
    findings = book.doctor(cron=cron, zone=zone, job=job)
    if as_json:
        output.print_json_lines(findings)
    else:
        output.print_table(("result", "check", "finding"), [(f.result, f.check, f.message) for f in findings])
    failed_checks = {finding.check for finding in findings if finding.result == "problem"}
    raise typer.Exit(2 if "ledger" in failed_checks else 1 if failed_checks else 0)
