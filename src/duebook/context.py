"""What all parts of one `Duebook` share: its settings, clock and database."""

import time
from collections.abc import Mapping
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path

import msgspec

from duebook import recurrence
from duebook.db import Database, Transaction
from duebook.db.calendars import list_calendar_definitions
from duebook.db.ledger import get_ledger
from duebook.db.queue import QueueHeads, get_queue_heads
from duebook.errors import InvalidInput, NotFound, error_location, suggest_name
from duebook.models import Calendar
from duebook.notice_config import NoticeConfig, parse_positive_duration
from duebook.settings import Settings, validate_settings


class AppContext:
    def __init__(self, settings: Settings, database: Database) -> None:
        validate_settings(settings)
        self.settings, self.database, self.clock = settings, database, database.clock
        self.lease_seconds = parse_positive_duration(settings.lease, "lease")
        self.retain_seconds = parse_positive_duration(settings.retain, "retain") if settings.retain else None
        self.public_url = settings.public_url.rstrip("/") if settings.public_url else None
        self.notices = _build_notice_configs(settings)
        """By name, highest priority first."""
        self.settings_registered = False
        """Whether a committed transaction has registered these settings in the ledger."""
        self._created_at = time.monotonic()
        self._calendar_cache: tuple[int, recurrence.Calendars] | None = None

    @cached_property
    def started_at(self) -> float:
        """By the database's clock, which is known only after the first transaction."""
        return self.clock.now() - (time.monotonic() - self._created_at)

    def get_notice(self, name: str) -> NoticeConfig:
        if name not in self.notices:
            raise NotFound("notice", name, suggest_name(str(name), self.notices))
        return self.notices[name]

    def select_notices(self, name: str | None) -> list[NoticeConfig]:
        """Return the notice `name`, or all of them if it is None."""
        return list(self.notices.values()) if name is None else [self.get_notice(name)]

    def get_queue_heads(self, tx: Transaction) -> list[QueueHeads]:
        """Return the notices whose registered settings are this process's, in claim order.

        That is by priority, and then by the earliest expiry.
        """
        heads = [
            each
            for each in get_queue_heads(tx).values()
            if each.notice in self.notices and self.notices[each.notice].fingerprint == each.fingerprint
        ]
        return sorted(heads, key=lambda each: (-self.notices[each.notice].notice.priority, each.first_sort_key or 0))

    def get_calendars(self, tx: Transaction) -> recurrence.Calendars:
        """Return the ledger's calendars. They are cached by revision, and each is parsed on first use."""
        revision = get_ledger(tx).calendars_revision
        if not (cached := self._calendar_cache) or cached[0] != revision:
            definitions = list_calendar_definitions(tx)

            @cache
            def get_open_days(name: str) -> recurrence.OpenDays:
                if name not in definitions:
                    raise InvalidInput("calendar", name, suggest_name(name, definitions))
                return recurrence.OpenDays(name, msgspec.json.decode(definitions[name], type=Calendar))

            cached = self._calendar_cache = revision, get_open_days
        return cached[1]


def _build_notice_configs(settings: Settings) -> Mapping[str, NoticeConfig]:
    configs, calendars_hash = {}, _hash_calendars(settings.calendars)
    for name, notice in sorted(settings.notices.items(), key=lambda item: -item[1].priority):
        with error_location(f"notices.{name}"):
            if notice.channel not in settings.channels:
                raise InvalidInput("channel", notice.channel, suggest_name(notice.channel, settings.channels))
            configs[name] = NoticeConfig(
                name,
                notice,
                settings.channels[notice.channel],
                calendars_hash,
                is_redirected=bool(settings.redirect_to),
            )
    return frozendict(configs)


def _hash_calendars(calendars: Mapping[str, Calendar]) -> str:
    hasher = sha256()
    for name, calendar in sorted(calendars.items()):
        hasher.update(msgspec.json.encode([name, msgspec.structs.replace(calendar, ics=None)]))
        try:
            hasher.update(Path(calendar.ics).read_bytes() if calendar.ics else b"")
        except OSError, ValueError:
            remedy = "cannot be read; check the path"
            raise InvalidInput("ics", calendar.ics, remedy, location=f"calendars.{name}") from None
    return hasher.hexdigest()
