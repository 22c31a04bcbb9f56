"""Find the schedule that an id refers to. An id that is an address matches every spelling of that address."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from duebook.db import Transaction
from duebook.db.schedules import ScheduleSummary, find_address_id_summaries, find_summaries
from duebook.errors import InvalidInput
from duebook.notice_config import NoticeConfig
from duebook.scheduling.validation import validate_identifier
from duebook.util.addresses import canonicalize_address, normalize_recipient


def is_address_id(id: str, address: str) -> bool:
    return id == address or canonicalize_address(id) == canonicalize_address(address)


def find_address_schedules(tx: Transaction, notice: str, addresses: Iterable[str]) -> dict[str, list[ScheduleSummary]]:
    """Return the schedules whose id is one of `addresses`, by canonical address. Removed ones are listed last."""
    schedules_by_address = defaultdict(list)
    for schedule in sorted(find_address_id_summaries(tx, notice, addresses), key=_get_sort_key):
        if is_address_id(schedule.id, schedule.to):
            schedules_by_address[canonicalize_address(schedule.to)].append(schedule)
    return dict(schedules_by_address)


def resolve_id(tx: Transaction, config: NoticeConfig, id: object) -> str:
    """Return the id under which the schedule `id` is saved, or `id` itself if there is no such schedule."""
    id = validate_identifier("id", id)
    if not find_summaries(tx, config.name, [id]):
        with suppress(InvalidInput):
            address = normalize_recipient(id, config.channel.carries)
            if schedules := find_address_schedules(tx, config.name, [address]).get(canonicalize_address(address)):
                return schedules[0].id
    return id


def _get_sort_key(schedule: ScheduleSummary) -> tuple[bool, int]:
    return schedule.is_removed, schedule.number
