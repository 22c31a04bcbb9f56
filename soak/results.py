"""The result of a part, and its formatting as a table."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

_HEADER = (
    "Part", "Expected", "Received", "Duplicates", "Lost", "Unknown", "Bound", "Recovery", "Time", "Result", "Faults",
)  # fmt: skip


@dataclass
class PartResult:
    expected_count: int = 0
    received_count: int = 0
    duplicate_count: int = 0
    lost_count: int = 0
    """Messages that are expected, were not received, and are not `unknown` in the ledger."""
    unknown_count: int = 0
    max_unknown_count: int | None = None
    recovery_seconds: float | None = None
    """The longest time from the end of a fault until every worker had sent a message."""
    elapsed_seconds: float = 0
    fault_counts: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        exceeds_bound = self.max_unknown_count is not None and self.unknown_count > self.max_unknown_count
        return bool(self.errors or self.duplicate_count or self.lost_count or exceeds_bound)


def format_table(results: Mapping[str, PartResult]) -> str:
    """Return a header, a row for each part, and then all errors."""
    rows = [_HEADER, *(_format_cells(name, result) for name, result in results.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:-1], strict=True), faults])
        for name, *cells, faults in rows
    ]
    return "\n".join([*lines, *(f"{name}: {error}" for name, result in results.items() for error in result.errors)])


def _format_cells(name: str, result: PartResult) -> tuple[str, ...]:
    counts = (
        result.expected_count, result.received_count, result.duplicate_count, result.lost_count, result.unknown_count,
        result.max_unknown_count,
    )  # fmt: skip
    durations = (result.recovery_seconds, result.elapsed_seconds)
    return (
        name,
        *("" if count is None else f"{count:,}" for count in counts),
        *("" if seconds is None else f"{seconds:.0f} s" for seconds in durations),
        "FAILED" if result.has_failed else "passed",
        ", ".join(f"{fault} {count:,}" for fault, count in result.fault_counts.most_common()),
    )
