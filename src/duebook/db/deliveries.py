"""Read and lock deliveries. Their states are changed in `transitions`."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from duebook.db.transaction import Row, Transaction
from duebook.keys import parse_key, parse_opaque_key
from duebook.models import State
from duebook.results import Delivery, to_datetime

type DeliveryId = tuple[int, str]
"""A schedule's number and an occurrence's name."""

PENDING_STATES: tuple[State, ...] = ("queued", "claimed", "sending")
SENT_STATES: tuple[State, ...] = ("submitted", "confirmed", "bounced")
"""In the order in which provider events advance a delivery."""
UNRESOLVED_STATES: tuple[State, ...] = ("unknown", "failed")


class Cause(StrEnum):
    """Why a delivery has its final state. The values are stored, and some appear in SQL."""

    CANCELLED = "cancelled"
    SUPPRESSED = "suppressed"
    EXPIRED = "late"
    SHADOW_MODE = "shadow"
    CHECK_STOPPED = "check"
    RENDER_SKIPPED = "render"
    """This and `RENDER_NOT_READY` also apply to the same results from `check`."""
    RENDER_NOT_READY = "not ready"
    TEMPLATE_ERROR = "template"
    INVALID_SCHEDULE = "schedule"
    ATTEMPTS_EXHAUSTED = "attempts"
    REJECTED = "rejected"
    DEAD_ADDRESS = "dead address"
    IN_DOUBT = "doubt"
    REPLAY_DISABLED = "stopped"
    RESTORED = "restored"
    IMPORTED = "imported"
    RENAMED = "renamed"


class DeliveryKeyedRow(Row, frozen=True):
    schedule: int
    occurrence: str

    @property
    def delivery_id(self) -> DeliveryId:
        return self.schedule, self.occurrence


class DeliveryState(DeliveryKeyedRow, frozen=True):
    state: State
    """`queued` stands for all of `PENDING_STATES`."""
    cause: str | None


class DeliveryRow(DeliveryKeyedRow, frozen=True):
    """A delivery, joined with its outcome or its outbox row."""

    notice: str
    id: str
    tenant: str
    cohort: str
    due_at: int
    expires_at: int | None
    previous: str | None
    since: int
    occurrence_count: int
    version: str
    recorded_at: float
    state: State
    cause: str | None
    reason: str | None
    attempts: int
    route: str | None
    """The channel's name and type, such as `mail/smtp`, followed by any flags, such as `/redirected`."""
    address: str | None
    content_hash: str | None
    provider_id: str | None
    ended_at: float | None
    ready_at: float | None

    @property
    def key(self) -> str:
        return f"{self.notice}:{self.id}:{self.occurrence}"

    @property
    def is_erased(self) -> bool:
        return self.address == ""

    @property
    def is_written_to_folder(self) -> bool:
        return (self.route or "").split("/")[1:2] == ["folder"]

    @property
    def non_delivery_reason(self) -> str | None:
        """Why a message that its channel accepted did not go to the recipient."""
        if self.state in SENT_STATES and self.is_written_to_folder:
            return "written to a folder channel, and not sent to the recipient"
        if self.state in SENT_STATES and "redirected" in (self.route or "").split("/")[2:]:
            return "sent to the redirect_to address, and not to the recipient"
        return None

    def to_result(self) -> Delivery:
        return Delivery(
            key=self.key,
            notice=self.notice,
            id=self.id,
            occurrence=self.occurrence,
            tenant=self.tenant or None,
            cohort=self.cohort,
            due_at=to_datetime(self.due_at),
            state=self.state,
            reason="; ".join(filter(None, (self.non_delivery_reason, self.reason))) or None,
            attempts=self.attempts,
            provider_id=self.provider_id,
            to=self.address or None,
            channel=self.route and self.route.partition("/")[0],
            digest=self.content_hash,
            version=self.version,
            stands_for=self.occurrence_count,
            recorded_at=to_datetime(self.recorded_at),
            expires_at=to_datetime(self.expires_at),
            next_try_at=to_datetime(self.ready_at),
            ended_at=to_datetime(self.ended_at),
        )


