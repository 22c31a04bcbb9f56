"""Parse the text of a cell. An ambiguous value raises `InvalidInput` and is never guessed."""

import datetime as dt
import re
from functools import lru_cache
lazy from decimal import Decimal

from duebook import recurrence
from duebook.errors import InvalidInput, format_option

type Number = int | Decimal

_BOOLEANS = frozendict(
    dict.fromkeys(["yes", "y", "true", "t", "on", "oui", "ja", "si", "sí", "vrai", "wahr", "x", "✓", "✔", "1"], True)
    | dict.fromkeys(["no", "n", "false", "f", "off", "non", "nein", "faux", "falsch", "0"], False)
)

_MAX_NUMBER_CHARACTERS = 100
_GROUP_SEPARATORS = " \u00a0\u202f'\u2019"
_NUMBER_PATTERNS = frozendict(
    {
        # Groups have three digits, or two in the Indian system.
        decimal: rf"[-+\u2212]?(?=\{decimal}?\d)"
        rf"(?:\d*|[1-9]\d{{0,2}}(?P<group>[{group}{_GROUP_SEPARATORS}])(?:(?:\d{{3}}(?P=group))*|(?:\d\d,)*)\d{{3}})"
        rf"(?:\{decimal}\d+)?(?:[eE][-+]?\d\d?)?"
        for decimal, group in (".,", ",.")
    }
)
_NUMBER_TRANSLATIONS = frozendict(
    {decimal: str.maketrans(f"{decimal}\u2212", ".-", group + _GROUP_SEPARATORS) for decimal, group in (".,", ",.")}
)
_AMBIGUOUS_NUMBER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_NUMBER_START = re.compile(r"[-+\u2212]?[.,]?\d", re.ASCII)

_YEAR_LAST_DATE = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?:,?\s+(.+))?", re.ASCII)
_EXCEL_SHORT_DATE = re.compile(r"(\d\d?)-([A-Za-z]{3})-(\d\d)", re.ASCII)


def parse_boolean(text: str) -> bool | None:
    """Return None if `text` is not a yes/no word."""
    return _BOOLEANS.get(text.strip().lower())


def is_ambiguous_number(text: str) -> bool:
    """Return whether the separator in `text` may be either a decimal or a group separator, as in 1.200."""
    return _AMBIGUOUS_NUMBER.fullmatch(text.strip()) is not None


def list_number_values(text: str, decimal: str | None) -> tuple[Number, ...]:
    """Return the possible values of `text`: two if it is ambiguous and `decimal` is None, or none if it is invalid."""
    text = text.strip()
    if len(text) > _MAX_NUMBER_CHARACTERS or not _NUMBER_START.match(text):
        return ()
    if text.isdigit() and text.isascii():
        return (int(text),)
    if is_ambiguous_number(text):
        return tuple(_convert_number(text, separator) for separator in decimal or ".,")
    for separator in ".,":
        if is_number(text, separator):
            return (_convert_number(text, separator),)
    return ()


def is_number(text: str, decimal: str) -> bool:
    return re.fullmatch(_NUMBER_PATTERNS[decimal], text, re.ASCII) is not None


def parse_number(text: str, decimal: str | None) -> Number:
    match list_number_values(text, decimal):
        case (number,):
            return number
        case (_, _):
            remedy = f"is ambiguous; set {format_option('decimal', ',')} or '.' on the source, or set the row's locale"
            raise InvalidInput("value", str(text), remedy)
    raise InvalidInput("value", str(text), "is not a number; use a number such as 9.5, without a unit")


def _convert_number(text: str, decimal: str) -> Number:
    text = text.translate(_NUMBER_TRANSLATIONS[decimal])
    return int(text) if text.lstrip("-+").isdigit() else Decimal(text)


def is_year_last_date(text: str) -> bool:
    return _YEAR_LAST_DATE.fullmatch(text) is not None


def parse_date(text: str, date_order: str | None) -> dt.date:
    """Return a date, or a datetime if `text` has a time."""
    try:
        return dt.date.fromisoformat(text) if len(text) == len("2026-08-14") else dt.datetime.fromisoformat(text)
    except ValueError:
        return parse_date(recurrence.normalize_moment(reorder_date(text.strip(), date_order), "value"), None)


def reorder_date(text: str, date_order: str | None) -> str:
    """Convert a date whose year is last, such as 20/03/27, to an unambiguous form. Return other text unchanged."""
    return text if text[:4].isdigit() or len(text) > 80 else _reorder_date(str(text), date_order)


@lru_cache(maxsize=4096)
def _reorder_date(text: str, date_order: str | None) -> str:
    if match := _EXCEL_SHORT_DATE.fullmatch(text):
        return "{} {} 20{}".format(*match.groups())
    if not (match := _YEAR_LAST_DATE.fullmatch(text)):
        return text
    day, month, year, time = int(match[1]), int(match[2]), match[3], match[4]
    if not (order := date_order or _infer_date_order(day, month, year)):
        remedy = f"is ambiguous; set {format_option('dates', 'dmy')} if the day is first, or mdy if the month is"
        raise InvalidInput("value", text, remedy)
    if order == "mdy":
        day, month = month, day
    try:
        date = dt.date(int(year if len(year) == 4 else f"20{year}"), month, day)
    except ValueError:
        condition = f" with {format_option('dates', date_order)}" if date_order else ""
        raise InvalidInput("value", text, f"is not a valid date{condition}; use the format 2027-03-20") from None
    return f"{date} {time}" if time else str(date)


def _infer_date_order(first: int, second: int, year: str) -> str | None:
    if second > 12:
        return "mdy"
    return "dmy" if len(year) == 4 and (first > 12 or first == second) else None  # 27/03/20 could be year-first
