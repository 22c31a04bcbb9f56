"""Every assumption that Duebook makes about Infrai's API. None has been tested against the live service.

Each is marked *official* (documented by Infrai), *unofficial* (observed only in third-party clients) or
*disputed* (the sources conflict). `duebook infrai check` validates the requests against the discovery schemas.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

type Json = dict[str, Any]

API_URL = "https://api.infrai.cc"

ROUTES = {
    # official
    "cron.create": ("POST", "/v1/cron/create"),
    "cron.list": ("GET", "/v1/cron/list"),
    "queue.create": ("POST", "/v1/queue/create"),
    "queue.publish": ("POST", "/v1/queue/publish"),
    # unofficial
    "cron.get": ("GET", "/v1/cron/get/{id}"),
    "cron.pause": ("POST", "/v1/cron/pause/{id}"),
    "cron.resume": ("POST", "/v1/cron/resume/{id}"),
    "cron.trigger": ("POST", "/v1/cron/trigger/{id}"),
    "cron.delete": ("DELETE", "/v1/cron/delete/{id}"),
    "cron.runs.list": ("GET", "/v1/cron/runs/list/{id}"),
    "queue.consume": ("POST", "/v1/queue/consume"),
    "queue.ack": ("POST", "/v1/queue/ack"),
    "queue.nack": ("POST", "/v1/queue/nack"),
}
DISCOVERY_PATH = "/v1/discovery/{id}"  # official: unauthenticated, and the response has no envelope
IDEMPOTENCY_HEADER = "Idempotency-Key"  # official
NOT_FOUND, CONFLICT = 404, 409  # undocumented: the conventional statuses for a missing and a duplicate queue

# unofficial
CURSOR_PARAMETER = "cursor"
MAX_JOB_TIMEOUT_SECONDS = 900
MAX_BATCH_SIZE = 10
VISIBILITY_TIMEOUT_SECONDS = 60  # the largest value observed in a client


class ErrorBody(msgspec.Struct):
    """Unofficial."""

    code: str | int | None = None
    message: str | None = None
    hint: str | None = None
    retryable: bool | None = None


class Metadata(msgspec.Struct):
    request_id: str | None = None


class Envelope(msgspec.Struct):
    """Official. A call succeeded only if the status is 2xx and `ok` is true."""

    ok: bool
    data: Any = None
    error: ErrorBody | None = None
    metadata: Metadata | None = None


class Page(msgspec.Struct):
    """`items` is official for jobs and disputed for messages. `next_cursor` is unofficial."""

    items: list[Json] | None = None
    messages: list[Json] | None = None
    next_cursor: str | None = None

    def __post_init__(self) -> None:
        if self.items is None and self.messages is None:  # an unknown shape must not parse as an empty queue
            raise ValueError("expected `items` or `messages`")

    @property
    def entries(self) -> list[Json]:
        return self.items or self.messages or []


class Message(msgspec.Struct):
    """Unofficial."""

    message_id: str | int
    payload: Any = None


class Schema(msgspec.Struct):
    """The subset of JSON Schema that describes an object's properties."""

    properties: dict[str, Json | bool] = {}
    required: list[str] = []


class Capability(msgspec.Struct):
    """Official, except for the name `params`, which holds the request schema."""

    method: str
    path: str
    available: bool = True
    params: Schema | None = None


class Job(msgspec.Struct):
    """A cron job. A field is None if `record` has none of its known names."""

    id: str
    name: str | None
    cron: str | None
    tz: str | None
    url: str | None
    state: str | None
    next_run_at: str | None
    record: Json
    """The API's representation, with secrets redacted."""


def parse_job(record: Json) -> Job:
    """Disputed: each field is read under every name that a source reports, in order of likelihood."""

    def get_field(*names: str) -> str | None:
        return next((str(record[name]) for name in names if record.get(name) is not None), None)

    if not (job_id := get_field("job_id", "cron_id", "id")):
        raise ValueError("expected `job_id`, `cron_id` or `id`")
    enabled = record.get("enabled")
    return Job(
        id=job_id,
        name=get_field("name"),
        cron=get_field("cron_expr", "schedule"),
        tz=get_field("timezone"),
        url=get_field("task_url", "task", "url"),
        state=get_field("status", "state") if enabled is None else "active" if enabled else "paused",
        next_run_at=get_field("next_run_at"),
        record=redact_record(record),
    )


def redact_record(value: Any) -> Any:
    """Redact secret fields recursively. A record may echo the callback's headers, which contain the tick secret."""
    if isinstance(value, Mapping):
        suffixes = ("headers", "secret", "authorization")
        return {key: "***" if key.lower().endswith(suffixes) else redact_record(item) for key, item in value.items()}
    return [redact_record(item) for item in value] if isinstance(value, list) else value


def add_idempotency_key(capability: str, body: Json, key: str) -> Json:
    """Disputed: the body field may be required as well as the header, so every route that accepts it gets it."""
    return {**body, "idempotency_key": key} if capability in ("cron.create", "queue.create", "queue.publish") else body


def build_job_variants(name: str, cron: str, url: str, secret: str, timeout_seconds: int) -> list[Json]:
    """Disputed: the three published bodies of cron.create, in order of likelihood. `headers` is unofficial."""
    headers = {"Authorization": f"Bearer {secret}"}
    common = {"name": name, "timezone": "UTC", "timeout_seconds": timeout_seconds, "headers": headers}
    return [
        {"cron_expr": cron, "task": url, **common},
        {"cron_expr": cron, "task_type": "http_url", "task_url": url, **common},
        {"schedule": cron, "url": url, **common},
    ]


def build_queue_body(queue: str) -> Json:
    """Official. Priority is omitted, because its range and ordering are undocumented."""
    return {"name": queue, "type": "standard"}


def build_publish_body(queue: str, payload: Json) -> Json:
    """Official. The batch route is unused: its entry format, size limit and partial failures are undocumented."""
    return {"queue": queue, "payload": payload}


def build_consume_body(queue: str, limit: int, visibility_seconds: int) -> Json:
    """Unofficial. The API supports neither long polling nor lease renewal."""
    return {"queue": queue, "max_messages": min(limit, MAX_BATCH_SIZE), "visibility_timeout": visibility_seconds}


def build_ack_body(queue: str, message_id: str | int) -> Json:
    """Unofficial. queue.nack takes the same body."""
    return {"queue": queue, "message_id": message_id}
