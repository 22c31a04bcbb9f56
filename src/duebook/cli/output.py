"""Terminal output: text, tables, JSON Lines, progress and logs."""

import datetime as dt
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO
lazy import shutil
lazy from textwrap import TextWrapper

lazy import msgspec
lazy from rich import box
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
lazy from rich.table import Table
lazy from rich.text import Text

MAX_TABLE_ROWS = 100

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_CODE_SPAN = re.compile(r"`[^`\n]*`")
_COLUMN_GAP_CELLS = 3
_MIN_WRAPPED_COLUMN_CELLS = 30
_PROGRESS_LOG_INTERVAL_SECONDS = 15
_STATE_STYLES = frozendict(
    submitted="green", confirmed="bold green", queued="cyan", claimed="cyan", sending="cyan",
    unknown="bold red", failed="red", bounced="red", expired="yellow", skipped="dim", shadow="dim",
)  # fmt: skip

logger = logging.getLogger("duebook")


@cache
def get_console() -> Console:
    # Output to a file or a pipe is not wrapped, unless COLUMNS is set.
    width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else 1000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def format_value(value: object) -> str:
    """Format `value` with its control characters replaced, so that it cannot inject terminal escape sequences."""
    if isinstance(value, dt.datetime) and value.tzinfo is dt.UTC:
        return f"{value:%Y-%m-%dT%H:%M:%SZ}"
    return "" if value is None else _CONTROL_CHARACTER.sub(" ", str(value))


def print_text(text: str) -> None:
    print(_wrap_for_stream(format_value(text), sys.stdout))


def print_error(text: str) -> None:
    print(_wrap_for_stream(f"duebook: {format_value(text)}", sys.stderr), file=sys.stderr)


def _wrap_for_stream(text: str, stream: TextIO) -> str:
    """Wrap `text` if `stream` is a terminal. Indented lines and code spans stay unbroken, so they can be copied."""
    if not stream.isatty():
        return text
    width = shutil.get_terminal_size().columns
    lines = _CODE_SPAN.sub(lambda match: match[0].replace(" ", "\0"), text).split("\n")
    return "\n".join(line if line.startswith(" ") else _wrap_words(line, width) for line in lines).replace("\0", " ")


def _wrap_words(text: str, width: int) -> str:
    return TextWrapper(width, break_long_words=False, break_on_hyphens=False).fill(text)


def format_counts(counts: Mapping[str, int], default: str = "") -> str:
    """Format the non-zero `counts` as "2 added, 1 removed". Return `default` if there are none."""
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count) or default


def print_json_lines(records: Iterable[object]) -> None:
    encode = msgspec.json.Encoder().encode
    sys.stdout.writelines(encode(record).decode() + "\n" for record in records)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], *, empty: str = "", title: str | None = None
) -> None:
    """Print `rows` as a table without its empty columns, or print `empty` if there are no rows.

    Keys and addresses are never split. If the table cannot fit the terminal, each row is printed vertically.
    """
    if not (rows := list(rows)):
        return print_text(empty) if empty else None
    values = {
        name: column for name, *column in zip(columns, *rows, strict=True) if any(v not in (None, "") for v in column)
    }
    cells = {name: [f"{v:,}" if type(v) is int else format_value(v) for v in column] for name, column in values.items()}
    min_widths = {name: _compute_min_width(name, column) for name, column in cells.items()}
    spare_width = get_console().width - sum(min_widths.values()) - _COLUMN_GAP_CELLS * (len(cells) - 1)
    if spare_width < 0:
        return _print_vertically(cells, title)
    grid = make_table(title=title, title_justify="left")
    for name, min_width in min_widths.items():
        extra_width = min(spare_width, max(map(cell_len, (name, *cells[name]))) - min_width)
        spare_width -= extra_width
        is_numeric = any(type(value) in (int, float) for value in values[name])
        grid.add_column(
            name, justify="right" if is_numeric else "left", max_width=min_width + extra_width, overflow="fold"
        )
    for row in zip(*cells.values(), strict=True):
        grid.add_row(*(Text(cell, style=_STATE_STYLES.get(cell, "")) for cell in row))
    return get_console().print(grid)


def make_table(**options: Any) -> Table:
    return Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, **options)


def _compute_min_width(name: str, cells: Sequence[str]) -> int:
    words = " ".join([name, *cells]).split()
    return max(min(max(map(cell_len, cells)), _MIN_WRAPPED_COLUMN_CELLS), *map(cell_len, words))


def _print_vertically(columns: Mapping[str, Sequence[str]], title: str | None) -> None:
    if title:
        print_text(title)
    margin = max(map(len, columns)) + 2
    for row in zip(*columns.values(), strict=True):
        for name, cell in zip(columns, row, strict=True):
            if cell:
                wrapped = _wrap_words(cell, max(get_console().width - margin, 1)).replace("\n", f"\n{'':{margin}}")
                line = Text.assemble((f"{name:{margin}}", "dim"), (wrapped, _STATE_STYLES.get(cell, "")))
                get_console().print(line, soft_wrap=True)
        get_console().print()


@contextmanager
def show_progress() -> Iterator[Callable[..., None]]:
    """Yield `update(text, completed=None, total=None)`, which draws a bar on a terminal, or else logs."""
    logged_at = time.monotonic()

    def log_progress(text: str, completed: int | None = None, total: int | None = None) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at > _PROGRESS_LOG_INTERVAL_SECONDS:
            logged_at = time.monotonic()
            logger.info("%s", text)

    if not sys.stderr.isatty():
        yield log_progress
        return
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, visible=False)
        yield lambda text, completed=None, total=None: bar.update(
            task, description=text, completed=completed, total=total, visible=True
        )


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        timestamp = format_value(dt.datetime.fromtimestamp(record.created, dt.UTC))
        print(timestamp, record.levelname.lower(), format_value(self.format(record)), file=sys.stderr)


def configure_logging() -> None:
    """Log to standard error, unless the application has configured logging. DUEBOOK_LOG=debug lowers the level."""
    if not logger.hasHandlers():
        logger.addHandler(_StderrHandler())
        for library in ("aiormq", "aio_pika"):  # their tracebacks duplicate errors that Duebook logs
            logging.getLogger(library).addHandler(logging.NullHandler())
        logger.setLevel(logging.DEBUG if os.environ.get("DUEBOOK_LOG") == "debug" else logging.INFO)
