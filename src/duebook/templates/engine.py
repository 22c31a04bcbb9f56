"""A Jinja template with load-time checks, strict undefined values and bounded rendering."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path
from traceback import walk_tb
from typing import Any

lazy import jinja2
lazy from jinja2 import meta, nodes

from duebook.errors import NO_VALUE, InvalidInput, suggest_name
from duebook.templates.context import STATE_KEY, RenderState, Unset, copy_data
from duebook.templates.due import Due
lazy from duebook.templates.filters import LOCALE_FILTERS
lazy from duebook.templates.sandbox import Sandbox

_VARIABLES = frozenset(name for name in dir(Due) if not name.startswith("_") and name != "record_usage")
_TAG_START = re.compile(r"\{[{%#]")
_MAX_TAG_CHARACTERS = 200
_QUOTED_DATA = re.compile(r"""(: (?:value|error)) ['"](?:.*['"](?=: )|.*)""")


def redact_values(reason: str | None) -> str | None:
    """Remove the offending value from the text of a template error, because logs cannot be erased."""
    return reason and _QUOTED_DATA.sub(r"\1", reason)


def read_template(field: str, path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InvalidInput(field, path.name, "is not UTF-8; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "invalid path")
        raise InvalidInput(field, path.name, f"cannot be read from {path.parent} ({reason})") from None


class Template:
    """`name` identifies the template in errors. It may extend, include and import files in `directory`."""

    def __init__(self, name: str, source: str, *, is_html: bool = False, directory: Path | None = None) -> None:
        self.name, self.sources, self.variables = name, {name: source}, set[str]()
        self._static_text = None if _TAG_START.search(source) else source
        if self._static_text is not None:
            return
        self._sandbox = Sandbox(is_html=is_html, newline="\r\n" if "\r\n" in source else "\n")
        self._tags: dict[str, list[tuple[int, str]]] = {}
        self._assigned_names: dict[str, set[str]] = {}
        self._data_keys: set[str] | None = set()
        self._check_variables(self._compile_source(name, source, directory))
        self._compiled = self._sandbox.get_template(name)
        self._getters: list[tuple[str, Callable[[Due], Any]]] = [
            (variable, partial(copy_data, self._data_keys) if variable == "data" else attrgetter(variable))
            for variable in self.variables
        ]

    def render(self, due: Due) -> str:
        if self._static_text is not None:
            return self._static_text
        variables: dict[str, Any] = {**self._sandbox.globals, STATE_KEY: RenderState(due)}
        for variable, get_value in self._getters:
            value = get_value(due)
            variables[variable] = Unset(variable) if value is None else value
        try:
            return "".join(self._compiled.root_render_func(self._compiled.new_context(variables, shared=True)))
        except Exception as error:
            raise self._translate_error(error) from None

    def _compile_source(self, name: str, source: str, directory: Path | None) -> set[str]:
        """Compile `source` and its dependencies. Return its undeclared variables."""
        self.sources[name] = source
        with self._translate_syntax_errors(name):
            source.encode()
            self._tags[name] = self._sandbox.list_tags(source)
            tree = self._sandbox.parse(source, name)
            self._check_filters(name, tree)
            undeclared_names = meta.find_undeclared_variables(tree)
            self.variables |= undeclared_names & _VARIABLES
            self._record_data_keys(tree)
            self._assigned_names[name] = _find_assigned_names(tree)
            for dependency in _find_dependencies(tree):
                if directory is None:
                    raise InvalidInput(name, dependency, "only text_file and html_file can reference other files")
                if dependency not in self.sources:
                    self._compile_source(dependency, read_template(name, directory / dependency), directory)
            self._sandbox.add_template(name, tree, self._assigned_names)
        return undeclared_names.difference(*map(_find_assigned_names, tree.find_all(nodes.If)))

    @contextmanager
    def _translate_syntax_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except jinja2.TemplateSyntaxError as error:
            location = self._get_location(name, error.lineno) if name in self._tags else f"{name}, line {error.lineno}"
            raise InvalidInput("template", NO_VALUE, str(error.message), location=location) from None
        except UnicodeError:
            raise InvalidInput(name, NO_VALUE, "contains an unpaired surrogate; remove it") from None
        except RecursionError, SyntaxError:  # Python rejects the generated code
            remedy = "is nested too deeply, or has a break or continue outside a loop"
            raise InvalidInput("template", NO_VALUE, remedy, location=name) from None

    def _record_data_keys(self, tree: nodes.Template) -> None:
        """If `data` is used only as data.KEY, rendering need not copy the other keys."""
        variable = nodes.Name("data", "load")
        keys = [node.attr for node in tree.find_all(nodes.Getattr) if node.node == variable]
        use_count = sum(node == variable for node in tree.find_all(nodes.Name))
        if self._data_keys is None or len(keys) < use_count or any(hasattr(dict, key) for key in keys):
            self._data_keys = None
        else:
            self._data_keys.update(keys)

    def _check_variables(self, undeclared_names: set[str]) -> None:
        # Jinja also reports a name as undeclared if it is assigned in a branch or in another file.
        for name in sorted(undeclared_names.difference(_VARIABLES, ("super", "self"), *self._assigned_names.values())):
            remedy = f"is unknown (custom values are in data, as in data.{name}); {suggest_name(name, _VARIABLES)}"
            raise InvalidInput("variable", name, remedy, location=self.name)

    def _check_filters(self, name: str, tree: nodes.Template) -> None:
        for node in tree.find_all(nodes.Filter):
            if node.name not in self._sandbox.filters:
                remedy = f"is unknown; use a built-in Jinja filter, or {', '.join(LOCALE_FILTERS)}"
                raise InvalidInput("filter", node.name, remedy, location=self._get_location(name, node.lineno))

    def _get_location(self, name: str, tag_index: int) -> str:
        line, tag = self._tags[name][tag_index]
        return f"{name}, line {line}, {tag[:_MAX_TAG_CHARACTERS]}".removesuffix(", ")

    def _translate_error(self, error: Exception) -> InvalidInput:
        name, tag_index = self.name, 0
        for frame, line in walk_tb(error.__traceback__):
            if template := frame.f_globals.get("__jinja_template__"):
                name, tag_index = template.name, template.get_corresponding_lineno(line)
        location = self._get_location(name, min(tag_index, len(self._tags[name]) - 1))
        if isinstance(error, InvalidInput):
            return error.add_location(location)
        reason = " ".join(str(error).split())[:_MAX_TAG_CHARACTERS]
        if not isinstance(error, jinja2.UndefinedError):
            remedy = f"was raised as {type(error).__name__}; check the operands and arguments"
            return InvalidInput("error", reason, remedy, location=location)
        # For a missing key, `reason` is the key. Report its whole path if the tag has one.
        path = re.search(rf"[\w.]+\.{re.escape(reason)}\b", location.removeprefix(name))
        variable = path[0] if path else reason.removesuffix(" is undefined").strip("'")
        remedy = "is undefined; add it to the schedule, or use | default(…)"
        return InvalidInput("variable" if variable in location else "value", variable, remedy, location=location)


def _find_assigned_names(parent: nodes.Node) -> set[str]:
    """Return the variables and macros that are defined in the scope of `parent`."""
    names = set()
    for node in parent.iter_child_nodes():
        match node:
            case nodes.Macro():
                names.add(node.name)
            case nodes.Assign() | nodes.AssignBlock():
                names |= {name.name for name in node.find_all(nodes.Name) if name.ctx == "store"}
            case nodes.If():
                names |= _find_assigned_names(node)
    return names


def _find_dependencies(tree: nodes.Template) -> list[str]:
    references = [
        *tree.find_all(nodes.Extends),
        *tree.find_all(nodes.Include),
        *tree.find_all(nodes.Import),
        *tree.find_all(nodes.FromImport),
    ]
    return [
        constant.value
        for reference in references
        if isinstance(constant := next(reference.iter_child_nodes()), nodes.Const)
    ]
