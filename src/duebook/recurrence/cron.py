"""Five-field cron rules. `cronsim` parses the fields and matches dates; `series.py` applies the time zone."""

import datetime as dt
import re
from collections.abc import Callable, Set
from functools import lru_cache
from typing import NamedTuple

lazy from cronsim import CronSim, CronSimError

from duebook.errors import InvalidInput, suggest_name
from duebook.recurrence.clock import MAX_GAP_DAYS
from duebook.recurrence.patterns import Granularity, MatchingDays, iterate_months

_MACROS = frozendict({
    "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
})  # fmt: skip
_FIELD_NAMES = "minute, hour, day of month, month, day of week"
_DAY_NAMES = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


class _Expression(NamedTuple):
    times: tuple[int, ...]
    months: list[int]
    month_days: Set[int]
    """`L` and `LW` are negative."""
    is_at_most_monthly: bool
    matches_date: Callable[[dt.date], bool]
    describe: Callable[[], str]


@lru_cache(maxsize=8192)
def _parse_expression(text: str) -> _Expression:
    """Parse `text` or raise `ValueError`. No other function uses cronsim, whose attributes are undocumented."""
    try:
        parsed = CronSim(text, dt.datetime(2000, 1, 1))
    except (CronSimError, AssertionError, TypeError, RecursionError) as error:
        raise ValueError(str(error).lower() if isinstance(error, CronSimError) else "bad step") from None
    times = tuple(sorted(hour * 3600 + minute * 60 for hour in parsed.hours for minute in parsed.minutes))
    days, weekdays = parsed.days, parsed.weekdays
    # A tuple is an nth or last weekday. `day_and` is false if a date may match either day field.
    has_one_weekday = len(weekdays) == 1 and (isinstance(min(weekdays), tuple) or max(days) - min(days) < 7)
    is_at_most_monthly = parsed.day_and and (len(days) == 1 or has_one_weekday)
    return _Expression(times, sorted(parsed.months), days, is_at_most_monthly, parsed.match_day, parsed.explain)


def _split_fields(text: str) -> list[str]:
    if text.startswith("@") and text not in _MACROS:
        raise InvalidInput("when", text, suggest_name(text, _MACROS))
    fields = _MACROS.get(text, text).upper().split()
    if len(fields) != 5:
        raise InvalidInput("when", text, f"a cron rule has five fields: {_FIELD_NAMES}")
    fields[2], fields[4] = ("*" if field == "?" else field for field in (fields[2], fields[4]))
    # cronsim parses SUN as 0, which cannot end a range, and accepts 5L but not FRIL.
    fields[4] = re.sub(r"\b([1-6]|MON|TUE|WED|THU|FRI|SAT)-(SUN|0)\b", r"\1-7", fields[4])
    fields[4] = re.sub(f"({'|'.join(_DAY_NAMES)})L", lambda match: f"{_DAY_NAMES.index(match[1])}L", fields[4])
    return fields


class _DatePattern:
    """The last three fields. Rules that differ only in their times share one instance, and so its cached days."""

    def __init__(self, month_days: str, months: str, weekdays: str) -> None:
        expression = _parse_expression(f"0 0 {month_days} {months} {weekdays}")
        self._matches_date, self.months = expression.matches_date, expression.months
        self.explicit_days = [] if month_days.startswith("*") else [day for day in expression.month_days if day > 0]
        self.granularity = Granularity.DAY
        if expression.is_at_most_monthly:
            self.granularity = Granularity.YEAR if len(self.months) == 1 else Granularity.MONTH

    def iterate_days(self, first_day: int) -> MatchingDays:
        last_match = first_day
        for month, days in iterate_months(first_day):
            if days.start > last_match + MAX_GAP_DAYS:
                return
            if month in self.months:
                for day in range(max(first_day, days.start), days.stop):
                    if self._matches_date(dt.date.fromordinal(day)):
                        last_match = day
                        yield day, ()


_get_date_pattern = lru_cache(maxsize=4096)(_DatePattern)


class Cron:
    def __init__(self, text: str) -> None:
        self.fields = _split_fields(text)
        minutes, hours, *date_fields = self.fields
        try:
            self.times = _parse_expression(f"{minutes} {hours} 1 1 *").times
            self.pattern = _get_date_pattern(*date_fields)
        except ValueError as error:
            remedy = f"{error}: it is malformed or can never fire. The fields are {_FIELD_NAMES}"
            raise InvalidInput("when", text, remedy) from None
        # A rule whose occurrences are named by date must fire once in a repeated hour, even if its hour is */24.
        self.both_folds = len(self.times) > 1 and any(operator in hours for operator in "*/")
        self.granularity = Granularity.INSTANT if len(self.times) > 1 else self.pattern.granularity

    def describe(self) -> str:
        return _parse_expression(" ".join(self.fields)).describe()
