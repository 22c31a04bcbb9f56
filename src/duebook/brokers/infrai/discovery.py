"""Validation of Duebook's requests against Infrai's discovery schemas."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from duebook.brokers.infrai import contract
from duebook.brokers.infrai.client import Client, suppress_status
from duebook.brokers.infrai.contract import Capability, Json

_SCHEMA_TYPES: dict[type, set[str]] = {str: {"string"}, int: {"integer", "number"}, dict: {"object"}}

_SAMPLE_BODIES = {
    "cron.create": contract.build_job_variants(
        "duebook-tick", "*/5 * * * *", "https://example.org/v1/tick", "secret", contract.MAX_JOB_TIMEOUT_SECONDS
    ),
    "queue.create": [contract.build_queue_body("duebook")],
    "queue.publish": [contract.build_publish_body("duebook", {"keys": []})],
    "queue.consume": [
        contract.build_consume_body("duebook", contract.MAX_BATCH_SIZE, contract.VISIBILITY_TIMEOUT_SECONDS)
    ],
    "queue.ack": [contract.build_ack_body("duebook", "id")],
    "queue.nack": [contract.build_ack_body("duebook", "id")],
}


class CheckResult(msgspec.Struct):
    capability: str
    problems: list[str]


async def check_routes(client: Client) -> list[CheckResult]:
    """Return one result for each of `contract.ROUTES`. The requests are read-only and unauthenticated."""
    return [CheckResult(capability, await _check_route(client, capability)) for capability in contract.ROUTES]


def find_best_variant(capability: str, variants: list[Json], description: Capability) -> tuple[Json, list[str]]:
    """Return the request body in `variants` with the fewest schema violations, and those violations."""
    if not description.params:
        return variants[0], []
    results = [(body, list(_find_violations(capability, body, description.params))) for body in variants]
    return min(results, key=lambda result: len(result[1]))


async def _check_route(client: Client, capability: str) -> list[str]:
    with suppress_status(contract.NOT_FOUND):
        return _compare_route(capability, await client.describe_capability(capability))
    return ["the discovery API does not list the capability"]


def _compare_route(capability: str, description: Capability) -> list[str]:
    problems = [] if description.available else ["the capability is marked unavailable"]
    expected, actual = " ".join(contract.ROUTES[capability]), f"{description.method.upper()} {description.path}"
    if _strip_parameter_names(expected) != _strip_parameter_names(actual):
        problems.append(f"expected the route {expected}, but found {actual}")
    if capability in _SAMPLE_BODIES and not description.params:
        problems.append("`params` has no schema, so the request was not validated")
    return problems + find_best_variant(capability, _SAMPLE_BODIES.get(capability, [{}]), description)[1]


def _strip_parameter_names(route: str) -> str:
    return re.sub(r"\{\w+\}", "{}", route)


def _find_violations(capability: str, body: Json, schema: contract.Schema) -> Iterator[str]:
    body = contract.add_idempotency_key(capability, body, "key")
    missing_fields = [name for name in schema.required if name not in body]
    path_parameter_count = contract.ROUTES[capability][1].count("{")  # `required` may list these, under any name
    if len(missing_fields) > path_parameter_count:
        yield from (f"`{name}` is required, but is not sent" for name in missing_fields)
    for name, value in body.items():
        field_schema = schema.properties.get(name, False)
        if field_schema is False:
            yield f"`{name}` is sent, but is not in the schema"
        elif field_schema is not True and (constraint := _find_violated_constraint(value, field_schema)):
            yield f"`{name}` must be {constraint}"


def _find_violated_constraint(value: Any, schema: Json) -> str | None:
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if types and _SCHEMA_TYPES[type(value)].isdisjoint(types):
        return f"of type {' or '.join(types)}"
    if "enum" in schema and value not in schema["enum"]:
        return f"one of {schema['enum']}"
    if isinstance(value, int) and value > schema.get("maximum", value):
        return f"at most {schema['maximum']}"
    if isinstance(value, int) and value < schema.get("minimum", value):
        return f"at least {schema['minimum']}"
    return None
