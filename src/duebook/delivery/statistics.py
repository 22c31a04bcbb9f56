"""Count and log what a worker has done."""

import logging
from collections.abc import Iterable

from duebook.db.history import HistoryKind
from duebook.db.transitions import JobTransition, Release
from duebook.results import Summary
from duebook.templates import redact_values

log = logging.getLogger("duebook")

_MAX_ERRORS = 8
_MAX_ERROR_CHARACTERS = 400


class WorkerStatistics:
    def __init__(self) -> None:
        self.summary = Summary()

    def record_transitions(self, transitions: Iterable[JobTransition]) -> None:
        """Call this after `transitions` are committed."""
        for transition in transitions:
            if isinstance(transition, Release):
                if transition.ready_at is not None:
                    self.summary.put_off += 1
                    level = logging.DEBUG if transition.history_kind in (None, HistoryKind.DEFERRED) else logging.INFO
                    log.log(level, "%s will be retried: %s", transition.job.key, redact_values(transition.job.reason))
            elif transition.state == "submitted":
                self.summary.submitted += 1
            else:
                self.summary.count(transition.state)
                level = logging.WARNING if transition.state in ("failed", "unknown") else logging.DEBUG
                log.log(level, "%s is %s: %s", transition.job.key, transition.state, redact_values(transition.reason))

    def report_error(self, message: str) -> None:
        """Log `message` once, and add it to the summary, which makes `tick` exit with status 1."""
        message = message[:_MAX_ERROR_CHARACTERS]
        if message not in self.summary.trouble and len(self.summary.trouble) < _MAX_ERRORS:
            self.summary.trouble.append(message)
            log.error("%s", message)
