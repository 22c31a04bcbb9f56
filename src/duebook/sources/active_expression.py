"""Compile and evaluate a source's `active` option: a Jinja expression over the cells of a row."""

import operator
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partialmethod
from typing import Any

lazy from jinja2 import StrictUndefined, TemplateSyntaxError, nodes
lazy from jinja2.sandbox import ImmutableSandboxedEnvironment

from duebook.data_types.parsing import is_year_last_date, list_number_values, parse_date, parse_number
from duebook.errors import InvalidInput, suggest_name
from duebook.limits import RULE_CHARACTERS
from duebook.models import File, Query
from duebook.sources.opt_outs import is_false_or_null


class _Cell(str):
    """Text that is false if it is a word such as "no", and that compares as a number or a date if it is one."""

    __hash__ = str.__hash__
    source: File | Query

    def __bool__(self) -> bool:
        return not is_false_or_null(str(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bool):
            return bool(self) == other
        if isinstance(other, int | float):
            return _is_number(self) and self._compare(operator.eq, other)
        return str.__eq__(self, other) is True or (other is None and not len(self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def _compare(self, compare: Callable[[Any, Any], bool], other: Any) -> bool:
        if isinstance(other, str) and not (_is_number(self) or _is_number(other)):
            operands = str(self), str(other)
            if all(operands) and any(map(is_year_last_date, operands)):
                return compare(*(parse_date(text, self.source.dates) for text in operands))
            return compare(*operands)
        return compare(self._convert_number(self), self._convert_number(other))

    def _convert_number(self, value: Any) -> float:
        return float(parse_number(str(value) or "0", self.source.decimal) if isinstance(value, str) else value)

    __lt__ = partialmethod(_compare, operator.lt)
    __le__ = partialmethod(_compare, operator.le)
    __gt__ = partialmethod(_compare, operator.gt)
    __ge__ = partialmethod(_compare, operator.ge)


class ActiveExpression:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text) > RULE_CHARACTERS:
            raise InvalidInput("active", text, f"must be an expression of at most {RULE_CHARACTERS} characters")
        environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
        try:
            self._evaluate = environment.compile_expression(text, undefined_to_none=False)
            tree = environment.parse(f"{{{{ {text} }}}}")
        except (TemplateSyntaxError, RecursionError) as error:
            remedy = f"is invalid ({error}); write an expression such as status in ['active', 'trialing']"
            raise InvalidInput("active", text, remedy) from None
        self._text = text
        self.variables = {node.name for node in tree.find_all(nodes.Name)}
        self.column_keys = self.variables | {
            node.attr for node in tree.find_all(nodes.Getattr) if getattr(node.node, "name", None) == "data"
        }
        """The columns that the expression reads, as `status` or as `data.status`."""

    def check_variables(self, keys: Collection[str]) -> None:
        for name in sorted(self.variables.difference(keys, ["data"])):
            raise InvalidInput("active", self._text, f"has {name!r}, which is no column; {suggest_name(name, keys)}")

    def evaluate(self, cells: Mapping[str, Any], data: Mapping[str, Any], source: File | Query) -> bool:
        context = {name: _wrap_cell(cells.get(name), source) for name in self.variables}
        if "data" in context:
            context["data"] = {key: _wrap_cell(value, source) for key, value in data.items()}
        try:
            return bool(self._evaluate(context))
        except Exception as error:  # a filter or method can raise any type
            raise InvalidInput("active", self._text, f"failed for this row ({error})") from None


@lru_cache(maxsize=64)
def compile_active_expression(text: str) -> ActiveExpression:
    return ActiveExpression(text)


def _wrap_cell(value: object, source: File | Query) -> object:
    if value is not None and not isinstance(value, str):
        return value
    cell = _Cell(value or "")
    cell.source = source
    return cell


def _is_number(text: str) -> bool:
    return bool(list_number_values(str(text), None))
