"""A sandboxed Jinja environment with typed operators and a bound on a template's work."""

import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from jinja2 import BaseLoader, Environment, StrictUndefined, Template, TemplateNotFound, nodes, pass_context
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.utils import Cycler
from jinja2.visitor import NodeTransformer

from duebook.templates.context import STATE_KEY
from duebook.templates.filters import FILTERS, TESTS
from duebook.templates.operators import BINARY_OPERATORS, COMPARISONS, to_number
from duebook.templates.output import concatenate_values, finalize_value

# These names are not identifiers, so only `_Instrumenter` can refer to them.
_BUDGET_FILTER = "<budget>"
_COMPARISON_FILTER = "<compare {}>"
_CONCATENATE_FILTER = "<concatenate>"
_ITERABLE_FILTER = "<iterable>"

_UNBOUNDED_METHODS = frozenset({"center", "expandtabs", "ljust", "rjust", "zfill"})
_TAG_BEGIN_TOKENS, _TAG_END_TOKENS = ("variable_begin", "block_begin"), ("variable_end", "block_end")


class Sandbox(SandboxedEnvironment):
    """In parsed templates and their errors, `lineno` is the index of a tag in `list_tags`, and not a line number.

    Jinja tracks no other position, and a line may have many tags.
    """

    intercepted_binops = frozenset(BINARY_OPERATORS)
    intercepted_unops = frozenset("-")

    def __init__(self, *, is_html: bool, newline: Any) -> None:
        self._templates: dict[str, Template] = {}
        super().__init__(
            autoescape=is_html,
            cache_size=0,
            extensions=[_TagNumbering, "jinja2.ext.do", "jinja2.ext.loopcontrols"],
            finalize=finalize_value,
            keep_trailing_newline=True,
            loader=_CompiledLoader(self._templates),
            newline_sequence=newline,
            optimized=False,
            undefined=StrictUndefined,
        )
        self.binop_table, self.unop_table = dict(BINARY_OPERATORS), {"-": lambda value: -to_number(value)}
        self.filters, self.tests = {**FILTERS, **_INTERNAL_FILTERS}, dict(TESTS)
        self.globals["range"] = lambda *bounds: safe_range(*map(to_number, bounds))  # type: ignore[arg-type]
        self.globals["cycler"] = _create_cycler
        del self.globals["lipsum"]

    def list_tags(self, source: str) -> list[tuple[int, str]]:
        """Return the line number and the text of each tag in `source`, after an entry for the start of `source`."""
        tags, parts = [(1, "")], list[str]()
        for line, token_type, text in self.lex(source):
            if token_type in _TAG_BEGIN_TOKENS:
                tags.append((line, text))
                parts.clear()
            parts.append(text)
            if token_type in _TAG_END_TOKENS:
                tags[-1] = tags[-1][0], re.sub(r"\s*\n\s*", " ", "".join(parts).strip())
        return tags

    def add_template(self, name: str, tree: nodes.Template, assigned_names: Mapping[str, set[str]]) -> None:
        """Compile `tree`, which is modified in place. `assigned_names` has the names that each other file assigns."""
        _Instrumenter(assigned_names).visit(tree).set_environment(self)
        self._templates[name] = Template.from_code(self, self.compile(tree, name), self.globals)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A key takes precedence over a method, so that data.items can be a column."""
        if type(obj) is dict:
            if attribute in obj:
                return obj[attribute]
            if not hasattr(obj, attribute):
                return self.undefined(attribute)
        elif type(obj) is LoopContext and attribute in ("index", "index0", "first", "last"):  # skips the slow check
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and isinstance(argument, str):
            return self.getattr(obj, argument)
        return super().getitem(obj, argument)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr not in _UNBOUNDED_METHODS and super().is_safe_attribute(obj, attr, value)


def _create_cycler(*items: Any) -> Cycler:
    return Cycler(*(items[0] if len(items) == 1 and isinstance(items[0], list) else items))


class _CompiledLoader(BaseLoader):
    def __init__(self, templates: dict[str, Template]) -> None:
        self._templates = templates

    def load(self, environment: Environment, name: str, globals: MutableMapping[str, Any] | None = None) -> Template:
        if name not in self._templates:
            raise TemplateNotFound(name)
        return self._templates[name]


class _TagNumbering(Extension):
    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        tag_index = 0
        for token in stream:
            tag_index += token.type in _TAG_BEGIN_TOKENS
            yield Token(tag_index, token.type, token.value)


class _Instrumenter(NodeTransformer):
    """Routes comparisons through `operators`, and makes each body consume budget whenever it runs."""

    def __init__(self, assigned_names: Mapping[str, set[str]]) -> None:
        self._assigned_names = assigned_names

    def visit_Include(self, node: nodes.Include) -> list[nodes.Node]:
        """Make the variables and macros that the included file defines visible after the tag."""
        node.with_context = True
        if isinstance(node.template, nodes.Const) and (names := self._assigned_names.get(node.template.value)):
            return [node, nodes.FromImport(node.template, sorted(names), True, lineno=node.lineno)]
        return [self.generic_visit(node)]

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node):
            case nodes.Compare():
                return _expand_comparison(node)
            case nodes.Concat():
                return _call_filter(_CONCATENATE_FILTER, *node.nodes)
            case nodes.Block():
                node.scoped = True
            case nodes.Import() | nodes.FromImport():
                node.with_context = True
            case nodes.For(iter=nodes.Expr() as iterable):
                node.iter = _call_filter(_ITERABLE_FILTER, iterable)
                if node.test:
                    node.test = nodes.And(_call_budget_filter([node.test], node.lineno), node.test, lineno=node.lineno)
            case nodes.Keyword(key="autoescape", value=nodes.Const(value="none")):
                node.value = nodes.Const(False)
        for _, body in node.iter_fields(only=("body", "else_")):
            if body or isinstance(node, nodes.For):
                body.insert(0, nodes.ExprStmt(_call_budget_filter(body, node.lineno), lineno=node.lineno))
        return node


def _expand_comparison(node: nodes.Compare) -> nodes.Expr:
    """Convert a < b < c to a < b and b < c."""
    left, result = node.expr, None
    for operand in node.ops:
        comparison = _call_filter(_COMPARISON_FILTER.format(operand.op), left, operand.expr)
        result = comparison if result is None else nodes.And(result, comparison, lineno=node.lineno)
        left = operand.expr
    assert result is not None
    return result


def _call_filter(name: str, value: nodes.Expr, *args: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(value, name, list(args), [], None, None, lineno=value.lineno)


def _call_budget_filter(body: list[nodes.Node], lineno: int) -> nodes.Expr:
    """A step is a node of `body`. Nested bodies are excluded, because they consume their own budget."""
    step_count, character_count, pending = 1, 0, list(body)
    while pending:
        node = pending.pop()
        step_count += isinstance(node, nodes.Expr)
        character_count += len(node.data) if isinstance(node, nodes.TemplateData) else 0
        pending.extend(node.iter_child_nodes(exclude=("body", "else_")))
    return _call_filter(_BUDGET_FILTER, nodes.Const(step_count, lineno=lineno), nodes.Const(character_count))


@pass_context
def _consume_budget(context: Context, step_count: int, character_count: int) -> bool:
    context.parent[STATE_KEY].consume_budget(step_count, character_count)
    return True


_INTERNAL_FILTERS: frozendict[str, Callable[..., Any]] = frozendict(
    {
        _BUDGET_FILTER: _consume_budget,
        _CONCATENATE_FILTER: concatenate_values,
        _ITERABLE_FILTER: lambda value: () if value is None else value,
        **{_COMPARISON_FILTER.format(name): compare for name, compare in COMPARISONS.items()},
    }
)
