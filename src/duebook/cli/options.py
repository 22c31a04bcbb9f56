"""Arguments and options that several commands share."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal

import typer

from duebook.errors import NO_VALUE, InvalidInput
lazy from duebook.models import File

Confirmation = Annotated[bool, typer.Option("--yes", help="Confirm the operation, however many rows it affects.")]
NoticeName = Annotated[str, typer.Argument(metavar="NOTICE")]
OptionalNoticeName = Annotated[str | None, typer.Argument(metavar="[NOTICE]", help="Default: all notices.")]

_filter_option = partial(typer.Option, rich_help_panel="Delivery filter")
FILTER_OPTIONS = frozendict(
    keys=Annotated[list[str] | None, typer.Argument(metavar="[KEY...]", help="Keys, as `duebook ledger` lists them.")],
    notice=Annotated[str | None, _filter_option("--notice", metavar="NOTICE", help="The notice name.")],
    id=Annotated[str | None, _filter_option("--id", metavar="ID", help="The schedule id.")],
    tenant=Annotated[str | None, _filter_option(metavar="NAME", help="The tenant name.")],
    cohort=Annotated[str | None, _filter_option(metavar="DATE", help="The cohort: a local date or a deadline.")],
    since=Annotated[str | None, _filter_option(metavar="DATE", help="The first cohort, inclusive.")],
    until=Annotated[str | None, _filter_option(metavar="DATE", help="The last cohort, inclusive.")],
    state=Annotated[str | None, _filter_option("--state", metavar="STATE", help="For example, failed or unknown.")],
)
"""The fields of `DeliveryFilter`."""

_file_option = partial(typer.Option, rich_help_panel="File parsing")
FILE_OPTIONS = frozendict(
    map=Annotated[list[str] | None, _file_option(metavar="COLUMN=FIELD", help="Read COLUMN as FIELD.")],
    format=Annotated[
        Literal["csv", "tsv", "xlsx", "json", "jsonl"] | None, _file_option(help="Default: the file's extension.")
    ],
    encoding=Annotated[str | None, _file_option(help="For example, cp1252. Default: UTF-8.")],
    dates=Annotated[Literal["dmy", "mdy"] | None, _file_option(help="The field order of dates such as 03/04/2027.")],
    decimal=Annotated[Literal[".", ","] | None, _file_option(help="The decimal separator of numbers such as 1.200.")],
    type=Annotated[
        list[str] | None, _file_option(metavar="COLUMN=TYPE", help="Declare COLUMN as text, bool, number or date.")
    ],
    sheet=Annotated[str | None, _file_option(help="The worksheet name.")],
    active=Annotated[
        str | None, _file_option(metavar="EXPRESSION", help="Which rows are active, as in \"status == 'current'\".")
    ],
)
"""The keyword arguments of `make_file_source`."""


def add_options[F: Callable[..., Any]](options: Mapping[str, Any], *names: str) -> Callable[[F], F]:
    """Make Typer pass the `options` in `names` (default: all) to the decorated command's `**kwargs`."""

    def replace_signature(function: F) -> F:
        *declared, _kwargs = signature(function).parameters.values()
        shared = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=options[name]) for name in names or options
        ]
        function.__signature__ = Signature([*declared, *shared])  # type: ignore[attr-defined]
        return function

    return replace_signature


def check_exclusive(**flags: bool) -> None:
    """Raise `InvalidInput` if more than one of `flags` is set."""
    names = [f"--{name.replace('_', '-')}" for name, is_set in flags.items() if is_set]
    if len(names) > 1:
        raise InvalidInput(" and ".join(names), NO_VALUE, "are mutually exclusive; pass only one")


def make_file_source(path: str, *, map: list[str] | None, type: list[str] | None = None, **options: Any) -> File:
    types: dict[str, Any] = parse_pairs("--type", type or [])
    return File(path, parse_pairs("--map", map or []), types=types, **options)


def parse_pairs(option: str, pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InvalidInput(option, pair, "must have the form NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)
