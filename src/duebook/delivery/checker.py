"""Call a notice's `check` for one job, and interpret its result. Nothing here writes to the ledger."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from duebook import templates
from duebook.data_types.cell_format import merge_data
from duebook.db.deliveries import Cause
from duebook.db.queue import Job
from duebook.db.send_checks import FAILURE_PREFIX
from duebook.db.transitions import Finalize, JobTransition
from duebook.delivery.bulkhead import Bulkhead
from duebook.delivery.renderer import Renderer
from duebook.delivery.transitions import handle_not_ready
from duebook.models import NotReady, Skip, Stop
from duebook.notice_config import NoticeConfig
from duebook.scheduling.validation import encode_data
from duebook.send_check.base import CheckFunction
from duebook.util.text import format_exception


class Checker:
    def __init__(self, config: NoticeConfig, function: CheckFunction, renderer: Renderer) -> None:
        self.config, self._function, self._renderer = config, function, renderer
        assert config.check
        slot_count = 2 * config.channel.concurrency
        self.bulkhead = Bulkhead(config.thread_pool, min(slot_count, config.check.max_concurrency or slot_count))
        """Separate from that of `render`, or new checks could starve the jobs that have passed theirs."""

    async def call_check(self, job: Job, now: float) -> Job | JobTransition:
        """Return `job` with the check's values in its `data`, or else its transition. Raises if the check fails."""
        config, due = self.config, self._renderer.build_due(job, self.config, now)
        try:
            timeout = config.check_timeout_seconds, config.notice.check_timeout
            result = await self.bulkhead.call(self._function, due, *timeout)
        finally:
            self._renderer.record_usage(job, due)
        return _interpret_result(job, result, now)


def format_check_failure(error: Exception) -> str:
    """Only the first line of the message is kept, because a database error goes on to quote the statement."""
    return FAILURE_PREFIX + format_exception(error).partition("\n")[0]


def _interpret_result(job: Job, result: object, now: float) -> Job | JobTransition:
    match result:
        case None | True:
            return job
        case dict() | Mapping():
            return _merge_values(job, result)
        case False:
            return Finalize.as_unsent(job, "skipped", Cause.RENDER_SKIPPED, "check returned False")
        case Skip():
            return Finalize.as_unsent(job, "skipped", Cause.RENDER_SKIPPED, str(result.reason))
        case Stop():
            return Finalize.as_unsent(job, "skipped", Cause.CHECK_STOPPED, str(result.reason))
        case NotReady():
            return handle_not_ready(job, result, now, callback_name="check")
    raise TypeError(f"it returned {type(result).__name__}; expected None, a bool, a dict, Skip, Stop or NotReady")


def _merge_values(job: Job, values: Mapping[str, Any]) -> Job:
    """Clear `job.message` if it was rendered with other values, so that the retry renders it again."""
    job = replace(job, data=encode_data(merge_data(job.data, encode_data(values))))
    if job.message is not None:
        data, stored_data = msgspec.json.decode(job.data), templates.decode_outgoing(job.message).data
        if any(name not in stored_data or stored_data[name] != data[name] for name in values):
            return replace(job, message=None)
    return job
