"""Routes that repair the ledger."""

from typing import Annotated

from litestar import post
from litestar.params import JSONBody
from msgspec import Meta
from msgspec.structs import asdict

from duebook.results import DeliveryFilter, Reconciled
from duebook.web.api.schemas import Body, Count
from duebook.web.request import AppRequest


class RepairBody(DeliveryFilter, frozen=True, kw_only=True, forbid_unknown_fields=True):
    keys: Annotated[list[str], Meta(min_length=1)] | None = None
    yes: bool = False


class ResolveBody(RepairBody, frozen=True, kw_only=True):
    sent: bool


class BackfillBody(Body):
    notice: str
    since: str
    until: str | None = None
    id: str | None = None
    tenant: str | None = None
    yes: bool = False


class RestoredBody(Body):
    until: str


@post("/retry", sync_to_thread=True, status_code=200)
def retry_deliveries(request: AppRequest, data: JSONBody[RepairBody]) -> Count:
    """Requeue failed or expired deliveries."""
    return Count(request.book.retry(**asdict(data)))


@post("/resolve", sync_to_thread=True, status_code=200)
def resolve_deliveries(request: AppRequest, data: JSONBody[ResolveBody]) -> Count:
    """Mark unknown deliveries as sent, or requeue them if `sent` is false."""
    return Count(request.book.resolve(**asdict(data)))


@post("/send-again", sync_to_thread=True, status_code=200)
def resend_deliveries(request: AppRequest, data: JSONBody[RepairBody]) -> Count:
    """Queue a second message for deliveries that were sent."""
    return Count(request.book.send_again(**asdict(data)))


@post("/backfill", sync_to_thread=True, status_code=200)
def backfill_deliveries(request: AppRequest, data: JSONBody[BackfillBody]) -> Count:
    """Queue past occurrences that have no delivery."""
    return Count(request.book.backfill(**asdict(data)))


@post("/reconcile", status_code=200)
async def reconcile_deliveries(request: AppRequest) -> Reconciled:
    """Resolve unknown deliveries by a provider lookup or an idempotent replay."""
    return await request.book.areconcile()


@post("/restored", sync_to_thread=True, status_code=200)
def record_restore(request: AppRequest, data: JSONBody[RestoredBody]) -> Count:
    """After restoring a backup, mark unfinished deliveries due by `until` as unknown."""
    return Count(request.book.restored(data.until))


@post("/prune", status_code=200)
async def prune_deliveries(request: AppRequest) -> Count:
    """Delete deliveries older than `retain`."""
    return Count(await request.book.aprune())


ROUTES = (
    retry_deliveries, resolve_deliveries, resend_deliveries, backfill_deliveries, reconcile_deliveries, record_restore,
    prune_deliveries,
)  # fmt: skip
