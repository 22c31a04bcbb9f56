"""Comparison and arithmetic in templates, where a string may represent a number, a boolean or a date."""

import datetime as dt
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Context, Decimal, localcontext
from functools import partial
from typing import Any

from jinja2 import Undefined

from duebook.data_types.parsing import is_year_last_date, list_number_values, parse_boolean, parse_date, parse_number
from duebook.errors import NO_VALUE, InvalidInput
from duebook.limits import MESSAGE_BYTES
from duebook.templates.context import Cell, Unset, get_column_type, get_date_order, get_decimal_separator
from duebook.templates.output import concatenate_values
from duebook.templates.validation import make_size_error

type Operator = Callable[[Any, Any], Any]

NUMBER_TYPES = int, float, Decimal
DECIMAL_CONTEXT = Context(prec=60)  # independent of the host's context
_MAX_INTEGER_BITS = 4096


def to_number(value: Any, *, computed_decimal: str | None = None) -> int | float | Decimal:
    """`computed_decimal` is the decimal separator of a string that is not a cell."""
    if isinstance(value, str):
        return parse_number(value, get_decimal_separator(value) if isinstance(value, Cell) else computed_decimal)
    if isinstance(value, NUMBER_TYPES):
        return value
    raise make_type_error(value, "a number")


def to_decimal(value: Any) -> Decimal:
    """Convert a float by its shortest representation, so that 0.1 equals the cell 0.1."""
    number = to_number(value)
    return Decimal(repr(number) if isinstance(number, float) else number)


def to_date(value: Any) -> dt.date:
    if isinstance(value, str):
        return parse_date(value, get_date_order(value))
    if isinstance(value, dt.date):
        return value
    raise make_type_error(value, "a date")


def make_type_error(value: object, expected: str) -> InvalidInput:
    return InvalidInput("value", str(value), f"is not {expected}")  # str() raises for a missing value


def is_numeric(value: object) -> bool:
    return bool(list_number_values(value, ".")) if isinstance(value, str) else isinstance(value, NUMBER_TYPES)


def are_equal(left: Any, right: Any) -> bool:
    """A cell equals its text, and also the number, boolean or date that it represents."""
    if left == right:
        return True
    if not isinstance(left, str):
        left, right = right, left
    if not isinstance(left, str):
        return is_numeric(left) and is_numeric(right) and to_decimal(left) == to_decimal(right)
    if isinstance(right, str) and not (_is_typed_cell(left) and _is_typed_cell(right)):
        return False
    if isinstance(right, bool) or get_column_type(left) == get_column_type(right) == "bool":
        return _is_typed_cell(left) and parse_boolean(left) is not None and bool(left) is bool(right) and right != ""
    if isinstance(right, dt.date):
        with suppress(InvalidInput):
            return to_date(left) == right
    is_empty_cell = isinstance(left, Cell) and left == "" and not isinstance(right, str)
    return (is_numeric(left) or is_empty_cell) and is_numeric(right) and _compare_numbers(operator.eq, left, right)


def is_member(item: Any, container: Any) -> bool:
    if isinstance(container, str):
        return str(item) in container
    if isinstance(container, list | tuple):
        return any(are_equal(item, element) for element in container)
    if isinstance(container, range) and isinstance(item, str) and is_numeric(item):
        return to_number(item) in container
    return not isinstance(container, Unset) and item in container


def compare_order(compare: Operator, left: Any, right: Any) -> bool:
    if isinstance(left, Unset) or isinstance(right, Unset):  # no deadline is later than any deadline
        return bool(compare(isinstance(left, Unset), isinstance(right, Unset)))
    if isinstance(left, NUMBER_TYPES) or isinstance(right, NUMBER_TYPES):
        return _compare_numbers(compare, left, right)
    if _is_date_operand(left) or _is_date_operand(right):
        return _compare_dates(compare, left, right)
    if (is_numeric(left) and is_numeric(right)) or _are_number_cells(left, right):
        return _compare_numbers(compare, left, right)
    return bool(compare(left, right))


def _compare_numbers(compare: Operator, left: Any, right: Any) -> bool:
    """An ambiguous operand is an error only if its two possible values give different results."""
    right_values = _list_possible_values(right)
    results = {compare(a, b) for a in _list_possible_values(left) for b in right_values}
    return bool(results.pop() if len(results) == 1 else compare(_to_operand(left), _to_operand(right)))


def _list_possible_values(value: Any) -> Sequence[int | Decimal]:
    if type(value) is int:
        return (value,)
    if isinstance(value, str) and (numbers := list_number_values(value, get_decimal_separator(value))):
        return numbers
    return (to_decimal(_to_operand(value)),)


