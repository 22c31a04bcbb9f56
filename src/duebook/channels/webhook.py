"""POST each message to the application, with a Standard Webhooks signature."""

import datetime as dt
import math
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field

from duebook.channels.base import Connection
from duebook.channels.callbacks import decode_signing_key
from duebook.channels.http import HttpChannel, Request, Response
from duebook.errors import require_extra
from duebook.models import Accepted, Answer, InDoubt, Outgoing


@dataclass
class Webhook(HttpChannel):
    """Set `idempotent` if the receiver deduplicates by `webhook-id`, so that an in-doubt send can be replayed."""

    url: str = field(repr=False)
    _: KW_ONLY
    secret: str = field(repr=False)
    idempotent: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_url(self.url, "url")
        self._key = decode_signing_key(self.secret, "secret")

    def get_secrets(self) -> tuple[str, ...]:
        return (self.secret,)

    @property
    def replay_window(self) -> float:
        return math.inf if self.idempotent else 0

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        with require_extra("http"):
            import standardwebhooks

        self._signer = standardwebhooks.Webhook(self._key)
        return super().connect()

    def build_request(self, outgoing: Outgoing) -> Request:
        delivery = {
            "key": outgoing.key,
            "notice": outgoing.notice,
            "id": outgoing.id,
            "occurrence": outgoing.occurrence,
            "to": outgoing.to,
            "message": outgoing.message,
            "data": dict(outgoing.data),
            "unsubscribe_url": outgoing.unsubscribe_url,
        }
        due_at = dt.datetime.fromtimestamp(outgoing.due_at, dt.UTC)
        payload = {"type": "delivery.due", "timestamp": due_at, "data": delivery}
        return Request.from_json(self.url, payload, {"webhook-id": outgoing.ref})

    async def authenticate_request(self, request: Request) -> Request:
        now = dt.datetime.now(dt.UTC)
        signature = self._signer.sign(request.headers["webhook-id"], now, (request.body or b"").decode())
        headers = {"webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
        return Request(request.url, request.body, {**request.headers, **headers})

    def classify_response(self, response: Response, outgoing: Outgoing) -> Answer:
        if response.ok:
            return Accepted(outgoing.ref)
        reason = response.format_reason()  # omit the body, which may echo the message or the URL
        if response.status == 409:  # many receivers return 409 for a duplicate webhook-id
            return InDoubt(reason)
        return response.classify_status(reason)
