"""Generate docs/commands.md from the registered commands."""

from pathlib import Path
from typing import get_args

import typer

from duebook.cli import common

PAGE_PATH = Path(__file__).parents[2] / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

    duebook [--config FILE | --app MODULE:BOOK] [--now INSTANT] COMMAND

`duebook COMMAND --help` explains each option, and `duebook --install-completion` installs shell completion.

| | |
|---|---|
| `--config FILE` | By default `$DUEBOOK_CONFIG`, or else `./duebook.toml`. |
| `--app MODULE:BOOK` | Import a `Duebook` instance instead of loading a file. |
| `--now INSTANT` | Start the clock at this instant; it then advances normally. Requires `allow_fake_clock = true`. |
| `--json` | After a command: JSON Lines, with instants as `2026-08-14T05:30:00Z`. |
| Exit status | 0: success. 1: the command ran and found a problem. 2: the command, configuration or input is invalid. |
| Tables | If a table does not fit the terminal, each row is printed vertically. In a pipe, each row is one line. |
| Logs | On standard error. `DUEBOOK_LOG=debug` adds each skip, and the tracebacks of `render`. |

Read-only commands never create a ledger. A repair that would send to more than one recipient prints the count and
requires `--yes`, unless each delivery is named by key.
"""


def format_rows(name, command):
    if children := getattr(command, "commands", None):
        return [row for child_name, child in children.items() for row in format_rows(f"{name} {child_name}", child)]
    arguments = [p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"]
    options = [f"`{p.opts[0]}`" for p in command.params if p.param_type_name == "option" and not p.hidden]
    description = " ".join(command.help.split("\n\n")[0].split())
    return [f"| `{' '.join([name, *arguments])}` | {description} | {' '.join(options)} |\n"]


def render_page():
    commands, text = typer.main.get_command(common.build_application()).commands, INTRODUCTION
    for panel in get_args(common.Panel):
        text += f"\n## {panel}\n\n| Command | Description | Options |\n|---|---|---|\n"
        text += "".join(
            row
            for name, command in commands.items()
            if command.rich_help_panel == panel
            for row in format_rows(name, command)
        )
    return text


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
