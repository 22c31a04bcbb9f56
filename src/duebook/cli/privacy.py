"""Commands that suppress addresses, and export or erase personal data."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.errors import NO_VALUE, InvalidInput, NotFound

RecipientArguments = Annotated[list[str], typer.Argument(metavar="[NOTICE] ID_OR_ADDRESS")]


@register_command("Privacy", "suppress zoe@example.org")
def manage_suppressions(
    addresses: Annotated[list[str] | None, typer.Argument(metavar="[ADDRESS...]", help="Omit it to list.")] = None,
    notice: Annotated[str | None, typer.Option(help="Unsubscribe the addresses from this notice only.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Remove the suppression.")] = False,
    list_only: Annotated[bool, typer.Option("--list", help="List suppressions and unsubscribes.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add, list or remove address suppressions."""
    book = open_book()

    def add_suppression(address: str) -> str:
        return "suppressed" if book.suppress(address, notice=notice) else "already suppressed"

    def remove_suppression(address: str) -> str:
        if not book.lift(address, notice=notice):
            raise NotFound("address", address, "is not suppressed; to remove an unsubscribe, pass its --notice")
        return "lifted"

    if addresses and (lift or not list_only):
        _update_addresses(addresses, remove_suppression if lift else add_suppression)
    elif lift:
        raise InvalidInput("ADDRESS", NO_VALUE, "is required with --lift")
    elif as_json:
        output.print_json_lines(book.suppressions())
    else:
        rows = [(s.address or f"(hash {s.digest})", s.notice or "all", s.reason, s.at) for s in book.suppressions()]
        output.print_table(("address", "notice", "reason", "since"), rows, empty="No address is suppressed.")


@register_command("Privacy", "export zoe@example.org")
def export_recipient(
    arguments: RecipientArguments, as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False
) -> None:
    """Print all data stored about one recipient, as JSON."""
    output.print_json_lines([open_book().export(*_parse_recipient(arguments))])


@register_command("Privacy", "erase zoe@example.org")
def erase_recipient(
    arguments: RecipientArguments, yes: Annotated[bool, typer.Option("--yes", hidden=True)] = False
) -> None:
    """Erase a recipient's personal data. Counts and suppressions are retained under a hash."""
    count = open_book().erase(*_parse_recipient(arguments))
    output.print_text(
        f"Erased from {count:,} schedule{'s' if count > 1 else ''}. Remove the recipient from any source too."
    )


def _update_addresses(addresses: list[str], update: Callable[[str], str]) -> None:
    """Call `update` on every address, continuing past invalid ones, and print the count of each result."""
    result_counts: Counter[str] = Counter()
    for address in addresses:
        try:
            result_counts[update(address)] += 1
        except InvalidInput as error:
            output.print_error(str(error))
            result_counts["rejected"] += 1
    output.print_text(f"{output.format_counts(result_counts)}.")
    raise typer.Exit(2 if result_counts["rejected"] else 0)


def _parse_recipient(arguments: list[str]) -> tuple[str, str | None]:
    """Return the id or address, and the notice name if there is one."""
    if len(arguments) > 2:
        raise InvalidInput("arguments", " ".join(arguments), "must have the form [NOTICE] ID_OR_ADDRESS")
    return arguments[-1], arguments[0] if len(arguments) == 2 else None
