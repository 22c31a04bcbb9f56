"""Commands that create, update, remove and list schedules."""

from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal

import typer
lazy import msgspec

from duebook.cli import options, output
from duebook.cli.common import AsJson, open_book, register_command
from duebook.cli.options import FILE_OPTIONS, Confirmation, NoticeName, OptionalNoticeName, add_options
from duebook.errors import NO_VALUE, InvalidInput, NotFound
lazy from duebook.models import Schedule
lazy from duebook.results import Changes

DryRun = Annotated[bool, typer.Option("--dry-run", help="Report the changes without saving them.")]
SendPast = Annotated[bool, typer.Option("--send-past", help="Send the latest deadline step that is in the past.")]
SkipPast = Annotated[bool, typer.Option("--skip-past", help="Skip deadline steps that are in the past.")]


@register_command("Schedules", "import daily-report people.csv")
@add_options(FILE_OPTIONS)
def import_schedules(
    notice: NoticeName,
    file: Annotated[str, typer.Argument(metavar="FILE", help="CSV, TSV, xlsx, JSON or JSON Lines; - reads stdin.")],
    dry_run: DryRun = False,
    skip_invalid: Annotated[bool, typer.Option("--skip-invalid", help="Save valid rows and list the rest.")] = False,
    send_past: SendPast = False,
    skip_past: SkipPast = False,
    as_json: AsJson = False,
    **file_options: Any,
) -> None:
    """Add and update schedules from a file, atomically."""
    source, past = options.make_file_source(file, **file_options), _parse_past_flags(send_past, skip_past)
    with output.show_progress() as update_progress:
        changes = open_book().import_(
            notice, source, skip_invalid=skip_invalid, past=past, dry_run=dry_run,
            progress=lambda row_count: update_progress(f"{row_count:,} rows"),
        )  # fmt: skip
    _print_changes(notice, changes, dry_run, as_json)


@register_command("Schedules", "sync daily-report people.csv --dry-run")
@add_options(FILE_OPTIONS)
def sync_schedules(
    notice: Annotated[str | None, typer.Argument(metavar="[NOTICE]", help="Default: all that have a source.")] = None,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Default: the notice's source.")] = None,
    yes: Confirmation = False,
    dry_run: DryRun = False,
    send_past: SendPast = False,
    skip_past: SkipPast = False,
    as_json: AsJson = False,
    **file_options: Any,
) -> None:
    """Add, update and remove a notice's schedules to match its source."""
    book, past = open_book(), _parse_past_flags(send_past, skip_past)
    if file is None and any(file_options.values()):
        raise InvalidInput(
            "FILE", NO_VALUE, "is required with file parsing options; or set them in the notice's source"
        )
    notices = [notice] if notice else [name for name, config in book.settings.notices.items() if config.source]
    if not notices:
        raise InvalidInput("source", NO_VALUE, "is not set for any notice; set one, or pass NOTICE and FILE")
    source, exit_code = options.make_file_source(file, **file_options) if file else None, 0
    for name in notices:
        with output.show_progress() as update_progress:
            changes = book.sync(
                name, source, yes=yes, past=past, dry_run=dry_run,
                progress=lambda row_count: update_progress(f"{row_count:,} rows"),
            )  # fmt: skip
        _print_changes(name, changes, dry_run, as_json)
        if changes.invalid or not (
            changes.added or changes.changed or changes.unchanged or changes.removed or changes.erased
        ):
            exit_code = 1
    raise typer.Exit(exit_code)


