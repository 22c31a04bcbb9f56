"""Find a person's schedules and deliveries by their id or address."""

from collections.abc import Iterator

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.deliveries import DeliveryRow
from duebook.db.listing import iterate_delivery_pages
from duebook.db.notices import list_notices
from duebook.db.schedules import (
    ScheduleRow,
    find_schedules,
    find_schedules_by_address,
    find_schedules_by_former_address,
)
from duebook.db.suppressions import hash_spellings
from duebook.errors import NotFound
from duebook.results import DeliveryFilter
from duebook.scheduling.validation import validate_identifier
from duebook.util.addresses import canonicalize_address


def find_person(
    app: AppContext, tx: Transaction, person: str, notice: str | None, *, include_former: bool
) -> tuple[list[ScheduleRow], list[ScheduleRow]]:
    """Return the schedules, removed or not, with the id or address `person`, and those that once had the address.

    `include_former` also searches the notices that are in the ledger but no longer configured.
    """
    person = validate_identifier("id or address", person)
    notices = {*app.notices, *(list_notices(tx) if include_former else ())}
    if notice is not None:
        notices = {notice if notice in notices else app.get_notice(notice).name}
    matches = find_schedules(tx, [(name, person) for name in notices]) + find_schedules_by_address(tx, [person])
    current = sorted({row for row in matches if row.notice in notices}, key=lambda row: row.number)
    former = []
    if include_former:
        hashes = hash_spellings(app.database.get_hasher(tx), person)
        rows = dict.fromkeys(*find_schedules_by_former_address(tx, each) for each in hashes)
        former = [row for row in rows if row.notice in notices and row not in current]
    if not (current or former):
        raise NotFound("id or address", person, "matches no schedule")
    return current, former


def iterate_deliveries(tx: Transaction, row: ScheduleRow, address: str | None = None) -> Iterator[list[DeliveryRow]]:
    """Yield pages of a schedule's deliveries, optionally only those sent to `address`."""
    canonical = address and canonicalize_address(address)
    for page in iterate_delivery_pages(tx, DeliveryFilter(notice=row.notice, id=row.id)):
        yield [each for each in page if canonical in (None, canonicalize_address(each.address or ""))]
