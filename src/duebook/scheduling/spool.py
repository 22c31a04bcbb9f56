"""Read and validate an import's whole input before its transaction begins, so that slow input holds no lock."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryFile
from typing import IO, Self

import msgspec
from msgspec import Struct

from duebook.db.schedules import PAGE_DATA_CHARACTERS, PAGE_SIZE, ScheduleFields
from duebook.db.staging import Staging
from duebook.errors import InvalidInput
from duebook.models import Row
from duebook.notice_config import NoticeConfig
from duebook.scheduling.identity import is_address_id
from duebook.scheduling.source_blocks import BlockCause
from duebook.scheduling.validation import find_address_of_invalid_row, find_id_of_invalid_row, validate_schedule
from duebook.util.addresses import canonicalize_address
from duebook.util.text import sanitize_text


class ValidRow(Struct, array_like=True, gc=False):
    line: int
    fields: ScheduleFields

    def reject(self, error: InvalidInput, block_cause: BlockCause | None = None) -> RejectedRow:
        return RejectedRow.from_error(self.line, self.fields.id, self.fields.to, error, block_cause)


class RejectedRow(Struct, array_like=True, gc=False):
    line: int
    id: str | None
    to: str | None
    message: str
    summary: str
    """`message` without the location and the value."""
    block_cause: BlockCause | None
    """Set if the row's saved schedule must not be sent."""

    @classmethod
    def from_error(
        cls, line: int, id: str | None, to: str | None, error: InvalidInput, block_cause: BlockCause | None
    ) -> Self:
        message = str(error if error.location else error.add_location(f"line {line}"))
        summary = sanitize_text(f"{error.field}: {error.remedy}")
        return cls(line, id, to, message.encode(errors="replace").decode(), summary, block_cause)


class BatchFile[T]:
    """Lists of rows in a temporary file."""

    def __init__(self, file: IO[bytes], batch_type: type[list[T]]) -> None:
        self._file, self._decoder = file, msgspec.msgpack.Decoder(batch_type)
        self._batch_sizes: list[int] = []
        self.row_count = 0

    def append(self, batch: list[T]) -> None:
        if batch:
            self._file.seek(0, os.SEEK_END)
            self._batch_sizes.append(self._file.write(msgspec.msgpack.encode(batch)))
            self.row_count += len(batch)

    def __iter__(self) -> Iterator[list[T]]:
        self._file.seek(0)
        for size in self._batch_sizes:
            yield self._decoder.decode(self._file.read(size))


class Spool:
    """An import's input. The ids of its valid rows are distinct."""

    def __init__(self, valid_file: IO[bytes], rejected_file: IO[bytes], staging: Staging) -> None:
        self.valid, self.rejected = BatchFile(valid_file, list[ValidRow]), BatchFile(rejected_file, list[RejectedRow])
        self.staging = staging
        self.row_count = 0
        self.has_unidentified_row = False
        self.absent_fields: frozenset[str] = frozenset()
        self.unterminated_row: Row | None = None
        """If it is valid, it is alone in the last batch of `valid`."""

    def load(self, rows: Iterable[Row], config: NoticeConfig) -> None:
        valid: list[ValidRow] = []
        rejected: list[RejectedRow] = []
        data_size = 0
        for row in rows:
            if row.is_unterminated or len(valid) + len(rejected) == PAGE_SIZE or data_size >= PAGE_DATA_CHARACTERS:
                self._append_batch(valid, rejected)
                valid, rejected, data_size = [], [], 0
                self.unterminated_row = row if row.is_unterminated else None
            self.absent_fields = row.absent_fields
            try:
                if row.error:
                    raise row.error
                fields = validate_schedule(row.schedule, config)
            except InvalidInput as error:
                id, to = find_id_of_invalid_row(row.schedule, config), find_address_of_invalid_row(row.schedule, config)
                block_cause = BlockCause.OPT_OUT if row.is_opt_out else None
                rejected.append(RejectedRow.from_error(row.line, id, to, error, block_cause))
                self.has_unidentified_row |= id is None
            else:
                valid.append(ValidRow(row.line, fields))
                data_size += len(fields.data)
        self._append_batch(valid, rejected)

    def _append_batch(self, valid: list[ValidRow], rejected: list[RejectedRow]) -> None:
        self.row_count += len(valid) + len(rejected)
        addresses = [canonicalize_address(row.fields.to) for row in valid]
        entries = [(row, to, is_address_id(row.fields.id, to)) for row, to in zip(valid, addresses, strict=True)]
        seen_ids = set(self.staging.find_incoming([row.fields.id for row in valid]))
        seen_addresses = self.staging.insert_address_ids([address for _, address, is_id in entries if is_id])
        distinct, incoming = [], list[tuple[str, str | None]]()
        rejected_ids = [row.id for row in rejected if row.id]
        for row, address, is_id in entries:
            id = row.fields.id
            if id in seen_ids or (is_id and address in seen_addresses):
                rejected.append(row.reject(InvalidInput("id", id, "is repeated; give each row an id of its own")))
                continue
            seen_ids.add(id)
            if is_id:
                seen_addresses.add(address)
            distinct.append(row)
            incoming.append((id, address))
        self.staging.insert_incoming(incoming + [(id, None) for id in rejected_ids])
        self.valid.append(distinct)
        self.rejected.append(rejected)


@contextmanager
def spool_rows(rows: Iterable[Row], config: NoticeConfig) -> Iterator[Spool]:
    with TemporaryFile() as valid_file, TemporaryFile() as rejected_file, closing(Staging()) as staging:
        spool = Spool(valid_file, rejected_file, staging)
        spool.load(rows, config)
        yield spool
