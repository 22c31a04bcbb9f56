"""The base class of providers that accept email as JSON, authenticated by an API key."""

from dataclasses import KW_ONLY, dataclass, field

from duebook.channels.http import HttpChannel, Request
from duebook.channels.mail import validate_sender
from duebook.channels.validation import validate_token


@dataclass
class MailApiChannel(HttpChannel):
    api_key: str = field(repr=False)
    _: KW_ONLY
    sender: str | None = None
    base_url: str = field(repr=False)

    carries = "email"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_url(self.base_url, "base_url")
        validate_token(self.api_key, "api_key")
        validate_sender(self.sender)

    def get_secrets(self) -> tuple[str, ...]:
        return (self.api_key,)

    async def authenticate_request(self, request: Request) -> Request:
        return Request(self.base_url.rstrip("/") + request.url, request.body, {**request.headers, **self._auth_header})

    @property
    def _auth_header(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"}
