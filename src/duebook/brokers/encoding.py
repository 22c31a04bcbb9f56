"""The wire format of a message. On every broker, the body is `{"keys": ["#notice:schedule number:occurrence"]}`."""

import json

import msgspec

from duebook.brokers.base import BrokerMessage


class _Body(msgspec.Struct):
    keys: list[str]


def build_body(message: BrokerMessage) -> dict[str, list[str]]:
    return {"keys": list(message.keys)}


def encode_body(message: BrokerMessage) -> str:
    """Return the body as ASCII JSON, because SQS rejects some characters that are valid in a schedule id."""
    return json.dumps(build_body(message), separators=(",", ":"))


def parse_keys(body: object) -> list[str]:
    """Return the keys in a raw or decoded `body`, or [] for any other payload, such as a scheduler's scan trigger."""
    try:
        if isinstance(body, str | bytes):
            return msgspec.json.decode(body, type=_Body).keys
        return msgspec.convert(body, _Body).keys
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return []


def compute_amqp_priority(message: BrokerMessage) -> int:
    """Clamp `priority + 4` to 0-9. The default maps to 4, the highest value that a quorum queue treats as normal."""
    return max(0, min(9, 4 + message.priority))
