"""Routes that need no API token: the health check, signed provider webhooks and unsubscribe links."""

from litestar import Response, Router, get, post
from litestar.exceptions import ServiceUnavailableException
from litestar.params import FromPath

from duebook.admin.restore import find_copy_block
from duebook.channels.base import Callback, Unverified
from duebook.errors import NO_VALUE, NotFound
from duebook.web.api.schemas import Count, Health
from duebook.web.pages import render_error, render_page
from duebook.web.request import AppRequest


@get("/healthz", sync_to_thread=True)
def check_health(request: AppRequest) -> Health:
    """Check that the worker is running and the database responds, and that the ledger is not a blocked copy."""
    if task := request.service.worker.task:
        if task.done():
            raise ServiceUnavailableException("the worker has stopped; restart the service")
        with request.book.database.read() as tx:
            if block := find_copy_block(tx):
                raise ServiceUnavailableException(f"the ledger is a blocked copy; see `duebook {block.command}`")
    return Health("ok")


@post("/v1/events/{channel:str}", status_code=200)
async def receive_events(request: AppRequest, channel: FromPath[str]) -> Count:
    """Verify a provider's webhook and apply its events."""
    # The signature covers the URL that the provider requested, which a proxy may have rewritten.
    base_url = request.book.settings.public_url or f"{request.url.scheme}://{request.url.netloc}{request.mount_prefix}"
    query = request.scope["query_string"].decode("latin-1")
    url = f"{base_url.rstrip('/')}/v1/events/{channel}{'?' if query else ''}{query}"
    callback = Callback(url, dict(request.headers), await request.body())
    try:
        return Count(await request.book.receive_events(channel, callback))
    except NotFound:
        raise Unverified("channel", NO_VALUE, "is not set up to receive events") from None


@get("/{token:str}", sync_to_thread=True, media_type="text/html")
def show_unsubscribe_form(request: AppRequest, token: FromPath[str]) -> Response[str]:
    """Show the unsubscribe form. This has no side effects, because mail scanners follow links."""
    return render_page(request, "unsubscribe", notice=request.book.unsubscribe(token, dry_run=True), unsubscribed=False)


@post("/{token:str}", sync_to_thread=True, status_code=200, media_type="text/html")
def unsubscribe_address(request: AppRequest, token: FromPath[str]) -> Response[str]:
    """Unsubscribe, from the form or by a one-click request (RFC 8058)."""
    return render_page(request, "unsubscribe", notice=request.book.unsubscribe(token), unsubscribed=True)


def create_router() -> Router:
    unsubscribe_router = Router(
        "/unsubscribe",
        route_handlers=[show_unsubscribe_form, unsubscribe_address],
        exception_handlers={Exception: render_error},
    )
    return Router("/", route_handlers=[check_health, receive_events, unsubscribe_router], tags=["Public"])
