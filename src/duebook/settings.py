"""The settings of one `Duebook`, and their validation."""

from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from duebook import recurrence
from duebook.brokers.base import Broker
from duebook.channels.base import Channel
from duebook.errors import NO_VALUE, InvalidInput, error_location, suggest_name
from duebook.models import Alerts, Calendar, Notice, make_redacted_repr
from duebook.notice_config import parse_positive_duration, validate_name
from duebook.util import addresses


class Settings(Struct, frozen=True, kw_only=True):
    database: str = "sqlite:///duebook.db"
    channels: Mapping[str, Channel] = frozendict()
    notices: Mapping[str, Notice] = frozendict()
    calendars: Mapping[str, Calendar] = frozendict()
    broker: Broker | None = None
    alerts: Alerts = Alerts()
    public_url: str | None = None
    lease: str = "60s"
    tick: Literal["direct", "queue"] = "direct"
    environment: str | None = None
    redirect_to: str | None = None
    retain: str | None = None
    allow_fake_clock: bool = False

    __repr__ = make_redacted_repr("database")


def validate_settings(settings: Settings) -> None:
    """Validate everything except the notices, which `NoticeConfig` validates."""
    if settings.tick not in ("direct", "queue"):
        raise InvalidInput("tick", settings.tick, "use direct or queue")
    if settings.public_url is not None and not _is_base_url(settings.public_url):
        raise InvalidInput("public_url", settings.public_url, "write it as https://duebook.example.org")
    with error_location("alerts"):
        _validate_alerts(settings.alerts, settings.channels)
    _validate_renames(settings.notices)
    for name, channel in settings.channels.items():
        validate_name("channel", name)
        with error_location(f"channels.{name}"):
            if not 1 <= channel.concurrency <= 1000:
                raise InvalidInput("concurrency", channel.concurrency, "use a number from 1 to 1000")
            if channel.rate is not None:
                recurrence.parse_rate(channel.rate)
        if settings.redirect_to is not None:
            with error_location(f"redirect_to, for channels.{name}"):
                addresses.normalize_recipient(settings.redirect_to, channel.carries)


def _validate_renames(notices: Mapping[str, Notice]) -> None:
    used_names = set(notices)
    for name, notice in notices.items():
        if notice.renamed_from is not None:
            with error_location(f"notices.{name}"):
                validate_name("renamed_from", notice.renamed_from)
                if notice.renamed_from in used_names:
                    remedy = "is the name or the renamed_from of a configured notice; remove one of the two"
                    raise InvalidInput("renamed_from", notice.renamed_from, remedy)
            used_names.add(notice.renamed_from)


def _validate_alerts(alerts: Alerts, channels: Mapping[str, Channel]) -> None:
    for field in ("scan_stale", "queue_age", "delivery_lag", "throttled", "paused", "terms_ending", "recent"):
        parse_positive_duration(getattr(alerts, field), field)
    if alerts.channel or alerts.to:
        if not alerts.channel or alerts.channel not in channels:
            raise InvalidInput("channel", alerts.channel, suggest_name(alerts.channel or "", channels))
        addresses.normalize_recipient(alerts.to or "", channels[alerts.channel].carries)
    if alerts.heartbeat_url and not alerts.heartbeat_url.startswith(("http://", "https://")):
        raise InvalidInput("heartbeat_url", NO_VALUE, "must start with https:// or http://")
    if alerts.duplicates < 1:
        raise InvalidInput("duplicates", alerts.duplicates, "use 1 or more")
    if not 0 <= alerts.unconfirmed_share < 1:
        raise InvalidInput("unconfirmed_share", alerts.unconfirmed_share, "use a fraction, such as 0.01")


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    has_safe_characters = url.isascii() and url.isprintable() and not set(url) & set(' <>"?#@')
    return has_safe_characters and parts.scheme in ("http", "https") and bool(parts.hostname)
