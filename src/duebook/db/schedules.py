"""Schedules, as the application saved them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import astuple

from duebook.data_types.cell_format import decode_data
from duebook.db.plans import Plan
from duebook.db.transaction import Row, Transaction
from duebook.results import SavedSchedule, to_datetime
from duebook.util.addresses import list_spellings

PAGE_SIZE = 2000
PAGE_DATA_CHARACTERS = 2 * 1024 * 1024


class ScheduleFields(Row, frozen=True):
    """A schedule's validated fields. Before it is saved, `start` may be "" and `active` may be None."""

    id: str
    to: str
    tz: str | None
    when: str | None
    at: str | None
    deadline: str | None
    repeat: str | None
    start: str
    end: str | None
    tenant: str
    calendar: str | None
    locale: str | None
    data: str
    active: bool | None


class ScheduleRow(ScheduleFields, frozen=True):
    """A saved schedule, joined with its plan."""

    number: int
    notice: str
    created_at: float
    removed_at: float | None
    has_left_source: bool
    """A sync removed the schedule, or found that the row of this erased schedule was gone."""
    stopped_at: float | None
    """When `check` deactivated the schedule. It is cleared by a reactivation or a change of the deadline."""
    next_at: int | None
    timing: str | None
    cursor: str
    error: str | None
    """Why the schedule's rule cannot be evaluated."""

    def to_result(self) -> SavedSchedule:
        return SavedSchedule(
            notice=self.notice,
            id=self.id,
            to=self.to,
            tz=self.tz,
            when=self.when,
            at=self.at,
            deadline=self.deadline,
            repeat=self.repeat,
            start=self.start,
            end=self.end,
            tenant=self.tenant or None,
            calendar=self.calendar,
            locale=self.locale,
            active=bool(self.active),
            data=decode_data(self.data),
            next_due_at=None if self.error else to_datetime(self.next_at),
            problem=self.error,
        )


class AddressRow(Row, frozen=True):
    id: str
    to: str


class ScheduleSummary(Row, frozen=True):
    id: str
    to: str
    deadline: str | None
    tenant: str
    number: int
    is_removed: bool
    data_size: int


class ErasedRow(Row, frozen=True):
    id: str
    """The pseudonym."""
    number: int
    has_left_source: bool


def find_schedule(tx: Transaction, notice: str, id: str) -> ScheduleRow | None:
    """Like the other `find` functions, this also returns a removed schedule."""
    return next(iter(find_schedules(tx, [(notice, id)])), None)


def find_schedules(
    tx: Transaction, notices_and_ids: Sequence[tuple[str, str]], *, lock: bool = False
) -> list[ScheduleRow]:
    return tx.fetch_all(ScheduleRow, "schedules.lock_by_id" if lock else "schedules.find_by_id", notices_and_ids)


def find_schedules_by_number(tx: Transaction, numbers: Iterable[int]) -> list[ScheduleRow]:
    return tx.fetch_all(ScheduleRow, "schedules.find_by_number", [(number,) for number in sorted(set(numbers))])


def find_schedules_by_address(tx: Transaction, addresses: Iterable[str]) -> list[ScheduleRow]:
    """Compare every spelling, across all notices."""
    return list(dict.fromkeys(tx.fetch_all(ScheduleRow, "schedules.find_by_address", _build_address_batch(addresses))))


def find_schedules_by_former_address(tx: Transaction, address_hash: str) -> list[ScheduleRow]:
    return tx.fetch_all(ScheduleRow, "schedules.find_by_former_address", address_hash=address_hash)


def find_summaries(tx: Transaction, notice: str, ids: Iterable[str]) -> list[ScheduleSummary]:
    return tx.fetch_all(ScheduleSummary, "schedules.find_summaries", [(notice, id) for id in ids])


