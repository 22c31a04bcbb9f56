"""Work that a crashed process of format 1 left in flight is completed after the migration."""

import json

import msgspec

from duebook.channels import ProviderEvent
from tests.formats import in_flight
from tests.formats.helpers import fetch_rows, select_expected_fields


def test_in_flight_work_survives_migration(database, start_python, format_1_source):
    process = start_python("-m", in_flight.__name__, database, source=format_1_source)
    process.assert_exit_code(0)
    old_attempts = {(attempt["notice"], attempt["id"]): attempt for attempt in json.loads(process.read_output())}
    rows = fetch_rows(
        database,
        "SELECT l.notice, s.id, l.phase, o.sending_at IS NOT NULL, l.sending_at IS NOT NULL, o.before_edit IS NOT NULL "
        "FROM duebook.outbox o JOIN duebook.lots l ON l.token = o.token "
        "JOIN duebook.schedules s ON s.number = o.schedule",
    )
    assert {(notice, *columns) for notice, _, *columns in rows} >= {
        ("deferred", "waiting", False, False, False),
        ("published", "published", False, False, False),
        ("plain", "claimed", False, False, False),
        ("plain", "claimed", True, False, False),
        ("idempotent", "claimed", False, True, False),
        ("idempotent", "claimed", False, True, True),
    }
    pending = {(notice, id) for notice, id, *_ in rows}
    in_doubt = {(notice, id) for notice, id, _, is_sending, *_ in rows if is_sending}
    assert {name for name in old_attempts if name[0] == "plain"} <= in_doubt

    sent = []
    with in_flight.open_book(database, sent.append, "07:30") as book:
        assert book.migrate()[0] == 1
        assert not book.tick().trouble

        assert sorted((outgoing.notice, outgoing.id) for outgoing in sent) == sorted(pending - in_doubt)
        assert {(delivery.notice, delivery.id): delivery.state for delivery in book.deliveries()} == {
            (notice, id): "unknown" if (notice, id) in in_doubt else "submitted"
            for notice, ids in in_flight.SCHEDULE_IDS.items()
            for id in ids
        }

        # The stored message and both replays are identical to the first attempt, including address, ref and link.
        new_attempts = {(outgoing.notice, outgoing.id): json.loads(msgspec.json.encode(outgoing)) for outgoing in sent}
        for name in ("deferred", "a"), ("idempotent", "edited"), ("idempotent", "unedited"):
            assert select_expected_fields(new_attempts[name], old_attempts[name]) == old_attempts[name]

        # Refs and unsubscribe links from before the migration are still valid.
        for attempt in old_attempts["sent", "a"], old_attempts[min(in_doubt & old_attempts.keys())]:
            assert book.record_events(ProviderEvent(kind="delivered", ref=attempt["ref"])) == 1
            assert book.delivery(attempt["key"]).state == "confirmed"
        book.unsubscribe(old_attempts["sent", "a"]["unsubscribe_url"].rpartition("/")[2])
        assert [(entry.address, entry.notice) for entry in book.suppressions()] == [("sent-a@example.org", "sent")]
