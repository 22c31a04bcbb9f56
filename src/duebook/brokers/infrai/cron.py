"""Infrai's hosted cron, as the scheduler that calls `POST /v1/tick`."""

import ipaddress
import re
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import msgspec

from duebook.brokers.infrai import contract, discovery
from duebook.brokers.infrai.client import Client, InfraiError, translate_parse_errors
from duebook.brokers.infrai.contract import MAX_JOB_TIMEOUT_SECONDS, Job, Json
from duebook.errors import NO_VALUE, InvalidInput

_TICK_CRON_EXPRESSION = "*/5 * * * *"
_DOMAIN_NAME = re.compile(r"([a-z0-9-]+\.)+[a-z][a-z0-9-]+")
_PRIVATE_SUFFIXES = (".localhost", ".local", ".localdomain", ".internal", ".lan", ".home.arpa", ".test", ".invalid")


class Cron:
    """The jobs of one account: `async with Client(api_key) as client: await Cron(client).get(job_id)`."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def create_tick_job(
        self, url: str, secret: str, *, name: str = "duebook-tick", timeout: int = MAX_JOB_TIMEOUT_SECONDS
    ) -> tuple[Job, bool]:
        """Return the job that calls `url`, and whether it was created. An existing job is not modified."""
        url = build_tick_url(url)
        if not re.fullmatch(r"[!-~]+", secret):
            remedy = "must be the tick secret of `duebook serve`, in printable ASCII with no whitespace"
            raise InvalidInput("DUEBOOK_TICK_SECRET", NO_VALUE, remedy)
        if not 1 <= timeout <= MAX_JOB_TIMEOUT_SECONDS:
            raise InvalidInput("timeout", timeout, f"must be from 1 to {MAX_JOB_TIMEOUT_SECONDS} seconds")
        self._client.secrets.append(secret)
        if existing_jobs := [job async for job in self.list_jobs() if job.url == url]:
            return existing_jobs[0], False
        body = await self._select_body(contract.build_job_variants(name, _TICK_CRON_EXPRESSION, url, secret, timeout))
        created_job = _parse_job("cron.create", await self._client.call_api("cron.create", body))
        return await self.get(created_job.id), True

    async def list_jobs(self) -> AsyncIterator[Job]:
        async for record in self._client.list_entries("cron.list"):
            yield _parse_job("cron.list", record)

    async def get(self, job_id: str) -> Job:
        return _parse_job("cron.get", await self._client.call_api("cron.get", id=_validate_job_id(job_id)))

    async def pause_job(self, job_id: str) -> None:
        await self._client.call_api("cron.pause", id=_validate_job_id(job_id))

    async def resume_job(self, job_id: str) -> None:
        await self._client.call_api("cron.resume", id=_validate_job_id(job_id))

    async def trigger_job(self, job_id: str) -> None:
        await self._client.call_api("cron.trigger", id=_validate_job_id(job_id))

    async def delete_job(self, job_id: str) -> None:
        await self._client.call_api("cron.delete", id=_validate_job_id(job_id))

    async def list_runs(self, job_id: str) -> AsyncIterator[Json]:
        """Yield unparsed records, because `status` is the only known field of a run."""
        async for record in self._client.list_entries("cron.runs.list", id=_validate_job_id(job_id)):
            yield contract.redact_record(record)

    async def _select_body(self, variants: list[Json]) -> Json:
        """Raise if no variant matches the schema: a job with an ignored URL or headers would fail silently."""
        try:
            description = await self._client.describe_capability("cron.create")
        except InfraiError:
            return variants[0]
        body, problems = discovery.find_best_variant("cron.create", variants, description)
        if problems:
            raise InfraiError(f"infrai: no job was created, because cron.create changed: {'; '.join(problems)}", 200)
        return body


def build_tick_url(url: str) -> str:
    """Return the tick endpoint of the service at `url`. The host is validated syntactically, with no DNS lookup."""
    try:
        parts = urlsplit(url)
        is_public = parts.scheme == "https" and parts.port != 0 and _is_public_host(parts.hostname or "")
    except ValueError:
        is_public = False
    if "@" in url:
        raise InvalidInput("callback", NO_VALUE, "must not contain credentials; the job sends the tick secret")
    if not is_public or re.search(r"\s", url):
        raise InvalidInput("callback", url, "must be a public HTTPS URL, such as https://example.org")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/v1/tick") + "/v1/tick", fragment="").geturl()


def _is_public_host(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = host.rstrip(".").encode("idna").decode()
        return bool(_DOMAIN_NAME.fullmatch(domain)) and not domain.endswith(_PRIVATE_SUFFIXES)
    return address.is_global and not address.is_multicast


def _validate_job_id(job_id: str) -> str:
    if not job_id.strip("."):  # an empty or dot segment would change the request path
        raise InvalidInput("job", job_id, "must be an id from `duebook infrai list`")
    return job_id


def _parse_job(capability: str, record: object) -> Job:
    with translate_parse_errors(capability):
        return contract.parse_job(msgspec.convert(record, dict[str, object]))
