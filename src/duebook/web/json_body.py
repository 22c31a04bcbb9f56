"""Strict decoding of JSON request bodies, with errors that name the invalid field."""

import re
from typing import Any, get_args

import msgspec

from duebook import limits
from duebook.errors import NO_VALUE, InvalidInput, suggest_name

_MAX_CONTAINERS = 1_000_000  # three bytes of JSON can decode to a hundred bytes of memory
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_MISSING_FIELD = re.compile(r"Object missing required field `(.*)`")
_REASON_AND_PATH = re.compile(r"(.*?)(?: - at `\$\.?([^`]*)`)?", re.DOTALL)


def decode_body(body: bytes, body_type: Any) -> Any:
    if body.count(b"{") + body.count(b"[") > _MAX_CONTAINERS:
        raise InvalidInput("body", NO_VALUE, f"has more than {_MAX_CONTAINERS:,} objects and arrays; split the request")
    try:
        return msgspec.json.decode(body, type=body_type)
    except msgspec.ValidationError as error:
        raise _convert_error(error, body_type) from None
    except RecursionError:
        raise InvalidInput("body", NO_VALUE, f"exceeds the maximum nesting depth of {limits.DATA_DEPTH}") from None
    except ValueError as error:
        raise InvalidInput("body", NO_VALUE, f"must be JSON in UTF-8 ({error})") from None


def _convert_error(error: msgspec.ValidationError, body_type: Any) -> InvalidInput:
    match = _REASON_AND_PATH.fullmatch(str(error))
    assert match
    reason, path = match.groups("")
    if unknown := _UNKNOWN_FIELD.fullmatch(reason):
        name = unknown[1][:80]
        remedy = f"is not known; {suggest_name(name, _get_field_names(body_type))}"
        return InvalidInput(f"{path}.{name}".lstrip("."), NO_VALUE, remedy)
    if missing := _MISSING_FIELD.fullmatch(reason):
        return InvalidInput(f"{path}.{missing[1]}".lstrip("."), NO_VALUE, "is missing; the field is required")
    return InvalidInput(path or "body", NO_VALUE, reason[0].lower() + reason[1:200])


def _get_field_names(body_type: Any) -> list[str]:
    nested_names = [*_get_field_names(argument) for argument in get_args(body_type)]
    return [*getattr(body_type, "__struct_fields__", ()), *nested_names]