@register_command("Schedules", "set daily-report u42 --to zoe@example.org --tz Europe/Paris --data name=Zoé")
def set_schedule(
    notice: NoticeName,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: the address.")] = None,
    to: Annotated[str | None, typer.Option(help="The recipient's address.")] = None,
    tz: Annotated[str | None, typer.Option(help="A time zone, such as Europe/Paris.")] = None,
    when: Annotated[str | None, typer.Option(help="A recurrence rule, such as weekdays.")] = None,
    at: Annotated[str | None, typer.Option(help="The local time of day.")] = None,
    deadline: Annotated[str | None, typer.Option(help="A date, or a date and time.")] = None,
    repeat: Annotated[str | None, typer.Option(help="How often the deadline recurs, such as yearly.")] = None,
    start: Annotated[str | None, typer.Option(help="The schedule's start date or time.")] = None,
    end: Annotated[str | None, typer.Option(help="The schedule's end date or time.")] = None,
    tenant: Annotated[str | None, typer.Option(help="The tenant that owns the schedule.")] = None,
    calendar: Annotated[str | None, typer.Option(help="The name of a calendar of open days.")] = None,
    locale: Annotated[str | None, typer.Option(help="A language tag, such as fr.")] = None,
    active: Annotated[bool | None, typer.Option("--active/--inactive", help="Default: unchanged.")] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Template data, as pairs or one JSON object.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add one schedule, or change the given options of an existing one. An empty value clears an option."""
    option_values = {
        "to": to, "tz": tz, "when": when, "at": at, "deadline": deadline, "repeat": repeat, "start": start, "end": end,
        "tenant": tenant, "calendar": calendar, "locale": locale, "active": active,
    }  # fmt: skip
    fields: dict[str, Any] = {name: value for name, value in option_values.items() if value is not None}
    book, existing = open_book(), None
    if id_or_address := id or to:
        with suppress(NotFound):
            existing = book.update(notice, id_or_address)  # unlike a read, this works before the ledger exists
    if data:
        fields["data"] = _parse_data(data, existing.data if existing else {})
    if existing:
        saved = book.update(notice, existing.id, **fields)
    else:
        saved = book.set(Schedule(notice, id, **{"to": id if id and "@" in id else None, **fields}))
    if as_json:
        output.print_json_lines([saved])
    else:
        next_due = (
            f"next due {output.format_value(saved.next_due_at)}" if saved.next_due_at else "no upcoming occurrence"
        )
        output.print_text(f"Saved {saved.id}; {next_due}.")


@register_command("Schedules", "remove daily-report u42")
def remove_schedule(notice: NoticeName, id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Remove one schedule, and skip its queued deliveries."""
    if not open_book().remove(notice, id):
        raise NotFound("id", id, f"is not a schedule of {notice}; `duebook schedules` lists them")
    output.print_text(f"Removed {id}.")


@register_command("Schedules", "schedules daily-report --json")
def list_schedules(
    notice: OptionalNoticeName = None,
    tenant: Annotated[str | None, typer.Option(help="List only this tenant's schedules.")] = None,
    as_json: AsJson = False,
) -> None:
    """List schedules and their next due times."""
    schedules = open_book().schedules(notice, tenant=tenant)
    if as_json:
        return output.print_json_lines(schedules)
    output.print_table(
        ("notice", "id", "to", "tenant", "tz", "when", "at", "deadline", "repeat", "calendar", "next due", "note"),
        [
            (s.notice, s.id, None if s.to == s.id else s.to, s.tenant, s.tz, s.when, s.at, s.deadline, s.repeat,
             s.calendar, s.next_due_at, s.problem or (None if s.active else "inactive"))
            for s in islice(schedules, output.MAX_TABLE_ROWS)
        ],
        empty="No schedules. Add some with `duebook import` or `duebook set`.",
    )  # fmt: skip
    if next(schedules, None):
        output.print_text(f"Showing the first {output.MAX_TABLE_ROWS}; use --json for all.")
    return None


def _parse_data(values: list[str], saved_data: dict[str, Any]) -> dict[str, Any]:
    """Pairs are merged into `saved_data`, and a JSON object replaces it."""
    if len(values) != 1 or not values[0].lstrip().startswith("{"):
        return saved_data | options.parse_pairs("--data", values)
    try:
        return msgspec.json.decode(values[0], type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise InvalidInput("--data", values[0], f"is not a JSON object: {error}") from None


def _parse_past_flags(send_past: bool, skip_past: bool) -> Literal["send", "skip"] | None:
    options.check_exclusive(send_past=send_past, skip_past=skip_past)
    return "send" if send_past else "skip" if skip_past else None


def _print_changes(notice: str, changes: Changes, dry_run: bool, as_json: bool) -> None:
    if as_json:
        return output.print_json_lines([changes])
    for problem in changes.problems:
        output.print_error(problem)
    fields = "added", "changed", "unchanged", "removed", "due_at_once", "invalid", "withheld", "blocked", "erased"
    counts = output.format_counts({field: getattr(changes, field) for field in fields}, "no rows")
    if changes.never_due:
        counts += f"; {changes.never_due:,} will never be due (check `deadline`, `repeat`, `start` and `end`)"
    return output.print_text(f"{notice}: {counts}.{' This was a dry run; nothing was saved.' if dry_run else ''}")
