"""Routes for monitoring, diagnostics and previews."""

from typing import Annotated, Any

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec.structs import asdict

from duebook.monitoring.results import Alert, Explanation, Finding, Forecast, Load, Status
from duebook.web.api.schemas import Body, Page
from duebook.web.request import AppRequest


class PreviewBody(Body):
    send_to: str
    date: str | None = None


@get("/status", sync_to_thread=True)
def get_status(
    request: AppRequest,
    notice: FromQuery[str | None] = None,
    tenant: FromQuery[str | None] = None,
    since: FromQuery[str | None] = None,
    until: FromQuery[str | None] = None,
    by_tenant: FromQuery[bool] = True,
) -> Status:
    """Count deliveries by cohort and state."""
    return request.book.status(notice, tenant=tenant, since=since, until=until, by_tenant=by_tenant)


@get("/alerts", sync_to_thread=True)
def list_alerts(request: AppRequest) -> Page[Alert]:
    """List the alerts that are firing."""
    return Page(request.book.alerts())


@get("/explain/{notice:str}/{id:str}", sync_to_thread=True)
def explain_schedule(
    request: AppRequest, notice: FromPath[str], id: FromPath[str], date: FromQuery[str | None] = None
) -> Page[Explanation]:
    """Explain why a message was or was not sent to an id or an address."""
    return Page(request.book.explain(notice, id, date))


@get("/forecast", sync_to_thread=True)
def get_forecast(
    request: AppRequest, ahead: FromQuery[str] = "24h", workers: Annotated[int, QueryParameter(ge=1, le=1000)] = 1
) -> Forecast:
    """Forecast upcoming bursts, and how many deliveries will expire unsent."""
    return request.book.forecast(ahead, workers=workers)


@get("/doctor")
async def run_doctor(
    request: AppRequest, cron: FromQuery[str | None] = None, zone: FromQuery[str | None] = None
) -> Page[Finding]:
    """Check the settings, the database, the channels and, if given, the tick schedule in `cron`."""
    return Page(await request.book.adoctor(cron=cron, zone=zone))


@get("/load", sync_to_thread=True)
def get_load(request: AppRequest) -> Page[Load]:
    """Count each channel's sends per hour, for the previous and the next 24 hours."""
    return Page(request.book.load())


@get("/preview/{notice:str}/{id:str}")
async def get_preview(
    request: AppRequest, notice: FromPath[str], id: FromPath[str], date: FromQuery[str | None] = None
) -> dict[str, Any]:
    """Render a schedule's next message, or its message for `date`."""
    return asdict(await request.book.apreview(notice, id, date=date))


@post("/preview/{notice:str}/{id:str}", status_code=200)
async def send_preview(
    request: AppRequest, notice: FromPath[str], id: FromPath[str], data: JSONBody[PreviewBody]
) -> dict[str, Any]:
    """Render a message and send it only to `send_to`."""
    return asdict(await request.book.apreview(notice, id, **asdict(data)))


@get("/metrics", sync_to_thread=True, media_type="text/plain; version=0.0.4")
def get_metrics(request: AppRequest) -> str:
    """Get metrics in the Prometheus text format."""
    return request.book.metrics()


ROUTES = (get_status, list_alerts, explain_schedule, get_forecast, run_doctor, get_load, get_preview, send_preview)
