"""The state of each channel that all workers share: its rate limit and its circuit breaker."""

from typing import Literal

from msgspec.structs import replace

from duebook.db.transaction import Row, Transaction

MAX_OPEN_SECONDS = 86400


class ChannelRow(Row, frozen=True):
    name: str
    next_slot: float
    """The earliest send time that no worker has reserved."""
    retry_at: float
    """The circuit is open until this time."""
    failure_count: int
    status: Literal["down", "throttled"] | None
    reason: str | None
    failing_since: float | None
    last_accepted_at: float
    failed_message_count: int
    is_inferred: bool
    """Whether a run of failures opened the circuit, rather than an answer about the channel."""


def list_channels(tx: Transaction) -> dict[str, ChannelRow]:
    return {row.name: row for row in tx.fetch_all(ChannelRow, "channels.list")}


def get_channel(tx: Transaction, channel: str, *, lock: bool = False) -> ChannelRow:
    """Return the row of `channel`, inserting it if necessary."""
    statement = "channels.lock" if lock else "channels.get"
    while not (row := tx.fetch_first(ChannelRow, statement, channel=channel)):
        tx.execute("channels.insert", channel=channel)
    was_clock_set_back = row.retry_at > tx.now + MAX_OPEN_SECONDS or (row.failing_since or 0) > tx.now + 60
    return replace(row, retry_at=0) if was_clock_set_back else row


def set_next_slot(tx: Transaction, channel: str, next_slot: float) -> None:
    tx.execute("channels.set_next_slot", channel=channel, next_slot=next_slot)


def set_last_accepted_at(tx: Transaction, channel: str, accepted_at: float) -> None:
    tx.execute("channels.set_last_accepted_at", channel=channel, accepted_at=accepted_at)


def add_failed_messages(tx: Transaction, channel: str, count: int) -> None:
    tx.execute("channels.add_failed_messages", channel=channel, count=count)


def open_circuit(tx: Transaction, row: ChannelRow) -> None:
    tx.execute(
        "channels.open_circuit",
        channel=row.name,
        retry_at=row.retry_at,
        failure_count=row.failure_count,
        status=row.status,
        reason=row.reason,
        is_inferred=row.is_inferred,
    )


def suspend_channel(tx: Transaction, channel: str, until: float, reason: str) -> None:
    """Open the circuit with a backoff that `allow_probe` cannot end. Only an acceptance closes it again."""
    row = get_channel(tx, channel, lock=True)
    row = replace(row, retry_at=max(until, row.retry_at), failure_count=row.failure_count or 1)
    open_circuit(tx, replace(row, status="down", reason=reason, is_inferred=True))
    tx.execute("channels.set_min_retry_at", channel=channel)


def close_circuit(tx: Transaction, channel: str) -> None:
    """Reset the circuit breaker, unless another worker has opened it again."""
    tx.execute("channels.close_circuit", channel=channel)


def allow_probe(tx: Transaction, channel: str) -> None:
    """End the backoff of a channel that is down, unless it is suspended."""
    tx.execute("channels.allow_probe", channel=channel)
