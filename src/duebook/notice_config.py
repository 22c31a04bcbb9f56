"""A notice's settings, validated and parsed."""

import math
import re
from hashlib import sha256

import msgspec
from msgspec import Struct

from duebook import recurrence
from duebook.channels.base import Channel
from duebook.db.queue import Job
from duebook.db.schedules import ScheduleFields
from duebook.errors import NO_VALUE, InvalidInput
from duebook.keys import is_step
from duebook.models import File, Notice, OnClosed
from duebook.recurrence.expiry import DEFAULT_EXPIRY_SECONDS, compute_default_expiry
from duebook.recurrence.steps import parse_step_suffix
from duebook.send_check import build_send_check
from duebook.templates import Templates
from duebook.util import addresses
from duebook.util.threads import ThreadPool

_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)
_CHOICES = frozendict(
    on_closed=("skip", "previous", "next"), catch_up=("latest", "all"), on_unknown=("hold", "send-again")
)


class TimingDefaults(Struct, frozen=True, omit_defaults=True):
    """The notice's part of each schedule's timing. It is stored by field name, and a change triggers replanning."""

    when: str | None
    at: str | None
    tz: str | None
    calendar: str | None
    on_closed: OnClosed
    data_version: str
    repeat: str | None = None

    def build_timing(self, schedule: ScheduleFields | Job) -> recurrence.Timing:
        if not (tz := schedule.tz or self.tz):
            remedy = "is missing; give the schedule or its notice a zone, such as Europe/Paris"
            raise InvalidInput("tz", NO_VALUE, remedy)
        if not (when := schedule.when or self.when):
            raise InvalidInput("when", NO_VALUE, "is missing; give the schedule or its notice a rule, such as daily")
        return recurrence.Timing(
            when=when,
            tz=tz,
            start=schedule.start,
            at=schedule.at or self.at,
            deadline=schedule.deadline,
            end=schedule.end,
            calendar=schedule.calendar or self.calendar,
            on_closed=self.on_closed,
            repeat=schedule.repeat or self.repeat,
        )


class NoticeConfig:
    def __init__(
        self, name: str, notice: Notice, channel: Channel, calendars_hash: str, *, is_redirected: bool = False
    ) -> None:
        validate_name("notice", name)
        _validate_notice(notice, channel)
        self.name, self.notice, self.channel = name, notice, channel
        self.route = f"{notice.channel}/{type(channel).__name__.lower()}"
        """Stored with each attempt. A send in doubt is replayed only on the same route."""
        self.writes_to_folder = self.route.endswith("/folder")
        self.keeps_message = notice.required if notice.keep_message is None else notice.keep_message
        self.version = str(notice.version)
        self.sends_latest_only = notice.catch_up == "latest"
        self.expire_after_seconds = (
            math.ceil(parse_positive_duration(notice.expire_after, "expire_after")) if notice.expire_after else None
        )
        self.has_default_expiry = self.sends_latest_only and not (notice.expire_after or notice.required)
        self.render_timeout_seconds = parse_positive_duration(notice.render_timeout, "render_timeout")
        self.check_timeout_seconds = parse_positive_duration(notice.check_timeout, "check_timeout")
        self.check = None if notice.check is None else build_send_check(notice.check, self.check_timeout_seconds)
        self.quiet_hours = recurrence.parse_quiet_hours(notice.quiet) if notice.quiet else None
        self.templates = None if notice.render else Templates(notice, channel.carries)
        self.thread_pool = ThreadPool(8 * channel.concurrency)
        """For sync callbacks. It is larger than their concurrency, because one that times out keeps its thread."""
        self.uses_since = self.templates.uses_since if self.templates else True
        self.defaults = TimingDefaults(
            when=recurrence.normalize_rule(notice.when) if notice.when else None,
            at=recurrence.normalize_time(notice.at) if notice.at else None,
            tz=recurrence.normalize_zone(notice.tz) if notice.tz else None,
            calendar=notice.calendar,
            on_closed=notice.on_closed,
            data_version=recurrence.get_data_version(),
            repeat=recurrence.normalize_repeat(notice.repeat) if notice.repeat else None,
        )
        self.fingerprint = self._compute_fingerprint(calendars_hash)
        self.source_hash = _hash_source(notice)
        if is_redirected:  # after the fingerprint, because `redirect_to` is not a setting of the notice
            self.route += "/redirected"
        needs_identical_replay = channel.replay_window and not channel.replays_by_key_alone
        # A replay does not run `check`, so only the stored message has the values that it returned.
        replays_check_values = self.check and (channel.replay_window or notice.on_unknown == "send-again")
        self.stores_before_sending = bool(
            notice.render or self.keeps_message or needs_identical_replay or replays_check_values
        )
        self.renders_replays = bool(channel.replay_window) and not self.stores_before_sending

    def is_shadow(self, tenant: str) -> bool:
        return self.notice.shadow and tenant not in self.notice.live_tenants

    def compute_occurrence_expiry(
        self,
        timing: recurrence.Timing,
        occurrence: recurrence.Occurrence,
        next_due_at: int | None,
        calendars: recurrence.Calendars,
    ) -> int | None:
        """Like `compute_expiry`, but it also applies the default expiry."""
        cutoff = occurrence.cutoff
        if self.has_default_expiry:
            cutoff = compute_default_expiry(timing, occurrence, next_due_at, calendars)
        return self.compute_expiry(occurrence.at, cutoff, next_due_at)

    def compute_expiry(self, due_at: int, deadline_at: int | None, next_due_at: int | None) -> int | None:
        """Return the earliest of the deadline, the next occurrence if it supersedes this one, and `expire_after`."""
        expires_at = next_due_at if self.sends_latest_only else None
        for limit in deadline_at, self.expire_after_seconds and due_at + self.expire_after_seconds:
            if limit is not None and (expires_at is None or limit < expires_at):
                expires_at = limit
        return expires_at

    def describe_expiry(self, occurrence: str, due_at: int, expires_at: int) -> str:
        if self.expire_after_seconds and expires_at >= due_at + self.expire_after_seconds:
            return f"it was more than {self.notice.expire_after} late"
        step = parse_step_suffix(occurrence)
        if expires_at == due_at + DEFAULT_EXPIRY_SECONDS and not (step and step.offset < 0):
            return "it was more than 7d late"
        return "its deadline or the next reminder came first" if is_step(occurrence) else "the next one fell due first"

    def _compute_fingerprint(self, calendars_hash: str) -> str:
        # Paths and function objects differ between hosts, so the hash covers their contents and names instead.
        portable = msgspec.structs.replace(
            self.notice, render=None, check=None, source=None, text_file=None, html_file=None
        )
        content = self.templates.fingerprint if self.templates else getattr(self.notice.render, "__qualname__", "")
        encoded = msgspec.json.encode(
            [portable, content, self.check and self.check.fingerprint, self.defaults, self.route, calendars_hash]
        )
        return sha256(encoded).hexdigest()[:32]


