"""Generate random schedules and edits, and apply each to both the ledger and the reference model."""

import datetime as dt
import math
from dataclasses import dataclass

from duebook import Schedule
from tests.simulation.model import (
    DATE_RULES,
    INTERVAL_SECONDS_BY_RULE,
    CountdownModel,
    OnceModel,
    RecurringModel,
    Timing,
)
from tests.simulation.oracle import classify_unsent

DUE_TIME_STEP_SECONDS = 900
"""Every generated due time is a multiple of this."""
TIME_ZONES = (
    "Europe/Paris", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Kiritimati",
    "Pacific/Pago_Pago",
)  # fmt: skip
LOCAL_TIMES = ("00:00", "01:30", "02:30", "07:30", "12:00", "18:00", "23:45")
_RULES_BY_NOTICE = {
    "report": (*DATE_RULES, *DATE_RULES, "every 6h"),
    "check": tuple(INTERVAL_SECONDS_BY_RULE),
    "renewal": (),
}


@dataclass
class Recipient:
    notice: str
    id: str
    start: int
    when: str | None = None
    tz: str | None = None
    at: str | None = None
    deadline: dt.date | None = None
    repeat: str | None = None
    active: bool = True
    address_version: int = 0

    @property
    def to(self):
        return f"{self.notice}.{self.id}.{self.address_version}@example.org"

    def to_schedule(self):
        start = dt.datetime.fromtimestamp(self.start, dt.UTC)
        return Schedule(
            self.notice,
            self.id,
            self.to,
            self.tz,
            self.when,
            self.at,
            self.deadline,
            start,
            active=self.active,
            repeat=self.repeat,
        )


class Workload:
    def __init__(self, deployment):
        self.deployment, self.oracle, self.random = deployment, deployment.oracle, deployment.random
        self.now = deployment.runtime.now
        self.recipients = {notice: [] for notice in deployment.notices}

    def add_recipients(self, notice, count):
        settings, today = self.deployment.notices[notice], dt.datetime.fromtimestamp(self.now(), dt.UTC).date()
        start = int(self.now()) // DUE_TIME_STEP_SECONDS * DUE_TIME_STEP_SECONDS
        first_index = len(self.recipients[notice])
        added = [Recipient(notice, f"p{index}", start) for index in range(first_index, first_index + count)]
        for recipient in added:
            recipient.tz = self.random.choice((None, *TIME_ZONES))
            recipient.at = self.random.choice((None, *LOCAL_TIMES))
            if notice == "renewal":
                recipient.deadline = today + dt.timedelta(self.random.randint(-3, 12))
                recipient.repeat = self.random.choice((None, "weekly"))
            elif notice == "check" and self.random.random() < 0.3:
                recipient.when = "once"
                self._postpone_start(recipient)
            model_type = (
                CountdownModel if recipient.deadline else OnceModel if recipient.when == "once" else RecurringModel
            )
            expire_after_seconds = 6 * 3600 if settings.expire_after else math.inf
            self.oracle.models[notice, recipient.id] = model_type(settings.catch_up == "latest", expire_after_seconds)
        self.recipients[notice] += added
        self.save_recipients(added)

    def mutate_recipient(self, recipient):
        """Change one random field, without saving."""
        match self.random.randrange(7):
            case _ if not recipient.active:
                recipient.active = True
            case 0:
                recipient.active = False
            case 1:
                self.oracle.address_replaced_at[recipient.to] = self.now()
                recipient.address_version += 1
            case 2:
                recipient.tz = self.random.choice((None, *TIME_ZONES))
            case 3 | 4:
                recipient.at = self.random.choice((None, *LOCAL_TIMES))
            case _ if recipient.deadline:
                recipient.deadline += dt.timedelta(self.random.choice((-4, -2, -1, -1, 1, 1, 2, 4, 7, 9)))
            case _ if recipient.when == "once":
                self._postpone_start(recipient)
            case _:
                recipient.when = self.random.choice((None, *_RULES_BY_NOTICE[recipient.notice]))

    def _postpone_start(self, recipient):
        recipient.start += self.random.choice((1, 12, 60, 200)) * DUE_TIME_STEP_SECONDS

    def edit_recipient(self, recipient, edit_count):
        for _ in range(edit_count):
            self.mutate_recipient(recipient)
            self.save_recipients([recipient])

    def save_recipients(self, recipients):
        first = recipients[0]
        for recipient in recipients:
            if (recipient.when or self.deployment.notices[first.notice].when) in (*INTERVAL_SECONDS_BY_RULE, "once"):
                recipient.at = None  # these rules reject a row's own `at`
        if len(recipients) > 1:
            schedules = [recipient.to_schedule() for recipient in recipients]
            self.deployment.run_command(lambda book: book.import_(first.notice, schedules, past="send"))
        elif first.active or self.random.random() < 0.3:
            self.deployment.run_command(lambda book: book.set(first.to_schedule()))
        else:
            self.deployment.run_command(lambda book: book.remove(first.notice, first.id))
        self.update_models(recipients)

    def update_models(self, recipients, *, is_notice_change=False):
        now, reader, edits = int(self.now()), self.deployment.reader, []
        for recipient in recipients:
            model, timing = self.oracle.models[recipient.notice, recipient.id], self._resolve_timing(recipient)
            if timing != model.timing or (is_notice_change and timing):
                model.advance_to(now)
                edits.append((f"{recipient.notice}:{recipient.id}:", model, timing))
        keys = [prefix + name for prefix, model, _ in edits for name in model.get_recent_names()]
        outcomes = {each.key: classify_unsent(each) for each in reader.deliveries(keys=keys)} if keys else {}
        sending_keys = [] if is_notice_change else [each.key for each in reader.deliveries(state="sending")]
        for prefix, model, timing in edits:
            model.apply_edit(
                timing,
                now,
                get_outcome=lambda name, prefix=prefix: outcomes.get(prefix + name),
                in_flight_names=[key.removeprefix(prefix) for key in sending_keys if key.startswith(prefix)],
                is_notice_change=is_notice_change,
            )

    def _resolve_timing(self, recipient):
        """Return the timing with the notice's defaults applied, or None if `recipient` is inactive."""
        if not recipient.active:
            return None
        notice = self.deployment.notices[recipient.notice]
        when, tz, at = recipient.when or notice.when, recipient.tz or notice.tz, recipient.at or notice.at
        return Timing(when, tz, at, recipient.start, recipient.deadline, recipient.repeat)
