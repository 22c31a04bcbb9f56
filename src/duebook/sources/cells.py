"""Parse cell values into the types of `Schedule` fields."""

import re

from duebook.data_types.parsing import reorder_date
from duebook.errors import InvalidInput
from duebook.sources.opt_outs import is_inactive_value

CHECK_MARKS = frozenset({"x", "\u00d7", "✓", "✔", "✔\ufe0f", "☑", "☑\ufe0f", "✅", "√"})

_TRUE_WORDS = "yes y true t 1 1.0 on active enabled subscribed oui ja si sí vrai wahr trial trialing enrolled current"
_FALSE_WORDS = (
    "no n false f 0 0.0 off inactive disabled deactivated unsubscribed paused suspended cancelled canceled "
    "non nein faux falsch"
)
_BOOLEANS = dict.fromkeys([*_TRUE_WORDS.split(), *CHECK_MARKS], True) | dict.fromkeys(_FALSE_WORDS.split(), False)

_CORRUPTED_ID = re.compile(r"\d([.,]\d+)?E\+\d+|#(N/A|REF!|VALUE!|NAME\?|DIV/0!)")


class Unreadable(ValueError):
    """A cell is invalid. The message becomes the `remedy` of an `InvalidInput`."""


def text(cell: object) -> str | None:
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, float) and cell.is_integer():
        if abs(cell) >= 1e15:
            raise Unreadable("has more than 15 digits and may have lost precision; store it as text")
        return str(int(cell))
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        raise Unreadable("must be a string or a number")
    return str(cell)


def identifier(cell: object) -> str | None:
    value = text(cell)
    if value and (value[0] in "#=" or "+" in value):
        if _CORRUPTED_ID.fullmatch(value):
            raise Unreadable("was corrupted by a spreadsheet; format the column as text and enter the ids again")
        if formula := re.fullmatch(r'="(.+)"', value):  # exporters write ="007" to preserve leading zeros
            return formula[1]
    return value


def parse_boolean(cell: object) -> bool | None:
    word = str(cell).strip().lower()
    if word and word not in _BOOLEANS:
        if is_inactive_value(word):
            return False
        raise Unreadable("must be a boolean, such as yes or no")
    return _BOOLEANS.get(word)


def parse_time(cell: object) -> str | None:
    if isinstance(cell, float) and 0 < cell < 1:  # spreadsheets store a time as a fraction of a day
        return "{:02}:{:02}".format(*divmod(round(cell * 24 * 60), 60))
    return text(cell)


def moment(date_order: str | None, cell: object) -> str | None:
    """Normalize a year-last date. Any other value is returned as text, for schedule validation to parse."""
    value = text(cell)
    try:
        return value and reorder_date(value, date_order)
    except InvalidInput as error:
        raise Unreadable(error.remedy) from None
