"""The rows that each notice's last sync rejected. They hold no cell values, so they need no erasure."""

from collections.abc import Iterable

from duebook.db.transaction import Row, Transaction
from duebook.keys import KeyedHasher
from duebook.util.addresses import canonicalize_address


class Rejection(Row, frozen=True):
    line: int
    summary: str


def delete_rejections(tx: Transaction, notice: str) -> None:
    tx.execute("rejected_rows.delete", notice=notice)


def insert_rejections(
    tx: Transaction, hasher: KeyedHasher, notice: str, people_and_rejections: Iterable[tuple[str, Rejection]]
) -> None:
    """A person is an id or an address. Only their first rejection is kept."""
    rows = [(_hash_person(hasher, person), each.line, each.summary) for person, each in people_and_rejections]
    tx.execute("rejected_rows.insert", rows, notice=notice)


def find_rejection(tx: Transaction, hasher: KeyedHasher, notice: str, person: str) -> Rejection | None:
    return tx.fetch_first(Rejection, "rejected_rows.find", notice=notice, person_hash=_hash_person(hasher, person))


def _hash_person(hasher: KeyedHasher, person: str) -> str:
    return hasher.hash_address(canonicalize_address(person))
