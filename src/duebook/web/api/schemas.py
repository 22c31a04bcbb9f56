"""Request and response types that several routes share."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Literal

from litestar.params import QueryParameter
from msgspec import Struct

MAX_RUN_NUMBER = 2**53  # JSON clients represent integers exactly up to this value

Limit = Annotated[int, QueryParameter(ge=1, le=10_000, description="The maximum number of items.")]
Cursor = Annotated[str | None, QueryParameter(description="The `next` value of the previous page.")]
RunCursor = Annotated[int, QueryParameter(ge=0, le=MAX_RUN_NUMBER)]


class Page[T](Struct):
    items: list[T]
    next: str | None = None
    """The cursor to pass as `after`, with the same filters. Null on the last page."""


def paginate[T](results: Iterable[T], limit: int, get_cursor: Callable[[T], object]) -> Page[T]:
    items = list(islice(results, limit + 1))
    return Page(items[:limit], str(get_cursor(items[limit - 1])) if len(items) > limit else None)


class Count(Struct):
    count: int


class Health(Struct):
    status: Literal["ok"]


class Body(Struct, kw_only=True, forbid_unknown_fields=True):
    pass
