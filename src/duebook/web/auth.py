"""Authentication. The API token authorizes every route, and the tick secret only /v1/tick."""

import hmac
import os
from collections.abc import Mapping

from standardwebhooks import Webhook, WebhookVerificationError

from duebook.channels.callbacks import decode_signing_key
from duebook.errors import NO_VALUE, InvalidInput

TOKEN_VARIABLE, TICK_SECRET_VARIABLE = "DUEBOOK_API_TOKEN", "DUEBOOK_TICK_SECRET"
SECRET_REMEDY = "generate one with `openssl rand -hex 32`"

_MIN_TOKEN_CHARACTERS = 16


class Credentials:
    def __init__(self, token: str | None, tick_secret: str | None) -> None:
        self.token = _resolve_secret(token, TOKEN_VARIABLE)
        self._tick_secret = _resolve_secret(tick_secret, TICK_SECRET_VARIABLE)
        if not self.token:
            raise InvalidInput(TOKEN_VARIABLE, NO_VALUE, f"is not set in the environment or in .env; {SECRET_REMEDY}")
        if len(self.token) < _MIN_TOKEN_CHARACTERS:
            remedy = f"must have at least {_MIN_TOKEN_CHARACTERS} characters; {SECRET_REMEDY}"
            raise InvalidInput(TOKEN_VARIABLE, NO_VALUE, remedy)
        if self._tick_secret == self.token:
            raise InvalidInput(TICK_SECRET_VARIABLE, NO_VALUE, f"must differ from {TOKEN_VARIABLE}; {SECRET_REMEDY}")

    def verify_token(self, headers: Mapping[str, str]) -> bool:
        return compare_secret(_get_bearer_token(headers), self.token)

    def verify_tick_secret(self, headers: Mapping[str, str], body: bytes) -> bool:
        """Accept the tick secret as a bearer token, or as the key of a Standard Webhooks signature."""
        if compare_secret(_get_bearer_token(headers), self._tick_secret):
            return True
        try:
            key = decode_signing_key(self._tick_secret, TICK_SECRET_VARIABLE)
            Webhook(key).verify(body, dict(headers), json_parse=False)
        except WebhookVerificationError, ValueError:  # ValueError: the secret is empty or not base64
            return False
        return True


def compare_secret(candidate: str, secret: str) -> bool:
    """Compare in constant time. An empty `secret` never matches."""
    return bool(secret) and hmac.compare_digest(candidate.encode(errors="replace"), secret.encode(errors="replace"))


def _resolve_secret(value: str | None, variable: str) -> str:
    return (os.environ.get(variable, "") if value is None else value).strip()


def _get_bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
