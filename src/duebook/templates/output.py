"""Convert template values to text and to HTML."""

from collections.abc import Iterable
from decimal import Decimal

from jinja2 import Undefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from duebook.errors import NO_VALUE, InvalidInput
from duebook.limits import MESSAGE_BYTES
from duebook.templates.context import STATE_KEY
from duebook.templates.validation import make_size_error

_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;", "/": "&#x2f;"})


def to_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, (float, Decimal)):
        text = f"{Decimal(str(value)):f}"  # never in scientific notation
        return f"{text}.0" if isinstance(value, float) and "." not in text else text
    if value is None:
        return ""
    if callable(value) and not isinstance(value, Undefined):  # such as data.items, when `data` has no key "items"
        name = getattr(value, "__name__", NO_VALUE)
        raise InvalidInput("variable", name, "is undefined, or is a method and needs ()")
    return str(list(value) if isinstance(value, range) else value)


def escape_html(value: object) -> Markup:
    """Unlike MarkupSafe, escape "/" too. The entities are fixed, because a replay must render identical bytes."""
    return value if isinstance(value, Markup) else Markup(to_text(value).translate(_HTML_ENTITIES))


def join_values(values: Iterable[object], separator: str) -> str:
    """If any part is marked safe, escape the other parts and mark the result safe."""
    texts = list(map(to_text, values))
    if sum(map(len, texts)) + len(separator) * len(texts) > MESSAGE_BYTES:
        raise make_size_error()
    if any(isinstance(text, Markup) for text in (separator, *texts)):
        return escape_html(separator).join(map(escape_html, texts))
    return separator.join(texts)


def concatenate_values(*values: object) -> str:
    return join_values(values, "")


@pass_context
def finalize_value(context: Context, value: object) -> str:
    """Jinja calls this on each printed value, and then escapes the result if the template is HTML."""
    text = value if isinstance(value, str) else str(value) if type(value) is int else to_text(value)
    context.parent[STATE_KEY].consume_budget(0, len(text))
    if context.eval_ctx.autoescape and ("/" in text or "'" in text or '"' in text):
        return escape_html(text)
    return text
