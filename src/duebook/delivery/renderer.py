"""Produce a job's message: from the stored copy, the notice's templates or its `render` function."""

import logging
import secrets
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import astuple, replace

from duebook import templates
from duebook.context import AppContext
from duebook.data_types.cell_format import decode_data, decode_data_and_formats, merge_formats
from duebook.db.deliveries import Cause
from duebook.db.queue import Job
from duebook.db.runs import ModelCall
from duebook.db.transitions import Finalize, JobTransition, Release
from duebook.delivery.bulkhead import Bulkhead, BulkheadFull
from duebook.delivery.transitions import fail_job, handle_not_ready, handle_transient_error
from duebook.errors import InvalidInput
from duebook.keys import KeyedHasher
from duebook.models import NotReady, Outgoing, Skip
from duebook.notice_config import NoticeConfig
from duebook.util import addresses
from duebook.util.text import format_exception

log = logging.getLogger("duebook")


class PreparedMessage(Struct, frozen=True, gc=False):
    job: Job
    """With `message` set, if it must be stored before it is sent."""
    outgoing: Outgoing
    content_hash: str


class Renderer:
    def __init__(self, app: AppContext, hasher: KeyedHasher, record_model_call: Callable[[ModelCall], object]) -> None:
        self._app, self._hasher, self._record_model_call = app, hasher, record_model_call
        self.bulkheads = {name: Bulkhead(c.thread_pool, 2 * c.channel.concurrency) for name, c in app.notices.items()}
        redirect_to = app.settings.redirect_to
        self._redirect_to = redirect_to and addresses.normalize_recipient(redirect_to, "any")

    async def render(self, job: Job, config: NoticeConfig, now: float) -> PreparedMessage | JobTransition:
        """Return the message, or the job's transition if there is nothing to send. An error affects only `job`."""
        try:
            if job.message is not None:
                return self._load_stored_message(job, config, job.message)
            due = self.build_due(job, config, now)
            result = config.templates.render(due) if config.templates else await self._call_render(job, config, due)
            if isinstance(result, Skip):
                return Finalize.as_unsent(job, "skipped", Cause.RENDER_SKIPPED, str(result.reason))
            if isinstance(result, NotReady):
                return handle_not_ready(job, result, now)
            outgoing = self._build_outgoing(job, config, due, result)
            if config.stores_before_sending or job.is_message_stored:  # a stored copy has outdated `check` values
                job = replace(job, message=templates.encode_outgoing(outgoing), is_message_stored=False)
            return PreparedMessage(job, outgoing, templates.hash_message(outgoing.message))
        except BulkheadFull:
            return Release(job)
        except Exception as error:
            reason = f"render failed: {format_exception(error)}"
            if config.templates and isinstance(error, InvalidInput):  # a retry would fail on the same data
                return fail_job(job, Cause.TEMPLATE_ERROR, reason)
            log.debug("rendering %s failed", job.key, exc_info=True)
            return handle_transient_error(job, config, reason, self._app.clock.now())

    def build_due(self, job: Job, config: NoticeConfig, now: float) -> templates.Due:
        data, cell_formats = decode_data_and_formats(job.data)
        return templates.Due(
            key=job.key,
            notice=job.notice,
            id=job.id,
            occurrence=job.occurrence,
            to=job.to,
            tenant=job.tenant or None,
            locale=job.locale,
            data=data,
            unsubscribe_url=self._build_unsubscribe_url(config, self._redirect_to or job.to),
            _find_timing=config.defaults.build_timing,
            _schedule=job,
            _due_at=job.due_at,
            _since=job.since,
            _now=now,
            _cell_formats=merge_formats(job.column_formats, cell_formats),
        )

    def record_usage(self, job: Job, due: templates.Due) -> None:
        for usage in due._usage:
            call_id = secrets.randbits(62)
            self._record_model_call(ModelCall(call_id, job.schedule, job.occurrence, job.notice, *astuple(usage)))

    def _build_outgoing(self, job: Job, config: NoticeConfig, due: templates.Due, message: object) -> Outgoing:
        public_url = self._app.public_url
        return Outgoing(
            key=due.key,
            ref=self._hasher.build_ref(job.schedule, job.occurrence, due.key),
            notice=job.notice,
            id=job.id,
            occurrence=job.occurrence,
            due_at=job.due_at,
            to=self._redirect_to or job.to,
            message=templates.validate_message(message, config.notice.sender),
            data=due.data if config.templates else decode_data(job.data),  # `render` may have changed its copy
            unsubscribe_url=due.unsubscribe_url,
            events_url=public_url and f"{public_url}/v1/events/{config.notice.channel}",
        )

    def _load_stored_message(self, job: Job, config: NoticeConfig, encoded: bytes) -> PreparedMessage:
        """A retry goes to the schedule's current address, but a replay must match the send that is in doubt."""
        outgoing, to = templates.decode_outgoing(encoded), self._redirect_to or job.to
        if outgoing.to != to and (not job.in_doubt_count or self._redirect_to):
            # The body may contain the unsubscribe token. Both tokens have the same length, so the encoding stays valid.
            old_token, new_token = (self._build_token(config, address).encode() for address in (outgoing.to, to))
            outgoing = templates.decode_outgoing(encoded.replace(old_token, new_token))
            outgoing = replace(outgoing, to=to, unsubscribe_url=self._build_unsubscribe_url(config, to))
            job = replace(job, message=templates.encode_outgoing(outgoing), is_message_stored=False)
        return PreparedMessage(job, outgoing, templates.hash_message(outgoing.message))

    async def _call_render(self, job: Job, config: NoticeConfig, due: templates.Due) -> object:
        assert config.notice.render
        try:
            timeout = config.render_timeout_seconds, config.notice.render_timeout
            return await self.bulkheads[job.notice].call(config.notice.render, due, *timeout)
        finally:
            self.record_usage(job, due)

    def _build_unsubscribe_url(self, config: NoticeConfig, to: str) -> str | None:
        if not self._app.public_url or config.notice.required:
            return None
        return f"{self._app.public_url}/unsubscribe/{self._build_token(config, to)}"

    def _build_token(self, config: NoticeConfig, to: str) -> str:
        return self._hasher.sign_unsubscribe_token(config.name, self._hasher.hash_address(to))
