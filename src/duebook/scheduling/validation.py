"""Validate a schedule and normalize its fields. Every way to save a schedule goes through this module."""

import re
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import msgspec

from duebook import limits, recurrence
from duebook.data_types.cell_format import attach_formats, find_decimal_formats
from duebook.db.schedules import ScheduleFields
from duebook.errors import NO_VALUE, InvalidInput
from duebook.models import Schedule
from duebook.notice_config import NoticeConfig
from duebook.util import addresses

_IDENTIFIER = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{limits.ID_CHARACTERS}}}")
_LOCALE = re.compile(r"[A-Za-z]{2,3}(?:[-_][A-Za-z0-9]{2,8}){0,3}")
_THREE_DECIMALS = re.compile(rb'\.\d{3}"')
_encode_json = msgspec.json.Encoder(order="deterministic").encode


def validate_schedule(schedule: Schedule, config: NoticeConfig) -> ScheduleFields:
    if schedule.notice != config.name:
        raise InvalidInput("notice", schedule.notice, f"must be {config.name!r}, the notice being imported")
    if not isinstance(schedule.to, str) or not schedule.to:
        raise InvalidInput("to", schedule.to or NO_VALUE, "give the recipient's address")
    if schedule.active not in (None, True, False):
        raise InvalidInput("active", schedule.active, "use true or false")
    if schedule.locale and not _LOCALE.fullmatch(validate_identifier("locale", schedule.locale)):
        raise InvalidInput("locale", schedule.locale, "use a language tag, such as fr or pt-BR")
    to = addresses.normalize_recipient(schedule.to, config.channel.carries)
    return ScheduleFields(
        id=validate_identifier("id", to if schedule.id is None else schedule.id),
        to=to,
        tz=recurrence.normalize_zone(schedule.tz) if schedule.tz else None,
        when=recurrence.normalize_rule(schedule.when) if schedule.when else None,
        at=recurrence.normalize_time(schedule.at) if schedule.at else None,
        deadline=recurrence.normalize_moment(schedule.deadline, "deadline") if schedule.deadline else None,
        repeat=recurrence.normalize_repeat(schedule.repeat) if schedule.repeat else None,
        start=recurrence.normalize_moment(schedule.start, "start") if schedule.start else "",
        end=recurrence.normalize_moment(schedule.end, "end") if schedule.end else None,
        tenant="" if schedule.tenant in (None, "") else validate_identifier("tenant", schedule.tenant),
        calendar=validate_identifier("calendar", schedule.calendar) if schedule.calendar else None,
        locale=schedule.locale or None,
        data=encode_data(schedule.data) if schedule.data else "{}",
        active=None if schedule.active is None else bool(schedule.active),
    )


def find_id_of_invalid_row(schedule: Schedule, config: NoticeConfig) -> str | None:
    """Return the id that `schedule` would have if it were valid, or None if that is unknown too."""
    try:
        id = find_address_of_invalid_row(schedule, config) if schedule.id in (None, "") else schedule.id
        return validate_identifier("id", id)
    except InvalidInput:
        return None


def find_address_of_invalid_row(schedule: Schedule, config: NoticeConfig) -> str | None:
    try:
        return addresses.normalize_recipient(str(schedule.to or ""), config.channel.carries)
    except InvalidInput:
        return None


def validate_identifier(field: str, value: object) -> str:
    """Return `value`, converting an integer or a UUID to text."""
    if type(value) is int or isinstance(value, UUID):
        value = str(value)
    elif isinstance(value, float | bytes):  # their text differs from that of the same id as an integer or a string
        raise InvalidInput(field, value, f"has the type {type(value).__name__}; use text, an integer or a UUID")
    if not (isinstance(value, str) and _IDENTIFIER.fullmatch(value)):
        raise InvalidInput(field, value, f"use 1 to {limits.ID_CHARACTERS} characters of text, on one line")
    return value


def encode_data(data: Mapping[str, Any]) -> str:
    if not isinstance(data, (dict, Mapping)):  # dict first, because that check is much faster
        raise InvalidInput("data", type(data).__name__, "must be an object of names and values")
    try:
        encoded = _encode_json(data if type(data) is dict else dict(data))
        if _THREE_DECIMALS.search(encoded) and (formats := find_decimal_formats(data)):
            encoded = _encode_json(attach_formats(data, formats))
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidInput("data", NO_VALUE, f"must be serializable as JSON ({type(error).__name__})") from None
    if len(encoded) > limits.DATA_BYTES:
        remedy = f"is {len(encoded):,} bytes, over the limit of {limits.DATA_BYTES:,}; look large values up in `render`"
        raise InvalidInput("data", NO_VALUE, remedy)
    if encoded.count(b"{") + encoded.count(b"[") > limits.DATA_DEPTH and _measure_depth(data) > limits.DATA_DEPTH:
        raise InvalidInput("data", NO_VALUE, f"is nested more than {limits.DATA_DEPTH} deep; flatten it")
    return encoded.decode()


def _measure_depth(value: object) -> int:
    depth, values = 0, [value]
    while containers := [
        v.values() if isinstance(v, Mapping) else v for v in values if isinstance(v, Mapping | list | tuple)
    ]:
        depth, values = depth + 1, [*container for container in containers]
    return depth
