"""Adapt the backends of django-anymail, which send through providers' HTTP APIs."""

from typing import Any

lazy from anymail import exceptions
lazy from botocore.config import Config

from duebook.channels.http import Response
from duebook.models import Answer, Down, InDoubt, Rejected

# Classes of urllib3, ssl and botocore. They are matched by name, because each backend needs only some of the packages.
_CONNECT_ERROR_NAMES = frozenset({
    "ConnectTimeoutError", "NameResolutionError", "NewConnectionError", "NoCredentialsError",
    "SSLCertVerificationError",
})  # fmt: skip


def is_anymail_backend(backend: Any) -> bool:
    return hasattr(backend, "esp_name")


def disable_retries(backend: Any) -> None:
    """boto3 repeats a request whose response was lost, which sends the message twice. Call this before `open`."""
    if backend.esp_name == "Amazon SES":
        config = backend.client_params["config"]
        backend.client_params["config"] = config.merge(Config(retries={"total_max_attempts": 1}))


def classify_anymail_error(error: Any) -> Answer:
    """The reason omits the text of `error`, which quotes the request."""
    reason = f"the backend raised {type(error).__name__}"
    if isinstance(error, exceptions.AnymailRecipientsRefused):
        is_suppressed = error.email_message.anymail_status.status == {"rejected"}
        problem = "is on its suppression list" if is_suppressed else "is invalid"
        return Rejected(f"{error.esp_name} reports that the address {problem}", opted_out=is_suppressed)
    if isinstance(error, exceptions.AnymailInvalidAddress | exceptions.AnymailUnsupportedFeature):
        return Rejected(reason)
    if not isinstance(error, exceptions.AnymailAPIError):
        return InDoubt(reason)
    if isinstance(error.response, dict):  # parsed by boto3
        metadata = error.response["ResponseMetadata"]
        response = Response(metadata["HTTPStatusCode"], {}, b"")
        return response.classify_status(response.format_reason(error.response["Error"].get("Code", "")))
    if error.response is not None:
        response = Response(error.response.status_code, error.response.headers, b"")
        return response.classify_status(response.format_reason(error.response.reason))
    if name := _find_connect_error(error):
        return Down(f"cannot connect to {error.esp_name or 'the provider'}: {name}")
    return InDoubt(reason)


def _find_connect_error(error: BaseException | None) -> str | None:
    """Return the class name of a cause of `error` that occurs only before a request is written."""
    while error and type(error).__name__ not in _CONNECT_ERROR_NAMES:
        error = error.__cause__ or error.__context__
    return type(error).__name__ if error else None
