"""Sign SES requests with botocore. It does not send them, because it retries automatically."""

import threading
from typing import Any

from duebook.channels.http import Request, RequestNotSent
from duebook.errors import require_extra

with require_extra("aws"):
    import botocore.session
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError


class SesSigner:
    def __init__(self, region: str | None, endpoint: str | None, access_key: tuple[str, str] | None) -> None:
        self._region, self._endpoint, self._access_key = region, endpoint, access_key
        self._lock = threading.Lock()
        self._cached: tuple[Any, Any] | None = None

    def sign_request(self, request: Request) -> Request:
        """Prefix the endpoint to `request.url` and sign it. May block to fetch or refresh credentials."""
        try:
            client, credentials = self._get_client_and_credentials()
            url = client.meta.endpoint_url.rstrip("/") + request.url
            signed = AWSRequest(request.method, url, dict(request.headers), request.body)
            SigV4Auth(credentials.get_frozen_credentials(), "ses", client.meta.region_name).add_auth(signed)
        except (BotoCoreError, ClientError, ValueError, RuntimeError) as error:
            raise RequestNotSent(f"cannot sign the AWS request: {error}") from None
        return Request(url, request.body, dict(signed.headers))

    def _get_client_and_credentials(self) -> tuple[Any, Any]:
        with self._lock:
            if self._cached is None:
                session = botocore.session.get_session()
                if self._access_key:
                    session.set_credentials(*self._access_key)
                if (credentials := session.get_credentials()) is None:
                    raise RequestNotSent("no AWS credentials were found; set access_key_id and secret_access_key")
                self._cached = session.create_client("sesv2", self._region, endpoint_url=self._endpoint), credentials
            return self._cached
