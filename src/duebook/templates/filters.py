"""Filters and tests that replace or extend Jinja's, so that they respect column types and never hide a bad value."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import ROUND_HALF_UP, Decimal
from functools import reduce, wraps
from typing import Any

import jinja2.filters
import jinja2.tests
from jinja2 import Environment, Undefined, pass_context, pass_environment
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from duebook.data_types.parsing import is_year_last_date
from duebook.templates import locales
from duebook.templates.context import STATE_KEY, Cell, Unset, get_date_order, replace_text
from duebook.templates.operators import (
    COMPARISONS,
    DECIMAL_CONTEXT,
    add_values,
    is_numeric,
    to_date,
    to_decimal,
    to_number,
)
from duebook.templates.output import escape_html, join_values, to_text

type Function = Callable[..., Any]

_JINJA_FILTERS: Mapping[str, Any] = jinja2.filters.FILTERS
_JINJA_TESTS: Mapping[str, Any] = jinja2.tests.TESTS
_NO_DEFAULT = sentinel("_NO_DEFAULT")


def _is_missing(value: object) -> bool:
    return value is None or isinstance(value, Unset | Undefined) or value == ""


def _apply_default(value: object, default_value: object = "", boolean: bool = False) -> object:
    return default_value if _is_missing(value) or (boolean and not value) else value


def _make_number_converter(number_type: type[int | float]) -> Function:
    """Jinja's filters return 0 for invalid input. These raise, unless the template gives a default."""

    def convert_number(value: Any, default: object = _NO_DEFAULT) -> object:
        if default is not _NO_DEFAULT and not is_numeric(value):
            return default
        return number_type(0 if value is None else to_number(value, computed_decimal="."))

    return convert_number


def _round_number(value: Any, precision: int = 0, method: str = "common") -> Any:
    number = to_number(value)
    if isinstance(number, Decimal) and method == "common":
        return number.quantize(Decimal(1).scaleb(-precision), ROUND_HALF_UP, DECIMAL_CONTEXT)
    return _JINJA_FILTERS["round"](number, precision, method)


def _format_printf(template: str, *values: Any, **named_values: Any) -> str:
    """Apply %-formatting, in which a positional numeric conversion accepts a cell."""
    if "%(" in template:
        return template % (named_values or values[0])
    conversions = [match[1] for match in re.finditer(r"%[^a-zA-Z%]*([a-zA-Z%])", template) if match[1] != "%"]
    pairs = zip(conversions, values, strict=False)
    return template % tuple(to_number(value) if conversion in "dieEfFgG" else value for conversion, value in pairs)


def _get_attributes(environment: Environment, items: Iterable[Any] | None, attribute: str | int | None) -> list[Any]:
    return [] if items is None else list(map(make_attrgetter(environment, attribute), items))


def _make_sort_keys(values: list[Any], case_sensitive: bool) -> list[tuple[bool, Any]]:
    """Missing values sort first. Strings sort as numbers if all are numeric, or as dates if their order is declared."""
    present = [value for value in values if not _is_missing(value)]
    convert: Function
    if all(map(is_numeric, present)):
        convert = to_decimal
    elif all(isinstance(value, Cell) and get_date_order(value) and is_year_last_date(value) for value in present):
        convert = lambda value: to_date(value).isoformat()  # noqa: E731
    else:
        convert = lambda value: _make_text_key(value, case_sensitive)  # noqa: E731
    return [(False, 0) if _is_missing(value) else (True, convert(value)) for value in values]


def _make_text_key(value: Any, case_sensitive: bool) -> tuple[bool, Any]:
    return isinstance(value, str), value.lower() if isinstance(value, str) and not case_sensitive else value


@pass_environment
def _sort_items(
    environment: Environment,
    items: Iterable[Any],
    reverse: bool = False,
    case_sensitive: bool = False,
    attribute: str | int | None = None,
) -> list[Any]:
    items = list(items)
    names = [name.strip() for name in attribute.split(",")] if isinstance(attribute, str) else [attribute]
    columns = [_make_sort_keys(_get_attributes(environment, items, name), case_sensitive) for name in names]
    pairs = zip(zip(*columns, strict=True), items, strict=True)
    return [item for _, item in sorted(pairs, key=lambda pair: pair[0], reverse=reverse)]


