"""The `shadow` commands, for migrating from a legacy sender."""

from collections import Counter
from typing import Annotated, Any

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_group
from duebook.cli.options import FILE_OPTIONS, add_options, make_file_source

_MAX_ROWS = 50
_LOG_FILE_HELP = "The legacy log: CSV, xlsx, JSON or JSON Lines. Fields: id, to, sent_at, date, notice and status."

LogFile = Annotated[str, typer.Argument(metavar="FILE", help=_LOG_FILE_HELP)]
LogNotice = Annotated[str | None, typer.Option(help="Default: the notice column, or the only notice in shadow mode.")]

app = typer.Typer(no_args_is_help=True, help="Migrate from a legacy sender: compare with its log, then import the log.")
register_group("Monitoring", "shadow", app)


@app.command("compare", epilog="Example: duebook shadow compare sent.csv --notice daily-report")
@add_options(FILE_OPTIONS, "map", "format", "encoding", "dates", "sheet")
def compare_log(
    file: LogFile,
    notice: LogNotice = None,
    tolerance: Annotated[str, typer.Option(metavar="DURATION", help="The maximum difference in send times.")] = "15m",
    as_json: AsJson = False,
    **file_options: Any,
) -> None:
    """Compare the ledger with a legacy sender's log. Exits 1 if they differ or do not overlap."""
    result = open_book().compare(make_file_source(file, **file_options), notice, tolerance=tolerance)
    if as_json:
        output.print_json_lines(result.differences)
    else:
        rows = [(d.difference, d.notice, d.id, d.occurrence, d.line, d.detail) for d in result.differences]
        output.print_table(("difference", "notice", "id", "occurrence", "line", "detail"), rows[:_MAX_ROWS])
        counts = {"agreed": result.agreed} | Counter(row.difference for row in result.differences)
        suffix = f" Showing the first {_MAX_ROWS}; use --json for all." if len(rows) > _MAX_ROWS else ""
        output.print_text(f"{output.format_counts(counts, 'Nothing could be compared')}.{suffix}")
    if result.outside:
        output.print_error(
            f"rows ignored because they precede their schedule or follow the last scan: {result.outside:,}"
        )
    raise typer.Exit(1 if result.differences or not result.agreed else 0)


@app.command("import", epilog="Example: duebook shadow import sent.csv --notice daily-report")
@add_options(FILE_OPTIONS, "map", "format", "encoding", "dates", "sheet")
def import_log(file: LogFile, notice: LogNotice = None, as_json: AsJson = False, **file_options: Any) -> None:
    """Record the rows of a legacy sender's log as sent. Exits 1 if a row has no match."""
    result = open_book().import_sent(make_file_source(file, **file_options), notice)
    for problem in result.problems:
        output.print_error(problem)
    if as_json:
        output.print_json_lines([result])
    else:
        counts = {"recorded as sent": result.added, "changed to sent": result.settled}
        counts |= {"already sent": result.already_sent, "unmatched": result.unmatched}
        output.print_text(f"{output.format_counts(counts, 'Nothing to do')}.")
    raise typer.Exit(1 if result.unmatched else 0)
