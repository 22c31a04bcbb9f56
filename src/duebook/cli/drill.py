"""The `drill` command."""

import logging
from collections import Counter
from itertools import groupby

import typer
lazy from rich.text import Text

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.cli.options import OptionalNoticeName
lazy from duebook.drill import Finding, run_scenarios

_RESULT_LABELS = frozendict(ok=("ok", "green"), failed=("FAIL", "bold red"))


@register_command("Monitoring", "drill daily-report")
def run_drill(notice: OptionalNoticeName = None, as_json: AsJson = False) -> None:
    """Run fault-injection scenarios on your notices, with temporary ledgers and a loopback SMTP server.

    The drill only reads your ledger. It uses none of your channels and calls no `render` function.
    """
    book, findings = open_book(), []
    output.logger.setLevel(logging.CRITICAL)  # injected faults must not be logged as real ones
    with output.show_progress() as update_progress:
        for finding in run_scenarios(book, notice):
            update_progress(f"{finding.notice}: {finding.scenario}")
            findings.append(finding)
    (output.print_json_lines if as_json else _print_findings)(findings)
    raise typer.Exit(1 if any(finding.result == "failed" for finding in findings) else 0)


def _print_findings(findings: list[Finding]) -> None:
    for notice, notice_findings in groupby(findings, lambda finding: finding.notice):
        table, footnotes = output.make_table(collapse_padding=True), []
        for column in ("", notice, "expected", "observed"):
            table.add_column(column, overflow="fold", no_wrap=not column)
        for finding in notice_findings:
            if finding.result == "not run":
                footnotes.append(Text(output.format_value(f"Not run: {finding.scenario}: {finding.observed}."), "dim"))
            else:
                cells = map(output.format_value, (finding.scenario, finding.expected, finding.observed))
                table.add_row(Text(*_RESULT_LABELS[finding.result]), *cells)
        output.get_console().print(table, *footnotes, "", sep="\n")
    counts: Counter[str] = Counter(dict.fromkeys(("ok", "failed", "not run"), 0))
    counts.update(finding.result for finding in findings)
    output.print_text(
        f"{output.format_counts(counts, 'No notices are configured')}. No message was sent to a real channel."
    )
