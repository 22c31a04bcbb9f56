"""A blocked delivery is neither sent nor dropped."""

import pytest

from duebook.db.blocks import ALL_NOTICES, Block, delete_blocks, insert_blocks

REASON, COMMAND = "its row is damaged", "sync --yes"
BLOCKS = {
    "ledger": (Block.for_notice(ALL_NOTICES, "test", REASON, COMMAND), []),
    "notice": (Block.for_notice("report", "test", REASON, COMMAND), []),
    "tenant": (Block(ALL_NOTICES, "tenant", "north", "test", REASON, COMMAND), ["b 2026-08-14"]),
    "schedule": (Block.for_schedule("report", 1, "test", REASON, COMMAND), ["b 2026-08-14"]),
}


@pytest.fixture(params=BLOCKS)
def block(request, harness):
    block, expected_subjects = BLOCKS[request.param]
    harness.configure(expire_after="2h")
    harness.add_schedules("a", tenant="north")
    harness.add_schedules("b")
    with harness.book.database.write() as tx:
        insert_blocks(tx, [block])
    assert harness.run_tick("05:31") == expected_subjects
    return block


def test_block_is_reported_and_deleting_it_sends_the_delivery(harness, block):
    assert "a 2026-08-14" not in harness.run_tick("06:30")
    (alert,) = harness.book.alerts()
    assert (alert.alert, alert.command) == ("stuck", "duebook sync --yes")
    assert REASON in alert.problem
    assert REASON in repr(harness.book.explain("report", "a"))
    with harness.book.database.write() as tx:
        assert delete_blocks(tx, [block]) == 1
    assert "a 2026-08-14" in harness.run_tick("06:31")
    assert harness.book.alerts() == []


def test_blocked_delivery_expires(harness, block):
    harness.run_tick("07:31")
    assert harness.get_states()["a 2026-08-14"] == "expired"
