"""The pytest plugin."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

lazy from duebook.testing.rehearsal import Rehearsal


@pytest.fixture
def rehearse() -> Iterator[Callable[..., object]]:
    """`rehearse(book_or_toml, now=…)` returns a `duebook.testing.Rehearsal` that lasts until the test ends."""
    with ExitStack() as stack:
        yield lambda book="duebook.toml", **options: stack.enter_context(Rehearsal(book, **options))
