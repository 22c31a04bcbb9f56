"""Export proofs as CSV, escaped against spreadsheet formula injection."""

import csv
from collections.abc import Iterable, Iterator

import msgspec

from duebook.results import Proof


class _PassthroughWriter:
    """Makes `writerow` return the formatted line."""

    def write(self, line: str) -> str:
        return line


def generate_csv_lines(proofs: Iterable[Proof]) -> Iterator[str]:
    writer = csv.writer(_PassthroughWriter())
    yield writer.writerow(Proof.__struct_fields__)
    for proof in proofs:
        yield writer.writerow(map(_format_cell, msgspec.to_builtins(proof).values()))


def _format_cell(value: object) -> object:
    if isinstance(value, list | dict):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
