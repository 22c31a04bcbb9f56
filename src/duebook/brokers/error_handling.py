"""Timeouts for broker requests, and translation of client library exceptions to errors that are safe to log."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from urllib.parse import unquote

from duebook.brokers.base import BrokerError

TIMEOUT_SECONDS = 10.0
_MAX_ERROR_CHARACTERS = 500
_URL_PASSWORD = re.compile(r"://[^:/@]*:([^;]+)@")


@asynccontextmanager
async def translate_errors(
    broker_type: str, secrets: Iterable[str] = (), *, timeout: float = TIMEOUT_SECONDS
) -> AsyncIterator[None]:
    """Raise `BrokerError`, with `secrets` redacted, if the block raises or runs for more than `timeout` seconds."""
    try:
        async with asyncio.timeout(timeout):
            yield
    except BrokerError:
        raise
    except TimeoutError:
        raise BrokerError(f"{broker_type}: the request timed out") from None
    except Exception as error:
        raise BrokerError(f"{broker_type}: {redact_secrets(f'{type(error).__name__}: {error}', secrets)}") from None


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return text[:_MAX_ERROR_CHARACTERS]


def extract_passwords(url: str) -> list[str]:
    """Return each password in `url` both percent-encoded and decoded, since an exception may contain either."""
    return [*(password, unquote(password)) for password in _URL_PASSWORD.findall(url)]
