"""The command registry, the global options, and the `Duebook` that they select."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args
lazy import inspect
lazy from importlib import metadata

import typer

from duebook.cli import output
from duebook.cli.help import Command, Group, get_help_index
from duebook.errors import InvalidInput
lazy from duebook import config_file, recurrence
lazy from duebook.app import Duebook
lazy from duebook.cli.tuning import tune_process
lazy from duebook.db.identity.projects import ProjectRecord

Panel = Literal["Setup", "Schedules", "Delivery", "Monitoring", "Repair", "Privacy", "Hosted cron"]

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]

DEFAULT_CONFIG_PATH = Path("duebook.toml")


class _Registration(NamedTuple):
    panel: Panel
    name: str
    example: str
    function: Callable[..., None]


class _Invocation:
    # Not a dataclass, which would evaluate the annotations and so import `Duebook`.
    book: Duebook | None = None
    config_path: Path = DEFAULT_CONFIG_PATH
    app_reference: str | None = None
    now: str | None = None
    is_initialized: bool = False
    resources: ExitStack


_commands: list[_Registration] = []
_groups: list[tuple[Panel, str, typer.Typer]] = []
_invocation = _Invocation()


def register_command[F: Callable[..., Any]](panel: Panel, example: str) -> Callable[[F], F]:
    """Register the decorated function as a command. The first word of `example` is the command's name."""

    def register(function: F) -> F:
        _commands.append(_Registration(panel, example.split()[0], example, function))
        return function

    return register


def register_group(panel: Panel, name: str, subcommands: typer.Typer) -> None:
    _groups.append((panel, name, subcommands))


def build_application() -> typer.Typer:
    app = typer.Typer(
        cls=Group,
        callback=_set_global_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    commands = sorted(
        _commands, key=lambda command: (get_args(Panel).index(command.panel), get_help_index(command.name))
    )
    for panel, name, example, function in commands:
        app.command(name, cls=Command, rich_help_panel=panel, epilog=f"Example: duebook {example}")(function)
    for panel, name, subcommands in _groups:
        for subcommand in subcommands.registered_commands:
            subcommand.cls = Command
        app.add_typer(subcommands, cls=Group, name=name, rich_help_panel=panel)
    return app


@contextmanager
def start_invocation(book: Duebook | None) -> Iterator[None]:
    """Reset the global options, and close the book on exit. If `book` is None, `open_book` loads one."""
    global _invocation
    _invocation = _Invocation()
    _invocation.book = book
    try:
        with ExitStack() as _invocation.resources:
            yield
    finally:
        if _invocation.book:
            _invocation.book.close()


def open_book() -> Duebook:
    """Return this invocation's `Duebook`. The first call configures logging, loads the book and applies `--now`."""
    if _invocation.book and _invocation.is_initialized:
        return _invocation.book
    output.configure_logging()
    _invocation.resources.enter_context(tune_process())
    book = _invocation.book = _invocation.book or _load_book()
    if _invocation.now and not book.settings.allow_fake_clock:
        raise InvalidInput("--now", _invocation.now, "requires allow_fake_clock = true in the configuration")
    if (now := parse_now_option()) is not None:
        book.clock.move_to(now)
    _invocation.is_initialized = True
    return book


def get_config_path() -> Path:
    return _invocation.config_path


def parse_now_option() -> int | None:
    return recurrence.parse_instant(_invocation.now, "--now") if _invocation.now else None


def _load_book() -> Duebook:
    config_directory, reference = get_config_path().absolute().parent, _invocation.app_reference
    # The API token, cloud credentials and application code are read from os.environ.
    for name, value in config_file.read_dotenv(config_directory).items():
        os.environ.setdefault(name, value)
    # A callback may import a sibling module when it runs. Appending keeps project files from shadowing libraries.
    sys.path.append(str(Path.cwd() if reference else config_directory))
    if not reference:
        return _attach_project(Duebook.from_file(get_config_path()), get_config_path())
    if not isinstance(book := config_file.import_object("--app", reference, Path.cwd()), Duebook):
        raise InvalidInput("--app", reference, f"must be a Duebook instance, but its type is {type(book).__name__}")
    return _attach_project(book, Path(inspect.getfile(sys.modules[reference.partition(":")[0]])))


def _attach_project(book: Duebook, project_path: Path) -> Duebook:
    book.database.project_record = ProjectRecord(project_path)
    return book


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"duebook {metadata.version('duebook')}")
        raise typer.Exit


def _set_global_options(
    config: Annotated[
        Path, typer.Option(metavar="FILE", envvar="DUEBOOK_CONFIG", help="The configuration file.")
    ] = DEFAULT_CONFIG_PATH,
    app: Annotated[str | None, typer.Option(metavar="MODULE:BOOK", help="Import a Duebook instance instead.")] = None,
    now: Annotated[
        str | None, typer.Option(metavar="INSTANT", help="Start the clock at INSTANT. Requires allow_fake_clock.")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Send each recipient's report or reminder once, at their local time, and record every outcome."""
    _invocation.config_path, _invocation.app_reference, _invocation.now = config, app, now
