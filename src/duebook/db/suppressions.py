"""Addresses that must not receive messages. They are stored as keyed hashes, so they survive erasure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from duebook.db.transaction import Row, Transaction
from duebook.keys import KeyedHasher
from duebook.util.addresses import list_spellings
from duebook.util.text import sanitize_text


class SuppressionRow(Row, frozen=True):
    address_hash: str
    notice: str
    """The notice that the recipient unsubscribed from, or "" if the address is suppressed for all notices."""
    reason: str
    at: float


def has_suppressions(tx: Transaction) -> bool:
    return bool(tx.fetch_value(int, "suppressions.count_first"))


def hash_spellings(hasher: KeyedHasher, address: str) -> list[str]:
    """An address is hashed as it was written, so a lookup needs the hash of each of its spellings."""
    return [hasher.hash_address(spelling) for spelling in list_spellings(address)]


def find_suppressions(
    tx: Transaction, hasher: KeyedHasher, addresses: Iterable[str]
) -> dict[str, list[SuppressionRow]]:
    """Return the rows of each of `addresses` that has any."""
    addresses_by_hash, rows_by_address = defaultdict(list), defaultdict(list)
    for address in set(addresses):
        for address_hash in hash_spellings(hasher, address):
            addresses_by_hash[address_hash].append(address)
    for row in tx.fetch_all(SuppressionRow, "suppressions.find", [(each,) for each in addresses_by_hash]):
        for address in addresses_by_hash[row.address_hash]:
            rows_by_address[address].append(row)
    return dict(rows_by_address)


def list_suppressions(tx: Transaction) -> list[SuppressionRow]:
    return tx.fetch_all(SuppressionRow, "suppressions.list")


def insert_suppressions(tx: Transaction, reasons_by_hash: Mapping[str, str], notice: str | None = None) -> int:
    """Return how many are new."""
    rows = sorted((address_hash, sanitize_text(reason)) for address_hash, reason in reasons_by_hash.items())
    return tx.execute("suppressions.insert", rows, notice=notice or "")


def delete_suppression(tx: Transaction, address_hash: str, notice: str | None) -> bool:
    return bool(tx.execute("suppressions.delete", address_hash=address_hash, notice=notice or ""))
