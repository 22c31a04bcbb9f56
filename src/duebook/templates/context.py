"""Values in a template's context. A missing value never renders as "None"."""

from collections.abc import Iterable
from typing import Any, NoReturn

from duebook.data_types.cell_format import DEFAULT_FORMAT, CellFormat
from duebook.data_types.parsing import list_number_values, parse_boolean
from duebook.errors import NO_VALUE, InvalidInput
from duebook.limits import MESSAGE_BYTES, TEMPLATE_STEPS
from duebook.models import ColumnType
from duebook.templates.due import Due
from duebook.templates.locales import find_decimal_separator
from duebook.templates.validation import make_size_error

_SEQUENCE_TYPES = list, tuple
_NUMBER_TYPES = frozenset({int, float, bool})

STATE_KEY = "<state>"
"""The context key of the `RenderState`. It is not an identifier, so a template cannot refer to it."""


class Unset:
    """A falsy placeholder for a `Due` field that is None. Any other use raises `InvalidInput`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith(("_", "jinja_")):
            raise AttributeError(attribute)
        return str(self)

    def __str__(self) -> NoReturn:
        remedy = f"has no value for this schedule; guard it with {{% if {self._name} %}}"
        raise InvalidInput(self._name, NO_VALUE, remedy)

    __repr__ = __str__


class Cell(str):
    """A string from `data`. It prints as written, and has the truth value of its column's type."""

    __slots__ = ("_format", "_locale")
    _format: CellFormat
    _locale: str | None

    def __bool__(self) -> bool:
        column_type = self._format.type
        if column_type == "text" or not len(self):
            return len(self) > 0
        if (truth := parse_boolean(self)) is not None:
            # Outside a yes/no column, NO may be a country code, and a single letter may be any code.
            return truth or (column_type != "bool" and self.isalpha() and (self == "NO" or len(self) == 1))
        if numbers := list_number_values(self, "."):
            return numbers[0] != 0
        if column_type == "bool":
            remedy = "is neither yes nor no, unlike the rest of its column; correct it, or declare the column as text"
            raise InvalidInput("value", str(self), remedy)
        return True


def make_cell(text: str, cell_format: CellFormat, locale: str | None) -> Cell:
    cell = Cell(text)
    cell._format, cell._locale = cell_format, locale
    return cell


def get_column_type(value: object) -> ColumnType | None:
    return value._format.type if isinstance(value, Cell) else None


def get_decimal_separator(text: str) -> str | None:
    """Return None for a string that the template computed, because it may have replaced the separators."""
    return (text._format.decimal or find_decimal_separator(text._locale, text)) if isinstance(text, Cell) else None


def get_date_order(text: str) -> str | None:
    return text._format.dates if isinstance(text, Cell) else None


def replace_text(original: object, text: str) -> str:
    """Return `text`, with the format of `original` if that is a `Cell`."""
    return make_cell(text, original._format, original._locale) if isinstance(original, Cell) else text


def copy_data(keys: Iterable[str] | None, due: Due) -> dict[str, Any]:
    """Copy the values of `keys`, or all values if `keys` is None."""
    data, formats, locale = due.data, due._cell_formats, due.locale
    return {
        key: _copy_value(data[key], formats.get(key, DEFAULT_FORMAT), locale)
        for key in (data if keys is None else keys)
        if key in data
    }


def _copy_value(value: Any, cell_format: CellFormat, locale: str | None) -> Any:
    """Return a deep copy of `value`, in which each string is a `Cell` and each None is an empty `Cell`."""
    if type(value) is str:
        return make_cell(value, cell_format, locale)
    if type(value) in _NUMBER_TYPES:
        return value
    if isinstance(value, _SEQUENCE_TYPES):
        return [item if type(item) in _NUMBER_TYPES else _copy_value(item, cell_format, locale) for item in value]
    if isinstance(value, dict):
        return {
            key: item if type(item) in _NUMBER_TYPES else _copy_value(item, cell_format, locale)
            for key, item in value.items()
        }
    return make_cell("", cell_format, locale) if value is None else value


class RenderState:
    """The input and the remaining budget of one call to `Template.render`."""

    __slots__ = ("due", "remaining_characters", "remaining_steps")

    def __init__(self, due: Due) -> None:
        self.due, self.remaining_steps, self.remaining_characters = due, TEMPLATE_STEPS, MESSAGE_BYTES

    def consume_budget(self, step_count: int, character_count: int) -> None:
        self.remaining_steps -= step_count
        self.remaining_characters -= character_count
        if self.remaining_steps < 0:
            raise InvalidInput("template", NO_VALUE, f"exceeds {TEMPLATE_STEPS:,} steps; simplify it, or use render")
        if self.remaining_characters < 0:
            raise make_size_error()