def validate_name(field: str, name: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidInput(field, name, "name it with up to 64 letters, digits, hyphens and underscores")


def parse_positive_duration(duration: str | float, field: str) -> float:
    if (seconds := recurrence.parse_duration(duration, field)) <= 0:
        raise InvalidInput(field, duration, "must be longer than zero")
    return seconds


def _hash_source(notice: Notice) -> str | None:
    """Identify the source by its query, or its path and sheet. A database URL is omitted, because it has a password."""
    source = File(notice.source) if isinstance(notice.source, str) else notice.source
    identity = [str(getattr(source, field, None) or "") for field in ("query", "path", "sheet")]
    return sha256(ascii(identity).encode()).hexdigest()[:32] if any(identity) else None


def _validate_notice(notice: Notice, channel: Channel) -> None:
    for field, choices in _CHOICES.items():
        if getattr(notice, field) not in choices:
            raise InvalidInput(field, getattr(notice, field), f"use one of {', '.join(choices)}")
    if not 0 <= notice.max_removal <= 1:
        raise InvalidInput("max_removal", notice.max_removal, "use a fraction from 0 to 1, such as 0.5")
    if not 1 <= notice.max_attempts <= 1000:
        raise InvalidInput("max_attempts", notice.max_attempts, "use a number from 1 to 1000")
    if not re.fullmatch(r"[\w.-]{1,40}", str(notice.version), re.ASCII):
        raise InvalidInput("version", notice.version, "use up to 40 letters, digits, dots, hyphens and underscores")
    if isinstance(notice.live_tenants, str) or (notice.live_tenants and not notice.shadow):
        remedy = "must be a list, and requires shadow = true; without shadow, every tenant is live"
        raise InvalidInput("live_tenants", notice.live_tenants, remedy)
    if notice.render and not callable(notice.render):
        raise InvalidInput("render", notice.render, "must be a function")
    if notice.render and any((notice.subject, notice.text, notice.text_file, notice.html, notice.html_file)):
        raise InvalidInput("render", NO_VALUE, "replaces subject, text and html; set one or the other")
    if notice.sender and channel.carries == "email":
        addresses.parse_mailbox(notice.sender, "sender")
