import random
from decimal import Decimal

import pytest
from babel.numbers import format_decimal

from duebook.data_types.cell_format import CellFormat
from duebook.data_types.inference import infer_column_types
from duebook.data_types.parsing import parse_number
from duebook.errors import InvalidInput
from tests.templates.helpers import render_text


def render_expression(expression, a, b="", *, locale=None, **options):
    formats = dict.fromkeys("ab", CellFormat(**options))
    source = f"{{% set a, b = data.a, data.b %}}{{{{ {expression} }}}}"
    return render_text(source, data={"a": a, "b": b}, locale=locale, formats=formats)


@pytest.mark.parametrize(
    ("expression", "a", "b", "expected"),
    [
        ("a ~ ' ' ~ b", "007", "1.50", "007 1.50"),
        ("a > b", "90", "100", "False"),
        ("100 < a", "9", "", "False"),
        ("a | trim < '100'", " 90 ", "", "True"),
        ("1 < a < b", "9", "10", "True"),
        ("a < b", "", "5", "True"),
        ("a < b", "Ann", "Bob", "True"),
        ("a > 2", "3.141", "", "True"),
        ("a + b", "90", "100", "190"),
        ("a + b", "0.10", "0.20", "0.30"),
        ("a + b", "", "5", "5"),
        ("a + b", "12", "B", "12B"),
        ("a + b", "+33", "612", "+33612"),
        ("a + b ~ ' ' ~ (a + 1)", "030", "12", "03012 31"),
        ("a + ' days'", "3", "", "3 days"),
        ("a - b", "1,234.50", "4870,25", "-3635.75"),
        ("a * 1.1", "100.00", "", "110.000"),
        ("(a * b) | round(2)", "2.01", "0.5", "1.01"),
        ("a / b", "90", "4", "22.5"),
        ("-a", "5", "", "-5"),
        ("'-' * a", "3", "", "---"),
        ("range(a) | length", "3", "", "3"),
        ("'%.1f %s' | format(a, b)", "2", "007", "2.0 007"),
        ("[a == 5, a == '5.0', a == '5', a == b]", "5.0", "5", "[True, True, False, True]"),
        ("[a == 0.1, b == 0, a in [0.1]]", "0.10", "n/a", "[True, False, True]"),
        ("[a == 'no', a == false, a is false, b is true]", "no", "Yes", "[True, True, True, True]"),
        ("[a, b] | sort | join(' ') ~ ' ' ~ [a, b] | max ~ ' ' ~ [a, b] | sum", "100", "9", "9 100 100 109"),
        ("[a, b] | select('gt', 10) | join", "100", "9", "100"),
        ("a | int(0)", "n/a", "", "0"),
        ("a | replace(',', '.') | float", "1,200", "", "1.2"),
        ("[a < date, b < date]", "2026-08-13", "25/12/2026", "[True, False]"),
    ],
)
def test_cell_acts_as_its_value(expression, a, b, expected):
    assert render_expression(expression, a, b) == expected


@pytest.mark.parametrize(
    ("column_type", "true_cells", "false_cells"),
    [
        (None, ["yes", "NO", "F", "n/a", "0.01", "1.200"], ["", "no", "No", "FALSE", "0", "0.00", "0,00", None]),
        ("bool", ["Y", "x", "1"], ["", "NO", "N", "f", "0"]),
        ("text", ["no", "false", "0"], [""]),
    ],
)
def test_truth_depends_on_the_column_type(column_type, true_cells, false_cells):
    for cell in true_cells + false_cells:
        assert render_expression("a | bool", cell, type=column_type) == str(cell in true_cells), cell


def test_text_column_is_concatenated_but_ordered_numerically():
    assert render_expression("a + b ~ ' ' ~ (a < 100)", "30", "12", type="text") == "3012 True"


