"""Blocks: when the evidence is ambiguous, deliveries are neither sent nor dropped.

A blocked delivery stays queued until its blocks are deleted, and otherwise expires as usual. The `stuck` alert and
`explain` report each block. Notice-wide blocks stop the claim; the others move jobs out of the claim's index.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from msgspec.structs import astuple, replace

from duebook.db.transaction import Row, Transaction
from duebook.util.text import sanitize_text

ALL_NOTICES = ""


class Block(Row, frozen=True):
    notice: str
    scope: Literal["notice", "tenant", "schedule"]
    subject: str
    """Empty, a tenant or a schedule's number, according to `scope`."""
    cause: str
    """Identifies the guard that owns the block."""
    reason: str
    """A clause that follows "because". It must not contain an address."""
    command: str
    """The command that resolves the block, without the leading `duebook`."""

    @classmethod
    def for_notice(cls, notice: str, cause: str, reason: str = "", command: str = "") -> Self:
        """`notice` may be `ALL_NOTICES`."""
        return cls(notice, "notice", "", cause, reason, command)

    @classmethod
    def for_schedule(cls, notice: str, number: int, cause: str, reason: str = "", command: str = "") -> Self:
        return cls(notice, "schedule", str(number), cause, reason, command)


class BlockGroup(Row, frozen=True):
    """Blocks that differ only in their subject and reason, of which it has one example each."""

    notice: str
    scope: str
    subject: str
    cause: str
    reason: str
    command: str
    count: int
    created_at: float


def insert_blocks(tx: Transaction, blocks: Iterable[Block]) -> None:
    """Insert `blocks`, or update their reason and command."""
    distinct = {astuple(block)[:4]: replace(block, reason=sanitize_text(block.reason)) for block in blocks}
    tx.execute("blocks.insert", sorted(map(astuple, distinct.values())))


def delete_blocks(tx: Transaction, blocks: Sequence[Block]) -> int:
    """Delete `blocks` and return how many existed. Their jobs become ready, and the next claim checks them again."""
    if deleted_count := tx.execute("blocks.delete", [astuple(block)[:4] for block in blocks]):
        numbers = {int(block.subject) for block in blocks if block.scope == "schedule"}
        tx.execute("blocks.unblock_schedule_jobs", [(number,) for number in sorted(numbers)])
        for tenant in {block.subject for block in blocks if block.scope == "tenant"}:
            tx.execute("blocks.unblock_tenant_jobs", tenant=tenant)
        for notice in {block.notice for block in blocks if block.scope == "notice"}:
            tx.execute("blocks.set_resumed_at", notice=notice)
    return deleted_count


def list_blocks(tx: Transaction, notice: str, cause: str) -> list[Block]:
    return tx.fetch_all(Block, "blocks.list", notice=notice, cause=cause)


def summarize_blocks(tx: Transaction) -> list[BlockGroup]:
    return tx.fetch_all(BlockGroup, "blocks.summarize")


def find_blocks(
    tx: Transaction, notice: str, schedules: Sequence[tuple[int, str]], *, lock: bool = False
) -> list[list[Block]]:
    """Return the blocks that apply to each of `schedules`, given as a number and a tenant."""
    keys_by_schedule = [
        [
            (ALL_NOTICES, "notice", ""),
            (notice, "notice", ""),
            (ALL_NOTICES, "tenant", tenant),
            (notice, "tenant", tenant),
            (notice, "schedule", str(number)),
        ]
        for number, tenant in schedules
    ]
    blocks_by_key: dict[tuple[str, str, str], list[Block]] = {}
    for block in tx.fetch_all(Block, "blocks.lock" if lock else "blocks.find", sorted({*k for k in keys_by_schedule})):
        blocks_by_key.setdefault((block.notice, block.scope, block.subject), []).append(block)
    return [[*blocks_by_key.get(key, ()) for key in keys] for keys in keys_by_schedule]
