"""A consistent view of the ledger: one read transaction, with cached queries."""

import random
from collections.abc import Sequence
from functools import cached_property

from duebook import recurrence
from duebook.context import AppContext
from duebook.db import Transaction, reports
from duebook.db.blocks import ALL_NOTICES, BlockGroup, summarize_blocks
from duebook.db.channels import ChannelRow, list_channels
from duebook.db.ledger import LedgerRow, get_ledger
from duebook.db.notices import NoticeRow, list_notices
from duebook.db.reports import CountRow, HourlyStatsRow, QueueGroup
from duebook.notice_config import NoticeConfig, parse_positive_duration


class Snapshot:
    def __init__(self, app: AppContext, tx: Transaction) -> None:
        self.app, self.tx, self.now = app, tx, tx.now

    @cached_property
    def ledger(self) -> LedgerRow:
        return get_ledger(self.tx)

    @cached_property
    def notices(self) -> dict[str, NoticeRow]:
        """All notices in the ledger, including those that this process does not configure, unless they were renamed."""
        rows = list_notices(self.tx).values()
        return {row.name: row for row in rows if row.name in self.app.notices or not row.renamed_to}

    @cached_property
    def configs(self) -> list[NoticeConfig]:
        """The configured notices that are registered in the ledger."""
        return [config for name, config in self.app.notices.items() if name in self.notices]

    @cached_property
    def channels(self) -> dict[str, ChannelRow]:
        return list_channels(self.tx)

    @cached_property
    def blocks(self) -> list[BlockGroup]:
        return summarize_blocks(self.tx)

    @cached_property
    def calendars(self) -> recurrence.Calendars:
        return self.app.get_calendars(self.tx)

    @cached_property
    def queues(self) -> dict[str, list[QueueGroup]]:
        with_quiet_hours = {config.name for config in self.configs if config.quiet_hours}
        return {name: reports.summarize_queue(self.tx, name, by_zone=name in with_quiet_hours) for name in self.notices}

    @property
    def is_foreign_environment(self) -> bool:
        return self.ledger.environment not in (None, self.app.settings.environment)

    def list_hourly_stats(self, since: float) -> list[HourlyStatsRow]:
        return reports.list_hourly_stats(self.tx, since)

    def list_counts(
        self, first: str, last: str = "9999", *, notice: str | None = None, tenant: str | None = None, by_tenant: bool
    ) -> list[CountRow]:
        return reports.list_counts(self.tx, first, last, notice=notice, tenant=tenant, by_tenant=by_tenant)

    def list_increased_counts(self, state: str, *, since: float = 0, include_imported: bool = True) -> list[CountRow]:
        return reports.list_increased_counts(self.tx, state, since=since, include_imported=include_imported)

    def sample_schedule_numbers(self, max_count: int) -> tuple[Sequence[int], float]:
        """Return a seeded sample of at most `max_count` schedule numbers, and its sampling weight."""
        numbers = range(1, reports.get_max_schedule_number(self.tx) + 1)
        return (
            (sorted(random.Random(0).sample(numbers, max_count)), len(numbers) / max_count)
            if numbers[max_count:]
            else (numbers, 1)
        )

    def get_paused_at(self, notice: str) -> float | None:
        notice_paused_at = self.notices[notice].paused_at if notice in self.notices else None
        return min(filter(None, (notice_paused_at, self.ledger.paused_at)), default=None)

    def is_blocked(self, notice: str) -> bool:
        """Whether the whole notice is paused or blocked."""
        has_block = any(group.scope == "notice" and group.notice in (notice, ALL_NOTICES) for group in self.blocks)
        return has_block or bool(self.get_paused_at(notice))

    def get_scan_age(self, notice: str) -> float:
        row = self.notices[notice]
        return self.now - (row.scanned_at or row.created_at)

    def is_scan_stale(self, notice: str) -> bool:
        return self.get_scan_age(notice) >= self.get_threshold("scan_stale")

    def count_queued(self, notice: str) -> int:
        return sum(row.count for row in self.queues.get(notice, ()))

    def list_channel_notices(self, channel: str) -> list[NoticeConfig]:
        return [config for config in self.configs if config.notice.channel == channel]

    def get_rate(self, channel: str) -> float | None:
        rate = self.app.settings.channels[channel].rate
        return recurrence.parse_rate(rate) if rate else None

    def get_threshold(self, name: str) -> float:
        return parse_positive_duration(getattr(self.app.settings.alerts, name), f"alerts.{name}")


def get_sendable_at(config: NoticeConfig, instant: float, tz: str | None) -> float:
    """Return `instant`, or the end of the quiet hours that contain it."""
    tz = tz or config.defaults.tz
    return (config.quiet_hours and tz and config.quiet_hours.get_end(instant, tz)) or instant