def _make_extremum_filter(*, is_maximum: bool) -> Function:
    @pass_environment
    def find_extremum(
        environment: Environment, items: Iterable[Any], case_sensitive: bool = False, attribute: str | None = None
    ) -> Any:
        ordered = _sort_items(environment, items, is_maximum, case_sensitive, attribute)
        return ordered[0] if ordered else environment.undefined("the sequence is empty")

    return find_extremum


@pass_environment
def _sum_items(environment: Environment, items: Iterable[Any], attribute: str | None = None, start: Any = 0) -> Any:
    return reduce(add_values, _get_attributes(environment, items, attribute), start)


@pass_environment
def _join_items(environment: Environment, items: Iterable[Any], d: str = "", attribute: str | None = None) -> str:
    return join_values(_get_attributes(environment, items, attribute), to_text(d))


def _replace_substring(value: object, old: object, new: object, count: int = -1) -> str:
    text, old, new = to_text(value), to_text(old), to_text(new)
    if isinstance(text, Markup) or isinstance(new, Markup):
        text, old = escape_html(text), escape_html(old)
    return join_values(text.split(old, count), new) if old != "" else text.replace(old, new, count)


def _chain_collections(*collections: Any) -> Any:
    if all(isinstance(collection, Mapping) for collection in collections):
        return dict(sorted({**collection for collection in collections}.items()))
    return list(itertools.chain(*collections))


def _indent_lines(value: object, width: int = 4, first: bool = False, blank: bool = False) -> Any:
    return _JINJA_FILTERS["indent"](to_text(value).removesuffix("\n"), width, first, blank)


def _encode_json(value: object, indent: int | bool | None = None) -> Markup:
    indent = 2 if indent is True else indent or None
    return htmlsafe_json_dumps(value, json.dumps, indent=indent, ensure_ascii=False, default=_to_json_value)


