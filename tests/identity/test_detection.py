"""The PostgreSQL rules, including cases that need several major versions or a delayed replica to reproduce."""

import pytest
from msgspec.structs import replace

from duebook.db.identity.detection import LedgerKind, classify_ledger
from duebook.db.identity.storage import PostgresStorage
from duebook.db.identity.watermarks import Watermark

RECORDED = PostgresStorage("primary", 1, "00000002", 100, "200/300", server_started_at=0, observed_at=1000)
PROMOTED = {"timeline": "00000003", "server_started_at": 900}
RECOVERED = {"timeline": "00000003", "server_started_at": 5000}


@pytest.mark.parametrize(
    ("changes", "lost_seconds", "expected"),
    [
        pytest.param({"server_started_at": 5000}, None, LedgerKind.ORIGINAL, id="restart"),
        pytest.param({"location": "pooler"}, None, LedgerKind.ORIGINAL, id="other URL"),
        pytest.param(
            {"system_id": 2, "timeline": "00000001", "database_oid": 7}, None, LedgerKind.ORIGINAL, id="upgrade"
        ),
        pytest.param({"system_id": None, "timeline": None}, None, LedgerKind.ORIGINAL, id="unreadable"),
        pytest.param(PROMOTED, None, LedgerKind.FAILOVER, id="failover"),
        pytest.param(PROMOTED, 2, LedgerKind.FAILOVER, id="asynchronous failover"),
        pytest.param(PROMOTED, 3600, LedgerKind.RESTORED, id="delayed replica"),
        pytest.param(RECOVERED, None, LedgerKind.RESTORED, id="archive recovery"),
        pytest.param({}, 3600, LedgerKind.RESTORED, id="cold backup"),
        pytest.param({"database_oid": 7}, None, LedgerKind.RESTORED, id="recreated from a template"),
        pytest.param({"marker_version": "7/7", "location": "pooler"}, None, LedgerKind.RESTORED, id="reload"),
        pytest.param({"system_id": 2, "marker_version": "7/7"}, 3600, LedgerKind.RESTORED, id="rebuilt server"),
        pytest.param({"system_id": 2, "marker_version": "7/7"}, None, LedgerKind.COPY, id="other cluster"),
        pytest.param(RECOVERED | {"location": "staging"}, None, LedgerKind.COPY, id="cloned snapshot"),
        pytest.param({"location": "staging"}, 3600, LedgerKind.COPY, id="cold copy"),
    ],
)
def test_postgres_ledger_kind(changes, lost_seconds, expected):
    """With `lost_seconds`, this host has a watermark that is that much newer than the ledger."""
    storage = replace(RECORDED, observed_at=RECORDED.observed_at + (lost_seconds or 0))
    watermarks = [Watermark("id", 11, storage, 0, covers_all_senders=True)] if lost_seconds else []
    assert classify_ledger(RECORDED, replace(RECORDED, **changes), 10, watermarks, original_exists=False) is expected
