"""Snapshot tests for a template or prompt: render each fixture, run the user's checks and diff the output."""

import difflib
import runpy
import tomllib
import traceback
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from duebook import recurrence
from duebook.context import AppContext
from duebook.errors import NO_VALUE, InvalidInput, error_location, suggest_name
from duebook.models import Attachment, Message, Schedule, Sms
from duebook.notice_config import NoticeConfig
from duebook.preview.calendars import build_calendar_lookup
from duebook.preview.messages import Draft, Preview, build_draft, build_due, render_preview
from duebook.templates import Due

type Check = Callable[[Message, Due], object]

_FIXTURE_KEYS = ("date", *(name for name in Schedule.__struct_fields__ if name != "notice"))


class FixtureResult(Struct):
    case: str
    preview: Preview
    problems: list[str]
    """Empty if the fixture passed."""
    saved: bool = False
    """Whether this run wrote the fixture's `.expected` file."""


async def run_fixtures(app: AppContext, notice: str, directory: Path, *, update: bool) -> list[FixtureResult]:
    """Run the fixtures in `directory`. All are validated before any is rendered, to avoid wasted model calls."""
    config = app.get_notice(notice)
    calendars = build_calendar_lookup(app.settings.calendars, app.clock.now())
    drafts = {path: _load_fixture(path, config, calendars) for path in sorted(directory.glob("*.toml"))}
    if not drafts:
        remedy = "holds no cases; add NAME.toml with a date and a schedule's fields"
        raise InvalidInput("fixtures", str(directory), remedy)
    checks, results = _load_checks(directory / "checks.py"), []
    for path, draft in drafts.items():
        preview = await render_preview(app, draft, runs_check=False)
        result = FixtureResult(path.stem, preview, [preview.reason or ""] if preview.outcome == "failed" else [])
        if preview.message:
            result.problems += _run_checks(checks, preview.message, build_due(app, draft))
        if preview.outcome != "failed":
            _compare_snapshot(
                result, path.with_suffix(".expected"), was_checked=bool(checks and preview.message), update=update
            )
        results.append(result)
    return results


def format_preview(preview: Preview) -> str:
    """Return the text that the CLI prints and that a snapshot stores."""
    message = preview.message
    if message is None:
        return f"{preview.outcome.capitalize()}: {preview.reason}\n"
    headers = {"From": message.sender, "To": preview.to}
    if isinstance(message, Sms):
        bodies = [message.text]
    else:
        headers |= {"Reply-To": message.reply_to, "Subject": message.subject, **(message.headers or {})}
        bodies = [message.text or "", f"--- HTML\n{message.html}" if message.html else ""]
        bodies += [_format_attachment(each) for each in message.attachments if isinstance(each, Attachment)]
    header_block = "\n".join(f"{name}: {value}" for name, value in headers.items() if value)
    return "\n\n".join(part.rstrip("\n") for part in (header_block, *bodies) if part) + "\n"


def _format_attachment(attachment: Attachment) -> str:
    content = attachment.content
    return f"--- Attachment {attachment.filename}, {len(content):,} bytes, SHA-256 {sha256(content).hexdigest()[:16]}"


def _load_fixture(path: Path, config: NoticeConfig, calendars: recurrence.Calendars) -> Draft:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput("case", str(path), f"cannot be read as TOML: {error}") from None
    with error_location(str(path)):
        for key in table.keys() - _FIXTURE_KEYS:
            raise InvalidInput("key", key, f"is not known; {suggest_name(key, _FIXTURE_KEYS)}")
        if (date := table.pop("date", None)) is None:
            raise InvalidInput("date", NO_VALUE, "is missing; set the send date, as in date = 2026-08-14")
        table = {"notice": config.name, "id": path.stem} | msgspec.to_builtins(table)
        return build_draft(config, Schedule(**table), date, calendars)


def _load_checks(path: Path) -> dict[str, Check]:
    if not path.exists():
        return {}
    try:
        namespace = runpy.run_path(str(path))
    except Exception as error:
        raise InvalidInput("checks", str(path), f"cannot be run: {type(error).__name__}: {error}") from error
    if not (
        checks := {name: value for name, value in namespace.items() if name.startswith("check_") and callable(value)}
    ):
        raise InvalidInput("checks", str(path), "has no checks; define one as `def check_NAME(message, due)`")
    return checks


def _run_checks(checks: dict[str, Check], message: Message, due: Due) -> Iterator[str]:
    for name, check in checks.items():
        try:
            if (result := check(message, due)) is not None and result is not True:
                yield f"{name} returned {result!r}"
        except AssertionError as error:
            yield f"{name}: {str(error) or traceback.extract_tb(error.__traceback__)[-1].line}"
        except Exception as error:
            yield f"{name} raised {type(error).__name__}: {error}"


def _compare_snapshot(result: FixtureResult, path: Path, *, was_checked: bool, update: bool) -> None:
    actual_lines = format_preview(result.preview).splitlines()
    try:
        expected_lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else None
        if update and expected_lines != actual_lines and not result.problems:
            path.write_text("\n".join(actual_lines) + "\n", encoding="utf-8")
            expected_lines, result.saved = actual_lines, True
    except (OSError, UnicodeError) as error:
        raise InvalidInput("saved result", str(path), f"cannot be read or written: {error}") from None
    if expected_lines is None and not was_checked:
        result.problems.append("no saved result exists and no check ran; save one with --update (or update=True)")
    elif expected_lines is not None and expected_lines != actual_lines:
        diff = difflib.unified_diff(expected_lines, actual_lines, path.name, "actual", lineterm="")
        result.problems.append("\n".join(diff))
