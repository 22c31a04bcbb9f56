"""The `preview` command."""

from pathlib import Path
from typing import Annotated
lazy from textwrap import indent

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.cli.options import NoticeName, check_exclusive
from duebook.errors import NO_VALUE, InvalidInput
lazy from duebook.channels import Channel, Folder
lazy from duebook.preview.fixtures import FixtureResult, format_preview
lazy from duebook.preview.messages import Preview


@register_command("Setup", "preview daily-report u42 --send-to me@example.org")
def preview_message(
    notice: NoticeName,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The schedule id.")] = None,
    date: Annotated[str | None, typer.Option("--date", metavar="DATE", help="Render this local date instead.")] = None,
    send_to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Send a copy to ADDRESS only.")] = None,
    fixtures: Annotated[Path | None, typer.Option(metavar="DIR", help="Check the fixtures in DIR instead.")] = None,
    update: Annotated[bool, typer.Option("--update", help="With --fixtures, save the expected output.")] = False,
    as_json: AsJson = False,
) -> None:
    """Render a schedule's next message, or check fixtures. Nothing is written to the ledger."""
    if fixtures:
        check_exclusive(fixtures=True, id=id is not None, date=date is not None, send_to=send_to is not None)
        results = open_book().preview_fixtures(notice, fixtures, update=update)
        (output.print_json_lines if as_json else _print_fixture_results)(results)
        raise typer.Exit(1 if any(result.problems for result in results) else 0)
    if update:
        raise InvalidInput("--update", NO_VALUE, "requires --fixtures DIR")
    if id is None:
        raise InvalidInput("ID", NO_VALUE, "is missing; pass a schedule id or --fixtures DIR")
    book = open_book()
    preview = book.preview(notice, id, date=date, send_to=send_to)
    if as_json:
        output.print_json_lines([preview])
    else:
        _print_preview(preview, book.settings.channels[book.settings.notices[notice].channel])
    if send_failed := send_to and not preview.sent_to:
        output.print_error(f"the copy was not sent: {preview.problem or 'no message was rendered'}")
    raise typer.Exit(1 if preview.outcome == "failed" or send_failed else 0)


def _print_preview(preview: Preview, channel: Channel) -> None:
    output.print_text(f"{preview.key}, due {output.format_value(preview.due_at)}\n")
    print(output.format_value(format_preview(preview).rstrip()))  # unwrapped, to preserve the message's line breaks
    _print_model_usage([preview])
    if preview.sent_to and isinstance(channel, Folder):
        output.print_text(
            f"\nNo mail was sent, because the channel's type is folder. The copy is {preview.provider_id}."
        )
    elif preview.sent_to:
        output.print_text(f"\nSent a copy to {preview.sent_to}.")


def _print_fixture_results(results: list[FixtureResult]) -> None:
    for result in results:
        output.print_text(f"{'FAILED' if result.problems else 'saved' if result.saved else 'ok':<7}{result.case}")
        for problem in result.problems:
            output.print_text(indent(problem, " " * 9))
    failure_count = sum(bool(result.problems) for result in results)
    output.print_text(f"\n{output.format_counts({'passed': len(results) - failure_count, 'failed': failure_count})}.")
    _print_model_usage([result.preview for result in results])


def _print_model_usage(previews: list[Preview]) -> None:
    if calls := [*preview.usage for preview in previews]:
        input_tokens = sum(call.input_tokens or 0 for call in calls)
        output_tokens = sum(call.output_tokens or 0 for call in calls)
        output.print_text(f"\nModel calls: {len(calls)}, with {input_tokens:,} tokens in and {output_tokens:,} out.")
