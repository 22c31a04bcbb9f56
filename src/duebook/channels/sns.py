"""Verify Amazon SNS messages. Any AWS account can obtain a valid signature, so the topic ARN is checked too."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any

from duebook.channels.callbacks import build_signature_error
from duebook.channels.http import NoResponse, Request, Response
from duebook.channels.json_access import get_string, parse_json
from duebook.errors import InvalidInput, require_extra
lazy from duebook.channels.http_client import create_session, send_request

_DOMAIN_BY_PARTITION = frozendict({
    "aws": "amazonaws.com", "aws-us-gov": "amazonaws.com", "aws-cn": "amazonaws.com.cn", "aws-eusc": "amazonaws.eu",
})  # fmt: skip
_ARN = re.compile(r"arn:(?P<partition>[a-z-]+):sns:(?P<region>[a-z]+(-[a-z]+)+-\d):\d{12}:[\w-]+")
_SIGNED_FIELDS = ("Message", "MessageId", "Subject", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
_FETCH_TIMEOUT_SECONDS = 5


class SnsTopic:
    def __init__(self, arn: str) -> None:
        if not (match := _ARN.fullmatch(arn)) or match["partition"] not in _DOMAIN_BY_PARTITION:
            raise InvalidInput("events_topic", arn, "must be an ARN such as arn:aws:sns:eu-west-1:123456789012:mail")
        self._arn = arn
        self._origin = f"https://sns.{match['region']}.{_DOMAIN_BY_PARTITION[match['partition']]}/"
        self._certificates: dict[str, bytes] = {}

    async def receive_message(self, body: bytes) -> str | None:
        """Return a notification's message, or confirm a subscription. Raise `ConnectionError` if SNS is unreachable."""
        envelope = parse_json(body)
        if get_string(envelope, "TopicArn") != self._arn:
            raise build_signature_error()
        _verify_signature(envelope, await self._get_certificate(get_string(envelope, "SigningCertURL")))
        if get_string(envelope, "Type") == "SubscriptionConfirmation":
            await self._fetch_from_sns(get_string(envelope, "SubscribeURL"))
        return get_string(envelope, "Message") if get_string(envelope, "Type") == "Notification" else None

    async def _get_certificate(self, url: str) -> bytes:
        if not re.fullmatch(r"[\w-]{1,200}\.pem", url.removeprefix(self._origin), re.ASCII):
            raise build_signature_error()
        if url not in self._certificates:
            self._certificates[url] = await self._fetch_from_sns(url)
        return self._certificates[url]

    async def _fetch_from_sns(self, url: str) -> bytes:
        if not url.startswith(self._origin):
            raise build_signature_error()
        response = await fetch_url(url)
        if response.status == 429 or response.status >= 500:
            raise NoResponse(f"SNS returned HTTP {response.status}")
        if not response.ok:
            raise build_signature_error()
        return response.body


async def fetch_url(url: str) -> Response:
    async with create_session(_FETCH_TIMEOUT_SECONDS) as session:
        return await send_request(session, Request(url))


def _verify_signature(envelope: Any, certificate: bytes) -> None:
    with require_extra("aws"):
        from cryptography import x509
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import padding, rsa

    algorithm = {"1": hashes.SHA1(), "2": hashes.SHA256()}.get(get_string(envelope, "SignatureVersion"))
    data = "".join(f"{key}\n{get_string(envelope, key)}\n" for key in _SIGNED_FIELDS if envelope.get(key) is not None)
    with suppress(InvalidSignature, ValueError):
        key = x509.load_pem_x509_certificate(certificate).public_key()
        if algorithm and isinstance(key, rsa.RSAPublicKey):
            signature = b64decode(get_string(envelope, "Signature"))
            return key.verify(signature, data.encode(), padding.PKCS1v15(), algorithm)
    raise build_signature_error()