def _compare_dates(compare: Operator, left: Any, right: Any) -> bool:
    if left == "" or right == "":
        return bool(compare(left != "", right != ""))
    left, right = to_date(left), to_date(right)
    if not (isinstance(left, dt.datetime) and isinstance(right, dt.datetime)):
        return bool(compare(left.toordinal(), right.toordinal()))
    return bool(
        compare(left.replace(tzinfo=left.tzinfo or right.tzinfo), right.replace(tzinfo=right.tzinfo or left.tzinfo))
    )


def _is_date_operand(value: object) -> bool:
    if isinstance(value, Cell):
        return get_column_type(value) == "date" or (is_year_last_date(value) and get_column_type(value) != "text")
    return isinstance(value, dt.date)


def _is_typed_cell(value: object) -> bool:
    return isinstance(value, Cell) and get_column_type(value) != "text"


def _are_number_cells(left: str, right: str) -> bool:
    """Return whether both are cells that should hold numbers. One may be empty, or invalid such as n/a."""
    return (
        _is_typed_cell(left)
        and _is_typed_cell(right)
        and (is_numeric(left) or is_numeric(right))
        and all(cell == "" or is_numeric(cell) or get_column_type(cell) in ("number", "bool") for cell in (left, right))
    )


def _to_operand(value: Any) -> Any:
    return 0 if value is None or value == "" else to_number(value)


def calculate_numbers(calculate: Operator, left: Any, right: Any) -> Any:
    """Use decimal arithmetic if an operand is a decimal cell, so that 0.10 + 0.20 is 0.30."""
    left, right = _to_operand(left), _to_operand(right)
    if not (isinstance(left, Decimal) or isinstance(right, Decimal)):
        result = calculate(left, right)
    elif calculate in (operator.add, operator.sub, operator.mul):
        with localcontext(DECIMAL_CONTEXT):
            result = calculate(to_decimal(left), to_decimal(right))
    else:
        result = calculate(float(left), float(right))
    if result.bit_length() > _MAX_INTEGER_BITS if isinstance(result, int) else not math.isfinite(result):
        raise _make_overflow_error()
    return result


def add_values(left: Any, right: Any) -> Any:
    if isinstance(left, NUMBER_TYPES) or isinstance(right, NUMBER_TYPES):
        return calculate_numbers(operator.add, left, right)
    if isinstance(left, str) and isinstance(right, str):
        if _are_number_cells(left, right) and not (_is_identifier(left) or _is_identifier(right)):
            return calculate_numbers(operator.add, left, right)
        return concatenate_values(left, right)
    if isinstance(left, Sequence) and isinstance(right, Sequence) and len(left) + len(right) > MESSAGE_BYTES:
        raise make_size_error()
    return left + right


def _is_identifier(cell: str) -> bool:
    """Return whether `cell` is digits whose prefix a number would lose, such as the dialing codes +33 and 030."""
    return get_column_type(cell) != "number" and len(cell) > 1 and cell[0] in "+0" and cell[1:].isdigit()


def subtract_values(left: Any, right: Any) -> Any:
    if isinstance(left, dt.date) or isinstance(right, dt.date):
        return to_date(left) - to_date(right)
    return calculate_numbers(operator.sub, left, right)


def multiply_values(left: Any, right: Any) -> Any:
    """A list or a literal string is repeated. A cell is a number, unless its column is text."""
    for sequence, count in (left, right), (right, left):
        if isinstance(sequence, Sequence) and not isinstance(sequence, Undefined) and not _is_factor(sequence):
            count = operator.index(_to_operand(count))
            if len(sequence) * count > MESSAGE_BYTES:
                raise make_size_error()
            return operator.mul(sequence, count)
    return calculate_numbers(operator.mul, left, right)


def _is_factor(value: object) -> bool:
    return isinstance(value, Cell) and (get_column_type(value) != "text" or is_numeric(value))


def compute_power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and (base.bit_length() - 1) * exponent > _MAX_INTEGER_BITS:
        raise _make_overflow_error()
    return math.pow(base, exponent) if isinstance(base, float) or isinstance(exponent, float) else base**exponent


def _make_overflow_error() -> InvalidInput:
    return InvalidInput("result", NO_VALUE, "is too large; check the operands")


COMPARISONS: frozendict[str, Operator] = frozendict(
    {
        "eq": are_equal,
        "ne": lambda left, right: not are_equal(left, right),
        "lt": partial(compare_order, operator.lt),
        "lteq": partial(compare_order, operator.le),
        "gt": partial(compare_order, operator.gt),
        "gteq": partial(compare_order, operator.ge),
        "in": is_member,
        "notin": lambda item, container: not is_member(item, container),
    }
)
"""By the operator names of Jinja's syntax tree."""

BINARY_OPERATORS: frozendict[str, Operator] = frozendict(
    {
        "+": add_values,
        "-": subtract_values,
        "*": multiply_values,
        "/": partial(calculate_numbers, operator.truediv),
        "//": partial(calculate_numbers, operator.floordiv),
        "%": partial(calculate_numbers, operator.mod),
        "**": partial(calculate_numbers, compute_power),
    }
)
