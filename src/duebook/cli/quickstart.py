"""The `demo` and `init` commands."""

import logging
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Annotated
lazy import secrets
lazy import shlex
lazy from tempfile import TemporaryDirectory

import typer
lazy from rich.text import Text

from duebook.cli import output
from duebook.cli.common import DEFAULT_CONFIG_PATH, get_config_path, register_command
lazy from duebook import demo, web
lazy from duebook.app import Duebook
lazy from duebook.db.identity.projects import ProjectRecord
lazy from duebook.demo import starter
lazy from duebook.util.smtp_server import SmtpServer

_STATE_COLORS = frozendict(expired="yellow", failed="red", unknown="magenta")
_MAX_MISMATCHES = 20


@register_command("Setup", "demo --serve")
def run_demo(
    serve: Annotated[bool, typer.Option("--serve", help="Afterward, serve the dashboard on its ledger.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The dashboard's port.")] = 8765,
) -> None:
    """Simulate three notices over three days, with injected faults. Requires no configuration or network."""
    if serve:
        import_module("duebook.web")  # fail early if the `server` extra is missing
    output.logger.setLevel(logging.CRITICAL)  # the demo prints the injected faults itself
    with (
        TemporaryDirectory(prefix="duebook-demo-") as directory,
        SmtpServer() as server,
        demo.create_book(Path(directory), server) as book,
    ):
        _print_styled(("Three notices", "bold"), ", on a temporary ledger and a real loopback SMTP server")
        for notice, description in demo.NOTICE_DESCRIPTIONS.items():
            schedule_count = sum(1 for _ in book.schedules(notice))
            _print_styled((f"  {notice:<16}", "cyan"), f"{schedule_count:>4} schedules  ", description)
        _print_styled(("\nThree simulated days", "bold"))
        for step in demo.run_simulation(book, server):
            _print_styled((f"  {step.day}  ", "dim"), (f"{step.event:<21}", "cyan"), step.outcome)
        _print_audit(audit := demo.audit_deliveries(book, server))
        if audit.mismatches:
            raise typer.Exit(1)
        if serve:
            _serve_dashboard(book, port)
        else:
            _print_styled("Next: ", ("duebook init", "bold"), " creates a project; ", ("duebook demo --serve", "bold"),
                          " shows the dashboard.")  # fmt: skip


@register_command("Setup", "init reports")
def create_project(
    directory: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: the working directory.")] = None,
) -> None:
    """Create a starter project. It sends no real mail until you configure an SMTP server."""
    path = directory / DEFAULT_CONFIG_PATH if directory else get_config_path()
    was_written = starter.write_project(path)
    ProjectRecord(path).delete_label()  # an earlier project may have had this path
    output.print_text(f"Wrote {', '.join(name for name in was_written if was_written[name])}.")
    if existing_files := [name for name in was_written if not was_written[name]]:
        output.print_text(f"Kept the existing {', '.join(existing_files)}.")
    cd_line = f"    cd {shlex.quote(str(path.parent))}\n" if path.parent != Path() else ""
    program = "duebook" if path.name == DEFAULT_CONFIG_PATH.name else f"duebook --config {shlex.quote(path.name)}"
    preview = f"{program} preview {starter.NOTICE_NAME} {starter.SAMPLE_ADDRESS if was_written['people.csv'] else 'ID'}"
    output.print_text(f"""
1. Load people.csv, and preview the first message:

{cd_line}    {program} sync
    {preview}

2. Messages are written to files in outbox/. To send real mail, set SMTP_URL
   in .env, switch the channel in {path.name}, and send a test message:

    {preview} --send-to YOUR_ADDRESS

3. Add your recipients to people.csv, and add this line with `crontab -e`:

    {starter.format_crontab_line(path)}

Each tick applies your edits to people.csv. `duebook status` shows the
delivery counts.""")


def _print_styled(*parts: str | tuple[str, str]) -> None:
    output.get_console().print(Text.assemble(*parts))


def _print_audit(audit: demo.Audit) -> None:
    def print_row(name: str, cells: Iterable[object], style: str = "") -> None:
        texts = (f"{cell:,}" if isinstance(cell, int) else cell for cell in cells)
        _print_styled(("  {:<16}{:>6}{:>7}{:>9}{:>10}{:>16}{:>12}".format(name, *texts), style))

    _print_styled((f"\n{'Ledger':<58}SMTP server", "bold"))
    print_row("", ("owed", "sent", "unknown", "not sent", "received", "duplicates"), "dim")
    for notice, totals in audit.totals_by_notice.items():
        print_row(notice, totals)
    print_row("total", map(sum, zip(*audit.totals_by_notice.values(), strict=True)), "bold")

    _print_styled(("\nDeliveries not counted as sent", "bold"))
    for (state, reason), count in audit.unsent_counts.most_common():
        _print_styled(f"{count:>4} ", (f"{state:<8}", _STATE_COLORS.get(state, "dim")), reason)
    for mismatch in audit.mismatches[:_MAX_MISMATCHES]:
        output.print_error(mismatch)
    if audit.mismatches:
        _print_styled((f"\nMismatches between the ledger and the server: {len(audit.mismatches):,}.", "bold red"))
    else:
        _print_styled(("\nThe ledger and the server agree on every message.", "bold green"))


def _serve_dashboard(book: Duebook, port: int) -> None:
    output.logger.setLevel(logging.WARNING)
    url, token = f"http://127.0.0.1:{port}", secrets.token_urlsafe(16)
    _print_styled("\nDashboard  ", (url, "bold"), "\nToken      ", (token, "bold"), "\nPress Ctrl-C to stop.")
    web.serve(book, host="127.0.0.1", port=port, token=token, work=True)
