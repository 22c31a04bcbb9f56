"""HTML rendering and static files. Values are escaped, and the CSP blocks scripts and third-party resources."""

import datetime as dt
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import Response, get

from duebook import recurrence
from duebook.web.problems import to_problem
from duebook.web.request import AppRequest

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@cache
def _read_resource(path: str) -> str:
    return files("duebook.web").joinpath(path).read_text("utf-8")


def _format_time(instant: dt.datetime, tz: str | None = None) -> str:
    return f"{instant.astimezone(recurrence.get_zone(tz or 'UTC')):%Y-%m-%d %H:%M:%S}"


_environment = Environment(
    loader=PackageLoader("duebook.web"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {"intcomma": lambda number: f"{round(number):,}", "datetime": _format_time}
_environment.globals["urlencode"] = lambda **values: urlencode({name: value for name, value in values.items() if value})


def render_page(request: AppRequest, template: str, status_code: int = 200, /, **context: Any) -> Response[str]:
    html = _environment.get_template(f"{template}.html").render(root=request.root_url, **context)
    return Response(html, status_code=status_code, media_type="text/html", headers=_SECURITY_HEADERS)


def render_error(request: Any, error: Exception) -> Response[str]:
    problem = to_problem(error)
    return render_page(AppRequest(request.scope), "message", problem.status, problem=problem)


def redirect_to(request: AppRequest, path: str) -> Response[str]:
    return Response("", status_code=303, media_type="text/html", headers={"Location": request.root_url + path})


@get("/style.css", media_type="text/css", response_headers={"Cache-Control": "max-age=300"})
async def get_stylesheet() -> str:
    return _read_resource("static/style.css")


@get("/icon.svg", media_type="image/svg+xml")
async def get_icon() -> str:
    return _read_resource("static/icon.svg")


ROUTES = (get_stylesheet, get_icon)
