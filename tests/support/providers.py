"""A scriptable HTTP server on loopback, and sample responses of each provider."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from duebook import channels
from tests.support.mail import HANG_UP, NO_REPLY

SENDER = "Acme <reports@example.org>"
API_KEY = "not-a-real-key-0123456789"
SIGNING_SECRET = "whsec_" + "c2VjcmV0" * 4
ACCOUNT_SID = "AC" + "0" * 32


@dataclass
class Reply:
    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class RecordedRequest:
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class StandIn:
    """A context manager that records requests in `calls`. It responds with `replies`, then with `default_reply`."""

    def __init__(self, default_reply=None, tls_context=None):
        self.calls, self.replies, self.default_reply = [], [], default_reply or Reply(200)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake_server = self
        if tls_context:
            self._server.socket = tls_context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        fake_server = self.server.fake_server
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        fake_server.calls.append(RecordedRequest(self.command, self.path, headers, body))
        reply = fake_server.replies.pop(0) if fake_server.replies else fake_server.default_reply
        self.close_connection = True
        if reply == NO_REPLY:
            self.rfile.read()
        elif reply != HANG_UP:
            self._write_reply(reply)

    do_GET = do_POST

    def _write_reply(self, reply):
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"Content-Length": str(len(body))} | reply.headers
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = headers["Content-Length"] != str(len(body))

    def log_message(self, *args):
        pass


def channel(kind, url, **settings):
    """Build a channel of type `kind` that sends to `url`."""
    defaults = {
        "webhook": {"url": f"{url}/hooks/{API_KEY}", "secret": SIGNING_SECRET},
        "smtp": {"url": url, "sender": SENDER},
        "twilio": {"base_url": url, "account_sid": ACCOUNT_SID, "auth_token": API_KEY, "sender": "+12025550100"},
        "ses": {
            "base_url": url,
            "sender": SENDER,
            "region": "eu-west-1",
            "access_key_id": "testing",
            "secret_access_key": API_KEY,
        },
    }.get(kind, {"base_url": url, "sender": SENDER, "api_key": API_KEY})
    return getattr(channels, channels.TYPES[kind])(**defaults | settings)


def build_resend_error(status, name, message):
    return Reply(status, {"statusCode": status, "name": name, "message": message})


def build_ses_error(status, name, message):
    return Reply(status, {"message": message}, {"x-amzn-ErrorType": f"{name}:http://internal.example/"})


def build_postmark_error(status, code, message):
    return Reply(status, {"ErrorCode": code, "Message": message})


def build_sendgrid_error(status, field_path, message):
    return Reply(status, {"errors": [{"field": field_path, "message": message}]})


def build_twilio_error(status, code, message):
    return Reply(status, {"status": status, "code": code, "message": message})


REPLIES = {
    "webhook": {
        "accepted": Reply(204),
        "rate_limited": Reply(429),
        "invalid_key": Reply(401),
        "quota_exceeded": Reply(402),
        "invalid_message": Reply(422),
    },
    "resend": {
        "accepted": Reply(200, {"id": "their-id"}),
        "rate_limited": build_resend_error(429, "rate_limit_exceeded", "Too many requests"),
        "invalid_key": build_resend_error(400, "validation_error", "API key is invalid"),
        "quota_exceeded": build_resend_error(429, "daily_quota_exceeded", "The daily quota is used up"),
        "invalid_sender": build_resend_error(403, "validation_error", "The example.org domain is not verified"),
        "invalid_message": build_resend_error(422, "invalid_attachment", "The attachment has no content"),
    },
    "ses": {
        "accepted": Reply(200, {"MessageId": "their-id"}),
        "rate_limited": build_ses_error(429, "TooManyRequestsException", "Maximum sending rate exceeded."),
        "invalid_key": build_ses_error(403, "UnrecognizedClientException", "The security token is invalid."),
        "quota_exceeded": build_ses_error(429, "TooManyRequestsException", "Daily message quota exceeded."),
        "invalid_sender": build_ses_error(400, "MessageRejected", "Email address is not verified."),
        "invalid_message": build_ses_error(400, "BadRequestException", "Illegal header"),
    },
    "postmark": {
        "accepted": Reply(200, {"MessageID": "their-id", "ErrorCode": 0, "Message": "OK"}),
        "rate_limited": build_postmark_error(429, 429, "Rate limit exceeded"),
        "invalid_key": build_postmark_error(401, 10, "No valid server token"),
        "quota_exceeded": build_postmark_error(422, 405, "Not allowed to send"),
        "invalid_recipient": build_postmark_error(422, 300, "Error parsing 'To'"),
        "opted_out": build_postmark_error(422, 406, "The recipient is inactive"),
        "invalid_sender": build_postmark_error(422, 400, "No such sender signature"),
        "invalid_message": build_postmark_error(422, 411, "Forbidden attachment type"),
    },
    "sendgrid": {
        "accepted": Reply(202, headers={"X-Message-Id": "their-id"}),
        "rate_limited": build_sendgrid_error(429, None, "too many requests"),
        "invalid_key": build_sendgrid_error(401, None, "The authorization grant is invalid"),
        "quota_exceeded": build_sendgrid_error(401, None, "Maximum credits exceeded"),
        "invalid_recipient": build_sendgrid_error(400, "personalizations.0.to.0.email", "Not a valid address"),
        "invalid_sender": build_sendgrid_error(403, "from", "No verified sender identity"),
        "invalid_message": Reply(413, b"<html>too large</html>"),
    },
    "twilio": {
        "accepted": Reply(201, {"sid": "their-id", "status": "queued"}),
        "rate_limited": build_twilio_error(429, 20429, "Too Many Requests"),
        "invalid_key": build_twilio_error(401, 20003, "Authenticate"),
        "quota_exceeded": build_twilio_error(429, 63038, "The account exceeded its daily messages limit"),
        "invalid_recipient": build_twilio_error(400, 21211, "Invalid 'To' number"),
        "opted_out": build_twilio_error(400, 21610, "The recipient has unsubscribed"),
        "invalid_sender": build_twilio_error(400, 21606, "The 'From' number cannot send"),
        "invalid_message": build_twilio_error(400, 21617, "The body is too long"),
    },
}
