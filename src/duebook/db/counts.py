"""Running totals of deliveries by cohort, notice, tenant and state."""

from enum import IntEnum

from duebook.db.transaction import Transaction


class CountPartition(IntEnum):
    """A total is the sum of one row in each partition."""

    INTERNAL = 0
    EXTERNAL = 1
    """For the application's transactions, which may stay open for long and must not lock the workers' rows."""
    IMPORTED = 2
    """For history imported from another sender, which no provider will confirm."""


def flush_counts(tx: Transaction, partition: CountPartition) -> None:
    """Write `tx.count_changes`. This runs last and in key order, to hold the locks briefly and avoid deadlocks."""
    rows = [(*key, change) for key, change in sorted(tx.count_changes.items()) if change]
    tx.execute("counts.add", rows, partition_id=int(partition), today=int(tx.now // 86400))
    tx.count_changes.clear()
