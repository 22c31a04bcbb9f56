"""`manage.py duebook …` runs the `duebook` command on the Django project's `Duebook`."""

import argparse
from collections.abc import Sequence
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from duebook import cli
from duebook.contrib.django.apps import get_project_book
from duebook.errors import InvalidInput


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run a Duebook command, such as tick, run, status or explain."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Pass all arguments to Duebook, except `--settings` and `--pythonpath`, which manage.py has applied."""
        django_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        django_parser.add_argument("--settings")
        django_parser.add_argument("--pythonpath")
        try:
            _run_cli(django_parser.parse_known_args(argv[2:])[1])
        except InvalidInput as error:
            self.stderr.write(str(error))
            raise SystemExit(2) from None

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """Convert a non-zero exit to `CommandError`, because `call_command` must not raise `SystemExit`."""
        try:
            _run_cli(args)
        except SystemExit as error:
            if error.code:
                raise CommandError(f"duebook exited with status {error.code}", returncode=error.code) from None


def _run_cli(arguments: Sequence[str]) -> None:
    cli.main(list(arguments), get_project_book(), "manage.py duebook")
