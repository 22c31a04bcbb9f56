"""The `next` command."""

import datetime as dt
import time
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal

import typer

from duebook.cli import output
from duebook.cli.common import AsJson, open_book, parse_now_option, register_command
lazy from duebook import recurrence
lazy from duebook.preview.calendars import build_calendar_lookup, load_calendars
lazy from duebook.results import to_datetime


@register_command("Setup", "next weekdays --at 07:30 --tz Europe/Paris")
def list_occurrences(
    when: Annotated[str, typer.Argument(metavar="WHEN", help="A recurrence rule, such as daily or '30 7 * * 1-5'.")],
    tz: Annotated[str, typer.Option(metavar="ZONE", help="A time zone, such as Europe/Paris.")],
    at: Annotated[str | None, typer.Option(metavar="TIME", help="The local time of day.")] = None,
    deadline: Annotated[str | None, typer.Option(metavar="DATE", help="The date of a `before deadline` rule.")] = None,
    repeat: Annotated[str | None, typer.Option(metavar="PERIOD", help="How often the deadline recurs.")] = None,
    start: Annotated[str | None, typer.Option(metavar="DATE", help="The rule's start date.")] = None,
    after: Annotated[str | None, typer.Option(metavar="DATE", help="List occurrences after DATE, not now.")] = None,
    count: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="The number of occurrences.")] = 10,
    calendar: Annotated[str | None, typer.Option(metavar="NAME", help="A calendar of this project.")] = None,
    on_closed: Annotated[Literal["skip", "previous", "next"], typer.Option(help="The closed-day policy.")] = "skip",
    as_json: AsJson = False,
) -> None:
    """List a rule's upcoming occurrences. Only --calendar requires a project."""
    zone = recurrence.normalize_zone(tz)
    if after:
        since = recurrence.resolve_instant(recurrence.normalize_moment(after, "after"), zone)
    else:
        since = parse_now_option() or int(time.time())
    timing = recurrence.Timing(
        when=recurrence.normalize_rule(when),
        tz=zone,
        start=recurrence.normalize_moment(start, "start") if start else recurrence.format_instant(since),
        at=recurrence.normalize_time(at) if at else None,
        deadline=recurrence.normalize_moment(deadline, "deadline") if deadline else None,
        calendar=calendar,
        on_closed=on_closed,
        repeat=recurrence.normalize_repeat(repeat) if repeat else None,
    )
    calendars = build_calendar_lookup(
        load_calendars(open_book().settings, open_book().database) if calendar else {}, since
    )
    recurrence.validate_timing(timing, calendars)
    recurrence.validate_repeat_is_used(timing)
    if not start:
        recurrence.validate_missing_start(timing.when)
    records = list(islice(_generate_records(timing, since, calendars), count))

    if as_json:
        output.print_json_lines(records)
    else:
        suffix = (
            f"; {recurrence.describe_deadline(timing.deadline, timing.repeat)}" if timing.deadline and repeat else ""
        )
        output.print_text(f"{recurrence.describe_rule(timing.when, timing.at)}, in {zone}{suffix}.\n")
        _print_records(records, count)
    for warning in recurrence.list_warnings(timing.when, timing.at, timing.start, zone):
        output.print_error(warning) if as_json else output.print_text(f"\nNote: {warning}")


def _generate_records(
    timing: recurrence.Timing, since: int, calendars: recurrence.Calendars
) -> Iterator[dict[str, Any]]:
    previous = None
    for occurrence in recurrence.iterate_occurrences(timing, since, calendars):
        yield {
            "occurrence": occurrence.name,
            "due_at": to_datetime(occurrence.at),
            "local": dt.datetime.fromtimestamp(occurrence.at, recurrence.get_zone(timing.tz)),
            "note": recurrence.describe_clock_change(timing, occurrence, previous),
        }
        previous = occurrence


def _print_records(records: list[dict[str, Any]], requested_count: int) -> None:
    time_format = "%H:%M:%S" if any(record["local"].second for record in records) else "%H:%M"
    rows = [(f"{record['local']:%a %d %b %Y {time_format} %Z}", record["due_at"], record["note"]) for record in records]
    output.print_table(("local time", "UTC", "note"), rows, empty="No upcoming occurrences.")
    if 0 < len(records) < requested_count:
        output.print_text("\nThe rule has no more occurrences.")
