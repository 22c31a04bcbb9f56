"""Commands that repair and maintain the ledger. A repair is recorded in the history of each affected delivery."""

from typing import Annotated, Any

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.cli.options import FILTER_OPTIONS, Confirmation, NoticeName, add_options
from duebook.errors import NO_VALUE, InvalidInput

_REPAIR_FILTERS = "keys", "notice", "id", "tenant", "cohort", "state"


@register_command("Repair", "retry --notice daily-report --cohort 2026-08-14 --yes")
@add_options(FILTER_OPTIONS, *_REPAIR_FILTERS)
def retry_deliveries(yes: Confirmation = False, **filters: Any) -> None:
    """Requeue failed or expired deliveries."""
    output.print_text(f"{open_book().retry(yes=yes, **filters):,} requeued.")


@register_command("Repair", "resolve daily-report:u42:2026-08-14 --sent")
@add_options(FILTER_OPTIONS, *_REPAIR_FILTERS)
def resolve_deliveries(
    sent: Annotated[bool, typer.Option("--sent", help="Mark them as sent.")] = False,
    not_sent: Annotated[bool, typer.Option("--not-sent", help="Requeue them.")] = False,
    yes: Confirmation = False,
    **filters: Any,
) -> None:
    """Record the outcome of deliveries in the unknown state."""
    if sent == not_sent:
        raise InvalidInput("resolve", NO_VALUE, "requires exactly one of --sent and --not-sent")
    output.print_text(
        f"{open_book().resolve(sent=sent, yes=yes, **filters):,} {'marked as sent' if sent else 'requeued'}."
    )


@register_command("Repair", "send-again daily-report:u42:2026-08-14")
@add_options(FILTER_OPTIONS, *_REPAIR_FILTERS)
def resend_deliveries(yes: Confirmation = False, **filters: Any) -> None:
    """Render and send a second message for deliveries that were sent."""
    output.print_text(f"{open_book().send_again(yes=yes, **filters):,} queued to be sent again.")


@register_command("Repair", "backfill daily-report --since 2026-08-10 --until 2026-08-12 --yes")
@add_options(FILTER_OPTIONS, "id", "tenant")
def backfill_occurrences(
    notice: NoticeName,
    since: Annotated[str, typer.Option("--since", "--from", help="The first local date or instant.")],
    until: Annotated[str | None, typer.Option("--until", "--to", help="The last one. Default: now.")] = None,
    yes: Confirmation = False,
    **filters: Any,
) -> None:
    """Queue past occurrences that were never recorded."""
    output.print_text(f"{open_book().backfill(notice, since, until, yes=yes, **filters):,} recorded.")


@register_command("Repair", "reconcile")
def reconcile_deliveries(as_json: AsJson = False) -> None:
    """Resolve unknown deliveries by a provider lookup or an idempotent replay."""
    result = open_book().reconcile()
    if as_json:
        output.print_json_lines([result])
    else:
        output.print_text(
            f"{result.found:,} found, {result.replayed:,} queued for replay, {result.unknown:,} still unknown."
        )


@register_command("Repair", "restored --until 2026-08-14T13:00:00Z")
def mark_restored(
    until: Annotated[str, typer.Option(metavar="INSTANT", help="The time of the lost ledger's last send.")],
    yes: Annotated[bool, typer.Option("--yes", hidden=True)] = False,
) -> None:
    """Mark deliveries that may have been sent as unknown. Needed only if a restore is not detected."""
    output.print_text(f"{open_book().restored(until):,} are now unknown, and will not be sent unless you resolve them.")


@register_command("Repair", "prune")
def prune_deliveries() -> None:
    """Delete deliveries older than `retain`. Workers also do this periodically."""
    output.print_text(f"{open_book().prune():,} deliveries deleted.")


@register_command("Repair", "adopt --yes")
def adopt_ledger(yes: Confirmation = False) -> None:
    """Let a copied or moved ledger send, and assign it to the configured `environment`."""
    book = open_book()
    if not yes:
        raise InvalidInput("adopt", NO_VALUE, "lets this process send every pending delivery; pass --yes to confirm")
    unknown_count = book.adopt()
    output.print_text(f"The ledger now belongs to {book.settings.environment or 'this installation'}.")
    if unknown_count:
        output.print_text(f"{unknown_count:,} are now unknown, because the original ledger may have sent them.")


@register_command("Setup", "migrate")
def migrate_ledger() -> None:
    """Create or upgrade the ledger's tables."""
    old_format, new_format = open_book().migrate()
    result = "is up to date" if old_format == new_format else "has been upgraded" if old_format else "has been created"
    output.print_text(f"The ledger {result} (format {new_format}).")
