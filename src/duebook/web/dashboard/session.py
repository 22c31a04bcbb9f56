"""Stateless sessions and CSRF tokens. Both are signed with the API token, so rotating it ends every session."""

import hmac
import secrets
import time
from typing import Any
from urllib.parse import parse_qs

from litestar import Response, get, post
from litestar.exceptions import PermissionDeniedException

from duebook.web.auth import compare_secret
from duebook.web.pages import redirect_to, render_page
from duebook.web.request import AppRequest

_COOKIE_NAME = "duebook"
_SESSION_TTL_SECONDS = 12 * 3600


class LoginRequired(Exception):
    pass


@get("/login")
async def show_login_form(request: AppRequest) -> Response[str]:
    return render_page(request, "login", invalid_token=False)


@post("/login")
async def log_in(request: AppRequest) -> Response[str]:
    if not compare_secret(await get_form_value(request, "token"), request.service.credentials.token):
        return render_page(request, "login", 401, invalid_token=True)
    payload = f"{int(time.time()) + _SESSION_TTL_SECONDS}.{secrets.token_hex(16)}"
    return _redirect_with_cookie(request, "", f"{payload}.{_sign(request, 'session', payload)}", _SESSION_TTL_SECONDS)


@post("/logout")
async def log_out(request: AppRequest) -> Response[str]:
    return _redirect_with_cookie(request, "login", "", 0)


async def require_login(connection: Any, _: object) -> None:
    """Require a valid session and, for a POST, that session's CSRF token."""
    request = AppRequest(connection.scope, connection.receive)
    if not is_logged_in(request):
        raise LoginRequired
    if request.method == "POST" and not compare_secret(await get_form_value(request, "csrf"), get_csrf_token(request)):
        raise PermissionDeniedException("The CSRF token is missing or invalid. Reload the page and try again.")


def is_logged_in(request: AppRequest) -> bool:
    payload, _, signature = request.cookies.get(_COOKIE_NAME, "").rpartition(".")
    expires_at = payload.partition(".")[0]
    return compare_secret(signature, _sign(request, "session", payload)) and int(expires_at) > time.time()


def redirect_to_login(request: Any, _: Exception) -> Response[str]:
    return redirect_to(AppRequest(request.scope), "login")


def get_csrf_token(request: AppRequest) -> str:
    return _sign(request, "form", request.cookies[_COOKIE_NAME])


async def get_form_values(request: AppRequest, name: str) -> list[str]:
    return parse_qs((await request.body()).decode(errors="replace")).get(name, [])


async def get_form_value(request: AppRequest, name: str) -> str:
    return next(iter(await get_form_values(request, name)), "").strip()


def _sign(request: AppRequest, purpose: str, payload: str) -> str:
    key, message = request.service.credentials.token, f"{purpose}\0{payload}"
    return hmac.digest(key.encode(errors="replace"), message.encode(errors="replace"), "sha256").hex()


def _redirect_with_cookie(request: AppRequest, path: str, value: str, ttl_seconds: int) -> Response[str]:
    # Without Path, the browser scopes the cookie to the mount prefix. Origin has the client's scheme behind a proxy.
    secure = "; Secure" if request.headers.get("origin", request.url.scheme).startswith("https") else ""
    response = redirect_to(request, path)
    response.set_header("Set-Cookie", f"{_COOKIE_NAME}={value}; Max-Age={ttl_seconds}; HttpOnly; SameSite=Lax{secure}")
    return response
