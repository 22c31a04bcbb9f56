"""Routes for suppressions, data export and erasure."""

from litestar import delete, get, put
from litestar.params import FromPath, FromQuery

from duebook.errors import NotFound
from duebook.results import Export, Suppression
from duebook.web.api.schemas import Count, Page
from duebook.web.request import AppRequest


@get("/suppressions", sync_to_thread=True)
def list_suppressions(request: AppRequest) -> Page[Suppression]:
    """List suppressions and unsubscribes."""
    return Page(request.book.suppressions())


@put("/suppressions/{address:str}", sync_to_thread=True, status_code=204)
def add_suppression(request: AppRequest, address: FromPath[str], notice: FromQuery[str | None] = None) -> None:
    """Suppress an address for all notices, or only for `notice`."""
    request.book.suppress(address, notice=notice)


@delete("/suppressions/{address:str}", sync_to_thread=True)
def remove_suppression(request: AppRequest, address: FromPath[str], notice: FromQuery[str | None] = None) -> None:
    """Remove an address's suppression, or its unsubscribe from `notice`."""
    if not request.book.lift(address, notice=notice):
        raise NotFound("address", address, "is not suppressed; to remove an unsubscribe, pass `notice`")


@get("/people/{person:str}", sync_to_thread=True)
def export_person(request: AppRequest, person: FromPath[str], notice: FromQuery[str | None] = None) -> Export:
    """Export all data stored for an address or an id."""
    return request.book.export(person, notice)


@delete("/people/{person:str}", sync_to_thread=True, status_code=200)
def erase_person(request: AppRequest, person: FromPath[str], notice: FromQuery[str | None] = None) -> Count:
    """Erase the data of an address or an id. Totals and hashed suppressions remain."""
    return Count(request.book.erase(person, notice))


ROUTES = (list_suppressions, add_suppression, remove_suppression, export_person, erase_person)