@pytest.mark.parametrize(
    ("expression", "a", "options", "pattern"),
    [
        ("1 if a", "n/a", {"type": "bool"}, "'n/a': is neither yes nor no"),
        ("a + b", "n/a", {"type": "number"}, "'n/a': is not a number"),
        ("a > b", "n/a", {"type": "number"}, "'n/a': is not a number"),
        ("a > 100", "1.200", {}, "'1.200': is ambiguous"),
        ("a * 2", "1,200", {}, "'1,200': is ambiguous"),
        ("a | float", "1.200", {}, "'1.200': is ambiguous"),
        ("a | format_number", "1.200", {"locale": "fr"}, "'1.200': is ambiguous"),
        ("a | format_number", "1.200", {"locale": "zz"}, "'1.200': is ambiguous"),
        ("a | replace('€', '') | format_number", "1.200€", {"locale": "de"}, "'1.200': is ambiguous"),
        ("a | format_currency('EUR')", "NaN", {}, "'NaN': is not a number"),
        ("a | format_currency('EUR')", "", {}, "'': is not a number"),
        ("a | float", "Infinity", {}, "'Infinity': is not a number"),
        ("a | int", "1,2,3", {}, "'1,2,3': is not a number"),
        ("a | format_date", "03/04/2027", {}, "'03/04/2027': is ambiguous"),
        ("a | format_date", "25/12/2027", {"dates": "mdy"}, "'25/12/2027': is not a valid date"),
    ],
)
def test_invalid_or_ambiguous_cell_fails_the_render(expression, a, options, pattern):
    with pytest.raises(InvalidInput, match=pattern):
        render_expression(expression, a, "5", **options)


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("1.200", {"locale": "de"}, "1200.0"),
        ("1.200", {"locale": "de-CH"}, "1.2"),
        ("1,200", {"locale": "fr"}, "1.2"),
        ("1,200", {"locale": "en"}, "1200.0"),
        ("1.200", {"locale": "en", "decimal": ","}, "1200.0"),
        ("1.50", {"locale": "de"}, "1.5"),
        ("0.125", {}, "0.125"),
        ("1.200.000", {}, "1200000.0"),
    ],
)
def test_decimal_option_takes_precedence_over_the_locale(cell, options, expected):
    assert render_expression("a | float", cell, **options) == expected


@pytest.mark.parametrize(("dates", "expected"), [("dmy", "April 3, 2027 False"), ("mdy", "March 4, 2027 True")])
def test_dates_option_applies_to_filters_and_comparisons(dates, expected):
    assert render_expression("a | format_date ~ ' ' ~ (a < b)", "03/04/2027", "04/03/2027", dates=dates) == expected


@pytest.mark.parametrize(
    ("locale", "decimal"), [("en", "."), ("en_IN", "."), ("de_CH", "."), ("de", ","), ("fr", ","), ("sv", ",")]
)
def test_localized_numbers_round_trip(locale, decimal):
    generator = random.Random(1)
    for _ in range(300):
        number = Decimal(
            generator.randint(-(10**9), 10**9) // 10 ** generator.randrange(9)
        ) / 10 ** generator.randrange(4)
        assert parse_number(format_decimal(number, locale=locale), decimal) == number


@pytest.mark.parametrize(
    ("key", "cells", "expected"),
    [
        ("vip", "YES NO NO", "bool"),
        ("vip", "Y N U", "bool"),
        ("vip", "t f", "bool"),
        ("vip", "yes no n/a n/a n/a maybe", "bool"),
        ("vip", "1 0 n/a", "bool"),
        ("origin", "NO NO NO SE", "text"),
        ("speaks", "no ja sv", "text"),
        ("country", "NO", "text"),
        ("g", "F F M", "text"),
        ("plan", "Gold Silver no", "text"),
        ("total", "5 0 n/a", "number"),
        ("total", "5 0 1 1", None),
        ("name", "Ann Bob", None),
    ],
)
def test_column_type_inference(key, cells, expected):
    pages = [[{key: cell, "other": [1]}] for cell in [*cells.split(), "", None]]
    assert infer_column_types(pages).get(key) == expected
