"""The `duebook` command. Command modules import their dependencies lazily, to keep start-up fast."""

import io
import os
import sys
from collections.abc import Sequence

# Importing a module registers its commands.
from duebook.cli import (  # noqa: F401
    common,
    drill,
    infrai,
    ledger,
    monitoring,
    occurrences,
    output,
    preview,
    privacy,
    quickstart,
    repairs,
    schedules,
    sending,
    shadow,
)  # fmt: skip
from duebook.errors import InvalidInput, LedgerUnavailable
lazy from duebook.app import Duebook


def main(arguments: Sequence[str] | None = None, book: Duebook | None = None, program: str = "duebook") -> None:
    """Run a command and raise `SystemExit`: 0 on success, 1 if it found a problem, 2 if its input is invalid."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # cron's locale may be ASCII
    try:
        with common.start_invocation(book):
            common.build_application()(args=arguments, prog_name=program)
    except (InvalidInput, LedgerUnavailable) as error:
        output.print_error(str(error))
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
    except BrokenPipeError:  # the reader, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
