"""The three forms of a notice's `check`. Each becomes a callable that takes a `Due`, which `CheckRunner` invokes."""

from duebook.errors import NO_VALUE, InvalidInput, error_location
from duebook.models import HttpCheck, Query
from duebook.send_check.base import SendCheck
from duebook.send_check.function import FunctionSendCheck
lazy from duebook.send_check.http import HttpSendCheck
lazy from duebook.send_check.query import QuerySendCheck

__all__ = ["SendCheck", "build_send_check"]


def build_send_check(check: object, timeout_seconds: float) -> SendCheck:
    """Validate `check` without connecting to anything."""
    with error_location("check"):
        if isinstance(check, Query):
            return QuerySendCheck(check, timeout_seconds)
        if isinstance(check, HttpCheck):
            return HttpSendCheck(check, timeout_seconds)
    if callable(check):
        return FunctionSendCheck(check)
    raise InvalidInput("check", NO_VALUE, f"must be a function, a Query or an HttpCheck, not {type(check).__name__}")