def get_ids(rows: Iterable[DeliveryKeyedRow]) -> list[DeliveryId]:
    return [(row.schedule, row.occurrence) for row in rows]


def resolve_keys(tx: Transaction, keys: Iterable[str]) -> list[DeliveryId]:
    """Return the id of each opaque key, and of each other key whose schedule exists. The delivery may not exist."""
    opaque_ids = {key: parse_opaque_key(key) for key in keys}
    parsed_keys = [parse_key(key) for key, id in opaque_ids.items() if id is None]
    rows = tx.fetch_all(DeliveryKeyedRow, "deliveries.resolve_keys", parsed_keys)
    return list(dict.fromkeys([*filter(None, opaque_ids.values()), *get_ids(rows)]))


def find_deliveries(tx: Transaction, ids: Sequence[DeliveryId]) -> list[DeliveryRow]:
    return tx.fetch_all(DeliveryRow, "deliveries.find", ids)


def find_deliveries_by_key(tx: Transaction, keys: Iterable[str]) -> list[DeliveryRow]:
    return find_deliveries(tx, resolve_keys(tx, keys))


def find_deliveries_on_days(tx: Transaction, days_and_schedules: Iterable[tuple[str, int]]) -> list[DeliveryRow]:
    """A day is the date with which an occurrence's name starts."""
    return tx.fetch_all(DeliveryRow, "deliveries.find_on_days", sorted(days_and_schedules))


def find_deliveries_by_provider_id(tx: Transaction, provider_ids: Iterable[str]) -> list[DeliveryRow]:
    return tx.fetch_all(DeliveryRow, "deliveries.find_by_provider_id", [(each,) for each in provider_ids])


def find_states(tx: Transaction, ids: Sequence[DeliveryId]) -> dict[DeliveryId, DeliveryState]:
    return {row.delivery_id: row for row in tx.fetch_all(DeliveryState, "deliveries.find_states", ids)}


def lock_deliveries(tx: Transaction, ids: Iterable[DeliveryId]) -> list[DeliveryRow]:
    """Lock deliveries for an `Update`. Outbox rows are locked first, in the same order as workers lock them."""
    ids = sorted(set(ids))
    tx.execute("queue.lock", ids)
    tx.execute("deliveries.lock", ids)
    tx.execute("queue.lock", ids)  # the previous holder of a delivery's lock may have queued it again
    return find_deliveries(tx, ids)


def get_since_times(tx: Transaction, ids: Sequence[DeliveryId], *, include_missed: bool) -> dict[DeliveryId, int]:
    """Return the start of the period that each delivery reports on, optionally extended over unsent predecessors."""
    rows = tx.fetch_tuples("deliveries.get_since", ids, include_missed=include_missed)
    return {(schedule, occurrence): since for schedule, occurrence, since in rows}


def find_previously_accepted(tx: Transaction, addresses: dict[DeliveryId, str]) -> set[DeliveryId]:
    """Return the deliveries for whose address the provider accepted one of the schedule's last 30 messages."""
    batch = [(*delivery_id, address) for delivery_id, address in addresses.items()]
    return set(get_ids(tx.fetch_all(DeliveryKeyedRow, "deliveries.find_previously_accepted", batch)))


def disable_replays(tx: Transaction, schedules: Iterable[int]) -> None:
    """Stop the reconciler from replaying the unknown deliveries of `schedules`."""
    unknown = tx.fetch_tuples("deliveries.lock_unknown", [(number, "unknown") for number in schedules])
    tx.execute("deliveries.disable_replay", [tuple(row) for row in unknown])


def insert_provider_ids(tx: Transaction, ids_by_provider_id: dict[str, DeliveryId]) -> None:
    """Index deliveries for provider events that carry only the provider's message id."""
    tx.execute("deliveries.insert_provider_ids", [(key, *each) for key, each in ids_by_provider_id.items()])
