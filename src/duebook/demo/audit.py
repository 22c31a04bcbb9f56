"""Compare the ledger with the messages that the SMTP server received."""

from collections import Counter
from typing import NamedTuple

from duebook.app import Duebook
from duebook.results import Delivery
from duebook.util.smtp_server import Received, SmtpServer

_UNSENT_STATES = ("expired", "skipped", "failed")
# Pending states are omitted: a delivery that is pending at the end is always a mismatch.
_VALID_RECEIVED_COUNTS = frozendict(dict.fromkeys(_UNSENT_STATES, (0,)), submitted=(1,), unknown=(0, 1))


class Totals(NamedTuple):
    owed: int
    sent: int
    unknown: int
    not_sent: int
    received: int
    duplicated: int


class Audit(NamedTuple):
    totals_by_notice: dict[str, Totals]
    unsent_counts: Counter[tuple[str, str]]
    """The deliveries that are not `submitted`, counted by state and reason."""
    mismatches: list[str]


def audit_deliveries(book: Duebook, server: SmtpServer) -> Audit:
    deliveries = list(book.deliveries())
    received_counts = Counter(map(_extract_key, server.received))
    totals = {
        notice: _compute_totals([delivery for delivery in deliveries if delivery.notice == notice], received_counts)
        for notice in book.settings.notices
    }
    mismatches = [
        f"{delivery.key} is {delivery.state}, but the server received {received_counts[delivery.key]}"
        for delivery in deliveries
        if received_counts[delivery.key] not in _VALID_RECEIVED_COUNTS.get(delivery.state, ())
    ]
    unrecorded_keys = received_counts.keys() - {delivery.key for delivery in deliveries}
    mismatches += [f"{key} was received, but is not in the ledger" for key in unrecorded_keys]
    unsent_counts = Counter((str(d.state), d.reason or "") for d in deliveries if d.state != "submitted")
    return Audit(totals, unsent_counts, mismatches)


def _extract_key(received: Received) -> str:
    body = received.message.get_payload(decode=True)
    assert isinstance(body, bytes)
    return body.split()[-1].decode()


def _compute_totals(deliveries: list[Delivery], received_counts: Counter[str]) -> Totals:
    state_counts = Counter(str(delivery.state) for delivery in deliveries)
    return Totals(
        owed=len(deliveries),
        sent=state_counts["submitted"],
        unknown=state_counts["unknown"],
        not_sent=sum(state_counts[state] for state in _UNSENT_STATES),
        received=sum(received_counts[delivery.key] for delivery in deliveries),
        duplicated=sum(received_counts[delivery.key] > 1 for delivery in deliveries),
    )
