"""Routes that read deliveries and the run log."""

from itertools import batched, chain
from typing import Annotated, Any

import msgspec
from litestar import get
from litestar.di import NamedDependency, Provide
from litestar.params import FromPath, QueryParameter, SkipValidation
from litestar.response import Stream

from duebook.csv_export import generate_csv_lines
from duebook.results import Delivery, DeliveryFilter, Proof, Run
from duebook.web.api.schemas import MAX_RUN_NUMBER, Cursor, Limit, Page, RunCursor, paginate
from duebook.web.problems import ALIAS_PREFIX
from duebook.web.request import AppRequest

_CSV_CHUNK_LINES = 500
_DESCRIPTIONS = {
    "cohort": "The local date of the occurrence, or of its deadline.",
    "since": "The earliest cohort, inclusive.",
    "until": "The latest cohort, inclusive.",
}

# One query parameter for each field of `DeliveryFilter` except `keys`. `to_builtins` restores the field names.
_FilterQuery = msgspec.defstruct(
    "FilterQuery",
    [
        (
            ALIAS_PREFIX + name,
            Annotated[field.type, QueryParameter(name=name, description=_DESCRIPTIONS.get(name))],
            None,
        )
        for field in msgspec.structs.fields(DeliveryFilter)
        if (name := field.name) != "keys"
    ],
    rename=lambda name: name.removeprefix(ALIAS_PREFIX),
)
_DEPENDENCIES = {"filters": Provide(_FilterQuery, sync_to_thread=False)}
Filters = NamedDependency[SkipValidation[Any]]


@get("/deliveries", sync_to_thread=True, dependencies=_DEPENDENCIES)
def list_deliveries(request: AppRequest, filters: Filters, after: Cursor = None, limit: Limit = 100) -> Page[Delivery]:
    """List deliveries and their states."""
    deliveries = request.book.deliveries(after=after, **msgspec.to_builtins(filters))
    return paginate(deliveries, limit, lambda delivery: delivery.key)


@get("/deliveries/{key:str}", sync_to_thread=True)
def get_delivery(request: AppRequest, key: FromPath[str]) -> Delivery:
    """Get a delivery."""
    return request.book.delivery(key)


@get("/deliveries/{key:str}/proof", sync_to_thread=True)
def get_proof(request: AppRequest, key: FromPath[str]) -> Proof:
    """Get a delivery with its history, and its message if stored."""
    return next(request.book.proofs(keys=[request.book.delivery(key).key]))


@get("/proof", sync_to_thread=True, dependencies=_DEPENDENCIES)
def list_proof(request: AppRequest, filters: Filters, after: Cursor = None, limit: Limit = 100) -> Page[Proof]:
    """List deliveries with their history and stored messages."""
    return paginate(request.book.proofs(after=after, **msgspec.to_builtins(filters)), limit, lambda proof: proof.key)


@get("/proof.csv", sync_to_thread=True, dependencies=_DEPENDENCIES, media_type="text/csv")
def download_proof(request: AppRequest, filters: Filters) -> Stream:
    """Download proof of notice as CSV."""
    lines = generate_csv_lines(request.book.proofs(**msgspec.to_builtins(filters)))
    chunks = map("".join, batched(lines, _CSV_CHUNK_LINES, strict=False))
    first_chunk = next(chunks)  # raises for an invalid filter before the response starts
    return Stream(chain([first_chunk], chunks), headers={"Content-Disposition": 'attachment; filename="proof.csv"'})


@get("/runs", sync_to_thread=True)
def list_runs(request: AppRequest, after: RunCursor = MAX_RUN_NUMBER, limit: Limit = 100) -> Page[Run]:
    """List scans and ticks, newest first."""
    return paginate(request.book.runs(limit + 1, before=after), limit, lambda run: run.number)


ROUTES = (list_deliveries, get_delivery, get_proof, list_proof, download_proof, list_runs)
