"""The stored form of timings and cursors."""

import msgspec

from duebook import recurrence
from duebook.db.plans import Plan

decode_timing = msgspec.json.Decoder(recurrence.Timing).decode
decode_cursor = msgspec.json.Decoder(recurrence.Cursor).decode


def encode_json(value: msgspec.Struct) -> str:
    return msgspec.json.encode(value).decode()


def get_next_due_time(cursor: recurrence.Cursor) -> int | None:
    return cursor.next.at if cursor.next else None


def encode_plan(timing: recurrence.Timing | None, cursor: recurrence.Cursor) -> Plan:
    return Plan(get_next_due_time(cursor), encode_json(timing) if timing else None, encode_json(cursor))