def find_address_id_summaries(tx: Transaction, notice: str, addresses: Iterable[str]) -> list[ScheduleSummary]:
    """Return the schedules with any spelling of one of `addresses`, whose id may be an address too."""
    batch = _build_address_batch(addresses)
    return list(set(tx.fetch_all(ScheduleSummary, "schedules.find_address_id_summaries", batch, notice=notice)))


def has_schedules(tx: Transaction, notice: str) -> bool:
    """Removed schedules count."""
    return bool(tx.fetch_value(int, "schedules.count_first", notice=notice))


def list_erased(tx: Transaction, notice: str) -> list[ErasedRow]:
    return tx.fetch_all(ErasedRow, "schedules.list_erased", notice=notice)


def split_by_data_size[T](items: Iterable[T], get_data_size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield `items` in pages whose schedules can be loaded together."""
    page, data_size = list[T](), 0
    for item in items:
        page.append(item)
        if (data_size := data_size + get_data_size(item)) >= PAGE_DATA_CHARACTERS:
            yield page
            page, data_size = [], 0
    if page:
        yield page


def list_schedules(
    tx: Transaction, notice: str, *, after: str, tenant: str | None = None, limit: int = PAGE_SIZE
) -> list[ScheduleRow]:
    return tx.fetch_all(ScheduleRow, "schedules.page", notice=notice, tenant=tenant, after=after, limit=limit)


def iterate_address_pages(tx: Transaction, notice: str) -> Iterator[list[AddressRow]]:
    after = ""
    while page := tx.fetch_all(AddressRow, "schedules.page_addresses", notice=notice, after=after, limit=PAGE_SIZE):
        yield page
        after = page[-1].id


def lock_page_to_replan(
    tx: Transaction, notice: str, *, after: str, include_all: bool, default_calendar: str | None, revision: int
) -> list[ScheduleRow]:
    """Lock active schedules: all of them, or those whose calendar changed after `revision`."""
    return tx.fetch_all(
        ScheduleRow,
        "schedules.lock_page_to_replan",
        notice=notice,
        after=after,
        include_all=include_all,
        default_calendar=default_calendar,
        revision=revision,
        limit=PAGE_SIZE,
    )


def lock_imports(tx: Transaction, notice: str) -> None:
    """Wait for other imports of `notice`, which may lock its schedules in another order. Workers do not take it."""
    tx.execute(f"schedules.lock_imports_{tx.session.dialect.name}", notice=notice)


def insert_schedules(tx: Transaction, notice: str, schedules: Sequence[tuple[ScheduleFields, Plan]]) -> int:
    """Insert each schedule with its plan, skipping ids that exist. Return the number inserted."""
    inserted_count = tx.execute("schedules.insert", [astuple(fields) for fields, _ in schedules], notice=notice)
    tx.execute("plans.insert", [(notice, fields.id, *plan) for fields, plan in schedules])
    return inserted_count


def update_schedules(tx: Transaction, fields_by_number: dict[int, ScheduleFields]) -> None:
    tx.execute("schedules.update", [(number, *astuple(fields)) for number, fields in fields_by_number.items()])


def mark_schedules_removed(tx: Transaction, numbers: Iterable[int]) -> None:
    tx.execute("schedules.mark_removed", [(number,) for number in numbers])


def mark_schedule_stopped(tx: Transaction, number: int) -> None:
    tx.execute("schedules.mark_stopped", number=number)


def mark_left_source(tx: Transaction, numbers: Iterable[int]) -> None:
    tx.execute("schedules.mark_left_source", [(number,) for number in numbers])


def insert_former_addresses(tx: Transaction, hashes_by_number: dict[int, str]) -> None:
    tx.execute("schedules.insert_former_addresses", list(hashes_by_number.items()))


def _build_address_batch(addresses: Iterable[str]) -> list[tuple[str]]:
    spellings = {*(address, *list_spellings(address)) for address in addresses}
    # The SQL function lower() may fold only ASCII letters.
    spellings |= {*(each.upper(), each.capitalize()) for each in spellings if not each.isascii()}
    return [(spelling,) for spelling in sorted(spellings)]
