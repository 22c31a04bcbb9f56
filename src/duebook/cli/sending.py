"""Commands that scan schedules and send deliveries."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.cli.options import OptionalNoticeName
lazy from duebook import web
lazy from duebook.results import Summary


@register_command("Delivery", "tick --budget 4m")
def run_tick(
    budget: Annotated[str, typer.Option(help="The time limit. Unsent deliveries stay queued.")] = "14m",
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only problems, for use in a crontab.")] = False,
    as_json: AsJson = False,
) -> None:
    """Scan, then send. Call it from cron or another scheduler."""
    _run_once(partial(open_book().tick, budget), as_json, quiet)


@register_command("Delivery", "run")
def run_worker() -> None:
    """Scan and send until stopped. Multiple processes can run concurrently."""
    _run_until_stopped(scan=True)


@register_command("Delivery", "serve --port 8000")
def run_server(
    host: Annotated[str, typer.Option(help="The bind address. 0.0.0.0 accepts remote connections.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    no_work: Annotated[bool, typer.Option("--no-work", help="Scan, but send only on an HTTP request.")] = False,
) -> None:
    """Scan, send, and serve the API and the dashboard. Requires DUEBOOK_API_TOKEN."""
    book = open_book()
    web.serve(book, host, port, work=not no_work)


@register_command("Delivery", "scan")
def scan_schedules(as_json: AsJson = False) -> None:
    """Record due deliveries without sending them."""
    _run_once(open_book().scan, as_json)


@register_command("Delivery", "work --drain")
def process_queue(
    drain: Annotated[bool, typer.Option("--drain", help="Exit when no delivery is ready to send.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send queued deliveries without scanning."""
    if drain:
        _run_once(open_book().drain, as_json)
    else:
        _run_until_stopped(scan=False)


@register_command("Delivery", "deliver daily-report:u42:2026-08-14")
def deliver_keys(keys: Annotated[list[str], typer.Argument(metavar="KEY...")], as_json: AsJson = False) -> None:
    """Send recorded deliveries by key. The command is idempotent."""
    with open_book().stop_on_signals():
        deliveries = open_book().deliver(*keys)
    if as_json:
        output.print_json_lines(deliveries)
    else:
        output.print_table(("key", "state", "reason"), [(d.key, d.state, d.reason) for d in deliveries])


@register_command("Delivery", "pause daily-report")
def pause_sending(notice: OptionalNoticeName = None) -> None:
    """Pause sending. Due deliveries are still recorded."""
    open_book().pause(notice)
    output.print_text(f"Paused {notice or 'every notice'}. Resuming will catch up.")


@register_command("Delivery", "resume")
def resume_sending(notice: OptionalNoticeName = None) -> None:
    """Resume sending, and apply each notice's `catch_up` policy."""
    open_book().resume(notice)
    output.print_text(f"Resumed {notice or 'every notice'}.")


def _run_once(operation: Callable[..., Summary], as_json: bool, quiet: bool = False) -> None:
    """Call `operation`, which is `tick`, `scan` or `drain`, and print its summary. Exit 1 if it had a problem."""

    def report_progress(summary: Summary) -> None:
        completed_count = sum(summary.counts().values()) - summary.recorded
        total_count = summary.recorded if summary.recorded >= completed_count > 0 else None
        update_progress(output.format_counts(summary.counts(), "working"), completed_count, total_count)

    with open_book().stop_on_signals(), output.show_progress() as update_progress:
        summary = operation(woken_by="command line", progress=report_progress)
    if as_json:
        output.print_json_lines([summary])
    elif not quiet:
        counts = output.format_counts(summary.counts(), "Nothing was sent" if summary.trouble else "Nothing to do")
        output.print_text(f"{counts}.{' The remaining deliveries stay queued.' if summary.unfinished else ''}")
    raise typer.Exit(1 if summary.trouble else 0)


def _run_until_stopped(*, scan: bool) -> None:
    book = open_book()
    notices = ", ".join(book.settings.notices)
    output.logger.info("%s %s on %s", "running" if scan else "sending", notices, book.database.label)
    output.logger.info("stopped: %s", output.format_counts(book.run(scan=scan).counts(), "nothing was due"))
