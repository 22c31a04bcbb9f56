"""The OpenAPI document, generated from the route handlers."""

import re
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar, get
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme

from duebook.web import api, auth, problems, public
from duebook.web.request import AppRequest, require_token


@get("/v1/openapi.json", sync_to_thread=True, guards=[require_token])
def get_openapi(request: AppRequest) -> dict[str, Any]:
    return _build_document() | {"servers": [{"url": request.mount_prefix or "/"}]}


@cache
def _build_document() -> dict[str, Any]:
    schemes: dict[str, Any] = {
        "token": SecurityScheme(type="http", scheme="bearer", description=auth.TOKEN_VARIABLE),
        "tick": SecurityScheme(type="http", scheme="bearer", description=auth.TICK_SECRET_VARIABLE),
    }
    config = OpenAPIConfig(
        title="Duebook",
        version=version("duebook"),
        components=Components(security_schemes=schemes),
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, *_: handler.handler_name,
    )
    routers = [api.create_router(), public.create_router()]
    app = Litestar(routers, request_class=AppRequest, openapi_config=config, logging_config=None)
    encoded = msgspec.json.encode(app.openapi_schema.to_schema()).decode()
    # Shorten the schema names of `Page[T]`, which become class names in generated clients.
    document = msgspec.json.decode(re.sub(r"Page_[\w.]+\.(\w+)_", r"\1Page", encoded), type=dict[str, Any])
    (problem,), schemas = msgspec.json.schema_components([problems.Problem], ref_template="#/components/schemas/{name}")
    document["components"]["schemas"] |= schemas
    for path, operations in document["paths"].items():
        content = {"text/html": {}} if path.startswith("/unsubscribe") else {problems.MEDIA_TYPE: {"schema": problem}}
        for operation in operations.values():
            if body := operation.get("requestBody"):
                variants = body["content"]["application/json"]["schema"].get("oneOf", ())
                body["required"] = {"type": "null"} not in variants
            operation["responses"].pop("400", None)
            operation["responses"]["default"] = {"description": "An error.", "content": content}
    return document
