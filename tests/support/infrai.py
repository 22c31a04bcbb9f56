"""A fake Infrai server on loopback. It enforces the documented limits, and never calls a job's URL."""

import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import jsonschema

API_KEY = "ifr_test_key"
PAGE_SIZE = 2
STRING, OBJECT = {"type": "string"}, {"type": "object"}


def build_integer_schema(minimum, maximum):
    return {"type": "integer", "minimum": minimum, "maximum": maximum}


def build_object_schema(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def build_capabilities():
    job = {"name": STRING, "timezone": STRING, "headers": OBJECT, "payload": {}, "idempotency_key": STRING}
    job |= {"retry": build_integer_schema(0, 10), "timeout_seconds": build_integer_schema(1, 900)}
    cron_expression = {"type": "string", "pattern": r"^([\d*/,-]+ ){4}[\d*/,-]+$"}
    message = {"payload": OBJECT, "delay_seconds": build_integer_schema(0, 604_800), "idempotency_key": STRING}
    lease = {"max_messages": build_integer_schema(1, 10), "visibility_timeout": {"type": "integer"}}
    ack = build_object_schema("queue", "message_id", queue=STRING, message_id=STRING)
    queue_type = {"enum": ["standard", "fifo"]}
    routes = {
        "cron.create": (
            "POST",
            "",
            build_object_schema("cron_expr", "task", cron_expr=cron_expression, task=STRING, **job),
        ),
        "cron.list": ("GET", "", None),
        "cron.get": ("GET", "/{job_id}", None),
        "cron.pause": ("POST", "/{job_id}", build_object_schema()),
        "cron.resume": ("POST", "/{job_id}", build_object_schema()),
        "cron.trigger": ("POST", "/{job_id}", build_object_schema()),
        "cron.delete": ("DELETE", "/{job_id}", None),
        "cron.runs.list": ("GET", "/{job_id}", None),
        "queue.create": ("POST", "", build_object_schema("name", name=STRING, type=queue_type, idempotency_key=STRING)),
        "queue.publish": ("POST", "", build_object_schema("queue", "payload", queue=STRING, **message)),
        "queue.consume": ("POST", "", build_object_schema("queue", queue=STRING, **lease)),
        "queue.ack": ("POST", "", ack),
        "queue.nack": ("POST", "", ack),
    }
    return {
        id: {"id": id, "method": method, "path": f"/v1/{id.replace('.', '/')}{suffix}", "params": params}
        for id, (method, suffix, params) in routes.items()
    }


class ApiError(Exception):
    def __init__(self, status, code, message="rejected", hint=None, headers=()):
        self.status, self.headers = status, dict(headers)
        self.error = {"code": code, "message": message, "hint": hint}


class StandIn:
    """Records every request in `requests`. Each request pops and raises one of `injected_errors`, if any remain."""

    def __init__(self):
        self.capabilities, self.injected_errors, self.requests = build_capabilities(), [], []
        self.jobs, self.runs, self.queues, self.responses = {}, {}, {}, {}
        self.lock = threading.Lock()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self.server.infrai, self.port = self, self.server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.server.shutdown()
        self.server.server_close()

    def handle_request(self, request):
        self.requests.append(request)
        if self.injected_errors:
            raise self.injected_errors.pop(0)
        if (id := request.path.removeprefix("/v1/discovery/")) != request.path:
            return get_resource(self.capabilities, id, "CAPABILITY")
        if request.headers["Authorization"] != f"Bearer {API_KEY}":
            raise ApiError(401, "UNAUTHORIZED", f"no project has {request.headers['Authorization']}")
        key = (request.path, request.headers["Idempotency-Key"] or uuid.uuid4())
        if key not in self.responses:
            self.responses[key] = self.route_request(request)
        return {"ok": True, "data": self.responses[key], "error": None, "metadata": {"request_id": "req-1"}}

    def route_request(self, request):
        for id, capability in self.capabilities.items():
            match = re.fullmatch(re.sub(r"\{\w+\}", "([^/]+)", capability["path"]), request.path)
            if match and request.method == capability["method"]:
                try:
                    jsonschema.Draft202012Validator(capability["params"] or {}).validate(request.body)
                except jsonschema.ValidationError as error:
                    raise ApiError(400, "INVALID_ARGUMENT", error.message) from None
                # Each handler is named after its capability.
                return getattr(self, id.replace(".", "_"))(request, *map(unquote, match.groups()))
        raise ApiError(404, "ROUTE_NOT_FOUND")

    def cron_create(self, request):
        id = f"job_{uuid.uuid4().hex[:8]}"
        self.jobs[id], self.runs[id] = {"job_id": id, "enabled": True, **request.body}, []
        return {"job_id": id}

    def cron_list(self, request):
        return build_page(request, list(self.jobs.values()))

    def cron_get(self, request, id):
        return get_resource(self.jobs, id, "CRON")

    def cron_pause(self, request, id):
        self.cron_get(request, id)["enabled"] = False

    def cron_resume(self, request, id):
        self.cron_get(request, id)["enabled"] = True

    def cron_trigger(self, request, id):
        runs = get_resource(self.runs, id, "CRON")
        runs.append({"run_id": f"run_{len(runs)}", "status": "succeeded"})

    def cron_delete(self, request, id):
        del self.jobs[self.cron_get(request, id)["job_id"]]

    def cron_runs_list(self, request, id):
        return build_page(request, get_resource(self.runs, id, "CRON"))

    def queue_create(self, request):
        if request.body["name"] in self.queues:
            raise ApiError(409, "QUEUE_EXISTS")
        self.queues[request.body["name"]] = {}
        return {"name": request.body["name"]}

    def queue_publish(self, request):
        if len(json.dumps(request.body["payload"])) > 256_000:
            raise ApiError(413, "PAYLOAD_TOO_LARGE")
        id = uuid.uuid4().hex
        self.get_queue(request)[id] = SimpleNamespace(payload=request.body["payload"], visible_at=0)
        return {"message_id": id}

    def queue_consume(self, request):
        visible = [(id, item) for id, item in self.get_queue(request).items() if item.visible_at <= time.monotonic()]
        del visible[request.body.get("max_messages", 1) :]
        for _, message in visible:
            message.visible_at = time.monotonic() + request.body.get("visibility_timeout", 30)
        return {"items": [{"message_id": id, "payload": item.payload} for id, item in visible], "next_cursor": None}

    def queue_ack(self, request):
        get_resource(self.get_queue(request), request.body["message_id"], "MESSAGE")
        del self.get_queue(request)[request.body["message_id"]]

    def queue_nack(self, request):
        get_resource(self.get_queue(request), request.body["message_id"], "MESSAGE").visible_at = 0

    def get_queue(self, request):
        return get_resource(self.queues, request.body["queue"], "QUEUE")


def get_resource(resources, name, resource_type):
    if name not in resources:
        raise ApiError(404, f"{resource_type}_NOT_FOUND", f"{name} does not exist")
    return resources[name]


def build_page(request, items):
    start = int(request.query.get("cursor", ["0"])[0])
    end = start + PAGE_SIZE
    return {"items": items[start:end], "next_cursor": str(end) if end < len(items) else None}


class RequestHandler(BaseHTTPRequestHandler):
    def serve_request(self):
        url, content = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = SimpleNamespace(method=self.command, path=url.path, query=parse_qs(url.query), headers=self.headers)
        request.body, request.received_at = json.loads(content or "null"), time.time()
        status, headers = 200, {}
        with self.server.infrai.lock:
            try:
                response = self.server.infrai.handle_request(request)
            except ApiError as error:
                status, headers = error.status, error.headers
                response = {"ok": False, "data": None, "error": error.error, "metadata": {"request_id": "req-1"}}
            content = json.dumps(response).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Type": "application/json", "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = serve_request

    def log_message(self, *args):
        pass
