"""Every released format's sample ledger opens in this version. Never regenerate a released sample."""

from typing import get_args

import pytest

from duebook.models import State
from tests.formats.generate import SAMPLES_DIRECTORY, open_book, read_contents
from tests.formats.helpers import load_sample, select_expected_fields


@pytest.fixture(params=sorted(path.name for path in SAMPLES_DIRECTORY.glob("[0-9]*")))
def expected(request, database):
    contents = load_sample(database, request.param)
    with open_book(database) as book:
        book.migrate()
    return contents


def test_migration_preserves_contents(database, expected):
    assert {delivery["state"] for delivery in expected["deliveries"]} == set(get_args(State))
    with open_book(database) as book:
        assert select_expected_fields(read_contents(book), expected) == expected


def test_schedules_resume_from_their_cursors_without_duplicates(database, expected):
    sent = []

    def run_tick(now):
        previous_count = len(sent)
        with open_book(database, sent.append, now) as book:
            assert not book.tick().trouble
        return {outgoing.id for outgoing in sent[previous_count:]}

    pending_ids = {delivery["id"] for delivery in expected["deliveries"] if delivery["state"] in ("queued", "claimed")}
    assert run_tick("14T06:30") == pending_ids
    assert run_tick("14T10:00") == {"cron"}
    sunday_ids = run_tick("16T05:31")
    assert {"submitted", "unknown"} <= sunday_ids
    assert sunday_ids.isdisjoint({"confirmed", "bounced", "erased", "shadow"})
    assert "cron" not in run_tick("17T10:00")
    assert "r" in run_tick("20T05:31")
    assert len({outgoing.key for outgoing in sent}) == len(sent)