def _to_json_value(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def _pluralize(value: Any, singular: str = "", plural: str = "s") -> str:
    count = len(value) if isinstance(value, list | tuple | Mapping) else value
    return singular if COMPARISONS["eq"](count, 1) else plural


def _make_attribute_selector(*, expected: bool) -> Function:
    @pass_context
    def select_items(context: Context, items: Iterable[Any], attribute: str, test: str = "", *args: Any) -> list[Any]:
        """An item that lacks `attribute` is treated as false, and is not an error."""
        get_attribute, environment = make_attrgetter(context.environment, attribute), context.environment

        def is_match(value: Any) -> bool:
            if isinstance(value, Undefined) and test not in ("defined", "undefined", "none"):
                return test in ("ne", "!=")
            return bool(environment.call_test(test, value, args, context=context) if test else value)

        return [item for item in items if is_match(get_attribute(item)) is expected]

    return select_items


def _return_list(function: Function) -> Function:
    """Jinja's filter returns an iterator, which has no length and is exhausted after one loop."""

    @wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result if isinstance(result, str) else list(result)

    return call_function


def _default_missing_attribute(function: Function) -> Function:
    """An item that lacks the attribute gives an empty string, like a null."""

    @wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        has_attribute = "attribute" in kwargs or function is _JINJA_FILTERS["groupby"]
        return function(*args, **({"default": "", **kwargs} if has_attribute else kwargs))

    return call_function


def _make_number_test(function: Function) -> Function:
    return lambda value, *args: is_numeric(value) and function(to_number(value), *map(to_number, args))


def _convert_arguments(convert: Function, function: Function) -> Function:
    return lambda *args: function(*map(convert, args))


def _make_date_filter(name: str, default_format: str) -> Function:
    @pass_context
    def format_value(context: Context, value: Any, format: str = default_format) -> str:
        due = context.parent[STATE_KEY].due
        return locales.format_iso_date(name, to_date(value).isoformat(), format, due.locale, due.tz)

    return format_value


@pass_context
def _format_number(context: Context, value: Any, format: str | None = None) -> str:
    return locales.format_number(to_decimal(value), format, context.parent[STATE_KEY].due.locale)


@pass_context
def _format_currency(context: Context, value: Any, currency: str) -> str:
    return locales.format_currency(to_decimal(value), currency, context.parent[STATE_KEY].due.locale)


def _count_items(value: Any) -> int:
    return 0 if isinstance(value, Undefined) else len(value)


LOCALE_FILTERS = frozendict(
    format_date=_make_date_filter("format_date", "long"),
    format_time=_make_date_filter("format_time", "short"),
    format_datetime=_make_date_filter("format_datetime", "medium"),
    format_number=_format_number,
    format_currency=_format_currency,
)

_ITERATOR_FILTERS = "batch", "items", "reject", "reverse", "select", "slice", "unique"
_EXCLUDED_FILTERS = "center", "random"  # the first has no size limit, and the second would change a replay

FILTERS: frozendict[str, Function] = frozendict(
    {
        **{name: function for name, function in _JINJA_FILTERS.items() if name not in _EXCLUDED_FILTERS},
        **{name: _return_list(_JINJA_FILTERS[name]) for name in _ITERATOR_FILTERS},
        **LOCALE_FILTERS,
        **dict.fromkeys(("default", "d"), _apply_default),
        **dict.fromkeys(("escape", "e"), escape_html),
        **dict.fromkeys(("length", "count"), _count_items),
        "abs": _convert_arguments(to_number, abs),
        "attr": pass_environment(lambda environment, value, name: environment.getitem(value, name)),
        "bool": bool,
        "chain": _chain_collections,
        "float": _make_number_converter(float),
        "format": _format_printf,
        "groupby": _default_missing_attribute(_JINJA_FILTERS["groupby"]),
        "indent": _indent_lines,
        "int": _make_number_converter(int),
        "join": _join_items,
        "lines": _convert_arguments(to_text, str.splitlines),
        "map": _return_list(_default_missing_attribute(_JINJA_FILTERS["map"])),
        "max": _make_extremum_filter(is_maximum=True),
        "min": _make_extremum_filter(is_maximum=False),
        "pluralize": _pluralize,
        "pprint": repr,
        "rejectattr": _make_attribute_selector(expected=False),
        "replace": _replace_substring,
        "round": _round_number,
        "selectattr": _make_attribute_selector(expected=True),
        "sort": _sort_items,
        "split": lambda value, separator=None, count=-1: to_text(value).split(separator, count),
        "string": lambda value: str(value) if isinstance(value, Cell) else to_text(value),
        "sum": _sum_items,
        "tojson": _encode_json,
        "trim": lambda value, chars=None: replace_text(value, to_text(value).strip(chars)),
        "zip": lambda *sequences: list(zip(*sequences, strict=False)),
    }
)

TESTS: frozendict[str, Function] = frozendict(
    {
        **_JINJA_TESTS,
        **dict.fromkeys(("==", "eq", "equalto"), COMPARISONS["eq"]),
        **dict.fromkeys(("!=", "ne"), COMPARISONS["ne"]),
        **dict.fromkeys(("<", "lt", "lessthan"), COMPARISONS["lt"]),
        **dict.fromkeys(("<=", "le"), COMPARISONS["lteq"]),
        **dict.fromkeys((">", "gt", "greaterthan"), COMPARISONS["gt"]),
        **dict.fromkeys((">=", "ge"), COMPARISONS["gteq"]),
        **{name: _make_number_test(_JINJA_TESTS[name]) for name in ("odd", "even", "divisibleby")},
        "endingwith": _convert_arguments(to_text, str.endswith),
        "false": lambda value: COMPARISONS["eq"](value, False) if isinstance(value, Cell) else value is False,
        "in": COMPARISONS["in"],
        "int": _JINJA_TESTS["integer"],
        "none": _is_missing,
        "safe": _JINJA_TESTS["escaped"],
        "sequence": lambda value: isinstance(value, list | tuple),
        "startingwith": _convert_arguments(to_text, str.startswith),
        "true": lambda value: COMPARISONS["eq"](value, True) if isinstance(value, Cell) else value is True,
    }
)
