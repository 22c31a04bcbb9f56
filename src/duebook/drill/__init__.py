"""Fault-injection scenarios for a project's notices, on temporary ledgers and a loopback SMTP server.

Only `sampling` reads the project's `Duebook`. The scenarios have no access to its database, channels, broker, alerts,
sources, recipient addresses or `render` functions.
"""

from collections.abc import Iterator

from duebook.app import Duebook
from duebook.drill.model import Finding
from duebook.drill.sampling import build_model
from duebook.drill.scenarios import run_notice_scenarios

__all__ = ["Finding", "run_scenarios"]


def run_scenarios(book: Duebook, notice: str | None = None) -> Iterator[Finding]:
    for name in book.settings.notices if notice is None else [notice]:
        model, template_finding = build_model(book, name)
        yield template_finding
        yield from run_notice_scenarios(model)
