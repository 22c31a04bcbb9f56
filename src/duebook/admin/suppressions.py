"""Add, lift and list suppressions and unsubscribes."""

from collections.abc import Iterable

from duebook.context import AppContext
from duebook.db import Transaction
from duebook.db.notices import lock_notice
from duebook.db.renames import get_current_name
from duebook.db.schedules import iterate_address_pages
from duebook.db.suppressions import (
    SuppressionRow,
    delete_suppression,
    find_suppressions,
    hash_spellings,
    insert_suppressions,
    list_suppressions,
)
from duebook.errors import NotFound
from duebook.results import Suppression, to_datetime
from duebook.util import addresses


def suppress_address(app: AppContext, address: str, notice: str | None, reason: str) -> bool:
    address, notice = _normalize_address(address), notice and app.get_notice(notice).name
    with app.database.write() as tx:
        return bool(insert_suppressions(tx, {app.database.get_hasher(tx).hash_address(address): reason}, notice))


def lift_suppression(app: AppContext, address: str, notice: str | None) -> bool:
    address, notice = _normalize_address(address), notice and app.get_notice(notice).name
    with app.database.write() as tx:
        hashes = hash_spellings(app.database.get_hasher(tx), address)
        return sum(delete_suppression(tx, address_hash, notice) for address_hash in hashes) > 0


def unsubscribe(app: AppContext, token: str, *, dry_run: bool) -> str:
    """Return the notice that `token` is for."""
    with app.database.read() as tx:
        if not (payload := app.database.get_hasher(tx).verify_unsubscribe_token(token)):
            raise NotFound("link", token, "is not valid; use the whole link from the message")
        notice, address_hash = get_current_name(tx, payload[0]), payload[1]
    if not dry_run:
        with app.database.write() as tx:
            lock_notice(tx, notice, "shared")  # waits for a concurrent rename
            insert_suppressions(tx, {address_hash: "unsubscribed"}, get_current_name(tx, notice))
    return notice


def list_address_suppressions(app: AppContext, tx: Transaction, recipients: Iterable[str]) -> list[Suppression]:
    rows_by_address = find_suppressions(tx, app.database.get_hasher(tx), recipients)
    addresses_by_row = {row: address for address, rows in rows_by_address.items() for row in rows}
    return [_to_result(row, address) for row, address in addresses_by_row.items()]


def list_all_suppressions(app: AppContext, tx: Transaction) -> list[Suppression]:
    """Only hashes are stored, so each address is recovered by hashing those of the current schedules."""
    rows = list_suppressions(tx)
    hasher, hashes = app.database.get_hasher(tx), {row.address_hash for row in rows}
    addresses_by_hash = {
        address_hash: schedule.to
        for notice in (app.notices if rows else ())
        for page in iterate_address_pages(tx, notice)
        for schedule in page
        for address_hash in hash_spellings(hasher, schedule.to)
        if address_hash in hashes
    }
    return [_to_result(row, addresses_by_hash.get(row.address_hash)) for row in rows]


def _normalize_address(address: str) -> str:
    """Return `address` as a schedule would store it, so that their hashes match."""
    is_phone_number = address.lstrip().startswith("+") and "@" not in address
    return addresses.normalize_recipient(address, "sms" if is_phone_number else "any")


def _to_result(row: SuppressionRow, address: str | None) -> Suppression:
    return Suppression(address, row.address_hash, row.notice or None, row.reason, to_datetime(row.at))
