"""The parser for a schedule's `when` rule."""

import re
from calendar import monthrange
from functools import lru_cache

from duebook.errors import InvalidInput, suggest_name
from duebook.limits import RULE_CHARACTERS
from duebook.recurrence.calendars import ALL_WEEKDAYS, parse_weekdays
from duebook.recurrence.clock import DAY_SECONDS
from duebook.recurrence.cron import Cron
from duebook.recurrence.patterns import Interval, Monthly, Once, OpenDayOfMonth, Weekly
from duebook.recurrence.rrule_parts import RruleParts, parse_rrule
from duebook.recurrence.steps import Steps, parse_steps
from duebook.recurrence.values import parse_duration_terms, parse_month_name

type Rule = Weekly | Monthly | OpenDayOfMonth | Cron | RruleParts | Interval | Steps | Once

_EXAMPLES = (
    "daily", "weekdays", "weekly on mon,thu", "monthly on 15", "monthly on last", "yearly on 02-29",
    "first open day of month", "last open day of month", "every 4h", "7d,1d before deadline", "on deadline", "once",
)  # fmt: skip
_SYNONYMS = frozendict({"every day": "daily", "every weekday": "weekdays"})
_MAX_INTERVAL_SECONDS = 50 * 365 * DAY_SECONDS
_OPEN_DAY = re.compile(r"(first|last) open day of (?:the |each |every )?month")
_DAY_OF_MONTH = re.compile(r"(?:the |day )?(?:([0-9]{1,2})(?:st|nd|rd|th)?|last(?: day)?)")
_MONTH_AND_DAY = re.compile(r"([0-9]{1,2}|[a-z]+(?= ))[- ]([0-9]{1,2})|([0-9]{1,2}) ([a-z]+)")


def normalize_rule(text: str) -> str:
    """Validate the syntax of `text`, and return it with normalized spacing and letter case."""
    return _normalize_and_parse(_check_length(text))[0]


def parse_rule(text: str) -> Rule:
    return _normalize_and_parse(_check_length(text))[1]


def _check_length(text: str) -> str:
    if not isinstance(text, str) or len(text) > RULE_CHARACTERS:
        raise InvalidInput("when", text, f"give a rule such as `daily`, in at most {RULE_CHARACTERS} characters")
    return text


@lru_cache(maxsize=8192)
def _normalize_and_parse(raw_text: str) -> tuple[str, Rule]:
    text = " ".join(raw_text.lower().split())
    if "freq=" in text or text.startswith("rrule"):
        text = "RRULE:" + text.upper().replace(" ", "").removeprefix("RRULE:")
        return text, parse_rrule(text)
    text = _SYNONYMS.get(text, text)
    if re.search(r"[0-9] ?M\b", raw_text):
        remedy = "write minutes as a lowercase m; for months, use `monthly on`, or mo in a step"
        raise InvalidInput("when", raw_text, remedy)
    if re.search(r"\b(deadline|before|after)\b", text):
        return text, parse_steps(text)
    if re.match(r"[@*]|[0-9][0-9,/*-]* [0-9*]", text):
        return " ".join(raw_text.split()), Cron(text)
    return text, _parse_phrase(text)


def _parse_phrase(text: str) -> Rule:
    if text in ("daily", "weekdays"):
        return Weekly(ALL_WEEKDAYS if text == "daily" else frozenset(range(5)))
    if text == "once":
        return Once()
    if match := _OPEN_DAY.fullmatch(text):
        return OpenDayOfMonth(is_last=match[1] == "last")
    if re.search(r" at [0-9]", text):
        raise InvalidInput("when", text, 'give the time of day apart from the rule, as in at = "07:30"')
    keyword, _, argument = text.partition(" ")
    parsers = {"every": _parse_interval, "weekly": _parse_weekly, "monthly": _parse_monthly, "yearly": _parse_yearly}
    if parser := parsers.get(keyword):
        return parser(text, argument.removeprefix("on "))
    remedy = suggest_name(text, _EXAMPLES)
    raise InvalidInput("when", text, remedy if remedy.endswith("?") else f"{remedy}; or a cron rule or an RRULE")


def _parse_interval(text: str, argument: str) -> Rule:
    terms = parse_duration_terms(argument) or parse_duration_terms(f"1{argument}")
    seconds = sum(quantity * unit_seconds for quantity, unit_seconds in terms or ())
    if 1 <= seconds <= _MAX_INTERVAL_SECONDS and abs(seconds - round(seconds)) <= 1e-6:
        is_in_days = all(unit_seconds >= DAY_SECONDS for _, unit_seconds in terms or ())
        day_count, remainder = divmod(round(seconds), DAY_SECONDS)
        return Interval(round(seconds), day_count if is_in_days and not remainder else None)
    remedy = "give whole seconds up to 50 years, as in `every 90s` or `every 4h`; or use `weekly on` or `monthly on`"
    raise InvalidInput("when", text, remedy)


def _parse_weekly(text: str, argument: str) -> Rule:
    if weekdays := parse_weekdays(argument):
        return Weekly(weekdays)
    raise InvalidInput("when", text, "name the days, as in `weekly on mon,thu`")


def _parse_monthly(text: str, argument: str) -> Rule:
    matches = [_DAY_OF_MONTH.fullmatch(item) for item in re.split(" ?, ?| and ", argument)]
    month_days = {int(match[1] or 31) if match else 0 for match in matches}
    if not 1 <= min(month_days) <= max(month_days) <= 31:
        raise InvalidInput("when", text, "name a day from 1 to 31, as in `monthly on 15` or `monthly on last`")
    return Monthly(tuple(sorted(month_days)))


def _parse_yearly(text: str, argument: str) -> Rule:
    if match := _MONTH_AND_DAY.fullmatch(argument):
        month_text, month_day = match[1] or match[4], int(match[2] or match[3])
        month = int(month_text) if month_text.isdigit() else parse_month_name(month_text) or 0
        if 1 <= month <= 12 and 1 <= month_day <= monthrange(2000, month)[1]:
            return Monthly((month_day,), month)
    raise InvalidInput("when", text, "name a real month and day, in that order, as in `yearly on 02-29`")
