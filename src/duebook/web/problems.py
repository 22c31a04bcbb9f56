"""Conversion of exceptions to problem details (RFC 9457)."""

import logging
import re
import traceback
from http import HTTPStatus
from typing import Any

from litestar import Response
from litestar.exceptions import HTTPException, ValidationException
from msgspec import Struct

from duebook.channels.base import Unverified
from duebook.errors import NO_VALUE, InvalidInput, LedgerUnavailable, NeedsConsent, NotFound

logger = logging.getLogger("duebook")

MEDIA_TYPE = "application/problem+json"
ALIAS_PREFIX = "query_"
"""Prefixes a handler argument whose query parameter may have a name that Litestar reserves, such as `state`."""

_STATUS_BY_ERROR = ((Unverified, 401), (NotFound, 404), (NeedsConsent, 409), (InvalidInput, 400))
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}
_PARAMETER_BY_FLAG = {
    "--yes": "yes=true", "--skip-invalid": "skip_invalid=true", "--send-past": "past=send", "--skip-past": "past=skip",
}  # fmt: skip
_CLI_FLAG = re.compile("|".join(_PARAMETER_BY_FLAG))
_PYTHON_ARGUMENT = re.compile(r" \((?:yes|skip_invalid|past)=[^)]*\)")


class Problem(Struct, omit_defaults=True):
    status: int
    title: str
    detail: str
    field: str | None = None
    problems: list[str] | None = None
    """The errors of the first 100 invalid rows of an import."""


def to_problem(error: Exception) -> Problem:
    match error:
        case ValidationException():
            return to_problem(_to_invalid_input(error))
        case InvalidInput():
            status = next(status for error_type, status in _STATUS_BY_ERROR if isinstance(error, error_type))
            detail = _CLI_FLAG.sub(lambda flag: _PARAMETER_BY_FLAG[flag[0]], _PYTHON_ARGUMENT.sub("", str(error)))
            return Problem(status, HTTPStatus(status).phrase, detail, error.field, getattr(error, "problems", None))
        case LedgerUnavailable():
            status, detail = 503, "the database is unavailable; the request can be retried safely"
        case ConnectionError():
            status, detail = 503, "the connection to a provider failed; retry the request"
        case HTTPException() if error.status_code != 500:
            status, detail = error.status_code, error.detail
        case _:
            # Omit the path and the exception's message, which can contain tokens or personal data.
            stack = "".join(traceback.format_tb(error.__traceback__))
            logger.error("a request failed with %s\n%s", type(error).__name__, stack)
            status, detail = 500, "internal error in Duebook; the traceback is in the service's log"
    return Problem(status, HTTPStatus(status).phrase, detail)


def create_response(_: object, error: Exception) -> Response[Any]:
    problem = to_problem(error)
    headers = _HEADERS_BY_STATUS.get(problem.status, {}) | (getattr(error, "headers", None) or {})
    return Response(problem, status_code=problem.status, media_type=MEDIA_TYPE, headers=headers)


def _to_invalid_input(error: ValidationException) -> InvalidInput:
    """Convert Litestar's error for an invalid query parameter or a missing body."""
    if missing := re.match(r"Missing required \w+ parameter '(\w+)'", error.detail):
        return InvalidInput(missing[1], NO_VALUE, "is missing; the parameter is required")
    first = error.extra[0] if isinstance(error.extra, list) else {"key": "request", "message": error.detail}
    if first.get("key", "data") == "data":
        return InvalidInput("body", NO_VALUE, "is missing; send a JSON body")
    return InvalidInput(first["key"].removeprefix(ALIAS_PREFIX), NO_VALUE, first["message"])
