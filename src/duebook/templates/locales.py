"""Locale tags, and localized dates and numbers."""

import datetime as dt
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

lazy from babel import Locale, UnknownLocaleError, dates, localedata, numbers

from duebook import recurrence
from duebook.data_types.parsing import is_ambiguous_number

_TAG = re.compile(r"([a-z]{2,3})(-[a-z0-9]{2,8}){0,3}")


def normalize_tag(locale: str) -> str:
    """Convert fr-CA, fr_ca or fr_CA.UTF-8 to fr-ca."""
    return locale.partition(".")[0].strip().lower().replace("_", "-")


def iter_fallback_tags(locale: str | None) -> Iterator[str]:
    """For fr-CA, yield fr-ca, fr, and the empty tag of the default locale."""
    tag = normalize_tag(locale or "")[:40]
    while tag:
        yield tag
        tag = tag.rpartition("-")[0]
    yield ""


def is_locale(text: str) -> bool:
    match = _TAG.fullmatch(normalize_tag(text))
    return match is not None and localedata.exists(match[1])


@lru_cache(maxsize=256)
def _find_locale(locale: str | None) -> Locale | None:
    for tag in filter(_TAG.fullmatch, iter_fallback_tags(locale)):
        try:
            return Locale.parse(tag, sep="-")
        except UnknownLocaleError, ValueError:
            continue
    return None


def _load_locale(locale: str | None) -> Locale:
    return _find_locale(locale) or Locale("en")


def find_decimal_separator(locale: str | None, text: str) -> str | None:
    """Return the decimal separator of `locale`, if `text` is an ambiguous number that uses one of its separators."""
    if not (locale and is_ambiguous_number(text) and (known_locale := _find_locale(locale))):
        return None
    decimal, group = numbers.get_decimal_symbol(known_locale), numbers.get_group_symbol(known_locale)
    return decimal if decimal in ".," and (decimal in text or group in text) else None


@lru_cache(maxsize=4096)  # Babel dominates rendering time, and a cohort shares its dates
def format_iso_date(filter_name: str, iso_text: str, format: str, locale: str | None, tz: str) -> str:
    if len(iso_text) == len("2026-08-14"):
        value = dt.date.fromisoformat(iso_text)
        if filter_name == "format_datetime":
            filter_name = "format_date"  # do not render a date-only value as midnight
    else:
        parsed, zone = dt.datetime.fromisoformat(iso_text), recurrence.get_zone(tz)
        value = parsed.astimezone(zone) if parsed.tzinfo else parsed.replace(tzinfo=zone)
    return str(getattr(dates, filter_name)(value, format, locale=_load_locale(locale)))


def format_number(number: Decimal, format: str | None, locale: str | None) -> str:
    return numbers.format_decimal(number, format, locale=_load_locale(locale))


def format_currency(amount: Decimal, currency: str, locale: str | None) -> str:
    return numbers.format_currency(amount, currency.upper(), locale=_load_locale(locale))
